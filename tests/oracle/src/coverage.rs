//! Checks that the cases would notice if any one of Berth's rules were turned off.
//!
//! For a filter, some node must be ruled out by that filter alone, and be refused by the scheduler. Without the filter
//! no node is, and the run fails. For a field that filters read, Berth is asked again with that field hidden, and must
//! then accept a node that the scheduler refuses.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::Result;
use berth_rules::fit::NodeObstacle;
use serde_json::{Value, json};

use crate::judge::Answer;
use crate::load::StoredCase;
use crate::scheduler::Accepted;

/// Makes one filter for each kind of [`NodeObstacle`]. A new kind does not compile until it is listed.
macro_rules! filters {
    ($($name:ident),*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Filter { $($name),* }

        impl Filter {
            const ALL: &[Self] = &[$(Self::$name),*];

            pub fn of(obstacle: &NodeObstacle) -> Self {
                match obstacle { $(NodeObstacle::$name { .. } => Self::$name),* }
            }
        }
    };
}

filters! {
    Labels, Taint, Volume, NoVolume, SpreadKey, Closed, MissingDriver, BrokenClaim, UnboundClaim, EarlyBinding,
    ClaimInUse, HeldClaim, Devices, Feature, NoCapacity, Short, AttachLimit, DiskConflict, HostPort, AntiAffinity,
    Affinity, Spread, Contested, Diverted
}

/// The scheduler has no such filter, so it cannot confirm these. They must still each rule out a node alone.
///
/// The first three are about pods that it would place and that would never start. It checks features only from 1.35 on.
const UNKNOWN_TO_SCHEDULER: [Filter; 4] = [Filter::MissingDriver, Filter::HeldClaim, Filter::Diverted, Filter::Feature];

/// The keys of fields, labels and annotations, and the kinds of objects, that are each hidden from Berth in turn.
const INPUTS: [&str; 26] = [
    "matchFields",
    "unschedulable",
    "limits",
    "initContainers",
    "overhead",
    "containerStatuses",
    "allocatedResources",
    "nominatedNodeName",
    "hostNetwork",
    "namespaceSelector",
    "matchLabelKeys",
    "mismatchLabelKeys",
    "minDomains",
    "nodeAffinityPolicy",
    "storage.alpha.kubernetes.io/migrated-plugins",
    "awsElasticBlockStore",
    "ephemeral",
    "allowedTopologies",
    "volume.kubernetes.io/selected-node",
    "maximumVolumeSize",
    "volumeMode",
    "claimRef",
    "deletionTimestamp",
    "CSIDriver",
    "CSINode",
    "VolumeAttachment",
];

#[derive(Default)]
pub struct Coverage {
    /// How many nodes each filter alone rules out.
    alone: BTreeMap<Filter, usize>,
    /// How many of those the scheduler refuses too.
    confirmed: BTreeMap<Filter, usize>,
    /// For each input, the first case in which Berth is wrong without it.
    needed_in: BTreeMap<&'static str, u64>,
}

impl Coverage {
    pub fn note(&mut self, stored: &StoredCase, answer: &Answer, accepted: &Accepted) -> Result<()> {
        let StoredCase { case, objects, .. } = stored;
        for (node, filters) in &answer.filters {
            if let Some(filter) = only(filters) {
                *self.alone.entry(filter).or_default() += 1;
                *self.confirmed.entry(filter).or_default() += usize::from(!accepted.contains(node));
            }
        }

        // The API server would refuse a pod that needs a declared feature, so only Berth is asked about one.
        if let Some(node) = answer.picked.as_ref().filter(|_| !self.alone.contains_key(&Filter::Feature)) {
            let mut template = case.template.clone();
            template["spec"]["containers"][0]["restartPolicyRules"] = json!([{"action": "RestartAllContainers"}]);
            if only(&Answer::of(objects, &case.evicted, &template)?.filters[node]) == Some(Filter::Feature) {
                self.alone.insert(Filter::Feature, 1);
            }
        }

        for input in INPUTS {
            if self.needed_in.contains_key(input)
                || !objects.iter().chain([&case.template]).any(|object| has(object, input))
            {
                continue;
            }
            let visible = objects.iter().filter(|object| object["kind"] != input);
            let visible: Vec<_> = visible.map(|object| without(object, input)).collect();
            let blind = Answer::of(&visible, &case.evicted, &without(&case.template, input))?;
            if blind.false_fit(accepted).is_some() {
                self.needed_in.insert(input, case.number);
            }
        }
        Ok(())
    }

    /// The rules that could be turned off without any case noticing.
    pub fn gaps(&self) -> Vec<String> {
        let mut gaps = Vec::new();
        for filter in Filter::ALL {
            if !self.alone.contains_key(filter) {
                gaps.push(format!("the filter {filter:?} alone rules out no node"));
            } else if self.confirmed.get(filter) == Some(&0) && !UNKNOWN_TO_SCHEDULER.contains(filter) {
                gaps.push(format!("the scheduler accepts every node that the filter {filter:?} alone rules out"));
            }
        }
        for input in INPUTS.iter().filter(|input| !self.needed_in.contains_key(*input)) {
            gaps.push(format!("no case shows that Berth needs to read {input}"));
        }
        gaps
    }
}

fn only(filters: &BTreeSet<Filter>) -> Option<Filter> {
    if filters.len() == 1 { filters.first().copied() } else { None }
}

fn has(value: &Value, input: &str) -> bool {
    match value {
        Value::Object(fields) => {
            value["kind"] == input || fields.iter().any(|(key, value)| key == input || has(value, input))
        }
        Value::Array(items) => items.iter().any(|item| has(item, input)),
        _ => false,
    }
}

/// A copy without this key, at any depth.
fn without(value: &Value, hidden: &str) -> Value {
    match value {
        Value::Object(fields) => {
            let visible = fields.iter().filter(|(key, _)| *key != hidden);
            Value::Object(visible.map(|(key, value)| (key.clone(), without(value, hidden))).collect())
        }
        Value::Array(items) => items.iter().map(|item| without(item, hidden)).collect(),
        other => other.clone(),
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Filter          Nodes that it alone rules out   Refused by the scheduler too")?;
        for filter in Filter::ALL {
            let [alone, confirmed] = [&self.alone, &self.confirmed].map(|counts| counts.get(filter).unwrap_or(&0));
            writeln!(f, "{:15} {alone:29} {confirmed:30}", format!("{filter:?}"))?;
        }
        write!(f, "\n{:45} First case in which Berth is wrong without it", "Input")?;
        for input in INPUTS {
            write!(f, "\n{input:45} {}", self.needed_in.get(input).map_or("none".to_owned(), u64::to_string))?;
        }
        Ok(())
    }
}
