use std::time::Duration;

use berth_crds::key::ObjectKey;
use k8s_openapi::api::core::v1::Pod;
use kube::api::PartialObjectMeta;
use serde_json::{Value, json};
use tokio::{
    sync::mpsc::{self, UnboundedReceiver, UnboundedSender},
    time::{Instant, sleep},
};

use super::{watch::WATCH_TIMEOUT, *};
use crate::fake::{FakeApi, Reply, Request};

struct World {
    api: FakeApi,
    cache: Cache,
    health: Health,
}

/// What a subscriber has been told: `+a` for an upsert, `-a` for a removal, `?a` if unreadable, or a state.
struct Seen(UnboundedReceiver<String>);

impl Seen {
    async fn take(&mut self) -> String {
        sleep(Duration::from_millis(5)).await;
        Vec::from_iter(std::iter::from_fn(|| self.0.try_recv().ok())).join(" ")
    }
}

fn pod(name: &str, version: u64) -> Value {
    json!({"metadata": {"name": name, "resourceVersion": version.to_string()}})
}

fn event(kind: &str, object: Value) -> Value {
    json!({"type": kind, "object": object})
}

fn page(version: u64, items: &[Value], more: &str) -> Reply {
    Reply::ok(json!({"metadata": {"resourceVersion": version.to_string(), "continue": more}, "items": items}))
}

impl World {
    fn new() -> Self {
        let ((api, client), health) = (FakeApi::start(), Health::default());
        Self { api, cache: Cache::new(client, &health), health }
    }

    fn subscribe<K: Resource + DeserializeOwned + Send + 'static>(&self, source: Source) -> Seen {
        let (sender, seen) = mpsc::unbounded_channel();
        tokio::spawn(self.cache.subscribe::<K>(source).for_each(move |change| {
            let _ = sender.send(match change {
                Change::Upsert(object) => format!("+{}", ObjectKey::of(object.meta())),
                Change::Remove(key) => format!("-{key}"),
                Change::Unreadable(object) => format!("?{}", ObjectKey::of(&object.metadata)),
                Change::State(state) => format!("{state:?}"),
            });
            std::future::ready(())
        }));
        Seen(seen)
    }

    async fn expect(&mut self, part: &str) -> Request {
        let request = self.api.next().await;
        assert!(format!("{}&", request.uri).contains(&format!("{part}&")), "{} lacks {part}", request.uri);
        request
    }

    /// Tells the `current` version, and accepts a watch from `from`.
    async fn connect(&mut self, current: u64, from: u64) -> UnboundedSender<Value> {
        self.expect("limit=1").await.reply(page(current, &[], ""));
        self.expect(&format!("resourceVersion={from}")).await.stream()
    }

    async fn list(&mut self, version: u64, items: &[Value]) {
        self.expect("limit=125").await.reply(page(version, items, ""));
    }

    /// A subscriber that has listed the pod `a` at version 10, two seconds ago.
    async fn synced(&mut self, source: Source) -> (Seen, UnboundedSender<Value>) {
        let mut seen = self.subscribe::<Pod>(source);
        let watch = self.connect(10, 10).await;
        self.list(10, &[pod("a", 5)]).await;
        sleep(Duration::from_secs(2)).await;
        assert_eq!(seen.take().await, "+a Fresh");
        (seen, watch)
    }

    async fn refuse_for(&mut self, period: Duration, code: u16) {
        let end = Instant::now() + period;
        while let Some(request) = self.api.next_within(end.saturating_duration_since(Instant::now())).await {
            request.reply(Reply::status(code, "Refused"));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn subscribers_share_a_watch_and_a_late_one_misses_and_repeats_nothing() {
    let mut world = World::new();
    let (mut first, watch) = world.synced(Source::of::<Pod>()).await;
    let mut late = world.subscribe::<PartialObjectMeta<Pod>>(Source::of::<Pod>());
    let list = world.expect("limit=125").await;
    assert!(list.is_metadata_only);
    let unreadable = json!({"metadata": {"name": "c", "resourceVersion": "13"}, "spec": 7});
    for event in [event("ADDED", pod("b", 11)), event("DELETED", pod("a", 12)), event("ADDED", unreadable)] {
        watch.send(event).unwrap();
    }
    assert_eq!(first.take().await, "+b -a ?c");
    list.reply(page(11, &[pod("a", 5), pod("b", 11)], ""));
    assert_eq!(late.take().await, "+a +b Fresh -a +c");
    assert!(world.api.next_within(WATCH_TIMEOUT).await.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_watch_of_metadata_grows_for_a_subscriber_that_needs_more_and_ends_with_the_last() {
    let mut world = World::new();
    let metadata = world.cache.subscribe::<PartialObjectMeta<Pod>>(Source::of::<Pod>());
    world.expect("limit=1").await.reply(page(10, &[], ""));
    let narrow = world.expect("resourceVersion=10").await;
    assert!(narrow.is_metadata_only);
    let narrow = narrow.stream();
    let whole = world.cache.subscribe::<Pod>(Source::of::<Pod>());
    let wide = world.expect("resourceVersion=10").await;
    assert!(!wide.is_metadata_only && narrow.is_closed());
    let wide = wide.stream();
    drop((metadata, whole));
    wide.closed().await;
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_keeps_failing_is_stale_until_it_has_listed_again() {
    for code in [403, 500] {
        let mut world = World::new();
        let (mut seen, watch) = world.synced(Source::of::<Pod>()).await;
        drop(watch);
        world.refuse_for(STALE_AFTER - Duration::from_secs(1), code).await;
        assert_eq!((seen.take().await, world.health.is_ready()), (String::new(), true));
        world.refuse_for(STALE_AFTER, code).await;
        assert_eq!((seen.take().await, world.health.is_ready()), ("Stale".into(), false));
        assert!(world.health.metrics().unwrap().contains("berth_cache_stale{resource=\"pods\"} 1"));

        let _watch = world.connect(20, 20).await;
        world.list(20, &[pod("b", 15)]).await;
        assert_eq!((seen.take().await, world.health.is_ready()), ("Syncing +b -a Fresh".into(), true));
        assert!(world.health.metrics().unwrap().contains("berth_cache_stale{resource=\"pods\"} 0"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_is_accepted_and_sends_only_errors_is_stale_throughout() {
    let mut world = World::new();
    let (mut seen, mut watch) = world.synced(Source::of::<Pod>()).await;
    let started = Instant::now();
    while started.elapsed() < STALE_AFTER * 3 {
        watch.send(event("ERROR", Reply::status(429, "TooManyRequests").body)).unwrap();
        watch = world.connect(10, 10).await;
    }
    assert_eq!(seen.take().await, "Stale");
    sleep(Duration::from_secs(2)).await;
    assert_eq!(seen.take().await, "Fresh");
}

#[tokio::test(start_paused = true)]
async fn a_broken_watch_resumes_unless_the_api_server_has_gone_back_in_time() {
    let mut world = World::new();
    let (mut seen, watch) = world.synced(Source::of::<Pod>()).await;
    watch.send(event("ADDED", pod("lost", 30))).unwrap();
    drop(watch);
    let watch = world.connect(40, 30).await;
    sleep(Duration::from_secs(2)).await;
    assert_eq!(seen.take().await, "+lost");

    drop(watch);
    let watch = world.connect(20, 20).await;
    world.list(20, &[pod("a", 5)]).await;
    watch.send(event("ADDED", pod("new", 21))).unwrap();
    assert_eq!(seen.take().await, "Syncing +a -lost Fresh +new");
}

#[tokio::test(start_paused = true)]
async fn an_api_server_that_was_away_is_listed_again_even_at_a_later_version() {
    let mut world = World::new();
    let (mut seen, watch) = world.synced(Source::of::<Pod>()).await;
    drop(watch);
    drop(world.expect("limit=1").await);
    let _watch = world.connect(99, 99).await;
    world.list(99, &[]).await;
    assert_eq!(seen.take().await, "Syncing -a Fresh");
}

#[tokio::test(start_paused = true)]
async fn a_silent_connection_is_replaced_and_is_stale_within_35_seconds_if_that_hangs_too() {
    let mut world = World::new();
    let started = Instant::now();
    let (mut seen, silent) = world.synced(Source::of::<Pod>()).await;
    let probe = world.expect("limit=1").await;
    assert!(silent.is_closed());
    assert_eq!(seen.take().await, "");
    tokio::time::sleep_until(started + Duration::from_secs(35)).await;
    assert_eq!(seen.take().await, "Stale");

    probe.reply(page(10, &[], ""));
    let _watch = world.expect("resourceVersion=10").await.stream();
    sleep(Duration::from_secs(2)).await;
    assert_eq!(seen.take().await, "Fresh");
}

#[tokio::test(start_paused = true)]
async fn watches_that_are_accepted_and_deliver_nothing_are_made_up_for_by_lists() {
    let mut world = World::new();
    let (mut seen, watch) = world.synced(Source::of::<Pod>()).await;
    drop(watch);
    let watch = world.connect(20, 10).await;
    sleep(Duration::from_secs(2)).await;
    drop(watch);
    let _watch = world.connect(20, 20).await;
    world.list(20, &[]).await;
    assert_eq!(seen.take().await, "Syncing -a Fresh");
}

#[tokio::test(start_paused = true)]
async fn a_list_goes_on_from_its_page_after_a_429_and_after_a_dead_connection() {
    let mut world = World::new();
    let mut seen = world.subscribe::<Pod>(Source::of::<Pod>().page_size(2));
    let watch = world.connect(10, 10).await;
    let watch_ends_at = Instant::now() + WATCH_TIMEOUT;
    world.expect("limit=2").await.reply(page(10, &[pod("a", 1)], "second"));
    world.expect("continue=second").await.reply(Reply { code: 429, body: "Too many".into(), retry_after: Some(7) });
    let refused_at = Instant::now();
    let _hangs = world.expect("continue=second").await;
    assert_eq!(refused_at.elapsed().as_secs(), 7);
    tokio::time::sleep_until(watch_ends_at).await;
    drop(watch);
    let _watch = world.expect("resourceVersion=10").await.stream();
    world.expect("continue=second").await.reply(page(10, &[pod("b", 2)], "third"));
    world.expect("continue=third").await.reply(Reply::status(410, "Expired"));
    world.expect("limit=4").await.reply(page(11, &[pod("b", 2)], ""));
    assert_eq!(seen.take().await, "+a Stale Syncing +b +b -a Fresh");
}

#[tokio::test(start_paused = true)]
async fn only_the_failure_that_a_source_expects_leaves_it_fresh() {
    let pods = Source::of::<Pod>;
    let cases = [
        (pods().if_served(), 404, "-a", true),
        (pods().if_served(), 403, "Stale", false),
        (pods().if_allowed(), 403, "", true),
        (pods().if_allowed(), 500, "Stale", false),
        (pods(), 404, "Stale", false),
    ];
    for (source, code, expected, is_ready) in cases {
        let (mut world, case) = (World::new(), format!("{source:?} {code}"));
        let (mut seen, watch) = world.synced(source).await;
        drop(watch);
        world.refuse_for(STALE_AFTER * 2, code).await;
        assert_eq!((seen.take().await, world.health.is_ready()), (expected.into(), is_ready), "{case}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_follows_a_tolerated_one_is_timed_from_its_own_start() {
    for (source, code) in [(Source::of::<Pod>().if_allowed(), 403), (Source::of::<Pod>().if_served(), 404)] {
        let mut world = World::new();
        let (mut seen, watch) = world.synced(source).await;
        drop(watch);
        world.refuse_for(Duration::from_mins(1), code).await;
        seen.take().await;
        world.expect("limit=1").await.reply(Reply::status(500, "Refused"));
        world.refuse_for(STALE_AFTER - Duration::from_secs(1), 500).await;
        assert_eq!(seen.take().await, "", "{code}");
        world.refuse_for(Duration::from_secs(2), 500).await;
        assert_eq!(seen.take().await, "Stale", "{code}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_subscriber_that_falls_too_far_behind_lists_again_and_holds_up_no_other() {
    let mut world = World::new();
    let (mut quick, watch) = world.synced(Source::of::<Pod>()).await;
    let mut slow = world.subscribe::<Pod>(Source::of::<Pod>());
    let list = world.expect("limit=125").await;
    for version in [11, 12] {
        let mut large = pod("b", version);
        large["padding"] = "x".repeat(inbox::MAX_BYTES / 2).into();
        watch.send(event("MODIFIED", large)).unwrap();
        assert_eq!(quick.take().await, "+b");
    }
    list.reply(page(10, &[], ""));
    world.list(12, &[pod("b", 12)]).await;
    assert_eq!(slow.take().await, "Fresh Syncing +b Fresh");
}
