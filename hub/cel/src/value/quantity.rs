//! A Kubernetes quantity, exact to a billionth.

use std::cmp::Ordering;

use berth_crds::quantity;

/// One unit, in billionths.
const ONE: i128 = 1_000_000_000;
const NANO_SCALE: i32 = -9;
/// The largest power of ten whose billionths fit an `i128`.
const MAX_SCALE: i32 = 29;

#[derive(Clone, Copy, Debug)]
pub struct Quantity {
    nanos: i128,
    /// The power of ten that Kubernetes would store it with. If that is negative, Kubernetes does not call it an
    /// integer, whatever its value: `1000m` is not one.
    scale: i32,
}

impl Quantity {
    pub fn whole(number: i64) -> Self {
        Self { nanos: i128::from(number) * ONE, scale: 0 }
    }

    pub fn parse(text: &str) -> Option<Self> {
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

    pub fn sign(&self) -> i64 {
        self.nanos.signum() as i64
    }

    pub fn checked_add(self, other: Self) -> Option<Self> {
        let scale = match (self.nanos, other.nanos) {
            (_, 0) => self.scale,
            (0, _) => other.scale,
            _ => self.scale.min(other.scale),
        };
        Some(Self { nanos: self.nanos.checked_add(other.nanos)?, scale })
    }

    pub fn checked_sub(self, other: Self) -> Option<Self> {
        self.checked_add(Self { nanos: other.nanos.checked_neg()?, ..other })
    }

    pub fn integer(&self) -> Option<i64> {
        if self.scale < 0 { None } else { (self.nanos / ONE).try_into().ok() }
    }

    pub fn approximate(&self) -> f64 {
        let count = (self.nanos / 10i128.pow((self.scale - NANO_SCALE).unsigned_abs())) as f64;
        let power = 10i128.pow(self.scale.unsigned_abs()) as f64;
        count * if self.scale < 0 { 1.0 / power } else { power }
    }
}
