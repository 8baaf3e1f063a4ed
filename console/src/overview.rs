//! What every page is made from.

use std::collections::HashMap;

use berth_views::{
    NamespaceFilter,
    cluster::{ClusterRow, ClusterState},
    count::tally,
    fleet::FleetSummary,
    hub::HubSnapshot,
    observation::Observations,
    placement::Selections,
    policy::PolicyState,
};
use jiff::Timestamp;

/// Where the objects come from.
#[derive(Clone, Debug, Default)]
pub struct Source {
    /// The API server's address, or the files of a dump.
    pub name: String,
    pub is_dump: bool,
    /// The flags that point a command at the same hub.
    pub flags: Vec<String>,
    /// The only namespace whose Placements and policies are shown.
    pub namespace: Option<String>,
    pub strict_ocm: bool,
}

/// Why what is shown may be incomplete or out of date.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Doubts {
    /// Why changes do not arrive, if they do not.
    pub stale: Option<String>,
    /// The warning for a hub that has stopped writing.
    pub hub_silence: Option<String>,
    /// The resources that the user may not read.
    pub unseen: Vec<String>,
    /// How many objects are left out, because they cannot be read.
    pub unreadable: usize,
}

impl Doubts {
    /// Whether no status can be relied on.
    pub fn is_out_of_date(&self) -> bool {
        self.stale.is_some() || self.hub_silence.is_some()
    }

    pub fn hides(&self, resource: &str) -> bool {
        self.unseen.iter().any(|unseen| unseen == resource)
    }

    /// The doubts that keep the fleet from counting as healthy, each as a sentence.
    pub(crate) fn faults(&self) -> Vec<String> {
        let unreadable = (self.unreadable > 0).then(|| {
            format!(
                "Objects that are left out because they cannot be read: {}. `berth status` names them.",
                self.unreadable
            )
        });
        let stale = self.stale.iter().chain(&self.hub_silence).map(|doubt| format!("Out of date: {doubt}."));
        stale.chain(unreadable).collect()
    }

    pub(crate) fn describe_unseen(&self) -> Option<String> {
        let heartbeat =
            if self.hides("leases") { " Without leases, a hub that has stopped goes unnoticed." } else { "" };
        let sentence = format!("You may not read these, so they are left out: {}.{heartbeat}", self.unseen.join(", "));
        (!self.unseen.is_empty()).then_some(sentence)
    }
}

/// What a cluster's tile shows: its own state, unless it is Available. Declared worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Standing {
    Unavailable,
    Unknown,
    NonCompliant,
    NotJoined,
    NotAccepted,
    /// It has yet to confirm the current generation of a policy, or the hub is silent.
    Unconfirmed,
    Healthy,
}

/// The sums over the whole fleet. They cost too much to be worked out for each request.
pub struct Overview {
    pub(crate) fleet: FleetSummary,
    pub(crate) selections: Selections,
    /// In the order of the fleet's clusters.
    pub(crate) standings: Vec<Standing>,
    /// The keys of the clusters' labels, each with the number of clusters that have it.
    pub(crate) label_keys: Vec<(String, usize)>,
}

impl Overview {
    pub fn new(hub: &HubSnapshot, source: &Source, doubts: &Doubts, now: Timestamp) -> Self {
        let namespaces = NamespaceFilter(source.namespace.as_deref());
        let mut fleet = FleetSummary::new(hub, namespaces, doubts.hub_silence.as_deref(), now);
        fleet.healthy &= doubts.faults().is_empty();
        for policy in fleet.policies.iter_mut().filter(|_| doubts.is_out_of_date()) {
            if policy.state == PolicyState::Compliant {
                (policy.state, policy.message) =
                    (PolicyState::Unknown, "What the hub last wrote is out of date".into());
            }
            policy.unknown += std::mem::take(&mut policy.compliant);
        }
        let selections = hub.selections();
        let observations = Observations::new(hub, &selections);
        let mut worst = HashMap::<&str, PolicyState>::new();
        for seen in fleet.policies.iter().flat_map(|policy| observations.of(policy)) {
            let state = worst.entry(seen.cluster).or_insert(seen.state);
            *state = seen.state.min(*state);
        }
        worst.extend(
            observations.orphans(namespaces).into_iter().map(|(cluster, _)| (cluster, PolicyState::NonCompliant)),
        );
        let standing = |cluster: &ClusterRow| match (cluster.state, worst.get(&*cluster.name)) {
            (ClusterState::Unavailable, _) => Standing::Unavailable,
            (ClusterState::Unknown, _) => Standing::Unknown,
            (ClusterState::NotJoined, _) => Standing::NotJoined,
            (ClusterState::NotAccepted, _) => Standing::NotAccepted,
            (ClusterState::Available, None | Some(PolicyState::Compliant)) if !doubts.is_out_of_date() => {
                Standing::Healthy
            }
            (ClusterState::Available, None | Some(PolicyState::Compliant | PolicyState::Unknown)) => {
                Standing::Unconfirmed
            }
            (ClusterState::Available, Some(_)) => Standing::NonCompliant,
        };
        let standings = fleet.clusters.iter().map(standing).collect();
        let label_keys = tally(fleet.clusters.iter().flat_map(|cluster| cluster.labels.keys()));
        let label_keys = label_keys.into_iter().map(|(key, count)| (key.clone(), count)).collect();
        Self { fleet, selections, standings, label_keys }
    }
}

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub hub: &'a HubSnapshot,
    pub overview: &'a Overview,
    pub source: &'a Source,
    pub doubts: &'a Doubts,
    pub now: Timestamp,
}

impl Context<'_> {
    pub(crate) fn namespaces(&self) -> NamespaceFilter<'_> {
        NamespaceFilter(self.source.namespace.as_deref())
    }
}
