//! `berth status --watch`: follows the cluster, and redraws after each burst of changes.

use std::{process::ExitCode, time::Duration};

use anyhow::Result;
use berth_runtime::pace::Throttle;
use futures::StreamExt;
use jiff::Timestamp;
use tokio::time::Instant;

use super::{
    screen::Screen,
    view::{Report, Subject, View},
};
use crate::{
    access::Reader,
    observe::{self, Follower, KindsToRead, Objects},
    output::Output,
};

/// Changes that come within this time share a redraw.
const DEBOUNCE: Duration = Duration::from_millis(300);
/// The pause after a redraw is this many times as long as the redraw, so drawing takes at most a fifth of a core.
const PAUSE_FACTOR: u32 = 4;

/// Ends on Ctrl-C, at the first change after the reader has closed the pipe, or when a rollout has ended.
pub async fn run(reader: &Reader, kinds: &KindsToRead, view: &View, output: Output) -> Result<ExitCode> {
    let mut screen = Screen::new(output.format, view.limit);
    let has_succeeded = tokio::select! {
        ended = follow(reader, kinds, view, &mut screen) => ended?,
        _ = tokio::signal::ctrl_c() => !matches!(view.subject, Subject::Rollout(_)),
    };
    screen.close()?;
    Ok(ExitCode::from(u8::from(!has_succeeded)))
}

/// Returns false for a rollout that has halted or is refused.
async fn follow(reader: &Reader, kinds: &KindsToRead, view: &View, screen: &mut Screen) -> Result<bool> {
    let mut news = observe::news(&reader.client, kinds, view.subject != Subject::Nodes);
    let mut follower = Follower::new(Objects::hiding(reader.unseen()), kinds.0.keys().copied());
    let mut throttle = Throttle::new(PAUSE_FACTOR, DEBOUNCE);
    let mut report = None;
    let mut needs_redraw = false;
    loop {
        tokio::select! {
            Some(news) = news.next() => {
                if follower.apply(news) && !needs_redraw {
                    needs_redraw = true;
                    if throttle.not_before() < Instant::now() + DEBOUNCE {
                        throttle.delay(DEBOUNCE);
                    }
                }
            }
            () = throttle.ready(), if needs_redraw => {
                let started = Instant::now();
                update(&mut report, &follower, view)?;
                let warning = follower.stale_cause().map(|cause| format!("{cause}, so this may be out of date; trying again"));
                if !screen.show(report.as_ref(), warning)? {
                    return Ok(true);
                }
                if let Some(has_succeeded) = report.as_ref().and_then(Report::rollout_outcome) {
                    return Ok(has_succeeded);
                }
                throttle.record(started);
                needs_redraw = false;
            }
        }
    }
}

/// During a list, the previous report stays.
fn update(report: &mut Option<Report>, follower: &Follower, view: &View) -> Result<()> {
    if follower.is_complete() {
        *report = Some(view.report(&follower.objects, Timestamp::now())?);
    }
    if let Some(report) = report.as_mut().filter(|_| follower.stale_cause().is_some()) {
        report.mark_unhealthy();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use berth_crds::{key::ObjectKey, ocm};
    use berth_runtime::cache::{Change, State};
    use kube::api::DynamicObject;
    use serde_json::{Value, json};

    use super::*;
    use crate::{hub_kinds::CLUSTER, observe::News, status::text::Limit};

    fn available(name: &str, taints: Value) -> Change<DynamicObject> {
        let spec = json!({"hubAcceptsClient": true, "taints": taints});
        let status = json!({"conditions": [{"type": ocm::AVAILABLE, "status": "True"}]});
        let cluster = json!({"metadata": {"name": name}, "spec": spec, "status": status});
        Change::Upsert(serde_json::from_value(cluster).unwrap())
    }

    /// The number of clusters that are shown, and whether the fleet counts as healthy.
    fn shown(follower: &Follower, report: &mut Option<Report>) -> Option<(usize, bool)> {
        let view = View { subject: Subject::Fleet, namespace: None, limit: Limit { shows_all: false } };
        update(report, follower, &view).unwrap();
        let report = json!(report.as_ref()?);
        Some((report["clusters"].as_array().unwrap().len(), report["healthy"] == true))
    }

    #[test]
    fn half_a_list_is_never_shown_and_stale_data_is_never_healthy() {
        let west = ObjectKey::new("", "west");
        // Each change, what is shown after it, and whether there is a warning.
        let steps = [
            ("half of the first list", available("east", json!([])), None, false),
            ("the first list fails", Change::State(State::Stale), None, true),
            ("the first list ends", Change::State(State::Fresh), Some((1, true)), false),
            ("the watch fails", Change::State(State::Stale), Some((1, false)), true),
            ("a new list begins", Change::State(State::Syncing), Some((1, false)), true),
            ("half of the new list", available("west", json!([])), Some((1, false)), true),
            ("the new list ends", Change::State(State::Fresh), Some((2, true)), false),
            ("a cluster becomes unreadable", available("west", json!(7)), Some((1, false)), false),
            ("that cluster is deleted", Change::Remove(west), Some((1, true)), false),
        ];
        let mut follower = Follower::new(Objects::default(), [CLUSTER]);
        let mut report = None;
        for (step, change, expected, warns) in steps {
            follower.apply(News::of(CLUSTER, change));
            assert_eq!(shown(&follower, &mut report), expected, "{step}");
            let warning = follower.stale_cause();
            assert_eq!(warning.is_some_and(|warning| warning.contains("managedclusters")), warns, "{step}");
        }

        follower.apply(News::ApiServer { is_up: false });
        assert_eq!(shown(&follower, &mut report), Some((1, false)));
        assert!(follower.stale_cause().unwrap().starts_with("the API server does not answer"));
    }
}
