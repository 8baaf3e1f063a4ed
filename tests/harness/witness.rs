//! Holds a rule against every state that a watch shows, where polling would miss a brief one.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use berth_crds::key::ObjectKey;
use berth_runtime::cache::{Cache, Change, Source, State};
use berth_runtime::health::Health;
use berth_sandbox::Objects;
use futures::StreamExt;
use kube::Resource;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::eventually_eq;
use super::policy::is_serving;

pub struct Witness {
    seen: Arc<Mutex<Seen>>,
    _task: JoinSet<()>,
}

#[derive(Default)]
struct Seen {
    states: usize,
    breach: Option<String>,
}

impl Witness {
    /// `rule` gets all the objects of the kind, after each change. This returns once it has held for the first time.
    pub async fn start<K>(cluster: &Objects, rule: impl Fn(&[&Value]) -> Result<()> + Send + 'static) -> Result<Self>
    where
        K: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned + Send + 'static,
    {
        let mut changes = Cache::new(cluster.client(), &Health::default()).subscribe::<K>(Source::of::<K>());
        let (seen, mut task) = (Arc::<Mutex<Seen>>::default(), JoinSet::new());
        let log = seen.clone();
        task.spawn(async move {
            let (mut objects, mut whole) = (BTreeMap::new(), false);
            while let Some(change) = changes.next().await {
                match change {
                    Change::Upsert(object) => drop(objects.insert(ObjectKey::of(K::meta(&object)), json!(object))),
                    Change::Remove(key) => drop(objects.remove(&key)),
                    Change::Unreadable(object) => log.lock().unwrap().breach = Some(format!("{object:?}")),
                    Change::State(state) => whole = state == State::Fresh,
                }
                if whole {
                    let mut log = log.lock().unwrap();
                    log.states += 1;
                    if let Err(breach) = rule(&Vec::from_iter(objects.values())) {
                        log.breach.get_or_insert(format!("at {}: {breach:#}", jiff::Timestamp::now()));
                    }
                }
            }
        });
        let witness = Self { seen, _task: task };
        eventually_eq("a watch to have listed", true, async || Ok(witness.seen.lock().unwrap().states > 0)).await;
        witness.verdict().map(|_| witness)
    }

    /// The first breach, or else the number of states that were checked.
    pub fn verdict(&self) -> Result<usize> {
        let seen = self.seen.lock().unwrap();
        seen.breach.clone().map_or(Ok(seen.states), |breach| Err(anyhow::Error::msg(breach)))
    }
}

/// Of each app's `replicas` in the namespace at most one is missing, and of all of them at most `budget`.
pub fn within_budget(pods: &[&Value], namespace: &str, apps: &[&str], replicas: usize, budget: usize) -> Result<()> {
    let serving = || pods.iter().filter(|pod| pod["metadata"]["namespace"] == namespace && is_serving(pod));
    let missing =
        |app: &&str| replicas.saturating_sub(serving().filter(|pod| pod["metadata"]["labels"]["app"] == *app).count());
    let missing: Vec<_> = apps.iter().map(missing).collect();
    let kept = missing.iter().all(|count| *count <= 1) && missing.iter().sum::<usize>() <= budget;
    ensure!(kept, "{apps:?} lack {missing:?} pods, with a budget of {budget}");
    Ok(())
}
