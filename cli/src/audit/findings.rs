//! Findings for people: a table, and below it each cause and remedy once.

use std::collections::BTreeMap;

use berth_crds::berth::{Finding, PolicyReport};

use crate::output::{Tone, table};

pub fn is_fault(finding: &Finding) -> bool {
    berth_views::findings::is_fault(&finding.type_)
}

/// Every finding, faults first.
pub fn describe(reports: &[PolicyReport]) -> Vec<String> {
    describe_some(reports, usize::MAX, |_, _| true)
}

/// Lists the first `listed` findings of each type among those that are `wanted`. The last line counts all findings.
pub fn describe_some(
    reports: &[PolicyReport],
    listed: usize,
    wanted: impl Fn(&PolicyReport, &Finding) -> bool,
) -> Vec<String> {
    let all = || reports.iter().flat_map(|report| report.findings.iter().map(move |finding| (report, finding)));
    let mut findings =
        Vec::from_iter(all().filter(|(report, finding)| wanted(report, finding)).map(|(_, finding)| finding));
    findings.sort_by_cached_key(|finding| !is_fault(finding));
    let mut causes = Causes::default();
    let header = ["FINDING", "NAMESPACE", "OBJECT", "OWNER", "NODE", "CAUSE"];
    let row = |finding: &&Finding| {
        let Finding { type_, kind, namespace, name, owner, node, message, remedy, .. } = finding;
        let cells = [type_, namespace, &format!("{kind}/{name}"), owner, node, &causes.number(message, remedy)];
        (if is_fault(finding) { Tone::Bad } else { Tone::Plain }, cells.map(String::clone).into())
    };
    let mut lines = bounded(&header, &findings, listed, |finding| finding.type_.clone(), row);
    lines.extend(causes.lines());
    let errors = reports.iter().filter(|report| !report.error.is_empty());
    lines.extend(errors.map(|report| Tone::Bad.paint(&format!("{} {}: {}", report.kind, report.name, report.error))));
    let checked: u32 = reports.iter().map(|report| report.checked).sum();
    let faults = all().filter(|(_, finding)| is_fault(finding)).count();
    lines.push(Tone::Bold.paint(&format!("Objects checked: {checked}. Faults: {faults}.")));
    lines
}

/// A table of the first `listed` items of each `kind`, a count of the rest, and an empty line. Nothing for no items.
pub fn bounded<T>(
    header: &[&str],
    items: &[T],
    listed: usize,
    kind: impl Fn(&T) -> String,
    row: impl FnMut(&T) -> (Tone, Vec<String>),
) -> Vec<String> {
    if items.is_empty() {
        return Vec::new();
    }
    let mut counts = BTreeMap::<String, usize>::new();
    let shown = items.iter().filter(|item| {
        let count = counts.entry(kind(item)).or_default();
        *count += 1;
        *count <= listed
    });
    let filled = |cell: String| if cell.is_empty() { "-".into() } else { cell };
    let mut lines = table(header, shown.map(row).map(|(tone, cells)| (tone, cells.into_iter().map(filled))));
    let rest = counts.iter().filter(|(_, count)| **count > listed);
    let rest = Vec::from_iter(rest.map(|(kind, count)| format!("{} {kind}", count - listed)));
    if !rest.is_empty() {
        lines.push(Tone::Faint.paint(&format!("Left out: {}. Use --all.", rest.join(", "))));
    }
    lines.push(String::new());
    lines
}

/// Footnotes: each different cause in a table gets a number, and is printed once below it.
#[derive(Default)]
pub struct Causes {
    numbers: BTreeMap<(String, String), usize>,
    notes: Vec<String>,
}

impl Causes {
    pub fn number(&mut self, message: &str, remedy: &str) -> String {
        let next = self.numbers.len() + 1;
        let number = self.numbers.entry((message.into(), remedy.into())).or_insert_with(|| {
            self.notes.push(Tone::Plain.paint(&format!("[{next}] {message}")));
            self.notes.push(Tone::Faint.paint(&format!("    {remedy}")));
            next
        });
        format!("[{number}]")
    }

    pub fn lines(self) -> impl Iterator<Item = String> {
        let gap = (!self.notes.is_empty()).then(String::new);
        self.notes.into_iter().chain(gap)
    }
}
