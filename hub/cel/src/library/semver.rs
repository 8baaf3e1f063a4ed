//! Kubernetes' semver library.

use std::sync::Arc;

use crate::EvalError::Invalid;
use crate::value::Semver;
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
