//! What an agent can do beyond the first release, and which of that a policy's spec needs.
//!
//! An agent refuses a spec with a field or a value that it does not know. So each agent announces its capabilities, and
//! the hub sends it no spec that needs more.

use std::fmt;

use serde_json::Value;

use super::{CLUSTER_IMPORT, NODE_PLACEMENT};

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
}

impl Capability {
    pub const ALL: [Self; 9] = [
        Self::SuspendEvictions,
        Self::FailurePolicy,
        Self::ScratchVolumes,
        Self::DoNotEvict,
        Self::TenantControlPlanes,
        Self::CatalogSources,
        Self::ClusterExtensions,
        Self::IncludeKlusterlet,
        Self::ClusterImport,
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
    /// Without a value, writing the field at all needs the capability, even as an empty list or as its default.
    value: Option<&'static str>,
    capability: Capability,
}

/// Every field and enum value that has been added to a spec. A test compares this with the CRDs.
const ADDITIONS: [Addition; 9] = [
    Addition::field(NODE_PLACEMENT, "failurePolicy", Capability::FailurePolicy),
    Addition::value(NODE_PLACEMENT, "failurePolicy", "Ignore", Capability::FailurePolicy),
    Addition::value(NODE_PLACEMENT, "failurePolicy", "Fail", Capability::FailurePolicy),
    Addition::field(NODE_PLACEMENT, "eviction.scratchVolumes", Capability::ScratchVolumes),
    Addition::value(NODE_PLACEMENT, "eviction.allow", "DoNotEvict", Capability::DoNotEvict),
    Addition::field(NODE_PLACEMENT, "targets.tenantControlPlanes", Capability::TenantControlPlanes),
    Addition::field(NODE_PLACEMENT, "targets.catalogSources", Capability::CatalogSources),
    Addition::field(NODE_PLACEMENT, "targets.clusterExtensions", Capability::ClusterExtensions),
    Addition::field(NODE_PLACEMENT, "targets.hostedClusters.includeKlusterlet", Capability::IncludeKlusterlet),
];

impl Addition {
    const fn field(kind: &'static str, path: &'static str, capability: Capability) -> Self {
        Self { kind, path, value: None, capability }
    }

    const fn value(kind: &'static str, path: &'static str, value: &'static str, capability: Capability) -> Self {
        Self { kind, path, value: Some(value), capability }
    }
}

impl fmt::Display for Addition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.value {
            Some(value) => write!(formatter, "{value} from spec.{}", self.path),
            None => write!(formatter, "spec.{}", self.path),
        }
    }
}

/// Whether `json` has a field at `path`, and if `value` is given, whether the field is or lists that value.
fn has(json: &Value, path: &str, value: Option<&str>) -> bool {
    if path.is_empty() && value.is_none() {
        return true;
    }
    if let Value::Array(items) = json {
        return items.iter().any(|item| has(item, path, value));
    }
    if path.is_empty() {
        return json.as_str() == value;
    }
    let (name, rest) = path.split_once('.').unwrap_or((path, ""));
    json.get(name).is_some_and(|field| has(field, rest, value))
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
            ADDITIONS.iter().filter(|addition| addition.kind == kind && has(spec, addition.path, addition.value));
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
