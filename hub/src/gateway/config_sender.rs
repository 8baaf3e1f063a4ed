//! Sends a cluster all that it is to have: everything first, then what changes. A slow agent skips the states that it missed.

use std::{
    convert::Infallible,
    time::{Duration, Instant},
};

use berth_crds::berth::{Capabilities, Capability, PlacementName};
use berth_proto::v1;
use jiff::Timestamp;
use tokio::time::timeout;
use tonic::Status;

use super::{confirmations::Stop, outbox::Outbox, session::Session};
use crate::fleet::{Entry, FootprintSpecs, Index, Restrictions};

/// A message takes no further entry once it has this many bytes.
const FULL: usize = 256 * 1024;

pub(super) async fn send(session: &Session, outbox: &Outbox) -> Result<Infallible, Status> {
    let (fleet, cluster) = (&session.gateway.fleet, &session.identity.cluster);
    let capabilities = Capabilities::from_names(&session.capabilities);
    if let Some(barrier) = &session.gateway.pause_barrier {
        Box::pin(barrier.pass(fleet)).await;
    }
    let mut changes = fleet.subscribe(cluster);
    let mut sent = None::<Box<Config>>;
    loop {
        let (is_current, (wanted, due)) = {
            let (index, now) = (fleet.read(), Instant::now());
            (index.is_current(now), wanted(&index, cluster, capabilities, now))
        };
        let recheck_after = due.unwrap_or(Duration::MAX);
        let wanted = Some(wanted).filter(|wanted| sent.as_ref() != Some(wanted));
        match wanted {
            Some(wanted) if is_current => {
                Box::pin(send_changes(session, outbox, capabilities, sent.take().unwrap_or_default(), &wanted)).await?;
                sent = Some(wanted);
            }
            // Nothing is sent from an index that may be incomplete. An agent without a stream evicts nothing either.
            Some(wanted) if sent.as_ref().is_some_and(|sent| wanted.restrictions.add_to(&sent.restrictions)) => {
                return Err(Status::unavailable(
                    "the hub is listing its objects again, and a new restriction cannot wait",
                ));
            }
            _ => {}
        }
        if let Ok(Err(_)) = timeout(recheck_after, changes.changed()).await {
            return Err(Status::unavailable("the hub is stopping"));
        }
    }
}

async fn send_changes(
    session: &Session,
    outbox: &Outbox,
    capabilities: Capabilities,
    earlier: Box<Config>,
    wanted: &Config,
) -> Result<(), Status> {
    let is_newly_restricted = earlier.restrictions != wanted.restrictions;
    let obeys = capabilities.contains(Capability::Restrictions);
    let restrictions = (is_newly_restricted && obeys).then(|| v1::Restrictions {
        serial: session.await_confirmation(wanted.restrictions.pauses.clone()),
        restrictions: wanted.restrictions.items.clone(),
    });
    for update in batch(&earlier, wanted, restrictions) {
        outbox.send(session, update).await?;
    }
    if is_newly_restricted && !obeys {
        session.note_stop(&wanted.restrictions.pauses, Stop::Withheld);
    }
    Ok(())
}

/// All that a cluster is sent.
#[derive(Default, PartialEq)]
struct Config {
    /// Sorted. A map would take 2 KiB for the first.
    entries: Box<[(PlacementName, Entry)]>,
    footprints: FootprintSpecs,
    guests: v1::GuestRequests,
    restrictions: Restrictions,
    preview: Option<Box<v1::PreviewRequest>>,
}

impl Config {
    fn entry(&self, placement: &PlacementName) -> Option<&Entry> {
        let position = self.entries.binary_search_by(|(listed, _)| listed.cmp(placement)).ok()?;
        Some(&self.entries[position].1)
    }
}

/// What the cluster should have, and when time alone changes that.
fn wanted(index: &Index, cluster: &str, capabilities: Capabilities, now: Instant) -> (Box<Config>, Option<Duration>) {
    let date = Timestamp::now();
    let (entries, entries_due) = index.entries_for_agent(cluster, capabilities, now, date);
    let (restrictions, restrictions_due) = index.restrictions(cluster, &entries, date);
    let preview = index.next_preview(cluster, capabilities, now).map(Box::new);
    let guests = index.guests_to_report(cluster);
    let guests = v1::GuestRequests { host: if guests.is_empty() { String::new() } else { cluster.into() }, guests };
    let entries = entries.into_iter().collect();
    let config = Config { entries, footprints: index.footprints_for(cluster), guests, restrictions, preview };
    (Box::new(config), entries_due.into_iter().chain(restrictions_due).min())
}

fn batch(sent: &Config, wanted: &Config, restrictions: Option<v1::Restrictions>) -> Vec<v1::Update> {
    let mut batch = Vec::new();
    let mut entries = Vec::new();
    let mut size = 0;
    let changed = wanted.entries.iter().filter(|(name, entry)| sent.entry(name) != Some(entry));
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
    let removed = sent
        .entries
        .iter()
        .filter(|(name, _)| wanted.entry(name).is_none())
        .map(|(name, _)| name.clone().into())
        .collect();
    let footprints = (sent.footprints != wanted.footprints).then(|| v1::Footprints {
        footprints: wanted.footprints.iter().map(|footprint| (**footprint).clone()).collect(),
    });
    let guests = (sent.guests != wanted.guests).then(|| wanted.guests.clone());
    let previews = (sent.preview != wanted.preview)
        .then(|| v1::PreviewRequests { requests: wanted.preview.as_deref().into_iter().cloned().collect() });
    let last = v1::Update { entries, removed, footprints, guests, restrictions, previews, ..v1::Update::default() };
    batch.push(v1::Update { complete: true, ..last });
    batch
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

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
            for update in batch(&entries(&sent), &entries(&wanted), None) {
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
            let update = batch(&state(sent), &state(wanted), None).remove(0);
            assert_eq!(update.footprints.map(|list| list.footprints.len()), expected);
        }
    }
}
