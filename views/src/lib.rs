//! The read model of a hub: the state of each cluster, Placement and policy, and summaries of the fleet.
//!
//! `berth status`, the console, the report, `berth plan` and the hub's metrics all classify objects here, so they cannot disagree. A state
//! follows from the types, statuses and reasons of conditions, never from their messages. There is no client and no
//! clock: the caller passes objects and the time in.
//!
//! | Module | Job |
//! |---|---|
//! | [`read`] | Turns JSON into typed objects |
//! | [`cluster`], [`placement`], [`policy`], [`pause`] | Classify one object, and make its row |
//! | [`hub`] | Holds the rows and reports of one hub |
//! | [`findings`], [`warnings`], [`footprint`], [`progress`] | Sum up what the clusters report |
//! | [`observation`] | Says how one policy stands in each of its clusters |
//! | [`history`] | Filters and orders the entries of HistoryPages |
//! | [`fleet`], [`cluster_detail`] | Put those together, for all clusters or for one |
//!
//! What is serialised here is the documented JSON output of `berth status`.

pub mod cluster;
pub mod cluster_detail;
pub mod condition;
pub mod count;
pub mod findings;
pub mod fleet;
pub mod footprint;
pub mod history;
pub mod hub;
pub mod observation;
pub mod pause;
pub mod placement;
pub mod policy;
pub mod progress;
pub mod read;
#[cfg(test)]
mod tests;
pub mod warnings;

/// `namespace/name`, or just the name of a cluster-scoped object.
pub fn qualified_name(namespace: &str, name: &str) -> String {
    if namespace.is_empty() { name.into() } else { format!("{namespace}/{name}") }
}

/// The namespaces that a view shows.
#[derive(Clone, Copy, Debug)]
pub struct NamespaceFilter<'a>(pub Option<&'a str>);

impl NamespaceFilter<'_> {
    pub const ALL: Self = Self(None);

    pub fn includes(self, namespace: &str) -> bool {
        self.0.is_none_or(|only| only == namespace)
    }
}
