//! Collects the confirmations of Pauses from this replica's streams, and adds them to each Pause's status.
//!
//! A replica makes a few writes a second for a Pause, however many clusters confirm it.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use berth_crds::berth::{Pause, PauseStatus};
use kube::{Client, api::ApiResource};
use serde_json::json;
use tokio::{sync::Notify, time::sleep};

use crate::{
    fleet::{
        Fleet, Index, PauseId,
        cluster_hash::{self, ClusterHash, ClusterHashSet},
    },
    write::{self, Write},
};

const WRITE_INTERVAL: Duration = Duration::from_millis(200);

/// How a cluster has stopped.
#[derive(Clone, Copy)]
pub enum Stop {
    Confirmed,
    /// Its agent is too old for a Pause, and has been sent no spec in the mode Evict.
    Withheld,
}

/// The clusters that the status does not list yet, for each kind of [`Stop`].
type Unstored = HashMap<PauseId, [ClusterHashSet; 2]>;

#[derive(Default)]
pub struct Confirmations {
    unstored: Mutex<Unstored>,
    added: Notify,
}

impl Confirmations {
    pub fn add(&self, pauses: &[PauseId], cluster: ClusterHash, stop: Stop) {
        for pause in pauses {
            let mut unstored = self.unstored.lock().unwrap_or_else(PoisonError::into_inner);
            unstored.entry(pause.clone()).or_default()[stop as usize].insert(cluster);
            self.added.notify_one();
        }
    }

    /// Each write names the version that it adds to, so replicas lose none of each other's clusters.
    pub async fn store(self: Arc<Self>, client: Client, fleet: Arc<Fleet>) -> anyhow::Result<()> {
        loop {
            let writes = plan(&fleet.read(), &mut self.unstored.lock().unwrap_or_else(PoisonError::into_inner));
            if writes.is_empty() {
                self.added.notified().await;
            } else {
                sleep(write::send_all(&client, writes).await.unwrap_or(WRITE_INTERVAL)).await;
            }
        }
    }
}

/// Also forgets what is stored by now, and what concerns a generation that is gone.
fn plan(index: &Index, unstored: &mut Unstored) -> Vec<Write> {
    let mut writes = Vec::new();
    unstored.retain(|(uid, generation), new| {
        let mut pauses = index.pauses.iter();
        let Some((name, pause)) = pauses.find(|(_, pause)| (&pause.uid, &pause.generation) == (uid, generation)) else {
            return false;
        };
        let mut all =
            [&pause.status.confirmed_clusters, &pause.status.withheld_clusters].map(|set| cluster_hash::read(set));
        for (new, all) in new.iter_mut().zip(&mut all) {
            new.retain(|cluster| all.insert(*cluster));
        }
        if new.iter().all(ClusterHashSet::is_empty) {
            return false;
        }
        let [confirmed_clusters, withheld_clusters] = all.each_ref().map(cluster_hash::write);
        let confirmed = all[Stop::Confirmed as usize].len() as u32;
        let status = PauseStatus { observed_generation: *generation, confirmed, confirmed_clusters, withheld_clusters };
        writes.push(Write {
            resource: ApiResource::erase::<Pause>(&()),
            namespace: None,
            name: name.clone(),
            patch: json!({"metadata": {"resourceVersion": pause.resource_version}, "status": status}),
        });
        true
    });
    writes
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn confirmations_join_those_of_other_replicas_in_one_write_and_a_new_generation_starts_from_none() {
        let mut index = Index::new("own".into());
        let put = |index: &mut Index, generation: i64, status: &Value| {
            let pause = json!({"metadata": {"uid": "p", "generation": generation}, "spec": {}, "status": status});
            let _ = index.put_pause("inc".into(), serde_json::from_value(pause).ok());
        };
        let confirmations = Confirmations::default();
        let planned = |index: &Index| plan(index, &mut confirmations.unstored.lock().unwrap());
        put(&mut index, 1, &json!({"observedGeneration": 1, "confirmedClusters": cluster_hash::write(&[0].into())}));
        (1..1000).for_each(|cluster| confirmations.add(&[("p".into(), 1)], cluster, Stop::Confirmed));
        confirmations.add(&[("p".into(), 1)], 1000, Stop::Withheld);

        let [write] = &planned(&index)[..] else { panic!("not one write") };
        let status = &write.patch["status"];
        assert_eq!(
            (&status["confirmed"], &status["withheldClusters"]),
            (&json!(1000), &json!(cluster_hash::write(&[1000].into())))
        );
        assert_eq!(planned(&index).len(), 1, "a write that has not come back is repeated");
        put(&mut index, 1, status);
        assert!(planned(&index).is_empty());

        put(&mut index, 2, status);
        confirmations.add(&[("p".into(), 1), ("p".into(), 2)], 7, Stop::Confirmed);
        assert_eq!(Vec::from_iter(planned(&index).iter().map(|write| &write.patch["status"]["confirmed"])), [1]);
    }
}
