//! Turns a resource quantity into the same double as Kubernetes' Go library does.
//!
//! Resource scores are truncated, so the last bit can change a ranking. An exact value would not do.

/// The digits that Go keeps in a 64-bit integer, and the decimal places that it rounds to beyond that.
const INTEGER_DIGITS: usize = 18;
const PLACES: i32 = 9;

pub fn approximate(quantity: &str) -> Option<f64> {
    let number_ends = quantity.find(|c: char| !matches!(c, '0'..='9' | '.' | '+' | '-')).unwrap_or(quantity.len());
    let (number, suffix) = quantity.split_at(number_ends);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let mantissa: i128 = format!("{whole}{fraction}").parse().ok()?;
    let digits = whole.trim_start_matches(['+', '-', '0']).len().max(1) + fraction.len();
    let (twos, tens) = exponents(suffix)?;
    let value = mantissa.checked_mul(1 << twos)?;
    let scale = tens.checked_sub(i32::try_from(fraction.len()).ok()?)?;

    let fits_an_integer = match twos {
        0 => digits <= INTEGER_DIGITS,
        _ => fraction.is_empty() && digits + twos * 3 / 10 <= 14,
    };
    let in_nanos = || value.checked_mul(10_i128.checked_pow(scale.checked_add(PLACES)?.try_into().ok()?)?);
    let (value, scale) = match in_nanos() {
        Some(nanos) if !fits_an_integer => (nanos, -PLACES),
        _ => (value, scale),
    };
    let power: f64 = format!("1e{scale}").parse().ok()?;
    Some(value as f64 * power).filter(|amount| amount.is_finite())
}

/// The powers of two and of ten that a suffix stands for.
fn exponents(suffix: &str) -> Option<(usize, i32)> {
    let binary = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].into_iter().zip((0..).step_by(10));
    let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].into_iter().zip((-9..).step_by(3));
    let mut named = binary.map(|(name, twos)| (name, (twos, 0))).chain(decimal.map(|(name, tens)| (name, (0, tens))));
    match named.find(|(name, _)| *name == suffix) {
        Some((_, exponents)) => Some(exponents),
        None => Some((0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?)),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn multiplies_the_mantissa_by_a_power_of_ten() {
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
            assert_eq!(super::approximate(quantity), expected, "{quantity}");
        }
    }
}
