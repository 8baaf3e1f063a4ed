//! A Placement's spec in its compiled form.

use berth_crds::duration;
use berth_crds::key::ObjectKey;
use berth_crds::names::{self, clip};
use berth_crds::ocm::{PlacementSpec, SortBy, SpreadConstraint, Toleration};
use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::misconfiguration::Misconfiguration;
use super::predicate::{Matcher, Predicates};
use super::prioritizer::{self, Prioritizer};

const MAX_SPREAD_CONSTRAINTS: usize = 8;

#[derive(Debug, PartialEq)]
pub struct Rules {
    pub cluster_sets: Vec<String>,
    pub predicates: Predicates,
    pub tolerations: Vec<Toleration>,
    /// `numberOfClusters`. Without it, every cluster that passes the filters is wanted.
    pub wanted: Option<usize>,
    /// Each with its weight, which is never 0.
    pub prioritizers: Vec<(Prioritizer, i64)>,
    /// Whether Balance must not displace a selected cluster. That is so unless the Placement names Balance itself.
    pub balances_new_picks_only: bool,
    pub spread: Vec<SpreadConstraint>,
    pub honors_prefer_no_select: bool,
    /// The minimum time between two writes of scores to the decisions. Absent if scores are not written.
    pub score_interval: Option<SignedDuration>,
    pub named_groups: Vec<(String, Matcher)>,
    pub group_size: GroupSize,
    /// The Footprint that a newly selected cluster must have capacity for.
    pub footprint: Option<ObjectKey>,
}

/// `clustersPerDecisionGroup`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GroupSize {
    Clusters(i32),
    Percent(i32),
}

impl Rules {
    /// Whether it selects every cluster that passes its filters.
    pub fn takes_all(&self) -> bool {
        self.wanted.is_none() && self.spread.is_empty()
    }

    /// CEL expressions that `previous` has already compiled are reused.
    pub fn compile(
        name: &str,
        spec: &PlacementSpec,
        strict_ocm: bool,
        previous: Option<&Self>,
    ) -> Result<Self, Misconfiguration> {
        if names::label_value(name).is_err() {
            let problem = "decisions carry it as a label; use at most 63 characters";
            return Err(Misconfiguration::new("metadata.name", problem));
        }
        let Ok(wanted) = spec.number_of_clusters.map(usize::try_from).transpose() else {
            return Err(Misconfiguration::new("spec.numberOfClusters", "it is negative; use 0 or more, or omit it"));
        };
        check_tolerations(&spec.tolerations)?;
        let spread = if strict_ocm { &[][..] } else { &spec.spread_policy.spread_constraints };
        check_spread(spread)?;
        let writes_scores = spec.sort_by == SortBy::Score && !strict_ocm;
        Ok(Self {
            cluster_sets: spec.cluster_sets.clone(),
            predicates: Predicates::compile(&spec.predicates, previous.map(|previous| &previous.predicates))?,
            tolerations: spec.tolerations.clone(),
            wanted,
            prioritizers: prioritizer::compile(&spec.prioritizer_policy, !spread.is_empty())?,
            balances_new_picks_only: !strict_ocm && prioritizer::has_implicit_balance(&spec.prioritizer_policy),
            spread: spread.to_vec(),
            honors_prefer_no_select: !strict_ocm,
            score_interval: if writes_scores { Some(score_interval(&spec.score_rate_limit)?) } else { None },
            named_groups: named_groups(spec)?,
            group_size: group_size(&spec.decision_strategy.group_strategy.clusters_per_decision_group)?,
            footprint: None,
        })
    }

    pub fn ranks_by_add_ons(&self) -> bool {
        self.prioritizers.iter().any(|(prioritizer, _)| matches!(prioritizer, Prioritizer::AddOn(_)))
    }

    /// The prioritizer's weight, or 0 if it is not used.
    pub fn weight(&self, prioritizer: &Prioritizer) -> i64 {
        self.prioritizers.iter().find(|(listed, _)| listed == prioritizer).map_or(0, |(_, weight)| *weight)
    }
}

fn check_tolerations(tolerations: &[Toleration]) -> Result<(), Misconfiguration> {
    for (index, toleration) in tolerations.iter().enumerate() {
        let is_exists = toleration.operator == "Exists";
        let problem = if !is_exists && toleration.key.is_empty() {
            "it has no key; add one, or use the operator Exists to match every key"
        } else if is_exists && !toleration.value.is_empty() {
            "the operator Exists takes no value; remove it, or use Equal"
        } else {
            continue;
        };
        return Err(Misconfiguration::new(format!("spec.tolerations[{index}]"), problem));
    }
    Ok(())
}

fn check_spread(constraints: &[SpreadConstraint]) -> Result<(), Misconfiguration> {
    let field = "spec.spreadPolicy.spreadConstraints";
    if constraints.len() > MAX_SPREAD_CONSTRAINTS {
        let problem = format!("there are too many; keep at most {MAX_SPREAD_CONSTRAINTS}");
        return Err(Misconfiguration::new(field, problem));
    }
    if let Some(index) = constraints.iter().position(|constraint| constraint.max_skew < 1) {
        return Err(Misconfiguration::new(format!("{field}[{index}].maxSkew"), "it is too low; use 1 or more"));
    }
    Ok(())
}

fn score_interval(limit: &str) -> Result<SignedDuration, Misconfiguration> {
    let interval = duration::parse(limit).map_err(|error| Misconfiguration::new("spec.scoreRateLimit", error))?;
    Ok(SignedDuration::from_secs(interval.as_secs().cast_signed()))
}

fn named_groups(spec: &PlacementSpec) -> Result<Vec<(String, Matcher)>, Misconfiguration> {
    let mut groups = Vec::new();
    for (index, group) in spec.decision_strategy.group_strategy.decision_groups.iter().enumerate() {
        let field = format!("spec.decisionStrategy.groupStrategy.decisionGroups[{index}]");
        if let Err(error) = names::label_value(&group.group_name) {
            return Err(Misconfiguration::new(format!("{field}.groupName"), error));
        }
        let selector = &group.group_cluster_selector;
        let selector_field = format!("{field}.groupClusterSelector");
        let matcher = Matcher::compile(&selector_field, &selector.label_selector, &selector.claim_selector)?;
        groups.push((group.group_name.clone(), matcher));
    }
    Ok(groups)
}

fn group_size(size: &IntOrString) -> Result<GroupSize, Misconfiguration> {
    let text = match size {
        IntOrString::Int(clusters) => return Ok(GroupSize::Clusters(*clusters)),
        IntOrString::String(text) => text,
    };
    if let Some(Ok(percent)) = text.strip_suffix('%').map(str::parse) {
        return Ok(GroupSize::Percent(percent));
    }
    let problem = format!("{:?} is not a percentage; add %, or write a number without quotes", clip(text, 40));
    Err(Misconfiguration::new("spec.decisionStrategy.groupStrategy.clustersPerDecisionGroup", problem))
}
