//! Where a pod may go, given the other pods: pod affinity, pod anti-affinity and topology spread.

use std::collections::{HashMap, HashSet};

use crate::fit::obstacle::NodeObstacle;
use crate::fit::occupancy::{Occupancy, Reservation};
use crate::model::constraints::Constraints;
use crate::model::node::Node;
use crate::model::pod::Pod;
use crate::model::scheduling_needs::{AffinityTerm, SpreadConstraint};

/// A topology key and one of its values.
pub(super) type Domain<'a> = (&'a String, &'a String);

pub(super) fn domain<'a>(node: &'a Node, key: &str) -> Option<Domain<'a>> {
    node.labels.get_key_value(key)
}

/// The domains that are open and closed to one pod, worked out once for all nodes.
pub(super) struct Topology<'a> {
    pod: &'a Pod,
    /// The domains that the pod's own anti-affinity, or another pod's, rules out.
    anti_affinity_domains: HashSet<Domain<'a>>,
    /// The domains that hold a pod which meets all of this pod's affinity terms.
    affinity_domains: HashSet<Domain<'a>>,
    /// Whether the pod is the only one that meets its affinity terms. The scheduler lets the first pod of such a group
    /// go anywhere.
    pub starts_group: bool,
    pub skews: Vec<Skew<'a>>,
}

/// How the pods that one spread constraint selects are spread.
pub(super) struct Skew<'a> {
    pub spread: &'a SpreadConstraint,
    /// For each value of the topology key, how many other pods can land there before this pod would exceed the skew.
    headroom: HashMap<&'a String, i64>,
}

impl<'a> Topology<'a> {
    pub fn new(
        occupancy: &Occupancy<'a>,
        pod: &'a Pod,
        wanted: &Constraints,
        reservations: &[Reservation<'a>],
    ) -> Self {
        let cluster = occupancy.cluster;
        let mut anti_affinity_domains = HashSet::new();
        for term in &pod.needs.pod_anti_affinity {
            let nodes = selected(occupancy, pod, term).map(|(_, node)| node);
            anti_affinity_domains.extend(nodes.filter_map(|node| domain(node, &term.topology_key)));
        }
        anti_affinity_domains
            .extend(occupancy.terms_against(pod).filter_map(|placed| domain(placed.node, &placed.term.topology_key)));
        for reservation in reservations {
            anti_affinity_domains.extend(
                pod.anti_affinity_keys(reservation.pod, cluster).filter_map(|key| domain(reservation.node, key)),
            );
        }

        let mut affinity_domains = HashSet::new();
        let mut has_partner = false;
        let terms = &pod.needs.pod_affinity;
        if let Some(first) = terms.first() {
            for (other, node) in
                selected(occupancy, pod, first).filter(|(other, _)| pod.affinity_is_met_by(other, cluster))
            {
                let mut domains = terms.iter().filter_map(|term| domain(node, &term.topology_key)).peekable();
                has_partner |= domains.peek().is_some();
                // A partner that is terminating may be gone by the time that the replacement is scheduled.
                affinity_domains.extend(domains.filter(|_| !other.terminating));
            }
        }
        let mut starts_group = !has_partner && pod.affinity_is_met_by(pod, cluster);
        if starts_group {
            // If a node is already reserved for another member of the group, that member is the first one.
            for reservation in
                reservations.iter().filter(|reservation| pod.affinity_is_met_by(reservation.pod, cluster))
            {
                affinity_domains.extend(terms.iter().filter_map(|term| domain(reservation.node, &term.topology_key)));
            }
            starts_group = affinity_domains.is_empty();
        }

        let skews = pod.needs.spread.iter().map(|spread| Skew::new(occupancy, pod, wanted, spread, reservations));
        Self { pod, anti_affinity_domains, affinity_domains, starts_group, skews: skews.collect() }
    }

    pub fn check(&self, node: &'a Node, found: &mut Vec<NodeObstacle<'a>>) {
        if !self.anti_affinity_domains.is_empty()
            && node.labels.iter().any(|label| self.anti_affinity_domains.contains(&label))
        {
            found.push(NodeObstacle::AntiAffinity);
        }
        let is_met = |term: &AffinityTerm| match domain(node, &term.topology_key) {
            Some(domain) => self.starts_group || self.affinity_domains.contains(&domain),
            None => false,
        };
        if !self.pod.needs.pod_affinity.iter().all(is_met) {
            found.push(NodeObstacle::Affinity);
        }
        if let Some(skew) = self.skews.iter().find(|skew| skew.is_exceeded(node, 0)) {
            found.push(NodeObstacle::Spread(&skew.spread.topology_key));
        }
    }
}

impl<'a> Skew<'a> {
    fn new(
        occupancy: &Occupancy<'a>,
        pod: &'a Pod,
        wanted: &Constraints,
        spread: &'a SpreadConstraint,
        reservations: &[Reservation<'a>],
    ) -> Self {
        let cluster = occupancy.cluster;
        let value_if_counted = |node: &'a Node| {
            let is_counted = pod.needs.spread.iter().all(|any| node.labels.contains_key(&any.topology_key))
                && (!spread.honours_affinity || wanted.selects(node))
                && (!spread.honours_taints || wanted.tolerate_all_taints(node));
            node.labels.get(&spread.topology_key).filter(|_| is_counted)
        };
        let values = cluster.nodes.values().filter_map(value_if_counted);
        let mut counts: HashMap<_, i64> = values.map(|value| (value, 0)).collect();
        let candidates = occupancy.pods_by_label.candidates(cluster, &pod.namespace, spread.pods.as_ref());
        let others = candidates.into_iter().filter(|other| other.uid != pod.uid && spread.counts(other));
        for value in others.filter_map(|other| value_if_counted(occupancy.node_of(other)?)) {
            *counts.entry(value).or_default() += 1;
        }
        let has_enough_domains = usize::try_from(spread.min_domains).is_ok_and(|needed| counts.len() >= needed);
        let fewest = if has_enough_domains { counts.values().copied().min().unwrap_or(0) } else { 0 };

        // A pod with a reservation may land elsewhere after all, so it adds to its domain's count but never raises the
        // minimum.
        for reservation in reservations {
            if reservation.pod.namespace == pod.namespace
                && spread.selects(reservation.pod)
                && let Some(value) = value_if_counted(reservation.node)
            {
                *counts.entry(value).or_default() += 1;
            }
        }
        let most_others = fewest + i64::from(spread.max_skew) - i64::from(spread.selects(pod));
        Self { spread, headroom: counts.into_iter().map(|(value, count)| (value, most_others - count)).collect() }
    }

    /// Whether the pod would exceed the skew on this node, after `more` other pods have come to its domain.
    pub fn is_exceeded(&self, node: &Node, more: usize) -> bool {
        let headroom = node.labels.get(&self.spread.topology_key).and_then(|value| self.headroom.get(value));
        headroom.is_some_and(|headroom| *headroom < i64::try_from(more).unwrap_or(i64::MAX))
    }
}

/// The other pods that `term` selects, with their nodes.
fn selected<'a>(
    occupancy: &Occupancy<'a>,
    pod: &'a Pod,
    term: &'a AffinityTerm,
) -> impl Iterator<Item = (&'a Pod, &'a Node)> {
    let cluster = occupancy.cluster;
    let namespaces = match term.namespace_selector {
        Some(_) => Vec::from_iter(cluster.pods.keys().filter(|namespace| term.looks_in(namespace, cluster))),
        None => Vec::from_iter(&term.namespaces),
    };
    namespaces
        .into_iter()
        .flat_map(move |namespace| occupancy.pods_by_label.candidates(cluster, namespace, term.pods.as_ref()))
        .filter(move |other| other.uid != pod.uid && term.selects(other, cluster))
        .filter_map(|other| Some((other, occupancy.node_of(other)?)))
}
