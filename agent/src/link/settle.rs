//! Decides what the Assignments should be, given what they are and what the hub wants.
//!
//! What the hub withdraws while the agent is connected goes at once. What is merely missing after an outage stays for
//! `--settle`, because the outage itself may have got the cluster tainted and deselected. Only connected time counts,
//! added up over any number of streams. The Assignments record it, so it outlasts a restart too.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use berth_crds::berth::{AssignedGroup, AssignedPolicy, AssignmentSpec, PlacementName, Warning};
use berth_proto::v1;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use tokio::time::Instant;

/// Everything that the hub wants of this cluster.
#[derive(Clone)]
pub struct Desired {
    /// When the last outage ended.
    pub recovered_at: Instant,
    pub entries: BTreeMap<PlacementName, v1::Entry>,
    pub restrictions: v1::Restrictions,
    /// Gets their serial once the Assignments have them.
    pub stored_serial: tokio::sync::watch::Sender<u64>,
}

/// By the Assignment's name.
pub type Specs = BTreeMap<String, AssignmentSpec>;

/// What the hub has sent since the last outage.
#[derive(Default)]
struct Heard {
    placements: BTreeSet<PlacementName>,
    /// By namespace, kind and name, so that a policy that was made anew replaces its former self.
    policies: BTreeSet<(String, String, String)>,
}

/// The longest step in which connected time is written down. A restart loses at most this much.
const MAX_STEP: Duration = Duration::from_secs(10);

/// An Assignment's name, with the UID of one of its policies or with none for the Assignment itself.
type Item = (String, Option<String>);

pub struct Settler {
    settle: Duration,
    heard: Heard,
    /// The connected time since the last outage.
    connected: Duration,
    /// The connected time since each item was found withdrawn.
    waited: BTreeMap<Item, Duration>,
}

impl Settler {
    pub fn new(settle: Duration) -> Self {
        Self { settle, heard: Heard::default(), connected: Duration::ZERO, waited: BTreeMap::new() }
    }

    /// Notes that an outage has ended.
    pub fn recover(&mut self) {
        self.heard = Heard::default();
        self.connected = Duration::ZERO;
    }

    /// Counts time in which the agent was connected.
    pub fn advance(&mut self, time: Duration) {
        self.connected += time;
        self.waited.values_mut().for_each(|waited| *waited += time);
    }

    fn step(&self) -> Duration {
        Duration::from_secs((self.settle / 10).min(MAX_STEP).as_secs().max(1))
    }

    /// After how much more connected time the last plan is out of date.
    pub fn due(&self) -> Option<Duration> {
        self.waited.values().filter_map(|waited| self.left(*waited)).min().map(|left| left.min(self.step()))
    }

    fn left(&self, waited: Duration) -> Option<Duration> {
        self.settle.checked_sub(waited).filter(|left| !left.is_zero())
    }

    /// The Assignments that should exist.
    pub fn plan(&mut self, stored: &Specs, entries: &BTreeMap<PlacementName, v1::Entry>, now: &Time) -> Specs {
        let mut specs = Specs::new();
        for (placement, entry) in entries {
            self.heard.placements.insert(placement.clone());
            let names = entry
                .policies
                .iter()
                .map(|policy| (placement.namespace.clone(), policy.kind.clone(), policy.name.clone()));
            self.heard.policies.extend(names);
            let spec = AssignmentSpec {
                placement: placement.clone(),
                decision_group: AssignedGroup { index: entry.group_index, name: entry.group_name.clone() },
                policies: entry.policies.iter().filter_map(|policy| assigned(policy, stored)).collect(),
                cluster_labels: entry.cluster_labels.clone().map(|sent| sent.labels),
                node_pools: entry.node_pools.clone().map(Into::into),
                withdrawn_at: None,
                settled_seconds: None,
            };
            specs.insert(placement.assignment(), spec);
        }

        let mut still_waiting = BTreeMap::new();
        // For an item that must stay longer, gives its time of withdrawal and the seconds that it has waited.
        let mut keep = |item: Item, withdrawn_at: &Option<Time>, recorded: Option<u32>| {
            let recorded = Duration::from_secs(recorded.unwrap_or_default().into());
            let waited = self.waited.get(&item).copied().unwrap_or(recorded.max(self.connected));
            still_waiting.insert(item, waited);
            self.left(waited)?;
            let seconds = waited.as_secs() - waited.as_secs() % self.step().as_secs();
            Some((withdrawn_at.clone().or_else(|| Some(now.clone())), u32::try_from(seconds).ok()))
        };
        for (name, old) in stored.iter().filter(|(name, old)| **name == old.placement.assignment()) {
            let unheard = old.policies.iter().filter(|policy| {
                let key = (old.placement.namespace.clone(), policy.kind.clone(), policy.name.clone());
                !self.heard.policies.contains(&key)
            });
            let policies = Vec::from_iter(unheard.filter_map(|policy| {
                let item = (name.clone(), Some(policy.uid.clone()));
                let (withdrawn_at, settled_seconds) = keep(item, &policy.withdrawn_at, policy.settled_seconds)?;
                Some(AssignedPolicy { withdrawn_at, settled_seconds, ..policy.clone() })
            }));
            if let Some(spec) = specs.get_mut(name) {
                // The hub sends these only for the policies that it knows.
                if !policies.is_empty() {
                    spec.cluster_labels = spec.cluster_labels.take().or_else(|| old.cluster_labels.clone());
                    spec.node_pools = spec.node_pools.take().or_else(|| old.node_pools.clone());
                }
                spec.policies.extend(policies);
            } else if !self.heard.placements.contains(&old.placement)
                && let Some((withdrawn_at, settled_seconds)) =
                    keep((name.clone(), None), &old.withdrawn_at, old.settled_seconds)
            {
                specs.insert(name.clone(), AssignmentSpec { policies, withdrawn_at, settled_seconds, ..old.clone() });
            }
        }
        self.waited = still_waiting;
        specs
    }

    /// One warning for each withdrawn policy in `specs`.
    pub fn warnings(&self, specs: &Specs) -> Vec<v1::Warning> {
        let mut warnings = Vec::new();
        for spec in specs.values() {
            let namespace = &spec.placement.namespace;
            for AssignedPolicy { kind, name, .. } in spec.policies.iter().filter(|policy| policy.withdrawn_at.is_some())
            {
                let message = format!(
                    "the {kind} {namespace}/{name} was withdrawn during an outage, and still applies until the agent \
                     has been connected for {:?} (--settle)",
                    self.settle
                );
                warnings.push(v1::Warning {
                    reason: Warning::WITHDRAWN_POLICY.into(),
                    namespace: namespace.clone(),
                    message,
                });
            }
        }
        warnings
    }
}

/// Gives every policy the restriction that it is under now, also one that has been withdrawn.
pub fn restrict(specs: &mut Specs, restrictions: &[v1::Restriction]) {
    for AssignmentSpec { placement, policies, .. } in specs.values_mut() {
        for policy in policies {
            policy.restriction = v1::Restriction::find(restrictions, &policy.kind, &placement.namespace, &policy.name);
        }
    }
}

/// The policy as sent. For a generation that the hub refuses or withholds, the last good one, if this cluster has it.
fn assigned(policy: &v1::Policy, stored: &Specs) -> Option<AssignedPolicy> {
    let v1::Policy { kind, name, uid, generation, spec_json } = policy.clone();
    match serde_json::from_str(&spec_json).ok().filter(serde_json::Value::is_object) {
        Some(spec) => Some(AssignedPolicy { kind, name, uid, generation, spec, ..AssignedPolicy::default() }),
        None => {
            let last_good = stored.values().flat_map(|spec| &spec.policies).find(|old| old.uid == uid)?;
            Some(AssignedPolicy { withdrawn_at: None, settled_seconds: None, ..last_good.clone() })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads `a:p1,q2! b:` as the Placement a with generation 1 of p and a refused generation 2 of q, and an empty b.
    fn entries(text: &str) -> BTreeMap<PlacementName, v1::Entry> {
        let policy = |text: &str| v1::Policy {
            name: text[..1].into(),
            uid: text[..1].into(),
            generation: text[1..2].parse().unwrap(),
            spec_json: if text.ends_with('!') { "" } else { "{}" }.into(),
            ..v1::Policy::default()
        };
        let entry = |(name, policies): (&str, &str)| {
            let entry = v1::Entry { policies: policies.split_terminator(',').map(policy).collect(), ..<_>::default() };
            (PlacementName { namespace: "team".into(), name: name.into() }, entry)
        };
        text.split_whitespace().map(|text| entry(text.split_once(':').unwrap())).collect()
    }

    /// The same form, with `?` after what is withdrawn.
    fn show(specs: &Specs) -> String {
        let mark = |time: &Option<Time>| if time.is_some() { "?" } else { "" };
        let specs = specs.values().map(|spec| {
            let policies = spec
                .policies
                .iter()
                .map(|policy| format!("{}{}{}", policy.name, policy.generation, mark(&policy.withdrawn_at)));
            format!("{}{}:{}", spec.placement.name, mark(&spec.withdrawn_at), policies.collect::<Vec<_>>().join(","))
        });
        specs.collect::<Vec<_>>().join(" ")
    }

    const SETTLE: Duration = Duration::from_secs(300);
    const NOW: Time = Time(jiff::Timestamp::UNIX_EPOCH);

    #[test]
    fn only_what_went_missing_during_an_outage_is_kept_and_only_until_it_settles() {
        let (mut settler, mut stored) = (Settler::new(SETTLE), Specs::new());
        let steps = [
            ("first snapshot", "outage", "a:p1,q1 b:r1 c:", "a:p1,q1 b:r1 c:"),
            ("taken back while connected", "", "a:p1,q1 b:r1", "a:p1,q1 b:r1"),
            ("invalid edit, invalid newcomer", "", "a:p2!,q1,s1! b:r1", "a:p1,q1 b:r1"),
            ("missing after an outage", "outage", "a:p3", "a:p3,q1? b?:r1?"),
            ("selected again", "", "a:p3 b:r1", "a:p3,q1? b:r1"),
            ("deselected while connected", "", "a:p3", "a:p3,q1?"),
            ("settled", "settled", "a:p3", "a:p3"),
            ("moved to another Placement meanwhile", "outage", "d:p4", "a?: d:p4"),
            ("settled again", "settled", "", ""),
        ];
        for (step, event, wanted, expected) in steps {
            match event {
                "outage" => settler.recover(),
                "settled" => settler.advance(SETTLE),
                _ => {}
            }
            stored = settler.plan(&stored, &entries(wanted), &NOW);
            assert_eq!(show(&stored), expected, "{step}");
            assert_eq!(settler.plan(&stored, &entries(wanted), &NOW), stored, "{step}, a second time");
        }
    }

    #[test]
    fn a_policy_that_is_kept_keeps_the_cluster_s_labels() {
        let (mut settler, mut sent) = (Settler::new(SETTLE), entries("a:p1"));
        sent.values_mut().for_each(|entry| entry.cluster_labels = Some(<_>::default()));
        let mut stored = settler.plan(&Specs::new(), &sent, &NOW);
        settler.recover();
        for expected in [true, false] {
            stored = settler.plan(&stored, &entries("a:"), &NOW);
            assert_eq!(stored["team.a"].cluster_labels.is_some(), expected);
            settler.advance(SETTLE);
        }
    }

    #[test]
    fn connected_time_adds_up_for_each_policy_over_outages_and_restarts() {
        let (mut settler, mut stored) = (Settler::new(SETTLE), Specs::new());
        // Each step is one stream, which lasts for so many seconds.
        let steps = [
            ("all are sent", false, "a:p1,q1,s1 b:r1", 1000, "a:p1,q1,s1 b:r1"),
            ("three are withdrawn", false, "a:q1", 100, "a:q1,p1?,s1? b?:r1?"),
            ("one comes back, and another goes", false, "a:s1", 105, "a:s1,q1?,p1? b?:r1?"),
            ("a restart loses the odd seconds", true, "a:", 99, "a:s1?,q1?,p1? b?:r1?"),
            ("the first have waited enough", false, "a:", 1, "a:s1?,q1?"),
            ("the second has", false, "a:", 100, "a:s1?"),
            ("the one that came back started over", true, "a:", 100, "a:"),
        ];
        for (step, restarts, wanted, seconds, expected) in steps {
            if restarts {
                settler = Settler::new(SETTLE);
            }
            settler.recover();
            stored = settler.plan(&stored, &entries(wanted), &NOW);
            settler.advance(Duration::from_secs(seconds));
            stored = settler.plan(&stored, &entries(wanted), &NOW);
            assert_eq!(show(&stored), expected, "{step}");
            let withdrawn = expected.matches("1?").count();
            assert_eq!(
                (settler.warnings(&stored).len(), settler.due().is_some()),
                (withdrawn, withdrawn > 0),
                "{step}"
            );
        }
    }
}
