//! The leader's upkeep of every policy's status.

mod status;

use std::time::Instant;

use jiff::Timestamp;
use kube::Client;
use serde_json::json;

use crate::{
    fleet::{Fleet, Index, POLICY_KINDS},
    write::{self, Write},
};

pub async fn run(client: &Client, fleet: &Fleet) -> anyhow::Result<()> {
    let (mut passes, mut retry) = (fleet.passes(), None);
    loop {
        let writes = passes.next(retry, |index| plan(index, Instant::now(), Timestamp::now())).await;
        retry = write::send_all(client, writes).await;
    }
}

fn plan(index: &Index, now: Instant, date: Timestamp) -> Vec<Write> {
    let resources = POLICY_KINDS.map(|resource| resource());
    let writes = index.policies.iter().filter_map(|(key, policy)| {
        let status = Some(status::sum_up(index, policy, now, date)).filter(|status| *status != policy.status)?;
        Some(Write {
            resource: resources.iter().find(|resource| resource.kind == key.kind)?.clone(),
            namespace: Some(key.namespace.clone()),
            name: key.name.clone(),
            patch: json!({"metadata": {"resourceVersion": policy.resource_version}, "status": status}),
        })
    });
    writes.collect()
}
