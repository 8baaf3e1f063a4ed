//! A version in strict Semantic Versioning 2.0: no leading `v`, and no missing part.

use std::cmp::Ordering;

use crate::budget::text_steps;
use crate::digits::plain_number;

#[derive(Debug)]
pub struct Semver {
    /// Major, minor and patch.
    pub core: [u64; 3],
    pre_release: Vec<Identifier>,
    /// The length of its text.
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
    pub fn parse(text: &str) -> Option<Self> {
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
        // A release comes after its pre-releases.
        let rank = |version: &Self| (version.core, version.pre_release.is_empty());
        rank(self).cmp(&rank(other)).then_with(|| self.pre_release.cmp(&other.pre_release))
    }

    pub fn weight(&self) -> u64 {
        1 + text_steps(self.length) + self.pre_release.len() as u64
    }
}
