//! Checks of a Footprint.

use super::{Faults, at, each, labels, require, toleration};
use crate::{
    berth::{FootprintSpec, MAX_HOLD_FOR, footprint::milli},
    duration, names,
};

const RESOURCES: [&str; 4] = ["cpu", "memory", "pods", "ephemeral-storage"];

impl FootprintSpec {
    /// Every fault for which a new or edited spec is refused.
    pub(in crate::berth) fn faults(&self) -> Faults {
        let is_too_long = duration::parse(&self.hold_for).is_ok_and(|hold| hold > MAX_HOLD_FOR);
        let hours = MAX_HOLD_FOR.as_secs() / 3600;
        let too_long = format!("is over the maximum of {hours}h; use {hours}h or less");
        [self.fatal_faults(), require(!is_too_long, "spec.holdFor", too_long)].concat()
    }

    /// The faults that make even a stored spec unusable.
    pub(in crate::berth) fn fatal_faults(&self) -> Faults {
        let is_too_short = self.hold_for().is_ok_and(|hold| hold.as_secs() == 0);
        let requests = self.requests.iter().flat_map(|(name, amount)| {
            let field = format!("spec.requests.{name}");
            let known = RESOURCES.contains(&name.as_str()) || name.starts_with("hugepages-") || name.contains('/');
            [
                at("spec.requests", names::label_key(name)),
                require(known, &field, format_args!("no node has this; use {} or domain/name", RESOURCES.join(", "))),
                at(&field, milli(amount)),
                require(!milli(amount).is_ok_and(|amount| amount < 0), &field, "is negative; use 0 or more"),
            ]
            .concat()
        });
        [
            require((1..=100).contains(&self.replicas), "spec.replicas", "is out of range; use 1 to 100"),
            at("spec.topologyKey", names::label_key(&self.topology_key)),
            require(!self.requests.is_empty(), "spec.requests", "is empty; give the cpu and memory of one replica"),
            requests.collect(),
            labels("spec.nodeSelector", &self.node_selector),
            each("spec.tolerations", &self.tolerations, toleration),
            at("spec.holdFor", self.hold_for()),
            require(!is_too_short, "spec.holdFor", "would let two Placements share a slot; use 1s or more"),
        ]
        .concat()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn parse(changes: Value) -> Result<FootprintSpec, String> {
        let mut spec = json!({"requests": {"cpu": "1700m"}});
        spec.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        FootprintSpec::parse(&spec).map_err(|error| error.to_string())
    }

    #[test]
    fn a_replica_is_one_pod_unless_it_says_more() {
        assert_eq!(json!(parse(json!({})).unwrap().amounts()), json!({"cpu": 1700, "pods": 1000}));
        let spec = parse(json!({"requests": {"cpu": 0, "pods": 26, "example.com/gpu": "1"}})).unwrap();
        assert_eq!(json!(spec.amounts()), json!({"example.com/gpu": 1000, "pods": 26_000}));
    }

    #[test]
    fn a_hold_past_the_maximum_is_refused_but_a_stored_one_is_capped() {
        let too_long = "spec.holdFor: is over the maximum of 24h; use 24h or less";
        for (hold_for, expected) in [("24h", vec![]), ("24h1s", vec![too_long]), ("87600h", vec![too_long])] {
            let spec = json!({"requests": {"cpu": 1}, "holdFor": hold_for});
            let faults = crate::berth::validate::faults("Footprint", &spec);
            assert_eq!(Vec::from_iter(faults.iter().map(ToString::to_string)), expected, "{hold_for}");
            assert_eq!(FootprintSpec::parse(&spec).unwrap().hold_for(), Ok(MAX_HOLD_FOR), "{hold_for}");
        }
    }

    #[test]
    fn a_fault_names_its_field() {
        let cases = [
            (json!({"replicas": 0}), "spec.replicas"),
            (json!({"topologyKey": "a b"}), "spec.topologyKey"),
            (json!({"requests": {}}), "spec.requests"),
            (json!({"requests": {"cpus": 1}}), "spec.requests.cpus"),
            (json!({"requests": {"memory": "6GB"}}), "spec.requests.memory"),
            (json!({"requests": {"cpu": -1}}), "spec.requests.cpu"),
            (json!({"tolerations": [{}]}), "spec.tolerations[0].key"),
            (json!({"holdFor": "0s"}), "spec.holdFor"),
            (json!({"nodeAffinity": {}}), "spec.nodeAffinity"),
        ];
        for (changes, field) in cases {
            assert!(parse(changes).unwrap_err().contains(field), "{field}");
        }
    }
}
