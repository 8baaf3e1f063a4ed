//! Reads and writes Kubernetes quantities, such as `250m` and `1.5Gi`, as exact thousandths.
//!
//! No floating point is involved, and a value too large to hold is an error rather than a wrong number.

const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
/// Where `m` sits in [`DECIMAL_SUFFIXES`].
const MILLI: usize = 2;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum QuantityError {
    #[error("{0:?} is not a quantity; write a number and an optional suffix, such as 250m, 2 or 1.5Gi")]
    Malformed(String),

    #[error("the quantity {0:?} is too large or has too many digits; check its suffix")]
    OutOfRange(String),
}

/// The value of `text` in thousandths. Anything finer is rounded away from zero, as Kubernetes does.
pub fn parse_milli(text: &str) -> Result<i128, QuantityError> {
    let malformed = || QuantityError::Malformed(text.to_owned());
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let number_end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
    let (number, suffix) = unsigned.split_at(number_end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if (whole.is_empty() && fraction.is_empty()) || fraction.contains('.') {
        return Err(malformed());
    }
    let (factor, exponent) = scale(suffix).ok_or_else(malformed)?;

    let fraction = fraction.trim_end_matches('0');
    let magnitude = (whole.bytes().chain(fraction.bytes()))
        .try_fold(0i128, |sum, digit| sum.checked_mul(10)?.checked_add(i128::from(digit - b'0')))
        .and_then(|digits| digits.checked_mul(factor))
        .and_then(|value| shift(value, exponent + 3 - i64::try_from(fraction.len()).ok()?))
        .ok_or_else(|| QuantityError::OutOfRange(text.to_owned()))?;
    Ok(if text.starts_with('-') { -magnitude } else { magnitude })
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

/// What a suffix multiplies by: a factor and a power of ten.
fn scale(suffix: &str) -> Option<(i128, i64)> {
    if let Some(step) = DECIMAL_SUFFIXES.iter().position(|known| *known == suffix) {
        return Some((1, 3 * step as i64 - 9));
    }
    if let Some(step) = BINARY_SUFFIXES.iter().position(|known| *known == suffix) {
        return Some((1 << (10 * step), 0));
    }
    let exponent: i32 = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
    Some((1, exponent.into()))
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
