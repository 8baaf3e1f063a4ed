//! What an agent can do beyond the first release, and which of that a policy's spec needs.
//!
//! An agent refuses a spec with a field or a value that it does not know. So each agent announces its capabilities, and
//! the hub sends it no spec that needs more.

use std::fmt;

use serde_json::Value;

use super::{CLUSTER_IMPORT, LABEL_PROPAGATION, NODE_PLACEMENT};

/// Its name is what agents announce and ClusterReports store, so a variant is never renamed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capability {
    /// The agent evicts nothing while it lacks a usable spec for any of its NodePlacements. No spec needs this: the hub
    /// stops the evictions of an agent that does not announce it.
    SuspendEvictions,
    FailurePolicy,
    ScratchVolumes,
    DoNotEvict,
    TenantControlPlanes,
    CatalogSources,
    ClusterExtensions,
    IncludeKlusterlet,
    ClusterImport,
    Combine,
    AvoidNodes,
    NodeSelectorFrom,
    ReplaceAll,
    NamespacePrefixes,
    Resources,
    OwnerKinds,
    Taints,
    InlineSource,
    NodeSource,
    /// The agent reads the NodePools that the hub relays, and as a hosting cluster reports those of its guests.
    NodePools,
    /// The agent obeys and confirms restrictions, which a spec with windows needs. Under a restriction, the hub stops the
    /// evictions of an agent that does not announce this.
    Restrictions,
    Restore,
    Previews,
}

impl Capability {
    pub const ALL: [Self; 23] = [
        Self::SuspendEvictions,
        Self::FailurePolicy,
        Self::ScratchVolumes,
        Self::DoNotEvict,
        Self::TenantControlPlanes,
        Self::CatalogSources,
        Self::ClusterExtensions,
        Self::IncludeKlusterlet,
        Self::ClusterImport,
        Self::Combine,
        Self::AvoidNodes,
        Self::NodeSelectorFrom,
        Self::ReplaceAll,
        Self::NamespacePrefixes,
        Self::Resources,
        Self::OwnerKinds,
        Self::Taints,
        Self::InlineSource,
        Self::NodeSource,
        Self::NodePools,
        Self::Restrictions,
        Self::Restore,
        Self::Previews,
    ];

    fn bit(self) -> u64 {
        1 << self as u64
    }
}

impl fmt::Display for Capability {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

/// A field of a spec, or one value of a field, that the first release does not know.
struct Addition {
    kind: &'static str,
    /// The field's path below `spec`. A list on the way stands for each of its items.
    path: &'static str,
    written: Written,
    capability: Capability,
}

/// What a spec must have in a field to need the capability.
#[derive(Clone, Copy)]
enum Written {
    /// Anything, even an empty list or the field's default.
    Anything,
    Value(&'static str),
    /// A name that ends in `*`.
    Prefix,
}

/// Every field and enum value that has been added to a spec. A test compares this with the CRDs.
const ADDITIONS: &[Addition] = &[
    Addition::field(NODE_PLACEMENT, "failurePolicy", Capability::FailurePolicy),
    Addition::value(NODE_PLACEMENT, "failurePolicy", "Ignore", Capability::FailurePolicy),
    Addition::value(NODE_PLACEMENT, "failurePolicy", "Fail", Capability::FailurePolicy),
    Addition::field(NODE_PLACEMENT, "eviction.scratchVolumes", Capability::ScratchVolumes),
    Addition::value(NODE_PLACEMENT, "eviction.allow", "DoNotEvict", Capability::DoNotEvict),
    Addition::field(NODE_PLACEMENT, "targets.tenantControlPlanes", Capability::TenantControlPlanes),
    Addition::field(NODE_PLACEMENT, "targets.catalogSources", Capability::CatalogSources),
    Addition::field(NODE_PLACEMENT, "targets.clusterExtensions", Capability::ClusterExtensions),
    Addition::field(NODE_PLACEMENT, "targets.hostedClusters.includeKlusterlet", Capability::IncludeKlusterlet),
    Addition::field(NODE_PLACEMENT, "combine", Capability::Combine),
    Addition::value(NODE_PLACEMENT, "combine", "Exclusive", Capability::Combine),
    Addition::value(NODE_PLACEMENT, "combine", "Additive", Capability::Combine),
    Addition::field(NODE_PLACEMENT, "avoidNodes", Capability::AvoidNodes),
    Addition::field(NODE_PLACEMENT, "nodeSelectorFrom", Capability::NodeSelectorFrom),
    Addition::value(NODE_PLACEMENT, "strategy", "ReplaceAll", Capability::ReplaceAll),
    Addition::field(NODE_PLACEMENT, "targets.resources", Capability::Resources),
    Addition::field(NODE_PLACEMENT, "targets.ownerKinds", Capability::OwnerKinds),
    Addition::field(NODE_PLACEMENT, "eviction.windows", Capability::Restrictions),
    Addition::field(NODE_PLACEMENT, "restore", Capability::Restore),
    Addition::prefix("targets.namespaces.names"),
    Addition::prefix("targets.hostedClusters.namespaces.names"),
    Addition::prefix("targets.tenantControlPlanes.namespaces.names"),
    Addition::prefix("targets.subscriptions.namespaces.names"),
    Addition::prefix("targets.catalogSources.namespaces.names"),
    Addition::prefix("targets.clusterExtensions.namespaces.names"),
    Addition::field(LABEL_PROPAGATION, "rules.taintKeys", Capability::Taints),
    Addition::field(LABEL_PROPAGATION, "rules.inline", Capability::InlineSource),
    Addition::value(LABEL_PROPAGATION, "rules.from", "Inline", Capability::InlineSource),
    Addition::value(LABEL_PROPAGATION, "rules.from", "Node", Capability::NodeSource),
    Addition::value(LABEL_PROPAGATION, "rules.from", "NodePool", Capability::NodePools),
];

impl Addition {
    const fn field(kind: &'static str, path: &'static str, capability: Capability) -> Self {
        Self { kind, path, written: Written::Anything, capability }
    }

    const fn value(kind: &'static str, path: &'static str, value: &'static str, capability: Capability) -> Self {
        Self { kind, path, written: Written::Value(value), capability }
    }

    const fn prefix(path: &'static str) -> Self {
        Self { kind: NODE_PLACEMENT, path, written: Written::Prefix, capability: Capability::NamespacePrefixes }
    }
}

impl fmt::Display for Addition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.written {
            Written::Anything => write!(formatter, "spec.{}", self.path),
            Written::Value(value) => write!(formatter, "{value} from spec.{}", self.path),
            Written::Prefix => write!(formatter, "the names of namespaces that end in *"),
        }
    }
}

/// Whether `json` has a field at `path` that is, or lists, what is `written`.
fn has(json: &Value, path: &str, written: Written) -> bool {
    match (json, path, written) {
        (_, "", Written::Anything) => true,
        (Value::Array(items), ..) => items.iter().any(|item| has(item, path, written)),
        (_, "", Written::Value(value)) => json == value,
        (_, "", Written::Prefix) => json.as_str().is_some_and(|name| name.ends_with('*')),
        _ => {
            let (name, rest) = path.split_once('.').unwrap_or((path, ""));
            json.get(name).is_some_and(|field| has(field, rest, written))
        }
    }
}

/// A set of capabilities. The default is the empty set, which is what an agent of the first release has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Capabilities(u64);

impl Capabilities {
    /// What an agent of this version can do.
    pub fn all() -> Self {
        Capability::ALL.into_iter().collect()
    }

    /// Reads what an agent announces. A name that this version does not know is skipped, since no spec here needs it.
    pub fn from_names(names: &[String]) -> Self {
        Capability::ALL.into_iter().filter(|capability| names.contains(&capability.to_string())).collect()
    }

    /// What an agent needs to read this spec of a policy.
    ///
    /// It looks at the JSON that the agent would get. A parsed rule could not tell a default from a written value.
    pub fn needed_by(kind: &str, spec: &Value) -> Self {
        let used =
            ADDITIONS.iter().filter(|addition| addition.kind == kind && has(spec, addition.path, addition.written));
        // The hub carries out an import of klusterlets itself.
        let imports = kind == CLUSTER_IMPORT && spec["source"] != "Klusterlet";
        used.map(|addition| addition.capability).chain(imports.then_some(Capability::ClusterImport)).collect()
    }

    pub fn contains(self, capability: Capability) -> bool {
        self.0 & capability.bit() != 0
    }

    pub fn names(self) -> Vec<String> {
        self.iter().map(|capability| capability.to_string()).collect()
    }

    /// Whether an agent with these capabilities may be sent a spec that has these `needs`.
    pub fn check(self, needs: Self) -> Result<(), AgentTooOld> {
        let missing = Self(needs.0 & !self.0);
        if missing == Self::default() { Ok(()) } else { Err(AgentTooOld { missing }) }
    }

    fn iter(self) -> impl Iterator<Item = Capability> {
        Capability::ALL.into_iter().filter(move |capability| self.contains(*capability))
    }
}

impl FromIterator<Capability> for Capabilities {
    fn from_iter<I: IntoIterator<Item = Capability>>(capabilities: I) -> Self {
        Self(capabilities.into_iter().fold(0, |bits, capability| bits | capability.bit()))
    }
}

/// An agent lacks capabilities that a spec needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AgentTooOld {
    pub missing: Capabilities,
}

impl AgentTooOld {
    /// The reason that a policy's status gives for this.
    pub const REASON: &str = "AgentTooOld";
}

impl fmt::Display for AgentTooOld {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.missing.names();
        let noun = if names.len() == 1 { "capability" } else { "capabilities" };
        let mut removals = Vec::new();
        for capability in self.missing.iter() {
            // A field is listed before its values, and removing it removes them all.
            let addition = ADDITIONS.iter().find(|addition| addition.capability == capability);
            removals.extend(addition.map(ToString::to_string));
        }
        let (names, removals) = (names.join(", "), removals.join(" and "));
        write!(formatter, "the agent is too old: it lacks the {noun} {names}; upgrade the agent")?;
        if removals.is_empty() { Ok(()) } else { write!(formatter, ", or remove {removals}") }
    }
}

impl std::error::Error for AgentTooOld {}

#[cfg(test)]
mod tests;
