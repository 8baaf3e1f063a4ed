//! Sends a cluster its entries, its Footprints and the guests to report on: all of them first, then what changes. A slow agent skips the states that it missed.

use std::{
    convert::Infallible,
    time::{Duration, Instant},
};

use berth_crds::berth::Capabilities;
use berth_proto::v1;
use tokio::{sync::mpsc, time::timeout};
use tonic::Status;

use crate::fleet::{Entries, Entry, Fleet, FootprintSpecs};

/// A message takes no further entry once it has this many bytes.
const FULL: usize = 256 * 1024;

pub(super) async fn send(
    fleet: &Fleet,
    cluster: &str,
    capabilities: Capabilities,
    updates: &mpsc::Sender<Result<v1::Update, Status>>,
) -> Result<Infallible, Status> {
    let mut changes = fleet.subscribe(cluster);
    let mut sent = None;
    loop {
        let mut recheck_after = Duration::MAX;
        if let Some((wanted, due)) = wanted(fleet, cluster, capabilities) {
            recheck_after = due.unwrap_or(Duration::MAX);
            if sent.as_ref() != Some(&wanted) {
                for update in batch(&sent.unwrap_or_default(), &wanted) {
                    updates.send(Ok(update)).await.map_err(|_| Status::cancelled("the agent is gone"))?;
                }
                sent = Some(wanted);
            }
        }
        if let Ok(Err(_)) = timeout(recheck_after, changes.changed()).await {
            return Err(Status::unavailable("the hub is stopping"));
        }
    }
}

/// All that a cluster is sent.
#[derive(Default, PartialEq)]
struct Config {
    entries: Entries,
    footprints: FootprintSpecs,
    guests: v1::GuestRequests,
}

/// What the cluster should have, and when time alone changes that. `None` while the index is not current.
fn wanted(fleet: &Fleet, cluster: &str, capabilities: Capabilities) -> Option<(Config, Option<Duration>)> {
    let index = fleet.read();
    let now = Instant::now();
    if !index.is_current(now) {
        return None;
    }
    let (entries, due) = index.entries_for_agent(cluster, capabilities, now);
    let guests = index.guests_to_report(cluster);
    let guests = v1::GuestRequests { host: if guests.is_empty() { String::new() } else { cluster.into() }, guests };
    Some((Config { entries, footprints: index.footprints_for(cluster), guests }, due))
}

fn batch(sent: &Config, wanted: &Config) -> Vec<v1::Update> {
    let mut batch = Vec::new();
    let mut entries = Vec::new();
    let mut size = 0;
    let changed = wanted.entries.iter().filter(|(name, entry)| sent.entries.get(name) != Some(entry));
    for (placement, Entry { group, desired, cluster_labels, node_pools }) in changed {
        if size >= FULL {
            batch.push(v1::Update { entries: std::mem::take(&mut entries), ..v1::Update::default() });
            size = 0;
        }
        let entry = v1::Entry {
            placement: Some(placement.clone().into()),
            group_index: group.index,
            group_name: group.name.clone(),
            policies: desired.policies.clone(),
            cluster_labels: cluster_labels.clone().map(|labels| v1::Labels { labels }),
            node_pools: node_pools.clone().map(Into::into),
        };
        size += prost::Message::encoded_len(&entry);
        entries.push(entry);
    }
    let removed =
        sent.entries.keys().filter(|name| !wanted.entries.contains_key(name)).map(|name| name.clone().into()).collect();
    let footprints = (sent.footprints != wanted.footprints).then(|| v1::Footprints {
        footprints: wanted.footprints.iter().map(|footprint| (**footprint).clone()).collect(),
    });
    let guests = (sent.guests != wanted.guests).then(|| wanted.guests.clone());
    batch.push(v1::Update { entries, removed, complete: true, footprints, guests, ping: false });
    batch
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use berth_crds::berth::PlacementName;

    use super::*;

    fn entries(specs: &[(&str, usize)]) -> Config {
        let entry = |&(name, bytes): &(&str, usize)| {
            let mut entry = Entry::default();
            let policy = v1::Policy { spec_json: "x".repeat(bytes), ..v1::Policy::default() };
            Arc::get_mut(&mut entry.desired).unwrap().policies.push(policy);
            (PlacementName { namespace: "team".into(), name: name.into() }, entry)
        };
        Config { entries: specs.iter().map(entry).collect(), ..Config::default() }
    }

    #[test]
    fn a_batch_holds_only_changes_in_messages_of_bounded_size() {
        let cases = [
            (vec![], vec![], "."),
            (vec![("a", 1), ("b", 1), ("c", 1)], vec![("a", 1), ("b", 2), ("d", 1)], "+b+d-c."),
            (vec![], vec![("a", 200_000), ("b", 200_000), ("c", 1)], "+a+b,+c."),
        ];
        for (sent, wanted, expected) in cases {
            let mut shown = String::new();
            for update in batch(&entries(&sent), &entries(&wanted)) {
                shown.extend(update.entries.into_iter().map(|entry| format!("+{}", entry.placement.unwrap().name)));
                shown.extend(update.removed.into_iter().map(|placement| format!("-{}", placement.name)));
                shown.push(if update.complete { '.' } else { ',' });
            }
            assert_eq!(shown, expected);
        }
    }

    #[test]
    fn footprints_are_sent_only_when_they_change() {
        let state = |count| Config { footprints: vec![Arc::default(); count], ..Config::default() };
        for (sent, wanted, expected) in [(0, 0, None), (0, 2, Some(2)), (2, 2, None), (2, 0, Some(0))] {
            let update = batch(&state(sent), &state(wanted)).remove(0);
            assert_eq!(update.footprints.map(|list| list.footprints.len()), expected);
        }
    }
}
