//! Turns the objects that have been read into the report that the user asked for. It does no I/O.

use anyhow::Context;
use berth_crds::berth::PolicyName;
use berth_views::{
    NamespaceFilter, cluster_detail::ClusterDetail, fleet::FleetSummary, policy::PolicyState, progress::RolloutDetail,
};
use jiff::Timestamp;
use serde::Serialize;

use super::{cluster, fleet, moves, nodes, text::Limit};
use crate::{
    access::Unseen,
    hub_kinds::{CLUSTER, REPORT},
    observe::Objects,
    output::Tone,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    Fleet,
    Cluster(String),
    Rollout(PolicyName),
    Nodes,
}

/// What the user has asked to see.
pub struct View {
    pub subject: Subject,
    pub namespace: Option<String>,
    pub limit: Limit,
}

/// The result of `berth status`. It is either serialised whole, or printed as sections of bounded length.
#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    content: Content,
    #[serde(skip_serializing_if = "Unseen::is_empty")]
    unseen: Unseen,
}

#[derive(Serialize)]
#[serde(tag = "view", rename_all = "camelCase")]
enum Content {
    Fleet(FleetSummary),
    Cluster(Box<ClusterDetail>),
    Rollout(Box<RolloutDetail>),
    Nodes(nodes::Map),
}

impl View {
    pub fn report(&self, objects: &Objects, now: Timestamp) -> anyhow::Result<Report> {
        let namespaces = NamespaceFilter(self.namespace.as_deref());
        let hub_silence = objects.hub_silence.as_deref();
        let content = match &self.subject {
            Subject::Fleet => Content::Fleet(FleetSummary::new(&objects.hub, namespaces, hub_silence, now)),
            Subject::Cluster(name) => {
                let detail = ClusterDetail::new(&objects.hub, name, namespaces, hub_silence, now);
                let missing = || format!("this hub has no cluster {name}; `berth status --all` lists those it has");
                Content::Cluster(Box::new(detail.with_context(missing)?))
            }
            Subject::Rollout(name) => {
                let mut detail =
                    RolloutDetail::new(&objects.hub, name, now).with_context(|| format!("the {name} is gone"))?;
                detail.healthy &= hub_silence.is_none();
                Content::Rollout(Box::new(detail))
            }
            Subject::Nodes => Content::Nodes(nodes::Map::of(objects, namespaces)),
        };
        let mut report = Report { content, unseen: objects.unseen.clone() };
        if objects.unreadable() > 0 {
            report.mark_unhealthy();
        }
        Ok(report)
    }
}

impl Report {
    /// For a report whose data is incomplete or out of date, which must not say that all is well.
    pub fn mark_unhealthy(&mut self) {
        match &mut self.content {
            Content::Fleet(fleet) => fleet.healthy = false,
            Content::Cluster(detail) => detail.healthy = false,
            Content::Rollout(detail) => detail.healthy = false,
            Content::Nodes(map) => map.healthy = false,
        }
    }

    pub fn is_healthy(&self) -> bool {
        match &self.content {
            Content::Fleet(fleet) => fleet.healthy,
            Content::Cluster(detail) => detail.healthy,
            Content::Rollout(detail) => detail.healthy,
            Content::Nodes(map) => map.healthy,
        }
    }

    /// For a rollout that has come to an end, whether that is a success.
    pub fn rollout_outcome(&self) -> Option<bool> {
        let Content::Rollout(detail) = &self.content else { return None };
        let policy = &detail.policy;
        // The status may still show the halt that this generation is to put right.
        let has_halted = policy.is_halted()
            && policy.rollout.as_ref().is_some_and(|rollout| rollout.generation == policy.generation);
        (detail.healthy || has_halted || policy.state == PolicyState::NotAccepted).then_some(detail.healthy)
    }

    pub fn lines(&self, limit: Limit) -> Vec<String> {
        let mut sections = match &self.content {
            Content::Fleet(fleet) => fleet::sections(fleet, self.unseen.hides(&CLUSTER), limit),
            Content::Cluster(detail) => cluster::sections(detail, limit),
            Content::Rollout(detail) => {
                moves::rollout(detail, [CLUSTER, REPORT].iter().any(|kind| self.unseen.hides(kind)), limit)
            }
            Content::Nodes(map) => map.sections(limit),
        };
        if self.is_healthy() {
            let nothing = if self.unseen.is_empty() { "Nothing" } else { "Nothing that you may see" };
            sections.push(vec![Tone::Good.paint(&format!("{nothing} needs attention."))]);
        }
        sections.retain(|section| !section.is_empty());
        [sections.join(&String::new()), self.unseen.lines()].concat()
    }
}
