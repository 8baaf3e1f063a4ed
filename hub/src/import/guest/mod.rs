//! Decides what a hosting cluster may do for one of its guests.
//!
//! The hub works out the name, the set and the labels from the policy. The hosting cluster says only which source it means.

use std::collections::{BTreeMap, BTreeSet};

use berth_crds::{
    berth::{CLUSTER_IMPORT, HOSTED_BY, HostedBy, IMPORT_RECORD, ImportRecord, ImportRule, Rule, host_of},
    key::ObjectKey,
    names::{self, clip},
    ocm::{CLUSTER_SET_LABEL, ManagedCluster},
};
use berth_proto::v1;
use berth_runtime::token::Gateway;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::{
    fleet::{Index, Pin},
    managed_cluster::{DEFAULT_SET, GLOBAL_SET},
};

type Labels = BTreeMap<String, String>;

/// A ClusterImport in the generation that one hosting cluster is sent.
pub struct ServedImport {
    pub key: ObjectKey,
    pub rule: ImportRule,
}

impl ServedImport {
    pub fn find(index: &Index, host: &str, wanted: &v1::ImportPolicy) -> Option<Self> {
        index.entries(host).into_iter().find_map(|(placement, entry)| {
            let mut policies = entry.desired.policies.iter();
            let policy = policies.find(|policy| policy.uid == wanted.uid && policy.generation == wanted.generation)?;
            match Rule::parse(&policy.kind, &serde_json::from_str(&policy.spec_json).ok()?) {
                Ok(Rule::Import(rule)) => Some(Self { key: ObjectKey::new(&placement.namespace, &policy.name), rule }),
                _ => None,
            }
        })
    }

    /// The source from which this policy has imported the cluster, if it has, and from this hosting cluster.
    pub fn source_of(&self, host: &str, cluster: &ManagedCluster) -> Option<ObjectKey> {
        let hosted_by = HostedBy::of(&cluster.metadata).filter(|hosted_by| hosted_by.host == host)?;
        let record = ImportRecord::of(&cluster.metadata)?;
        (record.policy == self.key.to_string() && record.source == self.rule.source).then_some(hosted_by.source)
    }
}

pub fn refusal(reason: &str, message: String) -> v1::ImportRefusal {
    v1::ImportRefusal { reason: reason.into(), message, holder: String::new() }
}

/// One request of a hosting cluster.
pub struct Claim<'a> {
    pub policy: &'a ServedImport,
    pub hosted_by: HostedBy,
    pub request: &'a v1::ImportRequest,
    /// What a token would point at.
    pub gateway: Gateway,
    /// Whether this hub creates and edits ManagedClusters.
    pub registers: bool,
}

#[derive(Debug, PartialEq)]
pub struct Grant {
    /// A merge patch for the ManagedCluster's metadata, unless that is as it should be.
    pub metadata: Option<Value>,
    pub withheld_labels: Vec<String>,
    /// Whether the guest's agent has the pinned key.
    pub is_joined: bool,
    /// Whether a token may hand the name to another cluster than the one that has it.
    pub may_replace: bool,
}

impl Claim<'_> {
    pub fn cluster_name(&self) -> String {
        self.policy.rule.cluster_name(&self.hosted_by.host, &self.hosted_by.source)
    }

    /// `cluster` and `pin` are what the hub has under the name. `index` gives the sets and their bindings.
    pub fn decide(
        &self,
        index: &Index,
        cluster: Option<&ManagedCluster>,
        pin: Option<&Pin>,
    ) -> Result<Grant, v1::ImportRefusal> {
        let name = self.cluster_name();
        let invalid = |error| refusal("InvalidName", format!("{error}; change nameTemplate"));
        names::dns_label(&name).map_err(invalid)?;
        self.check_holder(index, cluster)?;
        self.check_set(index, cluster.is_none())?;
        self.check_name(&name, cluster)?;

        let pin = pin.filter(|pin| cluster.is_some_and(|cluster| cluster.metadata.uid.as_ref() == Some(&pin.uid)));
        let record = cluster.and_then(|cluster| ImportRecord::of(&cluster.metadata));
        let known_uid = record.as_ref().map_or("", |record| &record.source_uid);
        let source_uid = clip(&self.request.source_uid, 63);
        // A source that was deleted and made anew stands for a new cluster, which inherits the name.
        let may_replace = !known_uid.is_empty() && known_uid != source_uid;
        let is_joined = match &self.request.guest {
            Some(guest) => self.check_guest(&name, guest, pin, may_replace)?,
            None => false,
        };

        let (labels, withheld_labels) = self.labels(index, cluster, record.as_ref());
        let record = ImportRecord {
            policy: self.policy.key.to_string(),
            source: self.policy.rule.source,
            source_uid: if is_joined || pin.is_none() { source_uid } else { known_uid.into() },
            labels: labels.keys().filter(|key| *key != CLUSTER_SET_LABEL).cloned().collect(),
        };
        let metadata = self.registers.then(|| self.metadata_patch(cluster, labels, &record)).flatten();
        Ok(Grant { metadata, withheld_labels, is_joined, may_replace })
    }

    fn is_bound(&self, index: &Index, set: &str) -> bool {
        index.bindings.get(&*self.policy.key.namespace).is_some_and(|bound| bound.contains_key(set))
    }

    /// A guest stays with the namespace that has imported it, for as long as that one's policy selects the host.
    fn check_holder(&self, index: &Index, cluster: Option<&ManagedCluster>) -> Result<(), v1::ImportRefusal> {
        let member = self.request.guest.as_ref().and_then(|guest| guest.membership.as_ref());
        let cluster = cluster.or_else(|| index.cluster(&member?.cluster));
        let own = cluster.filter(|cluster| HostedBy::of(&cluster.metadata).as_ref() == Some(&self.hosted_by));
        let Some((cluster, holder)) = own.and_then(|own| Some((own, ImportRecord::of(&own.metadata)?.policy))) else {
            return Ok(());
        };
        let is_held = index.entries(&self.hosted_by.host).iter().any(|(placement, entry)| {
            let is_holder = |policy: &v1::Policy| {
                policy.kind == CLUSTER_IMPORT && format!("{}/{}", placement.namespace, policy.name) == holder
            };
            *placement.namespace != *self.policy.key.namespace && entry.desired.policies.iter().any(is_holder)
        });
        if !is_held {
            return Ok(());
        }
        let message = format!(
            "the ClusterImport {holder} has imported it; to take it over, leave it out there, and remove the annotation {IMPORT_RECORD} from the ManagedCluster {}",
            cluster.name_any()
        );
        Err(v1::ImportRefusal { holder, ..refusal("Overridden", message) })
    }

    /// A new cluster that names no set is in the default one. A binding to all clusters covers that too.
    fn check_set(&self, index: &Index, is_new: bool) -> Result<(), v1::ImportRefusal> {
        let needs_default = is_new && self.registers && !self.is_bound(index, GLOBAL_SET);
        match self.policy.rule.cluster_set.as_deref().or(needs_default.then_some(DEFAULT_SET)) {
            Some(set) if !self.is_bound(index, set) => {
                let namespace = &self.policy.key.namespace;
                let message = format!(
                    "the set {set} is not bound to {namespace}; create a ManagedClusterSetBinding there, or change clusterSet"
                );
                Err(refusal("SetNotBound", message))
            }
            _ => Ok(()),
        }
    }

    /// The name must be new, or be that of this very source's cluster.
    fn check_name(&self, name: &str, cluster: Option<&ManagedCluster>) -> Result<(), v1::ImportRefusal> {
        let hosted_by = &self.hosted_by;
        let Some(cluster) = cluster else {
            let message = format!(
                "this hub does not register clusters, and has no ManagedCluster {name}; import it with ACM or OCM first"
            );
            return if self.registers { Ok(()) } else { Err(refusal("ClusterMissing", message)) };
        };
        if cluster.metadata.deletion_timestamp.is_some() {
            return Err(refusal("NameTaken", format!("the cluster {name} is being deleted; see to its finalizers")));
        }
        let is_other_kind =
            ImportRecord::of(&cluster.metadata).is_some_and(|record| record.source != self.policy.rule.source);
        let conflict = || {
            let message = format!(
                "another source maps to the name {name} too; tell them apart in nameTemplate, or narrow the selector"
            );
            refusal("NameConflict", message)
        };
        match HostedBy::of(&cluster.metadata) {
            Some(holder) if holder == *hosted_by && !is_other_kind => Ok(()),
            Some(_) => Err(conflict()),
            // ACM's annotation names only the hosting cluster.
            None if host_of(&cluster.metadata) == Some(&hosted_by.host)
                && !cluster.annotations().contains_key(HOSTED_BY) =>
            {
                if self.request.unique_name {
                    Ok(())
                } else {
                    Err(conflict())
                }
            }
            None => {
                let message = format!(
                    "the name {name} belongs to another cluster; change nameTemplate, or if it is this one, annotate it with {HOSTED_BY}={hosted_by}"
                );
                Err(refusal("NameTaken", message))
            }
        }
    }

    /// Returns whether the guest has joined under this name.
    fn check_guest(
        &self,
        name: &str,
        guest: &v1::Guest,
        pin: Option<&Pin>,
        may_replace: bool,
    ) -> Result<bool, v1::ImportRefusal> {
        let is_other_cluster = pin.is_some_and(|pin| pin.excludes(&guest.kube_system_uid));
        if let Some(member) = &guest.membership {
            if pin.is_some_and(|pin| pin.key == member.key) && !is_other_cluster {
                return Ok(true);
            }
            let is_same_hub =
                member.ca_fingerprint == self.gateway.ca_fingerprint || member.hub_address == self.gateway.address;
            if !is_same_hub {
                return Err(refusal(
                    "AlreadyJoined",
                    "its agent has joined another hub; bring it here with `berth move`".into(),
                ));
            }
            if member.cluster != name {
                let message = format!(
                    "its agent has joined as {}; give it this name with `berth rename`",
                    clip(&member.cluster, 63)
                );
                return Err(refusal("AlreadyJoined", message));
            }
        }
        if is_other_cluster && !may_replace {
            let message = format!(
                "the kubeconfig leads to another cluster than the one that joined as {name}; correct it, or delete that ManagedCluster"
            );
            return Err(refusal("OtherCluster", message));
        }
        Ok(false)
    }

    /// The labels that the import keeps on the cluster, and the keys whose change it withholds.
    ///
    /// A set may select its members by any label, so a copied one could put the cluster into a set that is not bound. A label
    /// that the cluster has already is never taken away for that, since Placements may depend on it.
    fn labels(
        &self,
        index: &Index,
        cluster: Option<&ManagedCluster>,
        record: Option<&ImportRecord>,
    ) -> (Labels, Vec<String>) {
        let at_birth = || Labels::from([(CLUSTER_SET_LABEL.into(), DEFAULT_SET.into())]);
        let mut present = cluster.map_or_else(at_birth, |cluster| cluster.labels().clone());
        let set = self.policy.rule.cluster_set.clone().map(|set| (CLUSTER_SET_LABEL.to_owned(), set));
        present.extend(set.clone());
        let (formerly_copied, others): (Labels, Labels) =
            present.clone().into_iter().partition(|(key, _)| record.is_some_and(|record| record.labels.contains(key)));

        let mut copied = self.policy.rule.copied_labels(&self.request.labels.clone().into_iter().collect());
        copied.retain(|key, value| names::label_key(key).and(names::label_value(value)).is_ok());
        let unbound = index.sets.iter().filter(|(name, _)| !self.is_bound(index, name));
        let unbound = unbound.filter_map(|(_, (_, selector))| selector.as_ref());
        let closed = Vec::from_iter(unbound.filter(|set| !set.matches(&others) && !set.matches(&present)));
        let mut withheld = BTreeSet::new();
        // Withholding a key can bring the cluster into a set that asks for its absence.
        while let Some(set) =
            closed.iter().find(|set| set.matches_with(|key| copied.get(key).or(others.get(key)).map(String::as_str)))
        {
            for key in set.requirements().iter().map(|requirement| &requirement.key) {
                let former = formerly_copied.get(key);
                if copied.remove(key).as_ref() != former {
                    withheld.insert(key.clone());
                }
                copied.extend(former.map(|value| (key.clone(), value.clone())));
            }
        }
        copied.extend(set);
        (copied, withheld.into_iter().collect())
    }

    fn metadata_patch(&self, cluster: Option<&ManagedCluster>, labels: Labels, record: &ImportRecord) -> Option<Value> {
        let stored = cluster.map(|cluster| cluster.metadata.clone()).unwrap_or_default();
        let formerly_copied = ImportRecord::of(&stored).map(|record| record.labels).unwrap_or_default();
        let mut labels: BTreeMap<_, _> = labels.into_iter().map(|(key, value)| (key, Some(value))).collect();
        formerly_copied.into_iter().for_each(|key| _ = labels.entry(key).or_default());
        let annotations = [(HOSTED_BY, self.hosted_by.to_string()), (IMPORT_RECORD, json!(record).to_string())];

        let (stored_labels, stored_annotations) =
            (stored.labels.unwrap_or_default(), stored.annotations.unwrap_or_default());
        let is_current = labels.iter().all(|(key, value)| stored_labels.get(key) == value.as_ref())
            && annotations.iter().all(|(key, value)| stored_annotations.get(*key) == Some(value));
        (!is_current).then(|| json!({"labels": labels, "annotations": BTreeMap::from(annotations)}))
    }
}

#[cfg(test)]
mod tests;
