//! What worked with the last release still works, or `CHANGELOG.md` has an upgrade step for it.

mod flags;
pub mod json_keys;
mod protobuf;
pub mod schemas;

use std::collections::BTreeMap;

use crate::harness::*;

/// What programs rely on, each by its name, and the shape that it must keep.
type Surface = BTreeMap<String, String>;
/// What has changed for the worse, each by its name, and how.
pub type Breaks = Vec<(String, String)>;

fn breaks(released: &Surface, current: &Surface) -> Breaks {
    assert!(!released.is_empty(), "nothing was read of the release");
    let changed = released.iter().filter_map(|(name, was)| match current.get(name) {
        None => Some((name.clone(), "is gone".into())),
        Some(now) => (now != was).then(|| (name.clone(), format!("was {was:?}, and is {now:?}"))),
    });
    changed.collect()
}

/// A step that only mentions a name may be about something else, so it must also carry a mark.
fn without_a_step(breaks: &Breaks, changelog: &str) -> Vec<String> {
    let unreleased = changelog.split("\n## ").find(|section| section.starts_with("Unreleased")).unwrap_or_default();
    let steps = unreleased.split("\n### ").find(|section| section.starts_with("Upgrade steps")).unwrap_or_default();
    let marked = breaks.iter().map(|(name, how)| (format!("<!-- breaks: {name} -->"), name, how));
    marked.filter(|(mark, ..)| !steps.contains(mark)).map(|(mark, name, how)| format!("{name} {how}: {mark}")).collect()
}

#[track_caller]
pub fn assert_upgrade_steps_cover(breaks: &Breaks) {
    let uncovered = without_a_step(breaks, &std::fs::read_to_string(format!("{ROOT}/CHANGELOG.md")).unwrap());
    assert!(
        uncovered.is_empty(),
        "Undo each breaking change, or add an upgrade step to CHANGELOG.md that ends in its mark:\n{}",
        uncovered.join("\n")
    );
}

#[test]
fn only_a_marked_upgrade_step_of_the_next_release_covers_a_break() {
    let surface =
        |entries: &[(&str, &str)]| entries.iter().map(|(name, shape)| (name.to_string(), shape.to_string())).collect();
    let found = breaks(
        &surface(&[("--a", ""), ("--b", "1"), ("--c", "")]),
        &surface(&[("--b", "2"), ("--c", ""), ("--d", "")]),
    );
    assert_eq!(Vec::from_iter(found.iter().map(|(name, _)| name)), ["--a", "--b"]);
    let cases = [
        ("\n## Unreleased\n### Upgrade steps\nDrop `--a`. <!-- breaks: --a -->", 1),
        ("\n## Unreleased\n### Upgrade steps\nDrop `--a`.", 2),
        ("\n## Unreleased\n### Upgrade steps\n### Flags\n<!-- breaks: --a -->", 2),
        ("\n## Unreleased\n## 0.1.0\n### Upgrade steps\n<!-- breaks: --a -->", 2),
    ];
    for (changelog, uncovered) in cases {
        assert_eq!(without_a_step(&found, changelog).len(), uncovered, "{changelog}");
    }
}
