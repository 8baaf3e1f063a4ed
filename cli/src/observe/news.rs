//! Everything that can change what a live view shows, as one stream.

use std::time::Duration;

use berth_crds::{key::ObjectKey, kind::Kind};
use berth_runtime::{
    cache::{Cache, Change, Source, State},
    health::Health,
};
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use kube::{Client, api::DynamicObject};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::{heartbeat, objects::ObjectId, selection::KindsToRead};
use crate::connection::{Forbidden, document, resource};

const CLOCK_INTERVAL: Duration = Duration::from_secs(15);
const PROBE_INTERVAL: Duration = Duration::from_secs(5);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

pub enum News {
    /// `None` for an object that is gone.
    Object(ObjectId, Option<Value>),
    Unreadable(ObjectId, String),
    State(Kind, State),
    /// Whether it has answered the last probe. The cache takes longer to notice a dead connection.
    ApiServer {
        is_up: bool,
    },
    /// The warning for a hub that has stopped writing.
    HubSilence(Option<String>),
    /// Windows open and Pauses expire without any change to an object.
    Clock,
}

impl News {
    pub(crate) fn of(kind: Kind, change: Change<DynamicObject>) -> Self {
        let id = |key| ObjectId { group: kind.group.into(), kind: kind.kind.into(), key };
        match change {
            Change::Upsert(object) => {
                let id = id(ObjectKey::of(&object.metadata));
                match document(&resource(&kind), object) {
                    Ok(document) => Self::Object(id, Some(document.object)),
                    Err(error) => Self::Unreadable(id, error.to_string()),
                }
            }
            Change::Remove(key) => Self::Object(id(key), None),
            Change::Unreadable(object) => Self::Unreadable(id(ObjectKey::of(&object.metadata)), object.error),
            Change::State(state) => Self::State(kind, state),
        }
    }
}

/// It never ends.
pub fn news(client: &Client, kinds: &KindsToRead, is_hub: bool) -> BoxStream<'static, News> {
    let cache = Cache::new(client.clone(), &Health::default());
    let mut streams = Vec::new();
    for (&kind, namespace) in &kinds.0 {
        let mut source = Source::dynamic(&resource(&kind)).labels(kind.labels).if_served();
        if let Some(namespace) = namespace {
            source = source.in_namespace(namespace);
        }
        streams.push(cache.subscribe(source).map(move |change| News::of(kind, change)).boxed());
    }
    let probes = stream::repeat(client.clone()).then(|client| async move {
        sleep(PROBE_INTERVAL).await;
        News::ApiServer { is_up: matches!(timeout(PROBE_TIMEOUT, client.apiserver_version()).await, Ok(Ok(_))) }
    });
    streams.push(probes.boxed());
    streams.push(stream::repeat(CLOCK_INTERVAL).then(sleep).map(|()| News::Clock).boxed());
    if is_hub {
        let pauses = stream::iter([Duration::ZERO]).chain(stream::repeat(PROBE_INTERVAL));
        let probes = pauses.zip(stream::repeat(client.clone())).then(|(pause, client)| async move {
            sleep(pause).await;
            News::HubSilence(heartbeat::silence(&client).await.unwrap_or_else(|error| {
                // A view names forbidden Leases among what it may not read.
                (!error.is::<Forbidden>()).then(|| "the hub's Leases cannot be listed, so it may have stopped".into())
            }))
        });
        streams.push(probes.boxed());
    }
    stream::select_all(streams).boxed()
}
