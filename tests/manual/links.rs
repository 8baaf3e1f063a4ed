//! Every relative link in the Markdown files leads to a file that exists, and to a heading in it.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use crate::harness::ROOT;

#[test]
fn every_relative_link_resolves() {
    let root = glob::Pattern::escape(ROOT);
    let mut broken = Vec::new();
    let mut checked = 0;
    for pattern in ["*.md", "docs/**/*.md"] {
        for page in glob::glob(&format!("{root}/{pattern}")).unwrap().map(Result::unwrap) {
            for link in relative_links(&fs::read_to_string(&page).unwrap()) {
                checked += 1;
                if !resolves(&page, &link) {
                    broken.push(format!("{}: {link}", page.canonicalize().unwrap().display()));
                }
            }
        }
    }
    assert!(checked > 100, "only {checked} links were found");
    assert!(broken.is_empty(), "these links lead to no file or heading:\n{}", broken.join("\n"));
}

fn resolves(page: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
    if anchor.is_empty() {
        return target.exists();
    }
    fs::read_to_string(target).is_ok_and(|markdown| anchors(&markdown).contains(&anchor.to_owned()))
}

fn relative_links(markdown: &str) -> Vec<String> {
    let targets = Parser::new_ext(markdown, Options::ENABLE_TABLES).filter_map(|event| match event {
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => Some(dest_url.into_string()),
        _ => None,
    });
    targets.filter(|target| !target.contains("://")).collect()
}

/// The anchors that GitHub gives to a page's headings.
fn anchors(markdown: &str) -> Vec<String> {
    let mut anchors = Vec::new();
    let mut uses = HashMap::new();
    let mut heading = String::new();
    for event in Parser::new_ext(markdown, Options::ENABLE_TABLES) {
        match event {
            Event::Start(Tag::Heading { .. }) => heading.clear(),
            Event::Text(text) | Event::Code(text) => heading += &text,
            Event::End(TagEnd::Heading(_)) => {
                let mut anchor = heading.to_lowercase().replace(' ', "-");
                anchor.retain(|character| character.is_alphanumeric() || "-_".contains(character));
                let earlier_uses = uses.entry(anchor.clone()).or_insert(0);
                anchors.push(if *earlier_uses == 0 { anchor } else { format!("{anchor}-{earlier_uses}") });
                *earlier_uses += 1;
            }
            _ => {}
        }
    }
    anchors
}

#[test]
fn anchors_are_made_as_on_github() {
    let page = "# The agent's `--max-mode`\n## 3. Status\n```sh\n# a comment\n```\n## Limits\n## Limits\n";
    assert_eq!(anchors(page), ["the-agents---max-mode", "3-status", "limits", "limits-1"]);
}

#[test]
fn a_missing_file_or_heading_is_a_broken_link() {
    let readme = Path::new(ROOT).join("README.md");
    let cases = [
        ("#limits", true),
        ("docs/tutorial.md#next", true),
        ("examples/tutorial", true),
        ("#absent", false),
        ("docs/absent.md", false),
        ("docs/tutorial.md#absent", false),
    ];
    for (link, expected) in cases {
        assert_eq!(resolves(&readme, link), expected, "{link}");
    }
}
