//! Keeps a replica whose watch lags from lifting a Pause that an agent has confirmed to another.

use std::time::Duration;

use berth_crds::berth::Pause;
use berth_runtime::api::with_timeout;
use kube::{Api, Client, ResourceExt, api::ListParams};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep, sleep_until},
};

use crate::fleet::{Fleet, PauseId};

/// The streams that open within this time share one list.
const LIST_INTERVAL: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_millis(250);

pub struct PauseBarrier {
    api: Api<Pause>,
    /// When the last list began, and its result unless it failed.
    last: Mutex<Option<(Instant, Option<Vec<PauseId>>)>>,
}

impl PauseBarrier {
    pub fn new(client: &Client) -> Self {
        Self { api: Api::all(client.clone()), last: Mutex::default() }
    }

    /// Returns once the index has every Pause that existed at the call, unless that has been deleted since.
    pub async fn pass(&self, fleet: &Fleet) {
        let is_known = |(uid, generation): &PauseId| {
            fleet.read().pauses.values().any(|known| known.uid == *uid && known.generation >= *generation)
        };
        while !self.list().await.is_some_and(|pauses| pauses.iter().all(is_known)) {
            sleep(RETRY).await;
        }
    }

    async fn list(&self) -> Option<Vec<PauseId>> {
        let asked = Instant::now();
        let mut last = self.last.lock().await;
        match &*last {
            Some((began, pauses)) if *began >= asked => return pauses.clone(),
            Some((began, _)) => sleep_until(*began + LIST_INTERVAL).await,
            None => {}
        }
        let began = Instant::now();
        let listed = with_timeout(self.api.list_metadata(&ListParams::default())).await.ok();
        let pauses = listed.map(|listed| {
            Vec::from_iter(listed.iter().filter_map(|pause| Some((pause.uid()?, pause.metadata.generation?))))
        });
        *last = Some((began, pauses.clone()));
        pauses
    }
}
