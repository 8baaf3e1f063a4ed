//! Keeps the two lists in an Assignment's status that outlast a move: what the hub has yet to be told, and the counts.

use std::collections::BTreeSet;

use berth_crds::berth::{
    AssignmentStatus, CompletedMoves, Move, MoveReport, MoveResult, PolicyKind, PolicyName, PolicyReport,
};

/// Nothing is evicted without the hub, so only a hub that cannot write its history lets this many wait.
const MAX_UNREPORTED: usize = 500;

/// Tells a report from every other: the UID of the evicted pod, and how far its move has come.
pub type ReportId = (String, MoveResult);

pub fn id(report: &MoveReport) -> ReportId {
    (report.pod_uid.clone(), report.result)
}

pub fn report(record: &Move, result: MoveResult) -> MoveReport {
    let Move { policy, policy_namespace, generation, namespace, pod, pod_uid, from_node, restores, started_at, .. } =
        record.clone();
    MoveReport {
        policy: PolicyName { kind: PolicyKind::NodePlacement, namespace: policy_namespace, name: policy },
        generation,
        namespace,
        pod,
        pod_uid,
        from_node,
        to_node: String::new(),
        started_at,
        result,
        restores,
        detail: String::new(),
        dropped_before: 0,
    }
}

/// Notes the end of a move. This goes into the write that ends it, so a crash loses nothing.
pub fn note_end(status: &mut AssignmentStatus, record: &Move, report: MoveReport) {
    if report.result == MoveResult::Moved {
        let Move { policy_uid, generation, .. } = record.clone();
        match status.completed.iter_mut().find(|completed| completed.policy_uid == policy_uid) {
            Some(completed) if completed.generation == generation => completed.count += 1,
            Some(completed) if completed.generation > generation => {}
            Some(completed) => (completed.generation, completed.count) = (generation, 1),
            None => status.completed.push(CompletedMoves { policy_uid, generation, count: 1 }),
        }
    }
    status.unreported.push(report);
    if status.unreported.len() > MAX_UNREPORTED {
        let oldest = status.unreported.remove(0);
        status.unreported[0].dropped_before += oldest.dropped_before + 1;
    }
}

/// The reports that the Assignments give, and the `earlier` ones that the hub has yet to record. An Assignment can be
/// deleted with its moves.
pub fn to_send(mut stored: Vec<MoveReport>, earlier: &[MoveReport], recorded: &BTreeSet<ReportId>) -> Vec<MoveReport> {
    let pods = BTreeSet::from_iter(stored.iter().map(|report| report.pod_uid.clone()));
    stored.extend(
        earlier.iter().filter(|report| !pods.contains(&report.pod_uid) && !recorded.contains(&id(report))).cloned(),
    );
    stored
}

/// How many moves the generation that `report` is about has completed.
pub fn moved<'a>(completed: impl Iterator<Item = &'a CompletedMoves>, report: &PolicyReport) -> u32 {
    let own = completed.filter(|of| of.policy_uid == report.uid && of.generation == report.generation);
    own.map(|completed| completed.count).sum()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn record(generation: i64, pod: usize) -> Move {
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "rs"});
        serde_json::from_value(json!({
            "policy": "infra", "policyUid": "p", "generation": generation, "namespace": "shop", "pod": "web",
            "podUid": pod.to_string(), "owner": owner, "roomOn": "a", "requests": {}, "wanted": 1,
            "startedAt": "2027-01-09T06:00:00Z", "phase": "Moving",
        }))
        .unwrap()
    }

    #[test]
    fn only_the_latest_generations_arrivals_are_counted() {
        let mut status = AssignmentStatus::default();
        let ends = [(1, MoveResult::Moved), (2, MoveResult::Moved), (1, MoveResult::Moved), (2, MoveResult::Failed)];
        for (pod, (generation, result)) in ends.into_iter().chain([(2, MoveResult::Moved)]).enumerate() {
            note_end(&mut status, &record(generation, pod), report(&record(generation, pod), result));
        }
        let of = |generation| PolicyReport { uid: "p".into(), generation, ..PolicyReport::default() };
        assert_eq!([1, 2].map(|generation| moved(status.completed.iter(), &of(generation))), [0, 2]);
        assert_eq!(status.unreported.len(), 5);
    }

    #[test]
    fn a_report_outlasts_its_assignment_until_the_hub_has_it() {
        let [started, moved] =
            [MoveResult::Started, MoveResult::Moved].map(|result| vec![report(&record(1, 1), result)]);
        assert_eq!(to_send(moved.clone(), &started, &BTreeSet::new()), moved);
        assert_eq!(to_send(Vec::new(), &moved, &[id(&started[0])].into()), moved);
        assert_eq!(to_send(Vec::new(), &moved, &[id(&moved[0])].into()), []);
    }

    #[test]
    fn reports_past_the_limit_are_dropped_and_counted() {
        let mut status = AssignmentStatus::default();
        for pod in 0..MAX_UNREPORTED + 7 {
            note_end(&mut status, &record(1, pod), report(&record(1, pod), MoveResult::Moved));
        }
        let dropped: u32 = status.unreported.iter().map(|report| report.dropped_before).sum();
        assert_eq!((status.unreported.len(), &*status.unreported[0].pod_uid, dropped), (MAX_UNREPORTED, "7", 7));
    }
}
