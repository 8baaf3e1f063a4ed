//! No text panics a parser of this crate, and a refusal is one short line.

use berth_crds::{berth::Mode, duration, names, quantity, selector::Requirement};
use proptest::{prelude::*, test_runner::RngSeed};

fn check<T>(outcome: Result<T, impl ToString>) {
    let said = outcome.err().map(|error| error.to_string()).unwrap_or_default();
    assert!(said.chars().count() < 1000 && !said.contains(char::is_control), "{said:?}");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..<_>::default() })]

    #[test]
    fn quantities(text in r"[-+]?[0-9]{0,45}\.?[0-9]{0,45}([KMGTPE]i?|[numk]|[eE][-+]?([0-9]{1,3}|214748364[78]))?|([-+.0-9eKi]|(?s:.)){0,12}") {
        check(quantity::parse_milli(&text));
    }

    #[test]
    fn durations(text in r"[-+]?(PT)?([0-9]{0,22}(\.[0-9]{0,12})?(ns|us|µs|ms|s|m|h|d|(?s:.))){0,3}") {
        check(duration::parse(&text));
    }

    #[test]
    fn names_and_selectors(
        [key, value] in prop::array::uniform2(r"([-./_aZ0]|a{62}|(?s:.)){0,6}"),
        operator in "In|NotIn|Exists|DoesNotExist|(?s:.){0,8}",
    ) {
        for parse in [names::dns_label, names::dns_subdomain, names::label_key, names::label_value] {
            check(parse(&key));
        }
        check(operator.parse::<Mode>());
        check(Requirement::compile(&key, &operator, &[value]));
        check(Requirement::compile("key", &operator, &[]));
    }
}
