use std::sync::{
    Mutex,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::PostParams;
use serde_json::Value;
use tokio::time::sleep;

use super::*;
use crate::fake::{FakeApi, Reply};

const SECOND: Duration = Duration::from_secs(1);

fn options([lease_duration, renew_deadline, retry_period]: [u64; 3]) -> Options {
    let [lease_duration, renew_deadline, retry_period] =
        [lease_duration, renew_deadline, retry_period].map(Duration::from_secs);
    Options { leader_elect: true, lease_duration, renew_deadline, retry_period }
}

/// A replica whose API server keeps the one `lease`, and does not answer while it is cut off.
struct Replica {
    election: Election,
    is_cut_off: Arc<AtomicBool>,
}

impl Replica {
    fn start(lease: &Arc<Mutex<Value>>, timings: [u64; 3]) -> Self {
        let ((mut api, client), is_cut_off) = (FakeApi::start(), Arc::<AtomicBool>::default());
        let (lease, cut_off) = (lease.clone(), is_cut_off.clone());
        tokio::spawn(async move {
            let mut unanswered = Vec::new();
            loop {
                let request = api.next().await;
                let mut stored = lease.lock().unwrap();
                let version = stored["metadata"]["resourceVersion"].clone();
                if cut_off.load(Relaxed) {
                    unanswered.push(request);
                } else if request.method.is_safe() {
                    request.reply(if stored.is_null() {
                        Reply::status(404, "NotFound")
                    } else {
                        Reply::ok(stored.clone())
                    });
                } else if request.body["metadata"]["resourceVersion"] == version {
                    *stored = request.body.clone();
                    stored["metadata"]["resourceVersion"] = format!("{}1", version.as_str().unwrap_or_default()).into();
                    request.reply(Reply::ok(stored.clone()));
                } else {
                    request.reply(Reply::status(409, "Conflict"));
                }
            }
        });
        let election = Election::new(client, options(timings), &Health::default()).unwrap();
        let leading = election.clone();
        tokio::spawn(async move { leading.lead("own", "lease", std::future::pending).await });
        Self { election, is_cut_off }
    }

    fn leads(&self) -> bool {
        assert_eq!(self.election.leader.get() == 1, self.election.may_write());
        self.election.may_write()
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_cut_off_stops_before_another_begins_whatever_the_others_flags() {
    for (timings, stops_by, begins_from) in [([15, 10, 2], 10, 13), ([137, 107, 26], 107, 111)] {
        let lease = Arc::default();
        let first = Replica::start(&lease, timings);
        sleep(SECOND).await;
        let second = Replica::start(&lease, [15, 10, 2]);
        sleep(SECOND * 200 + SECOND / 2).await;
        first.is_cut_off.store(true, Relaxed);
        for elapsed in 0..=timings[0] + 2 {
            assert!(!first.leads() || elapsed < stops_by, "{timings:?} at {elapsed} s");
            assert!(!second.leads() || elapsed >= begins_from, "{timings:?} at {elapsed} s");
            assert!(first.leads() || elapsed > 0);
            sleep(SECOND).await;
        }
        assert!(second.leads() && first.election.failures().borrow().is_some());
        let write = Api::default_namespaced(first.election.fenced());
        let refusal = write.create(&PostParams::default(), &ConfigMap::default()).await.unwrap_err();
        assert!(refusal.to_string().contains("does not lead"), "{refusal}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_retires_hands_over_at_once() {
    let lease = Arc::default();
    let first = Replica::start(&lease, [15, 10, 2]);
    sleep(SECOND).await;
    let second = Replica::start(&lease, [15, 10, 2]);
    sleep(SECOND / 2).await;
    assert_eq!([first.leads(), second.leads()], [true, false]);
    first.election.retire();
    sleep(SECOND).await;
    assert_eq!([first.leads(), second.leads()], [false, true]);
}

#[tokio::test]
async fn timings_that_could_give_two_leaders_are_refused() {
    for (timings, is_valid) in [([11, 10, 5], true), ([10, 10, 2], false), ([15, 10, 6], false), ([15, 10, 0], false)] {
        assert_eq!(Election::new(FakeApi::start().1, options(timings), &Health::default()).is_ok(), is_valid);
    }
}
