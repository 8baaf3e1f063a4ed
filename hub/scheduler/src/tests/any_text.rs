//! No text panics the scheduler's parsers.

use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

use super::world::{World, cluster};

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..<_>::default() })]

    #[test]
    fn a_quantity_is_finite_or_refused(
        text in r"[-+]?[0-9]{0,40}\.?[0-9]{0,20}([KMGTPE]i?|[numk]|[eE][-+]?([0-9]{1,3}|214748364[78]))?|([-+.0-9eKi]|(?s:.)){0,12}",
    ) {
        prop_assert!(berth_crds::quantity::Quantity::parse(&text).and_then(|parsed| parsed.to_go_float()).is_none_or(f64::is_finite));
    }

    #[test]
    fn a_group_size_is_used_or_named_as_the_fault(size in r"[-+]?[0-9]{0,21}%|([0-9.%]|(?s:.)){0,6}") {
        let mut world = World::bound(false);
        world.put(cluster("a", json!({}), json!([])));
        world.place("web", json!({"decisionStrategy": {"groupStrategy": {"clustersPerDecisionGroup": size}}}));
        world.settle();
        let [misconfigured, _, message] = world.condition("web", "PlacementMisconfigured");
        if misconfigured == "True" {
            prop_assert!(message.contains("clustersPerDecisionGroup"), "{}", message);
        } else {
            prop_assert_eq!(world.selected("web"), "a");
        }
    }
}
