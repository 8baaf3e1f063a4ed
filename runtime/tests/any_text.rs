//! No text panics the parsers of tokens and of the hub's address.

use berth_runtime::token::{Token, parse_address};
use proptest::{prelude::*, test_runner::RngSeed};

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..<_>::default() })]

    #[test]
    fn made_up_text_is_no_token(text in r"(berth1)?(\.([0-9a-f]|(?s:.)){0,20}){0,6}") {
        prop_assert!(text.parse::<Token>().is_err());
    }

    #[test]
    fn an_address_is_refused_or_reads_back_the_same(text in r"([:\[\]@/.%]|hub|::1|:[0-9]{1,6}|(?s:.)){0,5}") {
        if let Ok(address) = parse_address(&text) {
            prop_assert_eq!(parse_address(&address), Ok(address));
        }
    }
}
