//! `-o markdown`: the plan as a comment for a pull request, worst first.
//!
//! Whatever comes from a file or a cluster stands in a code span, so it makes no link, image, mention or HTML.

use berth_crds::names::clip;

use super::{
    compare::Report,
    describe::describe,
    pod_tables::{self, Table},
};

/// GitHub takes a comment of 65,536 characters. Each of the eight tables, and the decisions, get this many.
const SECTION: usize = 6500;

pub fn markdown(report: &Report) -> String {
    let mut text = String::from("### berth plan\n");
    let changes = report.changes.iter().flat_map(|changes| &changes.policies);
    let refused = changes
        .filter_map(|change| Some(vec![format!("{}/{}", change.namespace, change.name), change.problem.clone()?]));
    let rows = Vec::from_iter(refused);
    if !rows.is_empty() {
        let (title, header) = ("Policies that the hub would refuse", &["Policy", "Why"]);
        text += &table(&Table { title, header, total: rows.len(), rows, is_bad: true });
    }
    if let Some(preview) = &report.preview {
        text += &format!("\n{}\n", pod_tables::summary(preview));
        text.extend(pod_tables::tables(preview).iter().map(table));
    }
    // Every line is indented, so none can end the block.
    let lines =
        describe(report, false).into_iter().map(|line| format!("    {}\n", anstream::adapter::strip_str(&line)));
    let (decisions, shown) = first_within(lines.clone());
    text += &format!("\n#### Decisions and policies\n\n{decisions}");
    text + &more(lines.count() - shown)
}

fn table(Table { title, header, rows, total, .. }: &Table) -> String {
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let head = line(header.iter().map(ToString::to_string).collect()) + &line(vec!["---".into(); header.len()]);
    let (body, shown) = first_within(rows.iter().map(|row| line(row.iter().map(|cell| code(cell)).collect())));
    format!("\n#### {title}: {total}\n\n{head}{body}{}", more(total - shown))
}

/// The lines that fit into a section, and their number.
fn first_within(lines: impl Iterator<Item = String>) -> (String, usize) {
    let (mut text, mut shown) = (String::new(), 0);
    for line in lines {
        if text.len() + line.len() > SECTION {
            break;
        }
        (text, shown) = (text + &line, shown + 1);
    }
    (text, shown)
}

fn more(count: usize) -> String {
    if count == 0 { String::new() } else { format!("\nand {count} more; `-o json` has all that the agents listed.\n") }
}

fn code(text: &str) -> String {
    if text.is_empty() {
        return String::new();
    }
    // A backslash before the escaped bar would undo the escape in some renderers.
    format!("`{}`", clip(text, 400).replace('`', "'").replace('\\', "/").replace('|', "\\|"))
}

#[cfg(test)]
mod tests {
    use berth_crds::berth::PreviewAnswer;
    use pulldown_cmark::{Event, Options, Parser, Tag};

    use super::*;
    use crate::plan::pods::{ClusterPreview, FleetPreview};

    #[test]
    fn a_comment_has_bounded_length_and_no_markup_from_a_cluster() {
        let why = "` \\| <img src=x> [a](http://b)\n# @all";
        let cluster = |number| ClusterPreview {
            name: format!("c{number}"),
            namespace: "a".into(),
            answer: PreviewAnswer::unanswered(why),
        };
        let preview = Some(FleetPreview::new((0..10_000).map(cluster).collect()));
        let text = markdown(&Report { differs: true, preview, ..Report::default() });
        assert!(
            text.len() < 2 * SECTION && text.contains("may be affected: 10000") && text.contains("and 98"),
            "{text}"
        );
        for event in Parser::new_ext(&text, Options::ENABLE_TABLES) {
            let is_markup = matches!(event, Event::Html(_) | Event::InlineHtml(_) | Event::Start(Tag::Link { .. }));
            assert!(!is_markup && !matches!(&event, Event::Text(text) if text.contains('@')), "{event:?}");
        }
    }
}
