//! Checks a Placement's spec and compiles it, once. Whether a spec is valid never depends on the fleet.

use std::fmt;

use berth_crds::duration;
use berth_crds::names::{self, clip};
use berth_crds::ocm::{
    AddOnScoreRef, PlacementSpec, PrioritizerPolicy, ScoreCoordinateType, SortBy, SpreadConstraint, Toleration,
};
use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use crate::Key;
use crate::index::cluster::Resource;
use crate::spec::predicate::{Matcher, Predicates};

const MAX_SPREAD_CONSTRAINTS: usize = 8;

/// A fault in a Placement: the field, what is wrong with it and the fix.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct Misconfiguration {
    field: String,
    problem: String,
}

impl Misconfiguration {
    pub fn unreadable(error: &str) -> Self {
        // The position refers to the API server's JSON, which the user has not seen, and it shifts with every write.
        let cause = error.rsplit_once(" at line ").map_or(error, |(cause, _)| cause);
        fault("spec", format!("it cannot be read ({cause}); correct that value"))
    }
}

pub fn fault(field: impl Into<String>, problem: impl ToString) -> Misconfiguration {
    Misconfiguration { field: field.into(), problem: problem.to_string() }
}

pub fn annotation_fault(annotation: &str, problem: String) -> Misconfiguration {
    fault(format!("metadata.annotations[{annotation}]"), problem)
}

#[derive(Debug, PartialEq)]
pub struct Rules {
    pub cluster_sets: Vec<String>,
    pub predicates: Predicates,
    pub tolerations: Vec<Toleration>,
    pub wanted: Option<usize>,
    /// Each with its weight, which is never 0.
    pub prioritizers: Vec<(Prioritizer, i64)>,
    /// Whether Balance only ranks new picks, and takes no cluster's place away. So it is unless the Placement names it.
    pub balances_new_picks_only: bool,
    pub spread: Vec<SpreadConstraint>,
    /// Whether the taint effect PreferNoSelect counts.
    pub honors_prefer_no_select: bool,
    /// The least time between writes of scores. Absent if entries carry none.
    pub score_interval: Option<SignedDuration>,
    pub named_groups: Vec<(String, Matcher)>,
    pub group_size: GroupSize,
    /// The Footprint that a new pick needs room for.
    pub footprint: Option<Key>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Prioritizer {
    Steady,
    Balance,
    Spread,
    Allocatable(Resource),
    AddOn(AddOnScoreRef),
}

impl fmt::Display for Prioritizer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AddOn(score) => write!(formatter, "AddOn/{}/{}", score.resource_name, score.score_name),
            _ => BUILT_INS.iter().filter(|(_, it)| it == self).try_for_each(|(name, _)| formatter.write_str(name)),
        }
    }
}

static BUILT_INS: &[(&str, Prioritizer)] = &[
    ("Steady", Prioritizer::Steady),
    ("Balance", Prioritizer::Balance),
    ("Spread", Prioritizer::Spread),
    ("ResourceAllocatableCPU", Prioritizer::Allocatable(Resource::Cpu)),
    ("ResourceAllocatableMemory", Prioritizer::Allocatable(Resource::Memory)),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GroupSize {
    Clusters(i32),
    Percent(i32),
}

impl Rules {
    /// `earlier` lends the expressions that it has compiled.
    pub fn compile(
        name: &str,
        spec: &PlacementSpec,
        strict_ocm: bool,
        earlier: Option<&Self>,
    ) -> Result<Self, Misconfiguration> {
        if names::label_value(name).is_err() {
            return Err(fault("metadata.name", "decisions carry it as a label; use at most 63 characters"));
        }
        let wanted = spec.number_of_clusters.map(usize::try_from).transpose();
        let wanted = wanted.map_err(|_| fault("spec.numberOfClusters", "it is negative; use 0 or more, or omit it"))?;
        spec.tolerations.iter().enumerate().try_for_each(check_toleration)?;

        let strategy = &spec.decision_strategy.group_strategy;
        let named_groups = strategy.decision_groups.iter().enumerate().map(|(index, group)| {
            let field = format!("spec.decisionStrategy.groupStrategy.decisionGroups[{index}]");
            names::label_value(&group.group_name).map_err(|error| fault(format!("{field}.groupName"), error))?;
            let (field, selector) = (format!("{field}.groupClusterSelector"), &group.group_cluster_selector);
            let matcher = Matcher::compile(&field, &selector.label_selector, &selector.claim_selector)?;
            Ok((group.group_name.clone(), matcher))
        });
        let spread = if strict_ocm { &[][..] } else { &spec.spread_policy.spread_constraints };
        check_spread(spread)?;
        let is_scored = spec.sort_by == SortBy::Score && !strict_ocm;
        Ok(Self {
            cluster_sets: spec.cluster_sets.clone(),
            predicates: Predicates::compile(&spec.predicates, earlier.map(|earlier| &earlier.predicates))?,
            tolerations: spec.tolerations.clone(),
            wanted,
            prioritizers: prioritizers(&spec.prioritizer_policy, !spread.is_empty())?,
            balances_new_picks_only: !strict_ocm && has_unnamed_balance(&spec.prioritizer_policy),
            spread: spread.to_vec(),
            honors_prefer_no_select: !strict_ocm,
            score_interval: is_scored.then(|| score_interval(&spec.score_rate_limit)).transpose()?,
            named_groups: named_groups.collect::<Result<_, _>>()?,
            group_size: group_size(&strategy.clusters_per_decision_group)?,
            footprint: None,
        })
    }

    pub fn weight(&self, prioritizer: &Prioritizer) -> i64 {
        self.prioritizers.iter().find(|(listed, _)| listed == prioritizer).map_or(0, |(_, weight)| *weight)
    }
}

fn check_toleration((index, toleration): (usize, &Toleration)) -> Result<(), Misconfiguration> {
    let problem = match toleration.operator == "Exists" {
        false if toleration.key.is_empty() => "it has no key; add one, or use the operator Exists to match every key",
        true if !toleration.value.is_empty() => "the operator Exists takes no value; remove it, or use Equal",
        _ => return Ok(()),
    };
    Err(fault(format!("spec.tolerations[{index}]"), problem))
}

fn check_spread(constraints: &[SpreadConstraint]) -> Result<(), Misconfiguration> {
    let field = "spec.spreadPolicy.spreadConstraints";
    if constraints.len() > MAX_SPREAD_CONSTRAINTS {
        return Err(fault(field, format!("there are too many; keep at most {MAX_SPREAD_CONSTRAINTS}")));
    }
    let too_low = constraints.iter().position(|constraint| constraint.max_skew < 1);
    too_low.map_or(Ok(()), |index| Err(fault(format!("{field}[{index}].maxSkew"), "it is too low; use 1 or more")))
}

fn score_interval(limit: &str) -> Result<SignedDuration, Misconfiguration> {
    let interval = duration::parse(limit).map_err(|error| fault("spec.scoreRateLimit", error))?;
    Ok(SignedDuration::from_secs(interval.as_secs().cast_signed()))
}

fn has_unnamed_balance(policy: &PrioritizerPolicy) -> bool {
    let mut named = policy.configurations.iter().filter_map(|config| config.score_coordinate.as_ref());
    policy.mode != "Exact" && !named.any(|it| it.type_ == ScoreCoordinateType::BuiltIn && it.built_in == "Balance")
}

fn prioritizers(policy: &PrioritizerPolicy, spreads: bool) -> Result<Vec<(Prioritizer, i64)>, Misconfiguration> {
    let field = |index, rest| format!("spec.prioritizerPolicy.configurations[{index}].scoreCoordinate{rest}");
    // The name, weight and position of each built-in. A later entry replaces an earlier one, even a faulty one.
    let mut built_ins = match policy.mode.as_str() {
        "" | "Additive" => vec![("Balance", 1, 0), ("Steady", 1, 0), ("Spread", if spreads { 2 } else { 0 }, 0)],
        "Exact" => Vec::new(),
        mode => {
            let problem = format!("{:?} is not a mode; use Additive or Exact", clip(mode, 40));
            return Err(fault("spec.prioritizerPolicy.mode", problem));
        }
    };
    let mut weighted = Vec::new();
    for (index, config) in policy.configurations.iter().enumerate() {
        let missing = || fault(field(index, ""), "it is missing; name a builtIn or an addOn score");
        let coordinate = config.score_coordinate.as_ref().ok_or_else(missing)?;
        match (coordinate.type_, &coordinate.add_on) {
            (ScoreCoordinateType::BuiltIn, _) => {
                built_ins.retain(|(name, ..)| *name != coordinate.built_in);
                built_ins.push((&coordinate.built_in, config.weight, index));
            }
            _ if config.weight == 0 => {}
            (_, Some(score)) => weighted.push((Prioritizer::AddOn(score.clone()), config.weight.into())),
            (_, None) => return Err(fault(field(index, ".addOn"), "it is missing; give resourceName and scoreName")),
        }
    }
    for (name, weight, index) in built_ins.into_iter().filter(|(_, weight, _)| *weight != 0) {
        let prioritizer = match BUILT_INS.iter().find(|(known, _)| *known == name) {
            Some((_, Prioritizer::Spread)) if !spreads => {
                let problem = "Spread needs spec.spreadPolicy and a hub without --strict-ocm; give it the weight 0";
                return Err(fault(field(index, ".builtIn"), problem));
            }
            Some((_, prioritizer)) => prioritizer.clone(),
            None => {
                let mut known = Vec::from_iter(BUILT_INS.iter().map(|(name, _)| *name));
                let last = known.pop().unwrap_or_default();
                let problem = format!("{:?} is not a prioritizer; use {} or {last}", clip(name, 40), known.join(", "));
                return Err(fault(field(index, ".builtIn"), problem));
            }
        };
        weighted.push((prioritizer, weight.into()));
    }
    Ok(weighted)
}

fn group_size(size: &IntOrString) -> Result<GroupSize, Misconfiguration> {
    match size {
        IntOrString::Int(clusters) => Ok(GroupSize::Clusters(*clusters)),
        IntOrString::String(text) => {
            text.strip_suffix('%').and_then(|percent| percent.parse().ok()).map(GroupSize::Percent).ok_or_else(|| {
                let problem =
                    format!("{:?} is not a percentage; add %, or write a number without quotes", clip(text, 40));
                fault("spec.decisionStrategy.groupStrategy.clustersPerDecisionGroup", problem)
            })
        }
    }
}
