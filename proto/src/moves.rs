//! The moves that an agent reports for the hub's history.

use berth_crds::{berth::MoveReport, names::clip};

use crate::{
    convert::{NAME, SENTENCE, WORD},
    v1,
};

/// The most that one message holds.
pub const MAX_MOVE_REPORTS: usize = 100;

pub fn write_moves(reports: &[MoveReport]) -> v1::MoveReports {
    v1::MoveReports { reports_json: reports.iter().map(|report| serde_json::json!(report).to_string()).collect() }
}

/// The reports, cut to a size that is safe to store, and how many could not be read.
pub fn read_moves(sent: &v1::MoveReports) -> (Vec<MoveReport>, usize) {
    let read = |json: &String| {
        let mut report: MoveReport = serde_json::from_str(json).ok()?;
        let MoveReport { policy, namespace, pod, pod_uid, from_node, to_node, detail, .. } = &mut report;
        let words = [&mut policy.namespace, namespace, pod_uid].map(|text| (text, WORD));
        let names = [&mut policy.name, pod, from_node, to_node].map(|text| (text, NAME));
        for (text, limit) in words.into_iter().chain(names).chain([(detail, SENTENCE)]) {
            *text = clip(text, limit);
        }
        // The API server would refuse the whole page for an empty name, or for a year that does not have four digits.
        let is_named = !report.policy.namespace.is_empty() && !report.policy.name.is_empty();
        (is_named && report.started_at.0.as_second() >= 0).then_some(report)
    };
    let reports = Vec::from_iter(sent.reports_json.iter().take(MAX_MOVE_REPORTS).filter_map(read));
    let unread = sent.reports_json.len() - reports.len();
    (reports, unread)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_report_is_cut_to_size_and_one_that_could_not_be_stored_is_counted() {
        let report = |policy: &str, started_at: &str| {
            let policy = json!({"kind": "NodePlacement", "namespace": "a", "name": policy});
            let pod = "x".repeat(9000);
            json!({"policy": policy, "generation": 1, "namespace": "shop\u{1b}", "pod": pod, "podUid": "1",
                "startedAt": started_at, "result": "Moved"})
            .to_string()
        };
        let now = "2027-01-09T06:00:00Z";
        let reports_json =
            vec![report("infra", now), report("", now), report("infra", "-000001-01-01T00:00:00Z"), "{".into()];
        let (read, unread) = read_moves(&v1::MoveReports { reports_json });
        assert_eq!((read.len(), unread, read[0].pod.chars().count(), &*read[0].namespace), (1, 3, NAME, "shop "));
        assert_eq!(read_moves(&write_moves(&read)), (read, 0));
    }
}
