pub mod cel_input;
pub mod cluster;
pub mod decisions;
pub mod fleet;
pub mod reservation;
pub mod sets;
