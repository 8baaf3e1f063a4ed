//! A Placement's predicates. A cluster must match at least one, and matches one if it passes all of its parts.
//!
//! Label and claim selectors are cheap, so they are tested first. CEL expressions run under a budget.

use berth_cel::{Budget, EvalError, Facts, Program, Reads, Scores};
use berth_crds::names::clip;
use berth_crds::ocm::{ClaimSelector, ClusterPredicate};
use berth_crds::selector::Selector;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::misconfiguration::Misconfiguration;
use crate::index::{Cluster, ClusterIds, Fleet, LabelMap};

/// No more than [`Predicates::evaluated_for`] has bits.
const MAX_EXPRESSIONS: usize = 64;
/// The CEL steps that compiling all of a Placement's regular expressions may take. This bounds their memory too.
const MAX_PATTERN_STEPS: u64 = 2 * Budget::PER_EVALUATION;

/// An expression that gave an error for some cluster.
#[derive(PartialEq)]
pub struct CelFailure {
    /// The position of its predicate.
    predicate: usize,
    pub error: EvalError,
}

#[derive(Debug, PartialEq)]
struct Predicate {
    selectors: Matcher,
    programs: Vec<Program>,
}

#[derive(Debug, PartialEq)]
pub struct Predicates {
    list: Vec<Predicate>,
    /// What the expressions read. Absent if there is no expression.
    pub reads: Option<Reads>,
}

impl Predicates {
    /// CEL expressions that `previous` has already compiled are reused.
    pub fn compile(predicates: &[ClusterPredicate], previous: Option<&Self>) -> Result<Self, Misconfiguration> {
        let selectors = predicates.iter().map(|predicate| &predicate.required_cluster_selector);
        let expressions: usize = selectors.clone().map(|selector| selector.cel_selector.cel_expressions.len()).sum();
        if expressions > MAX_EXPRESSIONS {
            let problem = format!("there are too many CEL expressions; keep at most {MAX_EXPRESSIONS}");
            return Err(Misconfiguration::new("spec.predicates", problem));
        }
        let mut compiled = Self { list: Vec::new(), reads: None };
        let mut pattern_steps = 0;
        for (index, selector) in selectors.enumerate() {
            let field = format!("spec.predicates[{index}].requiredClusterSelector");
            let matcher = Matcher::compile(&field, &selector.label_selector, &selector.claim_selector)?;
            let mut programs = Vec::new();
            for (index, source) in selector.cel_selector.cel_expressions.iter().enumerate() {
                let field = format!("{field}.celSelector.celExpressions[{index}]");
                let program = match previous.and_then(|previous| previous.find_program(source)) {
                    Some(program) => program.clone(),
                    None => Program::compile(source).map_err(|error| Misconfiguration::new(&field, error))?,
                };
                pattern_steps += program.pattern_steps();
                if pattern_steps > MAX_PATTERN_STEPS {
                    let problem = "the regular expressions are too large together; use fewer repetitions";
                    return Err(Misconfiguration::new(field, problem));
                }
                compiled.reads.get_or_insert_default().merge(&program.reads());
                programs.push(program);
            }
            compiled.list.push(Predicate { selectors: matcher, programs });
        }
        Ok(compiled)
    }

    fn find_program(&self, source: &str) -> Option<&Program> {
        self.list.iter().flat_map(|predicate| &predicate.programs).find(|program| program.source() == source)
    }

    /// Whether the cluster matches, or `None` if that depends on CEL.
    pub fn by_selectors(&self, cluster: &Cluster) -> Option<bool> {
        let mut needs_cel = false;
        for predicate in &self.list {
            if predicate.selectors.matches(cluster) {
                if predicate.programs.is_empty() {
                    return Some(true);
                }
                needs_cel = true;
            }
        }
        // A Placement without predicates matches every cluster.
        if needs_cel { None } else { Some(self.list.is_empty()) }
    }

    /// The same for many clusters: those that match, and those for which that depends on CEL.
    pub fn by_selectors_among(&self, clusters: &ClusterIds, fleet: &Fleet) -> (ClusterIds, ClusterIds) {
        let mut matched = if self.list.is_empty() { clusters.clone() } else { ClusterIds::default() };
        let mut undecided = ClusterIds::default();
        for Predicate { selectors, programs } in &self.list {
            let mut passed = clusters.clone();
            fleet.labels.narrow(&mut passed, &selectors.labels);
            fleet.claims.narrow(&mut passed, &selectors.claims);
            if programs.is_empty() { matched.add_all(&passed) } else { undecided.add_all(&passed) }
        }
        undecided.remove_all(&matched);
        (matched, undecided)
    }

    /// One bit for each predicate with expressions, which says whether they are evaluated for this cluster.
    pub fn evaluated_for(&self, cluster: &Cluster) -> u64 {
        let with_expressions = self.list.iter().filter(|predicate| !predicate.programs.is_empty());
        with_expressions.fold(0, |bits, predicate| bits << 1 | u64::from(predicate.selectors.matches(cluster)))
    }

    /// Whether each predicate's selectors give the same result for both versions of a cluster.
    pub fn selectors_agree(&self, old: &Cluster, new: &Cluster) -> bool {
        self.list.iter().all(|predicate| predicate.selectors.matches(old) == predicate.selectors.matches(new))
    }

    /// Whether the cluster matches. If it does not and some expression failed, this returns the first failure.
    pub fn evaluate(
        &self,
        cluster: &Cluster,
        facts: &Facts,
        scores: &Scores,
        budget: &mut Budget,
    ) -> Result<bool, CelFailure> {
        let mut first_failure = None;
        for (index, predicate) in self.list.iter().enumerate() {
            if !predicate.selectors.matches(cluster) {
                continue;
            }
            let mut results = predicate.programs.iter().map(|program| program.eval(facts, scores, budget));
            match results.find(|result| *result != Ok(true)) {
                None => return Ok(true),
                Some(Ok(_)) => {}
                Some(Err(error)) => {
                    // The budget is for this one cluster, so exhausting it means that the expressions cost too much.
                    let error = if error.is_exhausted() { EvalError::TooCostly } else { error };
                    first_failure.get_or_insert(CelFailure { predicate: index, error });
                }
            }
        }
        first_failure.map_or(Ok(false), Err)
    }

    /// For a cluster that does not match, names the part of each predicate that rejects it.
    pub fn describe_mismatch(&self, cluster: &Cluster, failure: Option<&CelFailure>) -> String {
        let parts = self.list.iter().enumerate().map(|(index, predicate)| {
            let part = predicate.selectors.describe_mismatch(cluster).unwrap_or_else(|| match failure {
                Some(failure) if failure.predicate == index => format!("CEL error: {}", failure.error),
                _ => "celSelector is not true".into(),
            });
            format!("predicates[{index}]: {part}")
        });
        clip(&parts.collect::<Vec<_>>().join("; "), 500)
    }
}

/// A label selector and a claim selector, which must both match.
#[derive(Debug, PartialEq)]
pub struct Matcher {
    labels: Selector,
    claims: Selector,
}

impl Matcher {
    /// `field` is the path of their parent, for error messages.
    pub fn compile(field: &str, labels: &LabelSelector, claims: &ClaimSelector) -> Result<Self, Misconfiguration> {
        let claims = LabelSelector { match_expressions: Some(claims.match_expressions.clone()), match_labels: None };
        let compile = |subfield, selector| {
            Selector::compile(selector).map_err(|error| Misconfiguration::new(format!("{field}.{subfield}"), error))
        };
        Ok(Self { labels: compile("labelSelector", labels)?, claims: compile("claimSelector", &claims)? })
    }

    pub fn matches(&self, cluster: &Cluster) -> bool {
        cluster.labels.satisfy(&self.labels) && cluster.claims.satisfy(&self.claims)
    }

    fn describe_mismatch(&self, cluster: &Cluster) -> Option<String> {
        first_unmet("label", &self.labels, &cluster.labels)
            .or_else(|| first_unmet("claim", &self.claims, &cluster.claims))
    }
}

/// Describes the first requirement of `selector` that `values` do not meet. `kind` is `label` or `claim`.
fn first_unmet(kind: &str, selector: &Selector, values: &LabelMap) -> Option<String> {
    let mut requirements = selector.requirements().iter();
    let key = &requirements.find(|requirement| !requirement.accepts(values.get(&requirement.key)))?.key;
    Some(match values.get(key) {
        Some(value) => format!("{kind}Selector rejects {key}={}", clip(value, 63)),
        None => format!("{kind}Selector needs the {kind} {key}"),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn only_new_expressions_are_compiled() {
        let compile = |sources: [&str; 2], previous| {
            let predicate = json!({"requiredClusterSelector": {"celSelector": {"celExpressions": sources}}});
            Predicates::compile(&[from_value(predicate).unwrap()], previous).unwrap()
        };
        let old = compile(["1 < 2", "2 < 3"], None);
        let new = compile(["3 < 4", "1 < 2"], Some(&old));
        assert_eq!(new.list[0].programs[0].source(), "3 < 4");
        assert!(std::ptr::eq(new.list[0].programs[1].source(), old.list[0].programs[0].source()));
    }
}
