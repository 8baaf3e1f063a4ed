//! Restrictions, the count of waiting pods, and `restore`.

use berth_crds::berth::{MoveOutcome, Restriction};

use super::*;

fn restricted(name: &str, fields: &str, reason: &str) -> Policy {
    let mut policy = policy(name, fields);
    policy.restriction = Some(Restriction { reason: reason.into(), message: "the hub says so".into() });
    policy
}

/// The pods `web-1` and `web-2` on infra-a, as the default policy has steered them.
fn steered_pair() -> World {
    let admitted = |name| World::new().admit(&pod(name, "", &[])).unwrap();
    ["web-1", "web-2"].into_iter().fold(World::new().template("{}"), |world, name| {
        world.with_pod(&patched(json!(admitted(name)), &["spec: {nodeName: infra-a}"]))
    })
}

#[test]
fn a_restricted_policy_steers_and_evicts_nothing() {
    let cases = [
        (Restriction::PAUSED, "Paused", 2),
        (Restriction::OUTSIDE_WINDOW, "OutsideWindow", 2),
        (Restriction::STRICTER_EDIT, "StricterEdit", 2),
        (Restriction::UNKNOWN_TIME_ZONE, "UnknownTimeZone", 0),
        ("FromANewerHub", "Restricted", 2),
    ];
    for (reason, shown, waiting) in cases {
        let world = World::new().policies([restricted("p", "{}", reason)]).pair(&[]);
        let Finding { reason, message, .. } = world.finding("web-1");
        assert_eq!((&*reason, &*message, world.next()), (shown, "the hub says so", None));
        assert_eq!(world.evaluate().reports[0].waiting, waiting, "{reason}");
        assert!(world.admit(&pod("new", "", &[])).is_some());
    }
}

#[test]
fn a_pod_that_also_breaks_a_restricted_policy_stays() {
    let other = restricted("q", "{combine: Additive, nodeSelector: {zone: b}}", Restriction::OUTSIDE_WINDOW);
    let world = World::new().policies([policy("p", "{}"), other]).pair(&[]);
    assert_eq!((&*world.finding("web-1").reason, world.next()), ("OutsideWindow", None));
}

#[test]
fn a_pod_that_would_stay_inside_the_window_too_is_blocked_and_not_waiting() {
    let closed = || World::new().policies([restricted("p", "{}", Restriction::OUTSIDE_WINDOW)]);
    let cases = [
        ("no node has room", closed().pair(&[&requesting("3")]), "NoNodeFits", 0),
        ("a risk", closed().pod("web-1", "worker", &[]), "SingleReplica", 0),
        ("only steering", World::new().policy("mode: Enforce").pair(&[]), "EnforceOnly", 0),
        ("its turn comes", World::new().pair(&[]), "Queued", 2),
    ];
    for (case, world, reason, waiting) in cases {
        assert_eq!((&*world.finding("web-1").reason, world.evaluate().reports[0].waiting), (reason, waiting), "{case}");
    }
}

#[test]
fn a_restoring_policy_steers_nothing_and_evicts_only_what_it_has_changed() {
    let restoring = |world: World, more: &str| world.policy(&format!("{{restore: true, {more}}}"));
    assert_eq!(restoring(World::new(), "").admit(&pod("new", "", &[])), None);
    let record = restoring(steered_pair(), "").evaluate().next.unwrap().record;
    assert_eq!((&*record.from_node, &*record.room_on, record.restores), ("infra-a", "worker", true));

    let of_another = annotated("berth.dev/placed-by: hub/q, berth.dev/unsteered: '{}'");
    let cases = [
        ("never steered", restoring(World::new().pair(&[]), ""), ""),
        ("its own constraints are the policy's", restoring(World::new().pair(&[STEERED]), ""), ""),
        ("steered by another", restoring(World::new().pair(&[STEERED, &of_another]), ""), ""),
        ("in the mode Enforce", restoring(steered_pair(), "mode: Enforce"), "EnforceOnly"),
        ("no room at home", restoring(steered_pair().node("worker", &[]), ""), "NoNodeFits"),
        ("without the hub", World { hub_confirms: false, ..restoring(steered_pair(), "") }, "HubUnconfirmed"),
    ];
    for (case, world, reason) in cases {
        let Evaluation { next, reports, .. } = world.evaluate();
        let first = reports[0].findings.first().map_or("", |finding| &finding.reason);
        assert_eq!((next.is_none(), first, reports[0].compliant), (true, reason, reason.is_empty()), "{case}");
    }
}

#[test]
fn a_restored_pod_goes_where_the_remaining_policies_want_it() {
    let world = steered_pair().policies([
        policy("p", "restore: true"),
        policy("q", "{mode: Enforce, priority: -1, nodeSelector: {zone: b}}"),
    ]);
    assert_eq!(world.evaluate().next.unwrap().record.room_on, "infra-b");
    assert_eq!(world.admit(&pod("new", "", &[])).unwrap().metadata.annotations.unwrap()[PLACED_BY], "hub/q");
}

#[test]
fn no_other_policy_moves_a_pod_while_the_one_that_restores_it_is_restricted() {
    let other = || policy("q", "{priority: -1, nodeSelector: {zone: b}}");
    let paused = restricted("p", "restore: true", Restriction::PAUSED);
    assert_eq!(steered_pair().policies([paused, other()]).next(), None);
    assert!(steered_pair().policies([other()]).next().is_some());
}

#[test]
fn a_restore_is_previewed_and_ends_only_with_a_replacement_that_is_not_steered() {
    let world = steered_pair().policy("restore: true");
    let simulated = simulate(&world.cluster, &world.policies, PredictedApiAnswers::default(), at(0));
    let simulated = Vec::from_iter(simulated.iter().map(|pod| (pod.outcome, pod.room_on.as_deref())));
    assert_eq!(simulated, [(MoveOutcome::Move, Some("worker")); 2]);

    let candidate = world.evaluate().next.unwrap();
    let marked = annotated("berth.dev/placed-by: hub/p, berth.dev/unsteered: '{}'");
    let workload = |template: &str| Workload::read("app", &candidate.record.owner, Some(&replica_set(template)));
    assert_eq!(candidate.confirm(&workload("{}")), Ok(()));
    let forged = patched::<Value>(yaml(STEERED), &[&marked]).to_string();
    assert_eq!(candidate.confirm(&workload(&forged)), Err(Denial::StillSteered));

    let has_ended = |patches: &[&str]| {
        let world = world.clone().pod("web-1", "infra-a", &[TERMINATING]).pod("web-3", "worker", patches);
        has_arrived(&candidate.record, &world.cluster, &world.policies, Some(&workload("{}")))
    };
    assert_eq!([has_ended(&[]), has_ended(&[STEERED, &marked])], [true, false]);
}
