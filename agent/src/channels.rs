//! The channels between the agent's tasks. Each holds only its latest value, so no task waits for another.

use std::{collections::BTreeSet, sync::Arc};

use berth_crds::berth::{FootprintReport, GuestReport, MoveReport, PolicyReport};
use berth_proto::v1::{Footprint, GuestRequests, PreviewAnswer, PreviewRequest};
use tokio::sync::{RwLock, watch};

use crate::{eviction::ledger::ReportId, policies::Confirmation};

#[derive(Clone, Default)]
pub struct Channels {
    /// From the link: whether this replica leads.
    pub leading: watch::Sender<bool>,
    /// From the link: the policies that the hub confirms now.
    pub confirmation: watch::Sender<Confirmation>,
    /// Held for reading from the last look at `confirmation` until the eviction or the writes that it allowed have been
    /// answered. The link takes it for writing before it confirms a restriction.
    pub acting: Arc<RwLock<()>>,
    /// To the link: the moves that are under way, and those that have ended and are not known to be in the hub's history.
    pub move_reports: watch::Sender<Vec<MoveReport>>,
    /// From the link: those of them that the hub has recorded.
    pub recorded_moves: watch::Sender<BTreeSet<ReportId>>,
    /// From the link: the Previews to answer.
    pub preview_requests: watch::Sender<Vec<PreviewRequest>>,
    /// To the link: their answers.
    pub preview_answers: watch::Sender<Vec<PreviewAnswer>>,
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
