use berth_crds::key::ObjectKey;
use serde_json::{Value, from_value, json};

use super::*;
use crate::fleet::{Pin, WorkRecord, fixtures};

const IMAGE: &str = "r.example/berth-agent:1";

/// The clusters `c0` to `c4`, with a hub that makes every write that it plans.
struct World {
    index: Index,
    settings: Settings,
    names: Vec<String>,
    now: Instant,
    date: Timestamp,
}

impl World {
    fn new() -> Self {
        let (now, names) = (Instant::now(), Vec::from_iter((0..5).map(|number| format!("c{number}"))));
        let mut index = fixtures::fleet(now);
        for name in &names {
            let cluster = json!({"metadata": {"name": name, "uid": name, "labels": {"id": name}}, "spec": {}});
            let _ = index.put_cluster(name.clone(), Some(from_value(cluster).unwrap()));
            let lease = json!({"metadata": {}, "spec": {"renewTime": "1970-01-01T00:00:00.000000Z"}});
            let _ = index.put_klusterlet(ObjectKey::new(name, ""), Some(from_value(lease).unwrap()));
        }
        let settings = Settings { image: Some(IMAGE.into()), ..Settings::default() };
        Self { index, settings, names, now, date: Timestamp::UNIX_EPOCH }
    }

    fn joined() -> Self {
        let mut world = Self::new();
        world.pass(json!({}));
        world.names.clone().iter().for_each(|name| world.join(name));
        world.pass(json!({}));
        world
    }

    fn join(&mut self, name: &str) {
        let pin = Pin { uid: name.into(), key: String::new(), kube_system_uid: String::new() };
        let _ = self.index.put_pin(name.into(), Some(pin));
        fixtures::connect(&mut self.index, name, Capabilities::all(), json!([]));
    }

    /// Returns each source's reason, or its state if it has none, and the writes.
    fn pass(&mut self, patch: Value) -> (Vec<String>, Vec<WorkWrite>) {
        let mut spec = json!({"placementRef": {"name": "prod"}, "mode": "Enforce", "source": "Klusterlet"});
        json_patch::merge(&mut spec, &patch);
        fixtures::apply_spec(&mut self.index, CLUSTER_IMPORT, "p", 1, spec.clone());
        let (key, policy) = self.index.policies.iter().next().unwrap();
        let mut pass = Pass::new(&self.index, &self.settings, self.now, self.date);
        let reports = pass.plan(key, policy, &from_value(spec).unwrap(), &Vec::from_iter(&self.names));
        let sources = reports.values().flat_map(|report| &report.policies[0].sources);
        let reasons = sources.map(|source| if source.reason.is_empty() { &source.state } else { &source.reason });
        let (reasons, writes) = (reasons.cloned().collect(), pass.writes);
        for WorkWrite { cluster, agent, spent_token, upgrading, .. } in writes.clone() {
            let token_expires = spent_token.is_none().then(|| self.date + Duration::from_mins(15));
            let record = Some(WorkRecord { agent, token_id: "id".into(), token_expires, upgrading });
            let work = AgentWork { resource_version: "1".into(), record, failure: None, rolled_out: None };
            let _ = self.index.put_work(cluster, Some(work));
        }
        (reasons, writes)
    }
}

#[test]
fn a_token_is_renewed_until_it_is_spent_and_then_leaves() {
    let mut world = World::new();
    let one = json!({"selector": {"matchLabels": {"id": "c1"}}});
    let tokens = |(reasons, writes): (Vec<String>, Vec<WorkWrite>)| {
        (reasons.join(" "), Vec::from_iter(writes.iter().map(|write| write.spent_token.is_none())))
    };
    assert_eq!(tokens(world.pass(one.clone())), ("AgentNotJoined".into(), vec![true]));
    assert_eq!(tokens(world.pass(one.clone())), ("AgentNotJoined".into(), vec![]));
    world.date += Duration::from_mins(16);
    assert_eq!(tokens(world.pass(one.clone())), ("AgentNotJoined".into(), vec![true]));
    world.join("c1");
    assert_eq!(tokens(world.pass(one.clone())), ("Imported".into(), vec![false]));
    assert_eq!(tokens(world.pass(one)), ("Imported".into(), vec![]));
}

#[test]
fn what_may_not_be_installed_is_not_written() {
    type Change = fn(&mut World);
    let foreign: Change = |world| {
        let work = AgentWork { resource_version: "1".into(), record: None, failure: None, rolled_out: None };
        let _ = world.index.put_work("c0".into(), Some(work));
    };
    let cases: [(Value, Change, &str); 6] = [
        (json!({}), |world| _ = world.index.put_klusterlet(ObjectKey::new("c0", ""), None), "NoKlusterlet"),
        (json!({"mode": "Audit"}), |_| {}, "AuditMode"),
        (json!({}), |world| world.settings.image = None, "NotEnabled"),
        (json!({"agent": {"image": "other.example/berth-agent:1"}}), |_| {}, "ImageNotAllowed"),
        (json!({}), |world| world.join("c0"), "JoinedOtherwise"),
        (json!({}), foreign, "ManifestWorkTaken"),
    ];
    for (patch, change, expected) in cases {
        let mut world = World::new();
        change(&mut world);
        let (reasons, writes) = world.pass(patch);
        assert_eq!((&*reasons[0], writes.iter().any(|write| write.cluster == "c0")), (expected, false));
    }
    let (reasons, writes) = World::joined().pass(json!({"agent": {"maxMode": "Evict"}}));
    assert_eq!((&*reasons[0], writes), ("ModeLimited", vec![]));
}

#[test]
fn a_new_image_reaches_three_agents_at_a_time_and_a_lower_mode_all_at_once() {
    let mut world = World::joined();
    let upgrade = json!({"agent": {"image": "r.example/berth-agent:2", "maxMode": "Audit"}});
    let (reasons, writes) = world.pass(upgrade.clone());
    assert_eq!(reasons, ["Upgrading", "Upgrading", "Upgrading", "UpgradeQueued", "UpgradeQueued"]);
    assert!(writes.len() == 5 && writes.iter().all(|write| write.agent.max_mode == Mode::Audit));
    assert_eq!(writes[4].agent.image, IMAGE);
    assert_eq!(world.pass(upgrade.clone()), (reasons, vec![]));

    world.index.works.get_mut("c1").unwrap().rolled_out = Some("r.example/berth-agent:2".into());
    world.pass(upgrade.clone());
    assert_eq!(world.pass(upgrade.clone()).0, ["Upgrading", "Imported", "Upgrading", "Upgrading", "UpgradeQueued"]);

    // A cluster that is left out gives up its place.
    let mut narrowed = upgrade;
    narrowed["selector"] = json!({"matchLabels": {"id": "c4"}});
    assert_eq!(world.pass(narrowed).0, ["Upgrading"]);
}

#[test]
fn the_upgrade_to_an_image_without_a_tag_ends() {
    let (mut world, untagged) = (World::joined(), json!({"agent": {"image": "r.example/berth-agent"}}));
    world.pass(untagged.clone());
    world.index.works.get_mut("c0").unwrap().rolled_out = Some("r.example/berth-agent:latest".into());
    assert_eq!(world.pass(untagged).0[..2], ["Imported", "Upgrading"]);
}

#[test]
fn an_agent_that_waits_for_its_upgrade_gets_neither_the_chart_nor_the_image_even_if_it_is_not_connected() {
    let mut world = World::joined();
    world.index.works.get_mut("c0").unwrap().rolled_out = Some(IMAGE.into());
    world.index.reports.remove("c0");
    (world.settings.image, world.settings.chart) = (Some("r.example/berth-agent:2".into()), "new".into());
    let (reasons, writes) = world.pass(json!({}));
    assert_eq!(reasons, ["UpgradeQueued", "Upgrading", "Upgrading", "Upgrading", "UpgradeQueued"]);
    assert_eq!(Vec::from_iter(writes.iter().map(|write| &*write.cluster)), ["c1", "c2", "c3"]);
}
