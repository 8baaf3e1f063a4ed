//! Compiles `spec.prioritizerPolicy` into prioritizers and their weights.

use std::fmt;

use berth_crds::names::clip;
use berth_crds::ocm::{AddOnScoreRef, PrioritizerPolicy, ScoreCoordinateType};

use super::misconfiguration::Misconfiguration;
use crate::index::Resource;

#[derive(Clone, Debug, PartialEq)]
pub enum Prioritizer {
    Steady,
    Balance,
    Spread,
    Allocatable(Resource),
    AddOn(AddOnScoreRef),
}

static BUILT_INS: &[(&str, Prioritizer)] = &[
    ("Steady", Prioritizer::Steady),
    ("Balance", Prioritizer::Balance),
    ("Spread", Prioritizer::Spread),
    ("ResourceAllocatableCPU", Prioritizer::Allocatable(Resource::Cpu)),
    ("ResourceAllocatableMemory", Prioritizer::Allocatable(Resource::Memory)),
];

impl fmt::Display for Prioritizer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Self::AddOn(score) = self {
            return write!(formatter, "AddOn/{}/{}", score.resource_name, score.score_name);
        }
        let built_in = BUILT_INS.iter().find(|(_, prioritizer)| prioritizer == self);
        formatter.write_str(built_in.map_or("", |(name, _)| name))
    }
}

/// A built-in prioritizer as the spec names it, before the name is checked.
struct NamedBuiltIn<'a> {
    name: &'a str,
    weight: i32,
    /// Its position in `configurations`, for error messages.
    index: usize,
}

/// The prioritizers whose weight is not 0, each with that weight.
pub fn compile(policy: &PrioritizerPolicy, has_spread: bool) -> Result<Vec<(Prioritizer, i64)>, Misconfiguration> {
    let error = |index: usize, subfield: &str, problem: &str| {
        let field = format!("spec.prioritizerPolicy.configurations[{index}].scoreCoordinate{subfield}");
        Misconfiguration::new(field, problem)
    };
    let mut built_ins = defaults(&policy.mode, has_spread)?;
    let mut weighted = Vec::new();
    for (index, config) in policy.configurations.iter().enumerate() {
        let Some(coordinate) = &config.score_coordinate else {
            return Err(error(index, "", "it is missing; name a builtIn or an addOn score"));
        };
        if coordinate.type_ == ScoreCoordinateType::BuiltIn {
            // A later entry replaces an earlier one of the same name, so names are checked only at the end.
            built_ins.retain(|built_in| built_in.name != coordinate.built_in);
            built_ins.push(NamedBuiltIn { name: &coordinate.built_in, weight: config.weight, index });
        } else if config.weight != 0 {
            let Some(score) = &coordinate.add_on else {
                return Err(error(index, ".addOn", "it is missing; give resourceName and scoreName"));
            };
            weighted.push((Prioritizer::AddOn(score.clone()), config.weight.into()));
        }
    }
    for NamedBuiltIn { name, weight, index } in built_ins {
        if weight != 0 {
            let prioritizer = find_built_in(name, has_spread).map_err(|problem| error(index, ".builtIn", &problem))?;
            weighted.push((prioritizer, weight.into()));
        }
    }
    Ok(weighted)
}

/// The built-ins that apply without being named.
fn defaults<'a>(mode: &str, has_spread: bool) -> Result<Vec<NamedBuiltIn<'a>>, Misconfiguration> {
    match mode {
        "" | "Additive" => {
            let weights = [("Balance", 1), ("Steady", 1), ("Spread", if has_spread { 2 } else { 0 })];
            Ok(weights.map(|(name, weight)| NamedBuiltIn { name, weight, index: 0 }).into())
        }
        "Exact" => Ok(Vec::new()),
        _ => {
            let problem = format!("{:?} is not a mode; use Additive or Exact", clip(mode, 40));
            Err(Misconfiguration::new("spec.prioritizerPolicy.mode", problem))
        }
    }
}

fn find_built_in(name: &str, has_spread: bool) -> Result<Prioritizer, String> {
    match BUILT_INS.iter().find(|(known, _)| *known == name) {
        Some((_, Prioritizer::Spread)) if !has_spread => {
            Err("Spread needs spec.spreadPolicy and a hub without --strict-ocm; give it the weight 0".into())
        }
        Some((_, prioritizer)) => Ok(prioritizer.clone()),
        None => {
            let mut known = Vec::from_iter(BUILT_INS.iter().map(|(name, _)| *name));
            let last = known.pop().unwrap_or_default();
            Err(format!("{:?} is not a prioritizer; use {} or {last}", clip(name, 40), known.join(", ")))
        }
    }
}

/// Whether Balance applies by default, without the policy naming it.
pub fn has_implicit_balance(policy: &PrioritizerPolicy) -> bool {
    let mut coordinates = policy.configurations.iter().filter_map(|config| config.score_coordinate.as_ref());
    let names_balance = coordinates
        .any(|coordinate| coordinate.type_ == ScoreCoordinateType::BuiltIn && coordinate.built_in == "Balance");
    policy.mode != "Exact" && !names_balance
}
