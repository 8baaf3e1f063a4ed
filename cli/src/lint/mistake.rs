//! One mistake in an object, and where it is.

use berth_crds::key::ObjectKey;

use crate::input::{Document, Origin, Step};

/// The sort of a mistake. Mistakes are printed in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Annotation,
    Collateral,
    Leftover,
    NoBinding,
    NoSet,
    UnboundSet,
    EmptySet,
    NoMatch,
    NoPlacement,
    Unreachable,
    Uncounted,
    IgnoredStatus,
}

#[derive(Debug)]
pub struct Mistake {
    pub topic: Topic,
    pub(super) kind: String,
    pub(super) key: ObjectKey,
    pub(super) origin: Origin,
    pub(super) path: Vec<Step>,
    pub(super) message: String,
}

impl Mistake {
    pub fn new(topic: Topic, document: &Document, path: Vec<Step>, message: &str) -> Self {
        Self {
            topic,
            kind: document.kind().into(),
            key: document.key(),
            origin: document.origin.clone(),
            path,
            message: message.into(),
        }
    }

    /// Whether it can help to explain what this Placement selects.
    pub fn concerns(&self, placement: &ObjectKey) -> bool {
        match self.topic {
            Topic::EmptySet => true,
            Topic::NoSet => self.key.namespace == placement.namespace,
            _ => self.kind == "Placement" && self.key == *placement,
        }
    }
}
