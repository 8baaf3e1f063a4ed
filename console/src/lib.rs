//! The pages of `berth ui`, and the documents of `berth report`.
//!
//! Both are made from the read model of `berth status`, so the three cannot disagree. There is no client and no clock.
//! The templates escape every value, so text from a cluster or a file stays text.
//!
//! | Module | Job |
//! |---|---|
//! | `overview` | Sums up the fleet once, for every page |
//! | `query`, `widgets`, `words` | Links, the parts that pages share, and a policy's spec in plain words |
//! | [`pages`], `frame` | One module for each page, and what surrounds them all |
//! | [`report`] | The auditor's report, as HTML, CSV or JSON |

mod frame;
mod overview;
pub mod pages;
mod query;
pub mod report;
mod widgets;
mod words;

pub use frame::{Frame, Page, Section};
pub use overview::{Context, Doubts, Overview, Source};
pub use query::Query;

/// The path, the media type and the content of each file that the pages load.
pub const ASSETS: [(&str, &str, &str); 3] = [
    ("console.css", "text/css; charset=utf-8", include_str!("../assets/console.css")),
    ("console.js", "text/javascript; charset=utf-8", include_str!("../assets/console.js")),
    ("icon.svg", "image/svg+xml", include_str!("../assets/icon.svg")),
];
