//! A Placement's predicates: selectors, which cost next to nothing, and CEL expressions, whose work is counted.

use berth_cel::{Budget, EvalError, Facts, Program, Reads, Scores};
use berth_crds::names::clip;
use berth_crds::ocm::{ClaimSelector, ClusterPredicate};
use berth_crds::selector::Selector;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use crate::index::cluster::{Cluster, LabelMap};
use crate::spec::rules::{Misconfiguration, fault};

const MAX_EXPRESSIONS: usize = 64;
/// The work that compiling all of a Placement's regular expressions may take. It bounds their memory too.
const PATTERN_STEPS: u64 = 2 * Budget::PER_EVALUATION;

/// The position of a predicate, and how its expression failed.
pub type Failure = (usize, EvalError);

#[derive(Debug, PartialEq)]
pub struct Predicates {
    list: Vec<(Matcher, Vec<Program>)>,
    /// Absent if there is no expression.
    pub reads: Option<Reads>,
}

impl Predicates {
    /// An expression that `earlier` has is not compiled again.
    pub fn compile(predicates: &[ClusterPredicate], earlier: Option<&Self>) -> Result<Self, Misconfiguration> {
        let known = earlier.iter().flat_map(|earlier| &earlier.list).flat_map(|(_, programs)| programs);
        let selectors = predicates.iter().map(|predicate| &predicate.required_cluster_selector);
        if selectors.clone().map(|it| it.cel_selector.cel_expressions.len()).sum::<usize>() > MAX_EXPRESSIONS {
            let problem = format!("there are too many CEL expressions; keep at most {MAX_EXPRESSIONS}");
            return Err(fault("spec.predicates", problem));
        }
        let (mut list, mut reads, mut pattern_steps) = (Vec::new(), None::<Reads>, 0);
        for (index, selector) in selectors.enumerate() {
            let field = format!("spec.predicates[{index}].requiredClusterSelector");
            let matcher = Matcher::compile(&field, &selector.label_selector, &selector.claim_selector)?;
            let compile = |(index, source): (_, &String)| {
                let field = format!("{field}.celSelector.celExpressions[{index}]");
                let program = match known.clone().find(|program| program.source() == source) {
                    Some(program) => program.clone(),
                    None => Program::compile(source).map_err(|error| fault(&field, error))?,
                };
                pattern_steps += program.pattern_steps();
                if pattern_steps > PATTERN_STEPS {
                    return Err(fault(field, "the regular expressions are too large together; use fewer repetitions"));
                }
                Ok(program)
            };
            let programs: Vec<_> =
                selector.cel_selector.cel_expressions.iter().enumerate().map(compile).collect::<Result<_, _>>()?;
            programs.iter().for_each(|program| reads.get_or_insert_default().merge(&program.reads()));
            list.push((matcher, programs));
        }
        Ok(Self { list, reads })
    }

    /// Whether the cluster matches, if the selectors alone can tell.
    pub fn by_selectors(&self, cluster: &Cluster) -> Option<bool> {
        let mut answer = Some(self.list.is_empty());
        for (_, programs) in self.list.iter().filter(|(matcher, _)| matcher.matches(cluster)) {
            if programs.is_empty() {
                return Some(true);
            }
            answer = None;
        }
        answer
    }

    /// Whether every selector treats the two alike.
    pub fn selectors_agree(&self, a: &Cluster, b: &Cluster) -> bool {
        self.list.iter().all(|(matcher, _)| matcher.matches(a) == matcher.matches(b))
    }

    /// Whether the cluster matches, or the first failure if it does not.
    pub fn evaluate(
        &self,
        cluster: &Cluster,
        facts: &Facts,
        scores: &Scores,
        budget: &mut Budget,
    ) -> Result<bool, Failure> {
        let mut answer = Ok(false);
        for (index, (_, programs)) in self.list.iter().enumerate().filter(|(_, it)| it.0.matches(cluster)) {
            let mut results = programs.iter().map(|program| program.eval(facts, scores, budget));
            match results.find(|result| *result != Ok(true)) {
                None => return Ok(true),
                Some(Err(EvalError::Exhausted)) => answer = answer.and(Err((index, EvalError::TooCostly))),
                Some(Err(error)) => answer = answer.and(Err((index, error))),
                Some(Ok(_)) => {}
            }
        }
        answer
    }

    /// The part of each predicate that an unmatched cluster fails.
    pub fn mismatch(&self, cluster: &Cluster, failure: Option<&Failure>) -> String {
        let parts = self.list.iter().enumerate().map(|(index, (matcher, _))| {
            let part = matcher.mismatch(cluster).unwrap_or_else(|| match failure {
                Some((failed, error)) if *failed == index => format!("CEL error: {error}"),
                _ => "celSelector is not true".into(),
            });
            format!("predicates[{index}]: {part}")
        });
        clip(&parts.collect::<Vec<_>>().join("; "), 500)
    }
}

#[derive(Debug, PartialEq)]
pub struct Matcher {
    labels: Selector,
    claims: Selector,
}

impl Matcher {
    pub fn compile(field: &str, labels: &LabelSelector, claims: &ClaimSelector) -> Result<Self, Misconfiguration> {
        let claims = LabelSelector { match_expressions: Some(claims.match_expressions.clone()), match_labels: None };
        let compile =
            |part, selector| Selector::compile(selector).map_err(|error| fault(format!("{field}.{part}"), error));
        Ok(Self { labels: compile("labelSelector", labels)?, claims: compile("claimSelector", &claims)? })
    }

    pub fn matches(&self, cluster: &Cluster) -> bool {
        cluster.labels.satisfy(&self.labels) && cluster.claims.satisfy(&self.claims)
    }

    fn mismatch(&self, cluster: &Cluster) -> Option<String> {
        let failure = |kind, selector: &Selector, pairs: &LabelMap| {
            let key = &selector.requirements().iter().find(|it| !it.accepts(pairs.get(&it.key)))?.key;
            Some(match pairs.get(key) {
                Some(value) => format!("{kind}Selector rejects {key}={}", clip(value, 63)),
                None => format!("{kind}Selector needs the {kind} {key}"),
            })
        };
        failure("label", &self.labels, &cluster.labels).or_else(|| failure("claim", &self.claims, &cluster.claims))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn only_new_expressions_are_compiled() {
        let compile = |sources: [&str; 2], earlier| {
            let predicate = json!({"requiredClusterSelector": {"celSelector": {"celExpressions": sources}}});
            Predicates::compile(&[from_value(predicate).unwrap()], earlier).unwrap()
        };
        let old = compile(["1 < 2", "2 < 3"], None);
        let new = compile(["3 < 4", "1 < 2"], Some(&old));
        assert_eq!(new.list[0].1[0].source(), "3 < 4");
        assert!(std::ptr::eq(new.list[0].1[1].source(), old.list[0].1[0].source()));
    }
}
