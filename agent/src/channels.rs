//! The channels between the agent's tasks. Each holds only its latest value, so no task waits for another.

use berth_crds::berth::{FootprintReport, GuestReport, PolicyReport};
use berth_proto::v1::{Footprint, GuestRequests};
use tokio::sync::watch;

use crate::policies::Confirmation;

#[derive(Clone, Default)]
pub struct Channels {
    /// From the link: whether this replica leads.
    pub leading: watch::Sender<bool>,
    /// From the link: the policies that the hub confirms now.
    pub confirmation: watch::Sender<Confirmation>,
    /// From the link: the Footprints to count. They outlast a stream, so that reconnecting lists no pod again.
    pub footprints: watch::Sender<Vec<Footprint>>,
    /// To the link: the free slots for each Footprint.
    pub footprint_reports: watch::Sender<Vec<FootprintReport>>,
    /// From the link: the guests whose NodePools the hub asks for. They outlast a stream too.
    pub guest_requests: watch::Sender<GuestRequests>,
    /// To the link: those NodePools. It is empty while they are not known.
    pub guest_reports: watch::Sender<Vec<GuestReport>>,
    /// To the link: one report for each NodePlacement. It is empty while their state is not known.
    pub node_reports: watch::Sender<Vec<PolicyReport>>,
    /// To the link: the same for each LabelPropagation.
    pub label_reports: watch::Sender<Vec<PolicyReport>>,
    /// To the link: the same for each ClusterImport.
    pub import_reports: watch::Sender<Vec<PolicyReport>>,
    /// From the labeller: whether it watches the pods of all namespaces. Enforcement then shares that watch.
    pub labeller_watches_pods: watch::Sender<bool>,
}

/// Wakes the channel's receivers only if the value is new, and returns whether it is.
pub fn publish<T: PartialEq>(channel: &watch::Sender<T>, value: T) -> bool {
    channel.send_if_modified(|last| {
        let is_new = *last != value;
        *last = value;
        is_new
    })
}
