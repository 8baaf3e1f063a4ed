//! A namespace's Events, which tell a team what happened where it may not read the causes.

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use kube::{Api, api::ListParams};
use serde::Serialize;

use crate::{
    access::Reader,
    connection::failed,
    output::{Tone, table},
};

const LISTED: usize = 20;

#[derive(PartialEq, Serialize)]
pub struct EventRow {
    time: Option<Timestamp>,
    reason: String,
    message: String,
}

/// Those that match the field selector and are `wanted`, the oldest first. If Events are forbidden, the reader notes that.
pub async fn read(reader: &Reader, fields: &str, wanted: impl Fn(&Event) -> bool) -> Result<Vec<EventRow>> {
    let api = Api::<Event>::namespaced(reader.client.clone(), reader.namespace());
    let events = match api.list(&ListParams::default().fields(fields)).await {
        Ok(events) => events,
        Err(error) => return reader.do_without("events", failed("list events", error)).map(|()| Vec::new()),
    };
    let mut rows = Vec::from_iter(events.into_iter().filter(wanted).map(|event| EventRow {
        time: event.event_time.map(|time| time.0).or(event.last_timestamp.map(|time| time.0)),
        reason: event.reason.unwrap_or_default(),
        message: event.message.unwrap_or_default(),
    }));
    rows.sort_by_key(|row| row.time);
    // A ReplicaSet and its Deployment get the same Event.
    rows.dedup_by(|a, b| a.message == b.message);
    Ok(rows)
}

/// A table of the newest, after an empty line.
pub fn lines(rows: &[EventRow]) -> Vec<String> {
    if rows.is_empty() {
        return Vec::new();
    }
    let older = rows.len().saturating_sub(LISTED);
    let shown = rows[older..].iter().map(|EventRow { time, reason, message }| {
        (Tone::Plain, [time.map_or("-".into(), |time| format!("{time:.0}")), reason.clone(), message.clone()])
    });
    let rest = (older > 0).then(|| Tone::Faint.paint(&format!("and {older} older; -o json has them")));
    [String::new()].into_iter().chain(table(&["TIME", "EVENT", "MESSAGE"], shown)).chain(rest).collect()
}
