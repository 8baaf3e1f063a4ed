//! The values that a rule has itself.

use berth_crds::berth::LabelSource;

use crate::sources::source::{Find, Source, SourceKind, taint_offers};

pub static SOURCE: SourceKind = SourceKind {
    from: LabelSource::Inline,
    kinds: &[],
    find: Find::ForRule(|_, route| {
        let source = Source::plain("the policy".into(), &route.inline.labels);
        Box::new(Some(Source { offered_taints: taint_offers(&route.inline.taints, None), ..source }))
    }),
};
