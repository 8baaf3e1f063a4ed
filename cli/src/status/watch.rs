//! `berth status --watch`: follows the cluster through the cache, and redraws after each burst of changes.

use std::{pin::pin, process::ExitCode, time::Duration};

use anyhow::Result;
use berth_runtime::{
    cache::{Cache, Source},
    health::Health,
    pace::Throttle,
};
use futures::{Stream, StreamExt, future::try_join_all, stream};
use jiff::Timestamp;
use kube::{Client, api::DynamicObject};
use tokio::time::{Instant, interval_at, sleep, timeout};

use super::{
    follower::Follower,
    heartbeat,
    screen::Screen,
    source,
    view::{Report, Subject, View},
};
use crate::{connection::resource, output::Output};

/// Changes that come within this time share a redraw.
const DEBOUNCE: Duration = Duration::from_millis(300);
/// The pause after a redraw is this many times as long as the redraw, so drawing takes at most a fifth of a core.
const PAUSE_FACTOR: u32 = 4;
const CLOCK_INTERVAL: Duration = Duration::from_secs(15);
const PROBE_INTERVAL: Duration = Duration::from_secs(5);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// Ends on Ctrl-C, at the first change after the reader has closed the pipe, or when a rollout has ended.
pub async fn run(client: &Client, view: &View, output: Output) -> Result<ExitCode> {
    let mut screen = Screen::new(output.format, view.limit);
    let has_succeeded = tokio::select! {
        ended = follow(client, view, &mut screen) => ended?,
        _ = tokio::signal::ctrl_c() => !matches!(view.subject, Subject::Rollout(_)),
    };
    screen.close()?;
    Ok(ExitCode::from(u8::from(!has_succeeded)))
}

/// Returns false for a rollout that has halted or is refused.
async fn follow(client: &Client, view: &View, screen: &mut Screen) -> Result<bool> {
    let kinds = source::kinds(client, &view.subject, true).await;
    // The cache retries for ever, so a missing permission has to be found first.
    try_join_all(kinds.iter().map(|kind| source::is_served(client, kind))).await?;

    let cache = Cache::new(client.clone(), &Health::default());
    let mut changes = stream::select_all(kinds.iter().map(|&kind| {
        let source = Source::dynamic(&resource(&kind)).labels(kind.labels).if_served();
        cache.subscribe::<DynamicObject>(source).map(move |change| (kind, change))
    }));
    let mut api_server_probes = pin!(probe_api_server(client));
    let mut hub_probes = pin!(probe_hub(client));

    let mut follower = Follower::new(kinds);
    let mut throttle = Throttle::new(PAUSE_FACTOR, DEBOUNCE);
    let mut needs_redraw = false;
    // Windows open and Pauses expire without any change to an object.
    let mut clock = interval_at(Instant::now() + CLOCK_INTERVAL, CLOCK_INTERVAL);
    loop {
        let has_changed = tokio::select! {
            Some((kind, change)) = changes.next() => {
                follower.apply(kind, change)?;
                true
            }
            _ = clock.tick() => true,
            Some(is_up) = api_server_probes.next() => update(&mut follower.is_api_server_up, is_up),
            Some(silence) = hub_probes.next(), if view.subject != Subject::Nodes => {
                update(&mut follower.objects.hub_silence, silence)
            }
            () = throttle.ready(), if needs_redraw => {
                let started = Instant::now();
                let warning = follower.stale_warning();
                let report = follower.report(view, Timestamp::now())?;
                if !screen.show(report, warning)? {
                    return Ok(true);
                }
                if let Some(has_succeeded) = report.and_then(Report::rollout_outcome) {
                    return Ok(has_succeeded);
                }
                throttle.record(started);
                needs_redraw = false;
                continue;
            }
        };
        if has_changed && !needs_redraw {
            needs_redraw = true;
            if throttle.not_before() < Instant::now() + DEBOUNCE {
                throttle.delay(DEBOUNCE);
            }
        }
    }
}

/// Returns whether the value has changed.
fn update<T: PartialEq>(current: &mut T, new: T) -> bool {
    let has_changed = *current != new;
    *current = new;
    has_changed
}

/// Whether the API server answers, every few seconds.
fn probe_api_server(client: &Client) -> impl Stream<Item = bool> {
    stream::repeat(()).then(move |()| async move {
        sleep(PROBE_INTERVAL).await;
        matches!(timeout(PROBE_TIMEOUT, client.apiserver_version()).await, Ok(Ok(_)))
    })
}

/// The warning for a hub that has stopped writing, at once and then every few seconds.
fn probe_hub(client: &Client) -> impl Stream<Item = Option<String>> {
    let pauses = stream::iter([Duration::ZERO]).chain(stream::repeat(PROBE_INTERVAL));
    pauses.then(move |pause| async move {
        sleep(pause).await;
        heartbeat::silence(client).await
    })
}
