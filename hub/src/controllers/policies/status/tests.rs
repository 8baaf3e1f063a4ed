use berth_crds::{berth::Capabilities, key::ObjectKey};
use serde_json::json;

use super::*;
use crate::fleet::fixtures::{apply, connect, decide, decide_for, fleet, node_placement, place, policy_key};
use crate::managed_cluster::{AVAILABLE, JOINED};

fn status_of(index: &Index, name: &str, now: Instant) -> PolicyStatus {
    let policy = &index.policies[&policy_key(name)];
    let selected = SelectedClusters::of(
        index,
        &Unhealthy::of(index, Timestamp::UNIX_EPOCH),
        &policy.placement,
        now,
        Timestamp::UNIX_EPOCH,
    );
    sum_up(policy, None, &selected, &index.withheld(now, Default::default()), Timestamp::UNIX_EPOCH)
}

/// The reasons of RolledOut and Compliant, and each listed cluster with its state and reason.
fn summary(status: &PolicyStatus) -> String {
    let reason = |kind| &condition::find(&status.conditions, kind).unwrap().reason;
    let mut summary = format!("{} {}", reason("RolledOut"), reason("Compliant"));
    for Shortfall { name, state, reason, .. } in &status.clusters {
        summary += format!(", {name} {state} {reason}").trim_end();
    }
    summary
}

#[test]
fn a_cluster_that_its_health_took_out_is_unknown_and_delays_no_rollout() {
    for (listed, expected) in [(&["a"][..], "RolledOut Waiting, b Unknown"), (&[], "NoClusters Waiting, b Unknown")] {
        let now = Instant::now();
        let mut index = fleet(now);
        let condition =
            |kind, status| json!({"type": kind, "status": status, "lastTransitionTime": Timestamp::UNIX_EPOCH});
        let conditions = [condition(JOINED, "True"), condition(AVAILABLE, "Unknown")];
        std::sync::Arc::make_mut(index.clusters.get_mut("b").unwrap()).status =
            serde_json::from_value(json!({"conditions": conditions})).unwrap();
        let _ = (place(&mut index, "prod", json!({})), decide(&mut index, "prod-1", 0, listed));
        node_placement(&mut index, "p", 1, json!({}));
        connect(&mut index, "a", Capabilities::all(), json!([{"uid": "p", "generation": 1, "compliant": true}]));

        let status = status_of(&index, "p", now);

        assert_eq!(
            (summary(&status), status.selected as usize, status.unknown),
            (expected.into(), listed.len() + 1, 1)
        );
    }
}

#[test]
fn compliant_needs_a_live_answer_on_this_generation_from_every_selected_cluster() {
    // Each cluster's replica, the generation that it reports, and whether it complies.
    let good = ("own", 2, true);
    let cases: [(&[_], _, _); 6] = [
        (&[], "True False False Unknown", ""),
        (&[good, good], "True True True True", ""),
        (&[good, ("own", 1, true)], "True False Unknown True", "b: the agent has not confirmed this generation yet"),
        (&[good, ("dead", 2, true)], "True False Unknown True", "b: the agent is not connected"),
        (&[good, ("own", 2, false)], "True True False True", "b: 3 Misplaced"),
        (
            &[("dead", 2, true), ("own", 2, false)],
            "True False False True",
            "b: 3 Misplaced; a: the agent is not connected",
        ),
    ];
    for (answers, conditions, shortfalls) in cases {
        let now = Instant::now();
        let mut index = fleet(now);
        let _ = decide(&mut index, "prod-1", 0, &["x", "a", "b"][..=answers.len()]);
        let _ = apply(&mut index, "p", 2, json!(["shop"]), "team");
        for (name, (replica, generation, compliant)) in ["a", "b"].into_iter().zip(answers) {
            let policy =
                json!({"uid": "p", "generation": generation, "compliant": compliant, "counts": {"Misplaced": 3}});
            let report = json!({"metadata": {}, "link": {"connected": true, "replica": replica}, "policies": [policy]});
            let _ = index.put_report(name.into(), serde_json::from_value(report).ok());
        }

        let status = status_of(&index, "p", now);

        assert_eq!(
            status.conditions[..4].iter().map(|condition| &*condition.status).collect::<Vec<_>>().join(" "),
            conditions
        );
        let listed: Vec<_> =
            status.clusters.iter().map(|cluster| format!("{}: {}", cluster.name, cluster.message)).collect();
        assert_eq!(listed.join("; "), shortfalls);
        assert_eq!(status.selected as usize, answers.len());
        assert_eq!(status.compliant + status.non_compliant + status.unknown, status.selected);
    }
}

#[test]
fn an_agent_that_is_too_old_is_named_first_and_is_neither_compliant_nor_rolled_out() {
    let (released, current) = (Capabilities::default(), Capabilities::all());
    let too_old = "AgentTooOld NonCompliant, b NonCompliant AgentTooOld, a NonCompliant";
    // The agent of b, and the generation that it reports as compliant.
    let cases = [
        ("it has the earlier spec", released, Some(1), too_old),
        ("the policy is new to it", released, None, too_old),
        ("it was downgraded after it got the spec", released, Some(2), too_old),
        ("it has just been upgraded", current, Some(1), "Waiting NonCompliant, a NonCompliant, b Unknown"),
        ("it has been sent the spec since", current, Some(2), "RolledOut NonCompliant, a NonCompliant"),
    ];
    for (case, agent, generation, expected) in cases {
        let now = Instant::now();
        let mut index = fleet(now);
        let _ = decide(&mut index, "prod-1", 0, &["a", "b"]);
        node_placement(&mut index, "p", 2, json!({"mode": "Evict", "eviction": {"scratchVolumes": []}}));
        connect(&mut index, "a", current, json!([{"uid": "p", "generation": 2, "counts": {"Misplaced": 1}}]));
        let report = generation.map(|generation| json!({"uid": "p", "generation": generation, "compliant": true}));
        connect(&mut index, "b", agent, report.into_iter().collect());

        let status = status_of(&index, "p", now);

        assert_eq!(summary(&status), expected, "{case}");
        assert_eq!(status.compliant + status.non_compliant + status.unknown, 2, "{case}");
        assert_eq!(status.clusters[0].message.contains("lacks the capability ScratchVolumes"), agent == released);
    }
}

#[test]
fn a_policy_says_when_it_is_withheld_on_account_of_another() {
    // The policy's mode, and whether the released agent reports this generation as compliant.
    let cases = [
        ("nothing to move", "Evict", Some(true), "RolledOut Compliant"),
        ("pods to move", "Evict", Some(false), "RolledOut NonCompliant, a NonCompliant EvictionsSuspended"),
        ("new to the agent", "Evict", None, "Waiting Waiting, a Unknown EvictionsSuspended"),
        ("it does not evict", "Enforce", Some(false), "RolledOut NonCompliant, a NonCompliant"),
    ];
    for (case, mode, compliant, expected) in cases {
        let now = Instant::now();
        let mut index = fleet(now);
        let _ = decide(&mut index, "prod-1", 0, &["a"]);
        node_placement(&mut index, "high", 1, json!({"failurePolicy": "Fail"}));
        node_placement(&mut index, "low", 1, json!({"mode": mode}));
        let report = compliant.map(|compliant| json!({"uid": "low", "generation": 1, "compliant": compliant}));
        connect(&mut index, "a", Capabilities::default(), report.into_iter().collect());

        let status = status_of(&index, "low", now);

        assert_eq!(summary(&status), expected, "{case}");
        let message = &condition::find(&status.conditions, "Compliant").unwrap().message;
        assert_eq!(message.contains("withheld from a to stop evictions"), mode == "Evict", "{case}: {message}");
        for shortfall in &status.clusters {
            assert_eq!(shortfall.message.contains("no usable spec for team/high"), mode == "Evict", "{case}");
        }
    }
}

#[test]
fn a_policy_without_clusters_is_ready_once_its_placement_has_selected_none() {
    // The generation that the Placement's status describes, the clusters that it counts, and those that are lost.
    let cases = [
        ("none is selected", Some(2), 0, vec![], true),
        ("they are only lost", Some(2), 0, vec!["a"], false),
        ("it is new", None, 0, vec![], false),
        ("it has been edited", Some(1), 0, vec![], false),
        ("its decisions are on their way", Some(2), 1, vec![], false),
    ];
    for (case, observed, selected, missing, expected) in cases {
        let (now, mut index) = (Instant::now(), fleet(Instant::now()));
        let satisfied = observed.map(|generation| Condition {
            observed_generation: Some(generation),
            ..condition::new("PlacementSatisfied", Status::False, "Reason", String::new(), Timestamp::UNIX_EPOCH)
        });
        let status = json!({"numberOfSelectedClusters": selected, "conditions": Vec::from_iter(satisfied)});
        let placement = json!({"metadata": {"generation": 2}, "spec": {}, "status": status});
        let key = ObjectKey::new("team", "prod");
        let _ = index.put_placement(key, Some(serde_json::from_value(placement).unwrap()));
        let _ = apply(&mut index, "p", 2, json!(["shop"]), "team");
        let policy = index.policies.values().next().unwrap();
        let selected =
            SelectedClusters { served: Vec::new(), missing, is_known_empty: index.selects_none(&policy.placement) };
        let status = sum_up(policy, None, &selected, &index.withheld(now, Default::default()), Timestamp::UNIX_EPOCH);
        assert_eq!(condition::is_true(&status.conditions, "Ready"), expected, "{case}");
    }
}

#[test]
fn a_clusters_newest_policies_past_its_limit_get_no_spec_and_say_so() {
    let now = Instant::now();
    let mut index = fleet(now);
    let _ = (decide(&mut index, "prod-1", 0, &["a"]), decide_for(&mut index, "other", "other-1", 0, &["a", "b"]));
    for number in 0..500 {
        node_placement(&mut index, &format!("p{number:03}"), 1, json!({}));
    }
    node_placement(&mut index, "young", 1, json!({"placementRef": {"name": "other"}}));
    for cluster in ["a", "b"] {
        connect(
            &mut index,
            cluster,
            Capabilities::all(),
            json!([{"uid": "young", "generation": 1, "compliant": true}]),
        );
    }

    for (cluster, expected) in [("a", &["young"][..]), ("b", &[])] {
        let entries = index.entries_for_agent(cluster, Capabilities::all(), now, Default::default()).0;
        let withheld =
            entries.values().flat_map(|entry| &entry.desired.policies).filter(|policy| policy.spec_json.is_empty());
        assert_eq!(Vec::from_iter(withheld.map(|policy| &policy.name)), expected);
    }
    assert_eq!(
        summary(&status_of(&index, "young", now)),
        "TooManyPolicies NonCompliant, a NonCompliant TooManyPolicies"
    );
}
