//! Reads what `berth status`, the console and the report show: once, or as a stream of news.

mod follower;
pub mod heartbeat;
mod news;
mod objects;
mod selection;

pub use follower::Follower;
pub use news::{News, news};
pub use objects::{ObjectId, Objects};
pub use selection::{KindsToRead, is_dump_of_hub, is_hub};
