//! Reads and writes Kubernetes quantities, such as `250m` and `1.5Gi`.
//!
//! [`Quantity::parse`] is the one parser. Its result converts to exact thousandths, to exact billionths, or to the
//! double that Kubernetes' Go library gives. A value too large to hold is an error rather than a wrong number.

const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
/// Where `m` sits in [`DECIMAL_SUFFIXES`].
const MILLI: usize = 2;
/// The decimal places that Kubernetes keeps.
const NANO_PLACES: i32 = 9;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum QuantityError {
    #[error("{0:?} is not a quantity; write a number and an optional suffix, such as 250m, 2 or 1.5Gi")]
    Malformed(String),

    #[error("the quantity {0:?} is too large or has too many digits; check its suffix")]
    OutOfRange(String),
}

/// A well-formed quantity, split into its parts. They are kept as written, because Go's results depend on the notation.
#[derive(Clone, Copy, Debug)]
pub struct Quantity<'a> {
    is_negative: bool,
    /// The digits before the decimal point.
    whole: &'a str,
    /// The digits after the decimal point.
    pub fraction: &'a str,
    pub suffix: &'a str,
    /// The power of two that the suffix stands for.
    twos: usize,
    /// The power of ten that the suffix stands for.
    tens: i32,
}

impl<'a> Quantity<'a> {
    /// Returns `None` if `text` is malformed.
    pub fn parse(text: &'a str) -> Option<Self> {
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let number_end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
        let (number, suffix) = unsigned.split_at(number_end);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if (whole.is_empty() && fraction.is_empty()) || fraction.contains('.') {
            return None;
        }
        let (twos, tens) = exponents(suffix)?;
        Some(Self { is_negative: text.starts_with('-'), whole, fraction, suffix, twos, tens })
    }

    /// Whether the suffix is `Ki`, `Mi` or the like.
    pub fn is_binary(&self) -> bool {
        self.twos > 0
    }

    /// The value in thousandths, unless it is out of range. Anything finer is rounded away from zero.
    pub fn to_milli(&self) -> Option<i128> {
        self.to_fixed_point(3)
    }

    /// The value in billionths, unless it is out of range. Anything finer is rounded away from zero.
    pub fn to_nano(&self) -> Option<i128> {
        self.to_fixed_point(NANO_PLACES)
    }

    /// The same double as Go's `AsApproximateFloat64` gives, unless it is out of range.
    ///
    /// Resource scores are truncated, so the last bit can change a ranking. The nearest double would not do.
    pub fn to_go_float(&self) -> Option<f64> {
        let mut mantissa = self.mantissa(self.fraction)?;
        let mut scale = self.tens.checked_sub(i32::try_from(self.fraction.len()).ok()?)?;
        if self.go_integer_scale().is_none()
            && scale >= -NANO_PLACES
            && let Some(nanos) = shift(mantissa, i64::from(scale) + i64::from(NANO_PLACES))
        {
            mantissa = nanos;
            scale = -NANO_PLACES;
        }
        // Parsing gives the correctly rounded power that Go has in a table, which `powi` does not.
        let power: f64 = format!("1e{scale}").parse().ok()?;
        let value = self.with_sign(mantissa) as f64 * power;
        value.is_finite().then_some(value)
    }

    /// Go keeps a quantity with few digits as a 64-bit integer times a power of ten, and this is that power.
    /// It is `None` for a quantity that might not fit, which Go keeps in billionths.
    pub fn go_integer_scale(&self) -> Option<i32> {
        let digits = self.whole.trim_start_matches('0').len().max(1) + self.fraction.len();
        let fits =
            if self.is_binary() { self.fraction.is_empty() && digits + self.twos * 3 / 10 <= 14 } else { digits <= 18 };
        fits.then(|| self.tens.saturating_sub(self.fraction.len() as i32))
    }

    fn to_fixed_point(self, places: i32) -> Option<i128> {
        let fraction = self.fraction.trim_end_matches('0');
        let exponent = i64::from(self.tens) + i64::from(places) - i64::try_from(fraction.len()).ok()?;
        Some(self.with_sign(shift(self.mantissa(fraction)?, exponent)?))
    }

    /// The whole digits and then `fraction`, read as one integer, times the suffix's power of two.
    fn mantissa(&self, fraction: &str) -> Option<i128> {
        let mut digits = self.whole.bytes().chain(fraction.bytes());
        let number = digits.try_fold(0i128, |sum, digit| sum.checked_mul(10)?.checked_add(i128::from(digit - b'0')))?;
        number.checked_mul(1 << self.twos)
    }

    fn with_sign(&self, magnitude: i128) -> i128 {
        if self.is_negative { -magnitude } else { magnitude }
    }
}

/// The value of `text` in thousandths. Anything finer is rounded away from zero, as Kubernetes does.
pub fn parse_milli(text: &str) -> Result<i128, QuantityError> {
    let quantity = Quantity::parse(text).ok_or_else(|| QuantityError::Malformed(text.to_owned()))?;
    quantity.to_milli().ok_or_else(|| QuantityError::OutOfRange(text.to_owned()))
}

/// The form in which the API server stores `milli` thousandths. `binary` asks for `Ki`, `Mi` and so on.
pub fn format_milli(milli: i128, binary: bool) -> String {
    let (mut value, base, suffixes) = match milli {
        0 => return "0".to_owned(),
        _ if binary && milli % 1000 == 0 && (milli / 1000).abs() >= 1024 => (milli / 1000, 1024, &BINARY_SUFFIXES[..]),
        _ => (milli, 1000, &DECIMAL_SUFFIXES[MILLI..]),
    };
    let mut step = 0;
    while value % base == 0 && step + 1 < suffixes.len() {
        value /= base;
        step += 1;
    }
    format!("{value}{}", suffixes[step])
}

/// The powers of two and of ten that a suffix stands for.
fn exponents(suffix: &str) -> Option<(usize, i32)> {
    if let Some(step) = DECIMAL_SUFFIXES.iter().position(|known| *known == suffix) {
        return Some((0, 3 * step as i32 - NANO_PLACES));
    }
    if let Some(step) = BINARY_SUFFIXES.iter().position(|known| *known == suffix) {
        return Some((10 * step, 0));
    }
    Some((0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?))
}

/// `value` times ten to the `exponent`, rounded up.
fn shift(value: i128, exponent: i64) -> Option<i128> {
    let power = u32::try_from(exponent.unsigned_abs()).ok().and_then(|exponent| 10i128.checked_pow(exponent));
    match power {
        _ if value == 0 => Some(0),
        _ if exponent >= 0 => value.checked_mul(power?),
        Some(power) => Some((value - 1) / power + 1),
        None => Some(1),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn every_notation_is_read_exactly() {
        let cases = [
            ("0", 0),
            ("2", 2000),
            ("+2.", 2000),
            (".5", 500),
            ("250m", 250),
            ("-1.5k", -1_500_000),
            ("1.5Gi", 1_610_612_736_000),
            ("8Ei", 1000 << 63),
            ("1E", 10i128.pow(21)),
            ("1E3", 1_000_000),
            ("12e-1", 1200),
            ("9007199254740993", 9_007_199_254_740_993_000),
            ("1000u", 1),
            ("1001u", 2),
            ("1n", 1),
            ("-1n", -1),
            ("1e-999", 1),
            ("0e999", 0),
        ];
        for (text, milli) in cases {
            assert_eq!(parse_milli(text), Ok(milli), "{text}");
        }
    }

    #[test]
    fn the_go_float_is_the_mantissa_times_a_power_of_ten() {
        let cases = [
            ("16", Some(16.0)),
            ("7500m", Some(7500.0 * 1e-3)),
            ("0.3", Some(3.0 * 1e-1)),
            ("-2k", Some(-2000.0)),
            ("100G", Some(1e11)),
            ("2E", Some(2e18)),
            ("2E3", Some(2000.0)),
            ("64Gi", Some(68_719_476_736.0)),
            ("1.5Ki", Some(1536e9 * 1e-9)),
            ("Gi", None),
            ("1.2.3", None),
            ("1e999", None),
            ("1e2147483647", None),
            ("1 core", None),
        ];
        for (quantity, expected) in cases {
            assert_eq!(Quantity::parse(quantity).and_then(|parsed| parsed.to_go_float()), expected, "{quantity}");
        }
    }

    #[test]
    fn bad_quantities_are_refused_by_cause() {
        for text in ["", "Gi", ".", "-", "--1", "1.2.3", "1 Gi", " 1", "1K", "1gi", "1GB", "1e", "1e1.5", "1é"] {
            assert_eq!(parse_milli(text), Err(QuantityError::Malformed(text.into())));
        }
        for text in ["1e36", "1e2147483647", "999999999999999999999Ei", &"9".repeat(40)] {
            assert_eq!(parse_milli(text), Err(QuantityError::OutOfRange(text.into())));
        }
    }

    #[test]
    fn formatting_picks_the_largest_exact_suffix() {
        let cases = [
            (0, true, "0"),
            (1500, false, "1500m"),
            (48_000, false, "48"),
            (-2_000_000, false, "-2k"),
            (1_000_000, true, "1k"),
            (2_000_000, true, "2000"),
            (1_024_000, true, "1Ki"),
            (1_024_001, true, "1024001m"),
            (1_610_612_736_000, true, "1536Mi"),
            (10i128.pow(24), false, "1000E"),
        ];
        for (milli, binary, text) in cases {
            assert_eq!(format_milli(milli, binary), text);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn what_is_written_reads_back(value: i32, twos in 0..40u32, tens in 0..12u32, binary: bool) {
            let milli = (i128::from(value) << twos) * 10i128.pow(tens);
            prop_assert_eq!(parse_milli(&format_milli(milli, binary)), Ok(milli));
        }
    }
}
