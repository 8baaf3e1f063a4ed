//! Rollouts from end to end without I/O: stored objects feed an index, and the leader's plans change those objects.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use berth_crds::{
    berth::{Capabilities, HistoryEntry, PolicyStatus, RolloutPhase},
    condition,
    key::ObjectKey,
    ocm,
};
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::ControllerRevision;
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, from_value, json};

use super::controller::{Plan, plan};
use crate::fleet::{
    Index, Policy,
    fixtures::{decide, fleet, place, policy_key},
};
use crate::history::Chronicle;

const CLUSTERS: [&str; 3] = ["a", "b", "c"];

struct World {
    policy: Value,
    revisions: BTreeMap<ObjectKey, ControllerRevision>,
    /// The decision groups of the Placement `prod`.
    groups: BTreeMap<&'static str, u32>,
    reports: BTreeMap<&'static str, Value>,
    pause: Option<Value>,
    chronicle: Chronicle,
    history: Vec<HistoryEntry>,
    index: Index,
    elected: Instant,
    now: Instant,
    date: Timestamp,
}

impl World {
    /// Generation 1 has gone to a, in group 0, and to b, in group 1.
    fn new() -> Self {
        // Decisions are stamped by the real clock, and must count as settled.
        let now = Instant::now() + Duration::from_hours(1);
        let metadata = json!({"namespace": "team", "uid": "p", "generation": 1});
        let spec = json!({"placementRef": {"name": "prod"}, "mode": "Evict", "targets": [{"hostedClusters": {}}], "revisionHistoryLimit": 0});
        let mut world = Self {
            policy: json!({"metadata": metadata, "spec": spec}),
            revisions: BTreeMap::new(),
            groups: [("a", 0), ("b", 1)].into(),
            reports: BTreeMap::new(),
            pause: None,
            chronicle: Chronicle::default(),
            history: Vec::new(),
            index: fleet(now),
            elected: now,
            now,
            date: Timestamp::UNIX_EPOCH,
        };
        world.sync();
        world.lead();
        world
    }

    fn sync(&mut self) {
        for (key, revision) in &self.revisions {
            let _ = self.index.put_revision(key.clone(), Some(revision.clone()));
        }
        for group in 0..3 {
            let members =
                Vec::from_iter(self.groups.iter().filter(|member| *member.1 == group).map(|member| *member.0));
            let _ = decide(&mut self.index, &format!("prod-{group}"), group, &members);
        }
        for name in CLUSTERS {
            let _ = self
                .index
                .put_report(name.into(), self.reports.get(name).map(|report| from_value(report.clone()).unwrap()));
        }
        let _ = self.index.put_pause("inc".into(), self.pause.clone().map(|pause| from_value(pause).unwrap()));
        let policy = Policy::read("NodePlacement", from_value(self.policy.clone()).unwrap(), &["team".into()]);
        let _ = self.index.put_policy(policy_key("p"), Some(policy));
    }

    /// Runs the leader until it has nothing to write.
    fn lead(&mut self) {
        for _ in 0..8 {
            self.history.extend(self.chronicle.news(&self.index, self.date));
            let Plan { statuses, keep, prune, .. } =
                plan(&self.index, &<_>::default(), self.elected, self.now, self.date);
            if statuses.is_empty() && keep.is_empty() && prune.is_empty() {
                return;
            }
            self.revisions.extend(keep.into_iter().map(|revision| (ObjectKey::of(&revision.metadata), revision)));
            statuses.iter().for_each(|write| json_patch::merge(&mut self.policy, &write.patch));
            for key in prune {
                self.revisions.remove(&key);
                let _ = self.index.put_revision(key, None);
            }
            self.sync();
        }
        panic!("the leader never rests: {:#}", self.policy);
    }

    fn edit(&mut self, patch: Value) {
        json_patch::merge(&mut self.policy["spec"], &patch);
        self.policy["metadata"]["generation"] = (self.policy["metadata"]["generation"].as_i64().unwrap() + 1).into();
    }

    fn pass(&mut self, seconds: u64) {
        (self.now, self.date) = (self.now + Duration::from_secs(seconds), self.date + Duration::from_secs(seconds));
    }

    /// One word of a script. See the table below.
    fn act(&mut self, word: &'static str) {
        let rollout = json!({"type": "ProgressivePerGroup", "minSuccessTime": "20s", "progressDeadline": "60s"});
        let next = self.policy["metadata"]["generation"].clone();
        match word.split_once(':').unwrap_or((word, "")) {
            ("lead", _) => self.lead(),
            ("change", _) => self.edit(json!({"priority": next, "rollout": rollout, "nodeSelector": null})),
            ("all", _) => self.edit(json!({"priority": next, "rollout": null})),
            ("revert", _) => self.edit(json!({"priority": null, "nodeSelector": null})),
            ("invalid", _) => self.edit(json!({"nodeSelector": {"a b": ""}})),
            ("scratch", _) => self.edit(json!({"eviction": {"scratchVolumes": ["tmp"]}, "rollout": rollout})),
            ("audit", _) => self.edit(json!({"mode": "Audit"})),
            ("pause", spec) => {
                let other = json!([{"kind": "NodePlacement", "namespace": "team", "name": "other"}]);
                let spec = match spec {
                    "" => json!({}),
                    "other" => json!({"policies": other}),
                    "elsewhere" => json!({"clusterSelector": {"matchLabels": {ocm::CLUSTER_SET_LABEL: "theirs"}}}),
                    seconds => json!({"until": self.date + Duration::from_secs(seconds.parse().unwrap())}),
                };
                self.pause = Some(json!({"metadata": {"uid": "inc", "generation": 1}, "spec": spec}));
            }
            ("lower", _) => self.edit(json!({"mode": "Enforce", "rollout": rollout})),
            ("resume", _) => self.pause = None,
            ("window", _) => {
                self.edit(json!({"eviction": {"windows": [{"start": "00:02", "duration": "1h"}]}, "rollout": rollout}))
            }
            ("keep", count) => self.edit(json!({"revisionHistoryLimit": count.parse::<u32>().unwrap()})),
            ("tolerate", count) => self.edit(json!({"rollout": {"maxFailures": count}})),
            ("repoint", "") => self.edit(json!({"placementRef": {"name": "other"}})),
            ("repoint", name) => self.edit(json!({"placementRef": {"name": name}})),
            ("place", name) => drop(place(&mut self.index, name, json!({}))),
            ("unplace", name) => drop(self.index.put_placement(ObjectKey::new("team", name), None)),
            ("recreate", _) => {
                self.policy["metadata"] = json!({"namespace": "team", "uid": "new", "generation": 1});
                self.policy["status"] = Value::Null;
            }
            ("wait", seconds) => (0..seconds.parse::<u64>().unwrap() / 10).for_each(|_| {
                self.lead();
                self.pass(10);
                self.index.liveness.record_heartbeat("own".into(), self.now);
                self.lead();
            }),
            ("needing_revision", _) => {
                for key in std::mem::take(&mut self.revisions).into_keys() {
                    let _ = self.index.put_revision(key, None);
                }
            }
            ("restart", _) => {
                self.pass(600);
                (self.index, self.elected, self.chronicle) = (fleet(self.now), self.now, Chronicle::default());
            }
            (cluster, "gone") => drop(self.reports.remove(cluster)),
            (cluster, "upgraded") => {
                self.reports.get_mut(cluster).unwrap()["link"]["capabilities"] = json!(Capabilities::all().names());
            }
            (cluster, "out") => drop(self.groups.remove(cluster)),
            (cluster, group @ ("0" | "1" | "2")) => drop(self.groups.insert(cluster, group.parse().unwrap())),
            (cluster, state) => {
                let (generation, failed) = (self.gets(cluster).parse().unwrap_or(0), u32::from(state == "stuck"));
                let uid = &self.policy["metadata"]["uid"];
                let policy =
                    json!({"uid": uid, "generation": generation, "compliant": state == "ok", "failedMoves": failed});
                let link = json!({"connected": true, "replica": "own", "capabilities": self.agent(cluster).names()});
                self.reports.insert(cluster, json!({"metadata": {}, "link": link, "policies": [policy]}));
            }
        }
        self.sync();
    }

    /// An agent has no capability until it is `upgraded`.
    fn agent(&self, cluster: &str) -> Capabilities {
        self.index.reports.get(cluster).map(|report| report.capabilities).unwrap_or_default()
    }

    /// A generation, `=` for "keep what you have", or `-` for nothing.
    fn gets(&self, cluster: &str) -> String {
        let (entries, _) = self.index.entries_for_agent(cluster, self.agent(cluster), self.now, self.date);
        let Some(policy) = entries.values().flat_map(|entry| &entry.desired.policies).next() else { return "-".into() };
        assert!(!policy.spec_json.contains("rollout"));
        if policy.spec_json.is_empty() { "=".into() } else { policy.generation.to_string() }
    }

    fn status(&self) -> PolicyStatus {
        from_value(self.policy["status"].clone()).unwrap_or_default()
    }
}

#[test]
fn each_story_ends_with_the_right_generation_in_each_cluster() {
    // `change` is a progressive edit and `all` a plain one. The leader acts only in `lead` and `wait`. A cluster reports
    // `ok`, `bad` or `stuck`, is `gone` from view, drops `out`, or enters a group. Then: what a, b and c get.
    let cases = [
        ("change", "11- Waiting"),
        ("change restart", "11- Waiting"),
        ("change lead c:0 lead", "211 Progressing"),
        ("change lead a:ok wait:10", "21- Progressing"),
        ("change lead a:ok wait:20", "22- Progressing"),
        ("change lead a:ok wait:10 a:bad lead a:ok wait:10", "21- Progressing"),
        ("change lead a:ok wait:20 b:ok wait:20", "22- RolledOut"),
        ("change lead a:ok wait:20 b:ok wait:20 change lead", "32- Progressing"),
        ("change lead c:0 a:ok wait:20", "221 Progressing"),
        ("change lead c:0 a:ok wait:20 b:ok wait:20", "222 Progressing"),
        ("change lead c:0 a:ok wait:20 b:ok wait:20 c:stuck lead", "222 Halted"),
        ("change lead a:stuck lead", "21- Halted"),
        ("change lead a:bad wait:50", "21- Progressing"),
        ("change lead a:bad wait:60", "21- Halted"),
        ("change lead a:out wait:60", "-1- Halted"),
        ("change lead a:ok wait:20 a:stuck lead", "22- Halted"),
        ("change lead a:stuck lead a:ok restart wait:90", "21- Halted"),
        ("change lead a:stuck lead a:gone a:out b:0 c:0 wait:90", "-11 Halted"),
        ("change lead a:bad wait:50 restart wait:50", "21- Progressing"),
        ("change lead a:ok wait:10 restart wait:10", "21- Progressing"),
        ("change lead a:stuck lead change", "=1- Halted"),
        ("change lead a:stuck lead change lead a:stuck lead", "31- Progressing"),
        ("change lead a:stuck lead change lead a:stuck lead a:ok wait:20", "33- Progressing"),
        ("change lead a:stuck lead change lead a:ok lead a:stuck lead", "31- Halted"),
        ("change lead a:stuck lead revert", "33- Halted"),
        ("change lead a:stuck lead revert lead a:ok b:ok lead", "33- RolledOut"),
        ("change lead a:bad wait:60 tolerate:1 wait:60", "33- Progressing"),
        ("change lead a:ok wait:20 tolerate:1 lead", "33- Progressing"),
        ("change lead invalid lead c:0", "=11 NotAccepted"),
        ("change audit lead a:bad wait:20", "33- Progressing"),
        ("change lead repoint lead", "=1- PlacementNotFound"),
        ("change recreate lead repoint lead restart lead", "=-- PlacementNotFound"),
        ("repoint lead", "==- PlacementNotFound"),
        ("repoint lead restart lead", "==- PlacementNotFound"),
        ("repoint invalid lead restart lead", "==- NotAccepted"),
        ("repoint lead repoint:prod lead", "33- Waiting"),
        ("repoint lead place:other lead", "--- NoClusters"),
        ("change lead all", "33- Progressing"),
        ("all change", "==- Waiting"),
        ("all change lead", "32- Progressing"),
        ("change recreate lead", "1-- Progressing"),
        ("change lead a:out wait:60 tolerate:0 wait:60", "-1- Halted"),
        ("change lead a:out wait:60 tolerate:1 wait:60", "-3- Progressing"),
        // `scratch` is a progressive edit that needs a capability, which an agent has once it is `upgraded`.
        ("scratch lead a:ok wait:50", "=1- Progressing"),
        ("scratch lead a:ok wait:60", "=1- Halted"),
        ("scratch lead a:ok wait:20 a:upgraded a:ok wait:20", "2=- Progressing"),
        ("scratch tolerate:1 lead a:ok b:ok b:upgraded wait:60 b:ok wait:20", "=3- AgentTooOld"),
        ("scratch tolerate:1 lead a:ok b:ok b:upgraded wait:60 b:ok wait:20 restart lead", "=3- AgentTooOld"),
        ("scratch tolerate:1 lead a:ok b:ok b:upgraded wait:60 b:ok wait:20 a:upgraded a:ok lead", "33- RolledOut"),
    ];
    for (script, expected) in cases {
        let mut world = World::new();
        script.split(' ').for_each(|word| world.act(word));
        let reason = |kind| condition::find(&world.status().conditions, kind).unwrap().reason.clone();
        let reason = if reason("Accepted") == "PlacementNotFound" { reason("Accepted") } else { reason("RolledOut") };
        assert_eq!(format!("{} {reason}", CLUSTERS.map(|cluster| world.gets(cluster)).concat()), expected, "{script}");
        let holds = |kind| condition::is_true(&world.status().conditions, kind);
        // No Placement here has a status, so none is known to select nothing.
        assert_eq!(holds("Ready"), reason == "RolledOut", "{script}");
        assert_eq!(holds("Stalled"), ["Halted", "NotAccepted"].contains(&&*reason), "{script}");
        assert!(world.revisions.len() == 1 || script.contains("recreate"), "{script}: {:?}", world.revisions.keys());
    }
}

/// The world after this script, in which the agents of a and b are current.
fn after(script: &'static str) -> World {
    let mut world = World::new();
    "a:ok a:upgraded b:ok b:upgraded".split(' ').chain(script.split(' ')).for_each(|word| world.act(word));
    world
}

#[test]
fn a_rollout_and_its_clocks_stand_still_under_a_pause_and_its_deadline_outside_a_window() {
    let cases = [
        ("pause change wait:90", "11 Paused"),
        ("pause change wait:90 resume lead", "21 Progressing"),
        ("change lead a:stuck lead pause change lead", "11 Paused"),
        ("change lead a:stuck lead pause change lead resume lead", "31 Progressing"),
        ("change lead pause a:ok wait:90", "21 Paused"),
        ("change lead pause a:bad wait:90 resume wait:50", "21 Progressing"),
        ("change lead a:bad wait:30 pause wait:90 resume wait:30", "21 Halted"),
        ("change lead a:ok wait:10 pause wait:90 resume lead", "21 Progressing"),
        ("change lead a:ok wait:10 pause wait:90 resume wait:10", "22 Progressing"),
        ("change lead pause restart a:ok wait:90", "21 Paused"),
        ("change lead a:ok pause:30 wait:40", "21 Progressing"),
        ("change lead a:ok pause:30 wait:50", "22 Progressing"),
        ("change lead a:ok pause:other wait:20", "22 Progressing"),
        ("change lead a:ok pause:elsewhere wait:20", "22 Progressing"),
        // The window opens after 120 s.
        ("window lead a:bad wait:170", "21 Progressing"),
        ("window lead a:bad wait:180", "21 Halted"),
    ];
    for (script, expected) in cases {
        let (world, status) = (after(script), after(script).status());
        let reason = &condition::find(&status.conditions, "RolledOut").unwrap().reason;
        assert_eq!(format!("{}{} {reason}", world.gets("a"), world.gets("b")), expected, "{script}");
        assert_eq!(condition::is_true(&status.conditions, "Paused"), reason == "Paused", "{script}");
    }
}

#[test]
fn a_restriction_reaches_the_groups_that_the_rollout_has_not() {
    let cases = [
        ("change lead", ["", ""]),
        ("lower", ["StricterEdit", "StricterEdit"]),
        ("change audit lead", ["", "StricterEdit"]),
        ("window lead", ["OutsideWindow", "OutsideWindow"]),
        ("window wait:120", ["", ""]),
        ("pause:30 wait:20", ["Paused", "Paused"]),
        ("pause:30 wait:30", ["", ""]),
        ("pause:elsewhere", ["", ""]),
    ];
    for (script, expected) in cases {
        let World { index, date, .. } = after(script);
        let reason = |cluster| {
            let restrictions = index.restrictions(cluster, &index.entries(cluster), date).0.items;
            String::from_iter(restrictions.into_iter().map(|restriction| restriction.reason))
        };
        assert_eq!(["a", "b"].map(reason), expected, "{script}");
    }
}

#[test]
fn an_agent_that_is_too_old_for_a_restriction_gets_no_spec_that_evicts() {
    for (script, expected) in
        [("pause", "=="), ("pause:other", "11"), ("pause resume", "11"), ("change audit lead", "3=")]
    {
        let mut world = World::new();
        ["a:ok", "b:ok"].into_iter().chain(script.split(' ')).for_each(|word| world.act(word));
        assert_eq!(world.gets("a") + &world.gets("b"), expected, "{script}");
    }
}

#[test]
fn an_agent_that_is_too_old_for_a_pause_steers_by_a_policy_that_is_made_anew() {
    let mut world = World::new();
    ["a:ok", "pause", "recreate", "lead"].into_iter().for_each(|word| world.act(word));
    let (entries, _) = world.index.entries_for_agent("a", world.agent("a"), world.now, world.date);
    let sent = &entries.values().next().unwrap().desired.policies[0].spec_json;
    assert_eq!(serde_json::from_str::<Value>(sent).unwrap()["mode"], "Enforce");
}

#[test]
fn a_pause_of_another_policy_that_holds_a_canary_s_pods_holds_the_deadline() {
    let mut world = after("change lead a:bad");
    world.reports.get_mut("a").unwrap()["policies"][0]["findings"] = json!([{"type": "Misplaced", "reason": "Paused"}]);
    let mut phase_after = |script: &'static str| {
        script.split(' ').for_each(|word| world.act(word));
        world.status().rollout.unwrap().phase
    };
    let phases = ["pause:other wait:90", "resume a:bad wait:50", "wait:10"].map(&mut phase_after);
    assert_eq!(phases, [RolloutPhase::Progressing, RolloutPhase::Progressing, RolloutPhase::Halted]);
}

#[test]
fn a_cluster_in_the_old_and_the_new_placement_is_restricted_only_as_the_generation_that_it_runs() {
    let mut world = after("lower repoint");
    let _ = crate::fleet::fixtures::decide_for(&mut world.index, "other", "other-0", 0, &["a"]);
    ["place:other", "lead"].into_iter().for_each(|word| world.act(word));
    let restrictions =
        |cluster| world.index.restrictions(cluster, &world.index.entries(cluster), world.date).0.items.len();
    assert_eq!((world.index.entries("a").len(), restrictions("a"), restrictions("b")), (2, 0, 1));
}

#[test]
fn the_hub_keeps_as_many_different_earlier_specs_as_the_policy_says() {
    let cases: [(_, &[i64]); 3] = [
        ("keep:2 all lead all lead all lead", &[3, 4, 5]),
        ("keep:2 all lead revert lead", &[3, 4]),
        ("keep:2 all lead change lead", &[1, 3]),
    ];
    for (script, expected) in cases {
        let kept = BTreeSet::from_iter(after(script).revisions.values().map(|revision| revision.revision));
        assert_eq!(Vec::from_iter(kept), expected, "{script}");
    }
}

#[test]
fn the_history_has_each_edit_step_and_pause_once_whoever_leads() {
    let cases = [
        ("wait:90 restart wait:90", ""),
        ("change lead restart lead a:stuck lead restart lead", "PolicyEdited RolloutStep RolloutHalted"),
        ("change lead a:ok wait:20 b:ok wait:20", "PolicyEdited RolloutStep RolloutStep RolloutComplete"),
        ("all restart lead", "PolicyEdited"),
        ("all all lead", "EntriesDropped PolicyEdited"),
        ("place:other lead unplace:other lead", "PlacementDeleted"),
        ("pause lead restart lead resume lead", "Paused Resumed"),
        ("pause:20 wait:30 resume lead", "Paused PauseExpired"),
        ("recreate lead", "PolicyCreated PolicyDeleted"),
    ];
    for (script, expected) in cases {
        let mut ids = BTreeSet::new();
        let entries = after(script).history.into_iter().filter(|entry| ids.insert(entry.id.clone()));
        let types = Vec::from_iter(entries.map(|entry| format!("{:?}", entry.type_))).join(" ");
        assert_eq!(types, format!("PolicyCreated {expected}").trim_end(), "{script}");
    }
}

#[test]
fn a_policy_without_a_revision_is_not_withdrawn_when_it_turns_progressive() {
    for (script, expected) in [
        ("needing_revision change", "=="),
        ("needing_revision change restart", "=="),
        ("needing_revision change restart lead", "2="),
    ] {
        let mut world = World::new();
        script.split(' ').for_each(|word| world.act(word));
        assert_eq!(world.gets("a") + &world.gets("b"), expected, "{script}");
    }
}

#[test]
fn a_mistyped_placement_ref_withdraws_nothing_without_a_revision() {
    let mut world = World::new();
    "repoint lead needing_revision restart".split(' ').for_each(|word| world.act(word));
    assert_eq!(world.gets("a") + &world.gets("b"), "==");
}

#[test]
fn a_revision_from_a_generation_to_come_is_not_served() {
    let mut world = World::new();
    let mut stray = world.revisions.values().next().unwrap().clone();
    (stray.metadata.name, stray.revision) = (Some("stray".into()), 99);
    world.revisions.insert(ObjectKey::of(&stray.metadata), stray);
    ["change", "lead"].into_iter().for_each(|word| world.act(word));
    assert_eq!(world.gets("a") + &world.gets("b"), "21");
}

#[test]
fn a_cluster_that_is_made_anew_is_not_admitted() {
    let mut world = World::new();
    ["change", "lead", "a:stuck", "lead"].into_iter().for_each(|word| world.act(word));
    let metadata = json!({"name": "a", "uid": "new", "labels": {ocm::CLUSTER_SET_LABEL: "ours"}});
    let _ = world.index.put_cluster("a".into(), from_value(json!({"metadata": metadata, "spec": {}})).ok());
    assert_eq!(world.gets("a"), "1");
}

#[test]
fn a_capped_agent_is_named_in_the_halt() {
    let mut world = World::new();
    ["change", "lead", "a:bad"].into_iter().for_each(|word| world.act(word));
    world.reports.get_mut("a").unwrap()["policies"][0]["mode"] = "Enforce".into();
    world.sync();
    world.act("wait:60");
    let message = condition::find(&world.status().conditions, "RolledOut").unwrap().message.clone();
    assert!(message.contains("a (not compliant") && message.contains("--max-mode is Enforce"), "{message}");
}

const EVENTS: &str =
    "lead lead wait:20 wait:60 restart a:bad a:stuck a:gone a:out a:0 a:2 b:ok b:out b:0 b:1 c:ok c:0 c:2";

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..<_>::default() })]

    #[test]
    fn nothing_gets_past_a_canary_that_never_complies(
        events in prop::collection::vec(prop::sample::select(Vec::from_iter(EVENTS.split(' '))), 0..30),
    ) {
        let (mut world, mut halted) = (World::new(), false);
        for word in ["change", "lead"].into_iter().chain(events) {
            world.act(word);
            let others = BTreeSet::from(["b", "c"].map(|cluster| world.gets(cluster)));
            prop_assert!(others.iter().all(|generation| generation == "1" || generation == "-"), "{others:?}");
            let phase = world.status().rollout.map(|rollout| rollout.phase);
            prop_assert!(!halted || phase == Some(RolloutPhase::Halted));
            halted = phase == Some(RolloutPhase::Halted);
        }
    }

    #[test]
    fn a_good_change_reaches_all_whatever_came_before(
        events in prop::collection::vec(
            prop::sample::select(Vec::from_iter(EVENTS.split(' ').chain(["change", "all", "invalid", "revert", "a:ok"]))),
            0..20,
        ),
    ) {
        let mut world = World::new();
        events.into_iter().chain(["a:0", "b:1", "c:2", "change", "lead"]).for_each(|word| world.act(word));
        let generation = world.policy["metadata"]["generation"].to_string();
        for admitted in 1..=3 {
            prop_assert_eq!(CLUSTERS.map(|cluster| world.gets(cluster) == generation), [0, 1, 2].map(|at| at < admitted));
            ["a:ok", "b:ok", "c:ok", "wait:20"].into_iter().for_each(|word| world.act(word));
        }
        prop_assert!(condition::is_true(&world.status().conditions, "RolledOut") && world.revisions.len() == 1);
    }
}
