//! `berth ui` and `berth report`.

mod browser;
mod dump;
mod live;
