//! Runs the writer against a fake cluster.

use berth_crds::berth::PlacementName;

use super::*;
use crate::fake_cluster::{ASSIGNMENTS, FakeCluster, eventually, let_time_pass};

struct Fixture {
    cluster: FakeCluster,
    desired: watch::Sender<Option<Desired>>,
    warnings: watch::Sender<Vec<v1::Warning>>,
    recovered_at: Instant,
}

impl Fixture {
    fn start() -> Self {
        let fixture = Self {
            cluster: FakeCluster::start(),
            desired: watch::Sender::default(),
            warnings: watch::Sender::default(),
            recovered_at: Instant::now(),
        };
        let writer =
            AssignmentWriter::new(fixture.cluster.client.clone(), Duration::from_mins(5), fixture.warnings.clone());
        tokio::spawn(writer.run(fixture.cluster.cache.clone(), fixture.desired.subscribe()));
        fixture
    }

    /// The hub sends these Placements. Those whose names begin with `policy` have one.
    fn send(&self, names: &[impl ToString]) {
        let entry = |name: String| {
            let policy =
                v1::Policy { name: name.clone(), uid: name.clone(), spec_json: "{}".into(), ..v1::Policy::default() };
            let policies = Vec::from_iter(name.starts_with("policy").then_some(policy));
            (PlacementName { namespace: "n".into(), name }, v1::Entry { policies, ..v1::Entry::default() })
        };
        let entries = names.iter().map(|name| entry(name.to_string())).collect();
        self.desired.send_replace(Some(Desired {
            recovered_at: self.recovered_at,
            entries,
            restrictions: <_>::default(),
            stored_serial: <_>::default(),
        }));
    }

    /// The writes since the last call, as in `POST n.a`.
    fn take_writes(&self) -> Vec<String> {
        self.cluster.server().writes.drain(..).map(|write| write.replace(&format!("{ASSIGNMENTS} "), "")).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_costs_one_write_each_although_the_watch_lags() {
    let fixture = Fixture::start();
    let names = Vec::from_iter((0..200).map(|number| format!("policy-{number}")));
    fixture.cluster.server().is_lagging = true;
    for count in (20..=200).step_by(20) {
        fixture.send(&names[..count]);
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    fixture.cluster.server().is_lagging = false;
    let_time_pass().await;
    assert_eq!(fixture.take_writes().len(), 200);

    fixture.send(&names[..0]);
    let_time_pass().await;
    assert_eq!(fixture.take_writes().len(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_withdrawal_overtakes_the_waiting_writes_without_policies() {
    let fixture = Fixture::start();
    fixture.cluster.server().holding = Some("assignments");
    fixture.send(&["a", "policy"]);
    eventually("the first write", || fixture.cluster.server().is_holding_a_write()).await;
    fixture.send(&["a", "b"]);
    fixture.cluster.server().holding = None;
    let_time_pass().await;
    assert_eq!(fixture.take_writes(), ["POST n.policy", "DELETE n.policy", "POST n.a", "POST n.b"]);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_removed_while_the_watch_is_stale() {
    let fixture = Fixture::start();
    fixture.send(&["policy"]);
    let_time_pass().await;
    fixture.cluster.server().broken.insert(ASSIGNMENTS.into());
    let_time_pass().await;
    fixture.send(&[""; 0]);
    let_time_pass().await;
    assert_eq!(fixture.take_writes(), ["POST n.policy"]);

    fixture.cluster.server().broken.clear();
    let_time_pass().await;
    assert_eq!(fixture.take_writes(), ["DELETE n.policy"]);
}

#[tokio::test(start_paused = true)]
async fn a_refused_write_holds_up_no_other_and_is_reported_until_it_works() {
    let fixture = Fixture::start();
    fixture.cluster.server().refused.insert("n.policy".into());
    fixture.send(&["a", "policy"]);
    let_time_pass().await;
    let writes = fixture.take_writes();
    assert_eq!(writes[..2], ["POST n.policy", "POST n.a"]);
    assert!((5..=13).contains(&writes.len()), "{writes:?}");
    assert!(fixture.warnings.borrow()[0].message.ends_with("does not store the Assignment n.policy: Forbidden"));

    fixture.cluster.server().refused.clear();
    eventually("the warning to go", || fixture.warnings.borrow().is_empty()).await;
    assert_eq!(fixture.take_writes(), ["POST n.policy"]);
}

#[tokio::test(start_paused = true)]
async fn an_assignment_that_somebody_else_edits_or_damages_is_restored() {
    let fixture = Fixture::start();
    fixture.send(&["policy"]);
    let_time_pass().await;
    let written = fixture.cluster.server().get(ASSIGNMENTS, "", "n.policy")["spec"].take();
    for spec in [json!({"placement": {"namespace": "n", "name": "policy"}}), json!(7)] {
        fixture.take_writes();
        fixture.cluster.server().put(ASSIGNMENTS, json!({"metadata": {"name": "n.policy"}, "spec": spec}));
        let_time_pass().await;
        assert_eq!(fixture.take_writes(), ["PATCH n.policy"], "{spec}");
        assert_eq!(fixture.cluster.server().get(ASSIGNMENTS, "", "n.policy")["spec"], written);
    }
}
