//! The pages that stand in for one that cannot be shown.

use maud::html;

use crate::frame::{Page, Section};

pub fn notice(title: &str, text: &str) -> Page {
    Page::new(
        Section::Fleet,
        title,
        html! { div.notice { h1 { (title) } p { (text) } p { a href="./" { "Go to the fleet" } } } },
    )
}

pub fn not_found(text: &str) -> Page {
    Page { is_found: false, ..notice("Not found", text) }
}

pub fn loading() -> Page {
    notice(
        "Reading the hub",
        "This page fills in by itself once every object is listed. A large fleet takes some seconds.",
    )
}

pub(super) fn forbidden(resource: &str) -> Page {
    let text =
        format!("This page needs the permission to list {resource}. The ClusterRole berth-hub-fleet-view has it.");
    notice("You may not see this", &text)
}
