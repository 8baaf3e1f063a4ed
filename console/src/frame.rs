//! What surrounds every page: the navigation, and the banners for data that cannot be relied on.

use maud::{DOCTYPE, Markup, html};

use crate::{
    overview::{Doubts, Source},
    widgets::{Level, callout},
};

/// The entry of the navigation that a page belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Section {
    Fleet,
    History,
    WhatIf,
}

const NAVIGATION: [(Section, &str, &str); 3] = [
    (Section::Fleet, "./", "Fleet"),
    (Section::History, "history", "History"),
    (Section::WhatIf, "what-if", "What if"),
];

pub struct Page {
    pub(crate) title: String,
    pub(crate) section: Section,
    pub(crate) body: Markup,
    /// Whether the body is kept as it is, because it holds what the user has typed.
    pub(crate) is_still: bool,
    pub is_found: bool,
}

impl Page {
    pub(crate) fn new(section: Section, title: impl Into<String>, body: Markup) -> Self {
        Self { title: title.into(), section, body, is_still: false, is_found: true }
    }
}

pub struct Frame<'a> {
    pub source: &'a Source,
    pub doubts: &'a Doubts,
    /// Rises with each change, so that a page can tell whether it is behind.
    pub version: u64,
}

impl Frame<'_> {
    pub fn render(&self, page: &Page) -> String {
        let document = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta name="color-scheme" content="light dark";
                    title { (page.title) " · Berth" }
                    link rel="icon" href="icon.svg";
                    link rel="stylesheet" href="console.css";
                    script type="module" src="console.js" {}
                }
                body data-version=(self.version) {
                    a.skip href="#main" { "Skip to the content" }
                    header.top {
                        a.brand href="./" { img src="icon.svg" alt="" width="24" height="24"; "Berth" }
                        nav aria-label="Pages" {
                            @for (section, path, name) in NAVIGATION {
                                a href=(path) aria-current=[(section == page.section).then_some("true")] { (name) }
                            }
                        }
                        (self.source())
                    }
                    div #lost .banners role="alert" {
                        div hidden {
                            (callout(Level::Bad, html! { "The connection to berth ui is lost" }, html! {
                                p { "This page no longer changes. If the command has ended, run it again and open its new address." }
                            }))
                        }
                    }
                    div #doubts .banners role="status" { (self.banners()) }
                    main #main tabindex="-1" data-still[page.is_still] { (page.body) }
                    div #announcement .unseen role="status" {}
                }
            }
        };
        document.into_string()
    }

    fn source(&self) -> Markup {
        let (class, state) = match (self.source.is_dump, self.doubts.is_out_of_date()) {
            (true, _) => ("neutral", "Dump"),
            (false, true) => ("bad", "Stale"),
            (false, false) => ("good", "Live"),
        };
        html! {
            p #source {
                span.name { (self.source.name) @if let Some(namespace) = &self.source.namespace { " · " (namespace) } }
                span.pulse.(class) { (state) }
            }
        }
    }

    fn banners(&self) -> Markup {
        html! {
            @for fault in self.doubts.faults() { (callout(Level::Bad, html! { (fault) }, html! {})) }
            @if let Some(unseen) = self.doubts.describe_unseen() {
                (callout(Level::Neutral, html! { (unseen) }, html! {
                    p { "The ClusterRole " code { "berth-hub-fleet-view" } " allows all that the console reads." }
                }))
            }
        }
    }
}
