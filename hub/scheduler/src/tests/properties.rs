//! Random histories, through which three invariants must hold: the incremental index never differs from a scheduler that
//! starts from scratch, a second run changes nothing, and no write or failure leaves a retained cluster in no slice.
//! [`World::write`] checks the last after every single write.

use berth_crds::key::ObjectKey;
use berth_crds::ocm::{CLUSTER_SET_LABEL, PLACEMENT_LABEL};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::world::{World, key, object};

const CLUSTERS: &[&str] = &["a", "b", "c", "c10", "c2", "d", "e", "f"];
const PLACEMENTS: &[&str] = &["p", "q", "r"];
const SETS: &[&str] = &["fleet", "prod"];
const ZONES: &[&str] = &["x", "y", "z"];
const EXPRESSIONS: &[&str] = &[
    "managedCluster.metadata.labels.env == 'prod'",
    "managedCluster.status.clusterClaims.exists(claim, claim.value != 'x')",
    "int(managedCluster.status.allocatable.cpu) > 3",
    "managedCluster.scores('load').all(score, score.value > -50)",
    "!has(managedCluster.spec.taints)",
];
const TIMES: &[&str] = &["2030-01-01T00:00:20Z", "2030-01-01T00:01:00Z", "2030-01-01T00:03:00Z"];

#[derive(Clone, Debug)]
enum Step {
    Put(Value),
    Place(&'static str, Value),
    Remove(&'static str, ObjectKey),
    /// Copies one part of this cluster to the stored one, as real updates do.
    Patch(Value, &'static str),
    Wait(i64),
    /// The next run fails after this many writes.
    Fail(usize),
}

fn env() -> impl Strategy<Value = Value> {
    select(&["prod", "prod", "dev"][..]).prop_map(|env| json!({"matchLabels": {"env": env}}))
}

fn cluster(name: impl Strategy<Value = &'static str>) -> impl Strategy<Value = Value> {
    let taint = (select(&["NoSelect", "NoSelectIfNew", "PreferNoSelect"][..]), select(TIMES))
        .prop_map(|(effect, time)| json!({"key": "t", "effect": effect, "timeAdded": time}));
    let set = select(&["fleet", "fleet", "fleet", "other"][..]);
    (name, set, env(), option::weighted(0.3, taint), 1..12, option::weighted(0.8, select(ZONES))).prop_map(
        |(name, set, env, taint, cpu, zone)| {
            let mut cluster = object("ManagedCluster", name, json!({"taints": Vec::from_iter(taint)}));
            cluster["metadata"]["labels"] = json!({CLUSTER_SET_LABEL: set, "env": env["matchLabels"]["env"]});
            cluster["status"] = json!({"allocatable": {"cpu": cpu}, "capacity": {"cpu": 12}});
            if let Some(zone) = zone {
                cluster["status"]["clusterClaims"] = json!([{"name": "zone", "value": zone}]);
            }
            cluster
        },
    )
}

fn spec() -> impl Strategy<Value = Value> {
    let weights = (-1..3, option::weighted(0.3, 1..3), -2..3, -2..3, prop::bool::weighted(0.1));
    let policy = weights.prop_map(|(steady, balance, cpu, add_on, misspelt)| {
        let built_in = |name, weight| json!({"scoreCoordinate": {"builtIn": name}, "weight": weight});
        let score = json!({"type": "AddOn", "addOn": {"resourceName": "load", "scoreName": "free"}});
        json!({"mode": if misspelt { "exact" } else { "Exact" }, "configurations": [
            built_in("Steady", steady),
            built_in("Balance", balance.unwrap_or(0)),
            built_in("ResourceAllocatableCPU", cpu),
            {"scoreCoordinate": score, "weight": add_on},
        ]})
    });
    let predicate = (option::of(env()), vec(select(EXPRESSIONS), 0..3)).prop_map(|(env, expressions)| {
        let (labels, cel) = (env.unwrap_or(json!({})), json!({"celExpressions": expressions}));
        json!({"requiredClusterSelector": {"labelSelector": labels, "celSelector": cel}})
    });
    let topology = select(&[("env", "Label"), ("zone", "Claim")][..]);
    let term = (topology, 1..3, select(&["DoNotSchedule", "ScheduleAnyway"][..])).prop_map(|((key, kind), skew, when)| {
        json!({"topologyKey": key, "topologyKeyType": kind, "maxSkew": skew, "whenUnsatisfiable": when})
    });
    let additions = (option::weighted(0.4, (vec(term, 1..3), 0..3)), select(&["ClusterName", "Score"][..]));
    let toleration = option::of(0..60).prop_map(|seconds| json!({"operator": "Exists", "tolerationSeconds": seconds}));
    let group = env().prop_map(|env| json!({"groupName": "canary", "groupClusterSelector": {"labelSelector": env}}));
    let size = select(vec![json!("100%"), json!("50%"), json!(1), json!(2)]);
    let parts = (vec(select(SETS), 0..2), option::weighted(0.6, 0..4), vec(predicate, 0..2), vec(toleration, 0..2));
    (parts, policy, vec(group, 0..2), size, additions).prop_map(
        |((sets, count, predicates, tolerations), mut policy, groups, size, (spread, sort_by))| {
            let (terms, weight) = spread.unwrap_or_default();
            let spread = json!({"scoreCoordinate": {"builtIn": "Spread"}, "weight": weight});
            policy["configurations"].as_array_mut().unwrap().push(spread);
            json!({
                "spreadPolicy": {"spreadConstraints": terms}, "sortBy": sort_by, "scoreRateLimit": "30s",
                "clusterSets": sets, "numberOfClusters": count, "predicates": predicates, "tolerations": tolerations,
                "prioritizerPolicy": policy,
                "decisionStrategy": {"groupStrategy": {"decisionGroups": groups, "clustersPerDecisionGroup": size}},
            })
        },
    )
}

fn step() -> impl Strategy<Value = Step> {
    let scores = (select(CLUSTERS), -100..100, option::of(select(TIMES))).prop_map(|(cluster, value, until)| {
        let status = json!({"scores": [{"name": "free", "value": value}], "validUntil": until});
        json!({"kind": "AddOnPlacementScore", "metadata": {"namespace": cluster, "name": "load"}, "status": status})
    });
    let selector = prop_oneof![4 => env(), 1 => Just(json!({"matchLabels": {"a b": ""}}))];
    let set = selector.prop_map(|selector| {
        let spec = json!({"clusterSelector": {"selectorType": "LabelSelector", "labelSelector": selector}});
        object("ManagedClusterSet", "prod", spec)
    });
    let decision = (select(PLACEMENTS), select(&["decision-1", "decision-2", "stray"][..]))
        .prop_map(|(placement, suffix)| (placement, format!("{placement}-{suffix}")));
    let tampered = (decision.clone(), vec(select(CLUSTERS), 0..4)).prop_map(|((placement, name), clusters)| {
        let entries: Vec<_> = clusters.iter().map(|name| json!({"clusterName": name, "reason": ""})).collect();
        let metadata = json!({"namespace": "team", "name": name, "labels": {PLACEMENT_LABEL: placement}});
        json!({"kind": "PlacementDecision", "metadata": metadata, "status": {"decisions": entries}})
    });
    let gone = prop_oneof![
        3 => select(CLUSTERS).prop_map(|name| Step::Remove("ManagedCluster", key(name))),
        1 => select(CLUSTERS).prop_map(|name| Step::Remove("AddOnPlacementScore", ObjectKey::new(name, "load"))),
        1 => select(PLACEMENTS).prop_map(|name| Step::Remove("Placement", key(name))),
        1 => decision.prop_map(|(_, name)| Step::Remove("PlacementDecision", key(&name))),
        1 => select(&["ManagedClusterSet", "ManagedClusterSetBinding"][..]).prop_map(|kind| Step::Remove(kind, key("prod"))),
    ];
    let part = select(&["metadata", "spec", "status"][..]);
    prop_oneof![
        10 => (cluster(select(CLUSTERS)), part).prop_map(|(cluster, part)| Step::Patch(cluster, part)),
        3 => scores.prop_map(Step::Put),
        2 => (select(PLACEMENTS), spec()).prop_map(|(name, spec)| Step::Place(name, spec)),
        3 => gone,
        1 => set.prop_map(Step::Put),
        1 => Just(Step::Put(object("ManagedClusterSetBinding", "prod", json!({})))),
        1 => tampered.prop_map(Step::Put),
        2 => (1..60_i64).prop_map(Step::Wait),
        2 => (0..4_usize).prop_map(Step::Fail),
    ]
}

/// Runs what is due, and checks that each run is the one that a new scheduler would make.
fn settle_and_compare(world: &mut World, mut budget: Option<usize>) {
    for _ in 0..50 {
        let Some(key) = world.next_due() else { return };
        let run = world.scheduler.run(&key, world.now);
        assert_eq!(run, world.fresh_scheduler().run(&key, world.now));
        let budget = budget.take();
        world.write(&run.unwrap(), budget.unwrap_or(usize::MAX));
        if budget.is_none() {
            let second = world.fresh_scheduler().run(&key, world.now).unwrap();
            assert!(second.writes_nothing(), "a second run: {second:#?}");
        }
    }
    panic!("the runs never end");
}

/// Checks that no Placement outside the queue has anything to write. Balance alone may lag behind other Placements.
fn assert_nothing_is_missed(world: &World) {
    let mut fresh = world.fresh_scheduler();
    for name in PLACEMENTS {
        let Some(placement) = world.get("Placement", &key(name)) else { continue };
        world.groups(name);
        if placement["spec"]["prioritizerPolicy"]["configurations"][1]["weight"] == 0 {
            let run = fresh.run(&key(name), world.now).unwrap();
            assert!(run.writes_nothing(), "{run:#?}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn runs_equal_those_from_scratch_settle_at_once_and_never_drop_a_cluster(
        clusters in CLUSTERS.iter().map(|&name| cluster(Just(name))).collect::<Vec<_>>(),
        specs in vec(spec(), PLACEMENTS.len()),
        steps in vec(step(), 1..40),
    ) {
        let mut world = World::bound(false);
        clusters.into_iter().for_each(|cluster| world.put(cluster));
        PLACEMENTS.iter().zip(specs).for_each(|(name, spec)| world.place(name, spec));
        let mut budget = None;
        for step in steps {
            match step {
                Step::Put(object) => world.put(object),
                Step::Place(name, spec) => world.place(name, spec),
                Step::Remove(kind, key) => world.remove(kind, &key),
                Step::Patch(cluster, part) => {
                    let name = key(cluster["metadata"]["name"].as_str().unwrap());
                    let mut stored = world.get("ManagedCluster", &name).unwrap_or_else(|| cluster.clone());
                    stored[part] = cluster[part].clone();
                    world.put(stored);
                }
                Step::Wait(seconds) => world.wait(seconds),
                Step::Fail(after) => {
                    budget = Some(after);
                    continue;
                }
            }
            settle_and_compare(&mut world, budget.take());
            assert_nothing_is_missed(&world);
        }
    }
}
