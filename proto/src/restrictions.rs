//! Finds the restriction that applies to one policy.

use berth_crds::berth::{PolicyName, Restriction};

use crate::v1;

impl v1::Restriction {
    /// Without a `policy`, it applies to all.
    pub fn new(policy: Option<&PolicyName>, Restriction { reason, message }: Restriction) -> Self {
        let Some(PolicyName { kind, namespace, name }) = policy.cloned() else {
            return Self { reason, message, ..Self::default() };
        };
        Self { kind: kind.name().into(), namespace, name, reason, message }
    }

    pub fn covers(&self, kind: &str, namespace: &str, name: &str) -> bool {
        self.name.is_empty() || (&*self.kind, &*self.namespace, &*self.name) == (kind, namespace, name)
    }

    /// The first of `all` that covers the policy.
    pub fn find(all: &[Self], kind: &str, namespace: &str, name: &str) -> Option<Restriction> {
        let found = all.iter().find(|restriction| restriction.covers(kind, namespace, name))?;
        Some(Restriction { reason: found.reason.clone(), message: found.message.clone() })
    }
}
