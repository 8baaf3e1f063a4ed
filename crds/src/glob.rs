//! Patterns in which `*` stands for any text, including slashes, and `?` for one character.

/// Whether the pattern matches the whole text. Label keys and namespace names are ASCII, so this compares bytes. It
/// takes at most `pattern × text` steps.
pub fn matches(pattern: &str, text: &str) -> bool {
    let fits = |part: &[u8], text: &[u8]| part.iter().zip(text).all(|(want, got)| want == got || *want == b'?');
    let mut parts = pattern.as_bytes().split(|byte| *byte == b'*');
    let text = text.as_bytes();
    // The part before the first `*` must match the start of the text.
    let first = parts.next().unwrap_or_default();
    let Some((head, mut rest)) = text.split_at_checked(first.len()) else { return false };
    if !fits(first, head) {
        return false;
    }
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    // Each part between two `*` takes its earliest match, which leaves the most text for the others.
    for part in parts.filter(|part| !part.is_empty()) {
        let Some(start) = rest.windows(part.len()).position(|window| fits(part, window)) else { return false };
        rest = &rest[start + part.len()..];
    }
    // The part after the last `*` must match the end.
    rest.len() >= last.len() && fits(last, &rest[rest.len() - last.len()..])
}

pub fn any(patterns: &[impl AsRef<str>], text: &str) -> bool {
    patterns.iter().any(|pattern| matches(pattern.as_ref(), text))
}
