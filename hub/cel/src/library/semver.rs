//! Kubernetes' semver library: strict Semantic Versioning 2.0, so no leading `v` and no missing part.

use std::cmp::Ordering;
use std::sync::Arc;

use super::plain_number;
use crate::EvalError::Invalid;
use crate::budget::text_steps;
use crate::value::Value::{Bool, Int, Semver as Version, Str};

functions! { budget =>
    "semver string Semver", [Str(text)] => {
        budget.charge(text.len() as u64)?;
        Version(Arc::new(Semver::parse(text).ok_or(Invalid("semver"))?))
    };
    "isSemver string bool", [Str(text)] => {
        budget.charge(text.len() as u64)?;
        Bool(Semver::parse(text).is_some())
    };
    ".isGreaterThan Semver Semver bool", [Version(a), Version(b)] => Bool(a.order(b).is_gt());
    ".isLessThan Semver Semver bool", [Version(a), Version(b)] => Bool(a.order(b).is_lt());
    ".compareTo Semver Semver int", [Version(a), Version(b)] => Int(a.order(b) as i64);
    ".major Semver int", [Version(a)] => Int(a.core[0] as i64);
    ".minor Semver int", [Version(a)] => Int(a.core[1] as i64);
    ".patch Semver int", [Version(a)] => Int(a.core[2] as i64);
}

#[derive(Debug)]
pub struct Semver {
    core: [u64; 3],
    pre_release: Vec<Identifier>,
    length: usize,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Identifier {
    Number(u64),
    Word(String),
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

impl Semver {
    fn parse(text: &str) -> Option<Self> {
        let (version, build) = text.split_once('+').unwrap_or((text, "0"));
        let (core, pre_release) = version.split_once('-').map_or((version, None), |(core, rest)| (core, Some(rest)));
        let core = core.split('.').map(plain_number).collect::<Option<Vec<_>>>()?.try_into().ok()?;
        let identifier = |part: &str| match part.bytes().all(|byte| byte.is_ascii_digit()) {
            true => plain_number(part).map(Identifier::Number),
            false => is_word(part).then(|| Identifier::Word(part.to_owned())),
        };
        let pre_release = pre_release.iter().flat_map(|rest| rest.split('.')).map(identifier).collect::<Option<_>>()?;
        build.split('.').all(is_word).then_some(Self { core, pre_release, length: text.len() })
    }

    pub fn order(&self, other: &Self) -> Ordering {
        let rank = |version: &Self| (version.core, version.pre_release.is_empty());
        rank(self).cmp(&rank(other)).then_with(|| self.pre_release.cmp(&other.pre_release))
    }

    pub fn weight(&self) -> u64 {
        1 + text_steps(self.length) + self.pre_release.len() as u64
    }
}
