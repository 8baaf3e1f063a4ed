//! A form for a manifest, and what `berth plan --live` says of it. Nothing is applied.

use berth_crds::key::ObjectKey;
use maud::{Markup, html};

use crate::{
    frame::{Page, Section},
    overview::Context,
    query::Query,
    widgets::{Level, callout, scheduling_command, section},
    words,
};

pub const MAX_MANIFEST_BYTES: usize = 256 * 1024;

pub struct Answer {
    pub warnings: Vec<String>,
    /// The lines of the plan, or why there is none.
    pub plan: Result<Vec<String>, String>,
}

/// The manifest of the policy that the query names, or nothing.
pub fn starting_point(context: Context, query: &Query) -> String {
    let key = ObjectKey::new(query.get("namespace"), query.get("name"));
    context.hub.policy(query.get("kind"), &key).map(words::manifest).unwrap_or_default()
}

pub fn page(context: Context, manifest: &str, answer: Option<&Answer>) -> Page {
    let body = html! {
        h1 { "What if" }
        p.faint { "Paste Placements, policies, clusters or bindings, and see what applying them would change. Nothing is applied." }
        div.columns {
            form.editor method="post" action="what-if#answer" {
                label for="manifest" { "Manifest " span.faint { "YAML or JSON, up to " (MAX_MANIFEST_BYTES / 1024) " KiB" } }
                // A parser drops one line break at the start.
                textarea #manifest name="manifest" rows="22" spellcheck="false" required { "\n" (manifest) }
                button.primary { "Show what would change" }
            }
            @if let Some(answer) = answer { (section("answer", "The plan", render(context, answer))) }
        }
    };
    Page { is_still: true, ..Page::new(Section::WhatIf, "What if", body) }
}

fn render(context: Context, Answer { warnings, plan }: &Answer) -> Markup {
    let class = |line: &str| match line.trim_start().split_once(' ') {
        _ if !line.starts_with(' ') => "head",
        Some(("+" | "=", _)) => "good",
        Some(("-" | "!" | "Not" | "Misconfigured:", _)) => "bad",
        _ => "",
    };
    html! {
        @for warning in warnings { (callout(Level::Warning, html! { "Warning" }, html! { p { (warning) } })) }
        @match plan {
            Err(error) => (callout(Level::Bad, html! { "There is no plan" }, html! { @for line in error.lines() { p { (line) } } })),
            Ok(lines) => {
                pre.card.plan { @for line in lines { span class=(class(line)) { (line) } "\n" } }
                p.rest { "That is as of " (crate::widgets::time(context.now)) ". To ask the agents which pods would move, save the manifest and run:" }
                @let namespace = context.source.namespace.as_deref().unwrap_or("default");
                (scheduling_command(context.source, &["plan", "--live", "--pods", "-f", "manifest.yaml", "-n", namespace]))
            }
        }
    }
}
