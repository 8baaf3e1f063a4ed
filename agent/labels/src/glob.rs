//! Patterns in which `*` stands for any text, slashes too, and `?` for one character.

/// Label keys and namespace names are ASCII, so this compares bytes. It takes at most `pattern × text` steps.
pub fn matches(pattern: &str, text: &str) -> bool {
    let fits = |part: &[u8], text: &[u8]| part.iter().zip(text).all(|(want, got)| want == got || *want == b'?');
    let (mut parts, text) = (pattern.as_bytes().split(|byte| *byte == b'*'), text.as_bytes());
    let first = parts.next().unwrap_or_default();
    let Some((_, rest)) = text.split_at_checked(first.len()).filter(|(head, _)| fits(first, head)) else {
        return false;
    };
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    let rest = parts.filter(|part| !part.is_empty()).try_fold(rest, |rest, part| {
        rest.windows(part.len()).position(|window| fits(part, window)).map(|at| &rest[at + part.len()..])
    });
    rest.is_some_and(|rest| rest.len().checked_sub(last.len()).is_some_and(|at| fits(last, &rest[at..])))
}

pub fn any(patterns: &[impl AsRef<str>], text: &str) -> bool {
    patterns.iter().any(|pattern| matches(pattern.as_ref(), text))
}
