//! Kubernetes' quantity library, exact to a billionth.

use std::cmp::Ordering;
use std::sync::Arc;

use berth_crds::quantity;

use super::operators::in_range;
use crate::EvalError::{Invalid, Other};
use crate::value::Outcome;
use crate::value::Value::{self, Bool, Double, Int, Quantity as Amount, Str};

/// One unit, in billionths.
const ONE: i128 = 1_000_000_000;
const NANO_SCALE: i32 = -9;
/// The largest power of ten whose billionths fit an `i128`.
const MAX_SCALE: i32 = 29;

functions! { budget =>
    "quantity string Quantity", [Str(text)] => Amount(Arc::new(Quantity::parse(text).ok_or(Invalid("quantity"))?));
    "isQuantity string bool", [Str(text)] => Bool(Quantity::parse(text).is_some());
    // Kubernetes documents a method and implements a function.
    "sign Quantity int | .sign Quantity int", [Amount(a)] => Int(a.nanos.signum() as i64);
    ".isGreaterThan Quantity Quantity bool", [Amount(a), Amount(b)] => Bool(a.order(b).is_gt());
    ".isLessThan Quantity Quantity bool", [Amount(a), Amount(b)] => Bool(a.order(b).is_lt());
    ".compareTo Quantity Quantity int", [Amount(a), Amount(b)] => Int(a.order(b) as i64);
    ".add Quantity Quantity Quantity", [Amount(a), Amount(b)] => a.plus(1, **b)?;
    ".add Quantity int Quantity", [Amount(a), Int(b)] => a.plus(1, Quantity::whole(*b))?;
    ".sub Quantity Quantity Quantity", [Amount(a), Amount(b)] => a.plus(-1, **b)?;
    ".sub Quantity int Quantity", [Amount(a), Int(b)] => a.plus(-1, Quantity::whole(*b))?;
    ".isInteger Quantity bool", [Amount(a)] => Bool(a.integer().is_some());
    ".asInteger Quantity int", [Amount(a)] => Int(a.integer().ok_or(Other("quantity is not an integer"))?);
    ".asApproximateFloat Quantity double", [Amount(a)] => Double(a.approximate());
}

#[derive(Clone, Copy, Debug)]
pub struct Quantity {
    nanos: i128,
    /// The power of ten that Kubernetes would count it in. Only from zero up is it an integer, so `1000m` is not.
    scale: i32,
}

impl Quantity {
    fn whole(number: i64) -> Self {
        Self { nanos: i128::from(number) * ONE, scale: 0 }
    }

    fn parse(text: &str) -> Option<Self> {
        let parsed = quantity::Quantity::parse(text)?;
        let mut nanos = parsed.to_nano()?;
        if parsed.is_binary() {
            // Kubernetes caps a binary quantity at the largest 64-bit integer.
            let max = i128::from(i64::MAX) * ONE;
            nanos = nanos.clamp(-max, max);
        }
        let scale = parsed.go_integer_scale().filter(|scale| (NANO_SCALE..=MAX_SCALE).contains(scale));
        Some(Self { nanos, scale: scale.unwrap_or(NANO_SCALE) })
    }

    pub fn order(&self, other: &Self) -> Ordering {
        self.nanos.cmp(&other.nanos)
    }

    fn plus(self, sign: i128, other: Self) -> Outcome {
        let nanos = in_range(other.nanos.checked_mul(sign).and_then(|other| self.nanos.checked_add(other)))?;
        let scale = match (self.nanos, other.nanos) {
            (_, 0) => self.scale,
            (0, _) => other.scale,
            _ => self.scale.min(other.scale),
        };
        Ok(Value::Quantity(Arc::new(Self { nanos, scale })))
    }

    fn integer(&self) -> Option<i64> {
        (self.nanos / ONE).try_into().ok().filter(|_| self.scale >= 0)
    }

    fn approximate(&self) -> f64 {
        let count = (self.nanos / 10i128.pow((self.scale + 9).unsigned_abs())) as f64;
        let power = 10i128.pow(self.scale.unsigned_abs()) as f64;
        count * if self.scale < 0 { 1.0 / power } else { power }
    }
}
