//! Watches that never give up, never miss a deletion, and survive an object that cannot be read.

use std::{borrow::Cow, collections::HashMap, fmt, time::Duration};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures::{FutureExt, Stream, StreamExt, future::OptionFuture, stream};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
pub use kube::runtime::watcher::Config;
use kube::{
    Api, Client, Resource,
    api::{ObjectMeta, PartialObjectMeta, WatchParams},
    runtime::watcher::{self, Event},
};
use serde::{Deserialize, Deserializer, de::DeserializeOwned, de::Error};
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout};

pub use crate::cache::Key;

#[derive(Debug)]
pub enum Change<K> {
    /// A list begins: the first, or one after the watch fell behind. Until `Synced`, old and new state are mixed.
    Listing,
    Upsert(K),
    Remove(Key),
    /// The object exists but does not fit its type. This has been logged.
    Unreadable(Box<Unreadable>),
    /// The list is complete, and whatever vanished meanwhile has been removed.
    Synced,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Unreadable {
    pub metadata: ObjectMeta,
    #[serde(skip)]
    pub error: String,
}

/// Every change to the objects of `api`, without their `managedFields`. The stream never ends.
///
/// The type is inferred: `changes::<Pod>(Api::all(client), Config::default())`. `K` may be a struct with only the
/// fields that the caller needs.
pub fn changes<K>(api: Api<Guarded<K>>, config: Config) -> impl Stream<Item = Change<K>> + Send
where
    K: Resource + Clone + DeserializeOwned + fmt::Debug + Send + 'static,
{
    follow(api, config, Need::Required)
}

/// Like [`changes`], for a kind whose CRD may be absent, come later or go away. While it is absent, the kind is
/// synced and empty. With the right to watch CRDs its arrival is noticed at once, and otherwise within seconds.
pub fn changes_if_served<K>(api: Api<Guarded<K>>, config: Config) -> impl Stream<Item = Change<K>> + Send
where
    K: Resource + Clone + DeserializeOwned + fmt::Debug + Send + 'static,
{
    follow(api, config, Need::IfServed)
}

/// Like [`changes`], for objects whose Role may be missing. While the list is forbidden, that is logged, and what was
/// last read counts as synced.
pub fn changes_if_allowed<K>(api: Api<Guarded<K>>, config: Config) -> impl Stream<Item = Change<K>> + Send
where
    K: Resource + Clone + DeserializeOwned + fmt::Debug + Send + 'static,
{
    follow(api, config, Need::IfAllowed)
}

#[derive(Clone, Copy, PartialEq)]
enum Need {
    Required,
    IfServed,
    IfAllowed,
}

fn follow<K>(api: Api<Guarded<K>>, config: Config, need: Need) -> impl Stream<Item = Change<K>> + Send
where
    K: Resource + Clone + DeserializeOwned + fmt::Debug + Send + 'static,
{
    let (url, client) = (api.resource_url().to_owned(), api.clone().into_client());
    // Short pauses, so that a watch is back within seconds of its API server.
    let fresh_pauses = || pauses(Duration::from_millis(200), Duration::from_secs(3));
    let (mut known, mut pauses, mut absent) = (Known::default(), fresh_pauses(), false);
    watcher::watcher(api, config).flat_map(move |event| {
        let mut wait = None;
        let changes = match event {
            Ok(Event::Init) if absent => Vec::new(),
            Ok(event) => {
                // A list that keeps failing begins successfully each time.
                if !matches!(event, Event::Init | Event::InitApply(_)) {
                    pauses = fresh_pauses();
                }
                let listing = std::mem::take(&mut absent) && matches!(event, Event::InitApply(_) | Event::InitDone);
                listing.then_some(Event::Init).into_iter().chain([event]).flat_map(|it| known.apply(it)).collect()
            }
            Err(error) if need == Need::IfServed && is_not_served(&error) => {
                wait = Some(arrival(client.clone(), url.clone(), pauses.next().unwrap_or_default()).boxed());
                let emptied = (!std::mem::replace(&mut absent, true)).then_some([Event::Init, Event::InitDone]);
                emptied.into_iter().flatten().flat_map(|event| known.apply(event)).collect()
            }
            Err(watcher::Error::InitialListFailed(kube::Error::Api(status)))
                if need == Need::IfAllowed && status.code == 403 =>
            {
                tracing::warn!(url, "going on without these objects until their Role is there: {}", status.message);
                wait = pauses.next().map(|pause| sleep(pause).boxed());
                Vec::from_iter((!std::mem::replace(&mut absent, true)).then_some(Change::Synced))
            }
            Err(error) => {
                tracing::warn!(url, %error, "the watch failed; trying again");
                wait = pauses.next().map(|pause| sleep(pause).boxed());
                Vec::new()
            }
        };
        stream::iter(changes).chain(stream::once(OptionFuture::from(wait)).filter_map(|_| std::future::ready(None)))
    })
}

fn is_not_served(error: &watcher::Error) -> bool {
    use watcher::Error::{InitialListFailed, WatchFailed, WatchStartFailed};
    matches!(error, InitialListFailed(kube::Error::Api(status)) | WatchStartFailed(kube::Error::Api(status))
        | WatchFailed(kube::Error::Api(status)) if status.code == 404)
}

/// Waits until the CRD behind `url` exists, for a few minutes at most, and then for `pause`.
async fn arrival(client: Client, url: String, pause: Duration) {
    let mut parts = url.split('/').filter(|part| !part.is_empty());
    let (group, plural) = (parts.nth(1).unwrap_or_default(), parts.next_back().unwrap_or_default());
    let params = WatchParams::default().fields(&format!("metadata.name={plural}.{group}")).disable_bookmarks();
    let definitions = Api::<PartialObjectMeta<CustomResourceDefinition>>::all(client);
    let first = async { definitions.watch(&params, "0").await.ok()?.boxed().next().await?.ok() };
    let asked = Instant::now();
    let event = timeout(Duration::from_mins(5), first).await;
    // A CRD that has only just come needs a moment to be served. One that was there lacks this version.
    let fresh = matches!(event, Ok(Some(_))) && asked.elapsed() > pause;
    sleep(if fresh { Duration::from_millis(300) } else { pause }).await;
}

/// The objects passed on so far, each with the number of the last list that held it.
#[derive(Default)]
struct Known {
    list: u32,
    objects: HashMap<Box<str>, u32>,
}

impl Known {
    fn apply<K: Resource>(&mut self, event: Event<Guarded<K>>) -> Vec<Change<K>> {
        match event {
            Event::Init => {
                self.list = self.list.wrapping_add(1);
                vec![Change::Listing]
            }
            Event::InitApply(mut object) | Event::Apply(mut object) => {
                let key = Key::of(object.meta());
                self.objects.insert(key.to_string().into(), self.list);
                object.meta_mut().managed_fields = None;
                vec![object.0.map(Change::Upsert).unwrap_or_else(|unreadable| {
                    tracing::warn!(object = %key, error = ?unreadable.error, "an object cannot be read");
                    Change::Unreadable(unreadable)
                })]
            }
            Event::Delete(object) => {
                let key = Key::of(object.meta());
                self.objects.remove(&*key.to_string());
                vec![Change::Remove(key)]
            }
            Event::InitDone => {
                let gone = self.objects.extract_if(|_, list| *list != self.list).map(|(path, _)| {
                    let (namespace, name) = path.split_once('/').unwrap_or(("", &path));
                    Change::Remove(Key { namespace: namespace.into(), name: name.into() })
                });
                gone.chain([Change::Synced]).collect()
            }
        }
    }
}

/// Endless pauses that double from `first` to `longest`, each stretched at random by up to as much again.
pub fn pauses(first: Duration, longest: Duration) -> ExponentialBackoff {
    ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest).with_jitter().without_max_times().build()
}

/// An object, or why it is not one. Unlike kube's `DeserializeGuard`, it builds no tree of the fields that `K` skips.
#[derive(Clone, Debug)]
pub struct Guarded<K>(pub Result<K, Box<Unreadable>>);

impl<'de, K: DeserializeOwned> Deserialize<'de> for Guarded<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Box::<RawValue>::deserialize(deserializer)?;
        match serde_json::from_str(text.get()) {
            Ok(object) => Ok(Self(Ok(object))),
            Err(error) => {
                let unreadable: Unreadable = serde_json::from_str(text.get()).map_err(D::Error::custom)?;
                Ok(Self(Err(Box::new(Unreadable { error: error.to_string(), ..unreadable }))))
            }
        }
    }
}

impl<K: Resource> Resource for Guarded<K> {
    type DynamicType = K::DynamicType;
    type Scope = K::Scope;

    fn kind(dynamic: &Self::DynamicType) -> Cow<'_, str> {
        K::kind(dynamic)
    }

    fn group(dynamic: &Self::DynamicType) -> Cow<'_, str> {
        K::group(dynamic)
    }

    fn version(dynamic: &Self::DynamicType) -> Cow<'_, str> {
        K::version(dynamic)
    }

    fn plural(dynamic: &Self::DynamicType) -> Cow<'_, str> {
        K::plural(dynamic)
    }

    fn metadata_api() -> bool {
        K::metadata_api()
    }

    fn meta(&self) -> &ObjectMeta {
        self.0.as_ref().map_or_else(|unreadable| &unreadable.metadata, K::meta)
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.0.as_mut().map_or_else(|unreadable| &mut unreadable.metadata, K::meta_mut)
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
    use kube::api::WatchEvent;

    use super::*;

    fn pod(name: &str, spec: &str) -> Guarded<Pod> {
        let line =
            format!(r#"{{"type":"ADDED","object":{{"metadata":{{"namespace":"n","name":"{name}"}},"spec":{spec}}}}}"#);
        let WatchEvent::Added(pod) = serde_json::from_str(&line).unwrap() else { panic!("{line}") };
        pod
    }

    #[test]
    fn a_second_list_removes_what_vanished_and_keeps_what_is_unreadable() {
        let first = [Event::Init, Event::InitApply(pod("a", "{}")), Event::InitApply(pod("b", "{}")), Event::InitDone];
        let second = [Event::Init, Event::InitApply(pod("b", "7")), Event::InitDone];
        let mut known = Known::default();
        let seen = first.into_iter().chain(second).flat_map(|event| known.apply(event)).map(|change| match change {
            Change::Listing => "[".into(),
            Change::Upsert(pod) => format!("+{}", Key::of(&pod.metadata)),
            Change::Remove(key) => format!("-{key}"),
            Change::Unreadable(unreadable) => format!("?{}", Key::of(&unreadable.metadata)),
            Change::Synced => "]".into(),
        });
        assert_eq!(seen.collect::<Vec<String>>().join(" "), "[ +n/a +n/b ] [ ?n/b -n/a ]");
    }
}
