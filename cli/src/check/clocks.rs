//! Compares this machine's clock, and each Ready node's, with the API server's.
//!
//! A kubelet writes its own time into its Lease every 10 s, and its node is no longer Ready a minute after it stops.

use std::{collections::BTreeSet, time::Duration};

use berth_runtime::clock::{Clock, TOLERANCE};
use jiff::Timestamp;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Node};
use kube::{Api, Client, ResourceExt, api::ListParams};

use super::result::CheckResult;
use crate::{
    connection::failed,
    output::{count, join_first},
};

/// A Ready node's Lease is younger than this.
const WARNING_SKEW: Duration = Duration::from_mins(2);

pub async fn check(client: &Client) -> anyhow::Result<Vec<CheckResult>> {
    let all = ListParams::default();
    let nodes = Api::<Node>::all(client.clone()).list(&all).await.map_err(|error| failed("list nodes", error))?;
    let ready = BTreeSet::from_iter(nodes.iter().filter(|node| is_ready(node)).map(ResourceExt::name_any));
    let leases = Api::<Lease>::namespaced(client.clone(), "kube-node-lease").list(&all).await;
    let leases = leases.map_err(|error| failed("list the nodes' Leases", error))?;
    let readings = Clock::default().compare(client).await?;
    let of_nodes = leases.into_iter().filter_map(|lease| Some((lease.name_any(), lease.spec?.renew_time?.0)));
    let mut clocks = vec![("this machine".to_owned(), readings.own)];
    clocks.extend(of_nodes.filter(|(name, _)| ready.contains(name)));
    Ok(vec![judge(&clocks, readings.api_server)])
}

fn is_ready(node: &Node) -> bool {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

fn judge(clocks: &[(String, Timestamp)], api_server: Timestamp) -> CheckResult {
    let off_by_over = |limit: Duration| {
        let off = clocks.iter().filter(|(_, time)| time.duration_since(api_server).unsigned_abs() > limit);
        let off = Vec::from_iter(off.map(|(name, time)| format!("{name} says {time:.0}")));
        (!off.is_empty()).then(|| format!("the API server says {api_server:.0}, but {}", join_first(off, 3)))
    };
    let fix = "synchronise the clocks, as with NTP; tokens, taints and certificates go by them";
    match (off_by_over(TOLERANCE), off_by_over(WARNING_SKEW)) {
        (Some(message), _) => CheckResult::failed(message, fix),
        (None, Some(message)) => CheckResult::warning(message, fix),
        (None, None) => {
            let nodes = count(clocks.len() - 1, "node", "nodes");
            CheckResult::passed(format!("this machine and {nodes} agree with the API server"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{super::result::Outcome::*, *};

    #[test]
    fn a_clock_that_is_minutes_off_is_a_warning_and_one_that_stops_a_hub_is_a_failure() {
        let at = |second: i64| Timestamp::from_second(1_800_000_000 + second).unwrap();
        for (offset, expected) in
            [(-120, Passed), (-121, Warning), (121, Warning), (43_200, Warning), (-43_201, Failed)]
        {
            let outcome = judge(&[("this machine".into(), at(0)), ("node-1".into(), at(offset))], at(0));
            assert_eq!(
                (outcome.result, outcome.message.contains("node-1")),
                (expected, expected != Passed),
                "{offset}"
            );
        }
    }
}
