//! Parses unsigned decimal numbers as strictly as Go does.

/// Parses digits alone, without the sign that Rust's own parsers allow.
pub fn digits<T: std::str::FromStr>(text: &str) -> Option<T> {
    if text.bytes().all(|byte| byte.is_ascii_digit()) { text.parse().ok() } else { None }
}

/// Like [`digits`], but refuses leading zeros.
pub fn plain_number<T: std::str::FromStr>(text: &str) -> Option<T> {
    if text.len() > 1 && text.starts_with('0') { None } else { digits(text) }
}
