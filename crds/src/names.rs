//! Kubernetes' rules for names, label keys and label values, and safe display of other people's text.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a valid {what}; use {rule}")]
pub struct NameError {
    text: String,
    what: &'static str,
    rule: &'static str,
}

fn require(valid: bool, text: &str, what: &'static str, rule: &'static str) -> Result<(), NameError> {
    if valid { Ok(()) } else { Err(NameError { text: clip(text, 80), what, rule }) }
}

/// Whether `text` starts and ends with a letter or digit and has only those and `inner` between.
fn is_word(text: &str, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    [bytes.first(), bytes.last()].iter().all(|edge| edge.is_some_and(u8::is_ascii_alphanumeric))
        && bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || inner.contains(byte))
}

fn is_lower_word(text: &str) -> bool {
    is_word(text, b"-") && !text.bytes().any(|byte| byte.is_ascii_uppercase())
}

fn is_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_lower_word)
}

fn is_label_part(text: &str) -> bool {
    text.len() <= 63 && is_word(text, b"-_.")
}

/// Checks the name of a namespace or a cluster.
pub fn dns_label(text: &str) -> Result<(), NameError> {
    let rule = "at most 63 lower-case letters, digits and inner hyphens";
    require(text.len() <= 63 && is_lower_word(text), text, "name", rule)
}

/// Checks the name of most other objects.
pub fn dns_subdomain(text: &str) -> Result<(), NameError> {
    require(is_subdomain(text), text, "name", "at most 253 lower-case letters, digits, inner hyphens and dots")
}

pub fn label_key(text: &str) -> Result<(), NameError> {
    let valid = match text.split_once('/') {
        Some((prefix, name)) => is_subdomain(prefix) && is_label_part(name),
        None => is_label_part(text),
    };
    let rule = "an optional prefix such as example.com/, then at most 63 letters, digits and inner - _ .";
    require(valid, text, "label key", rule)
}

/// An annotation's key is a label's, except that its prefix may have capitals.
pub fn annotation_key(text: &str) -> Result<(), NameError> {
    label_key(&text.to_lowercase()).map_err(|error| NameError { text: clip(text, 80), what: "annotation key", ..error })
}

pub fn label_value(text: &str) -> Result<(), NameError> {
    require(text.is_empty() || is_label_part(text), text, "label value", "at most 63 letters, digits and inner - _ .")
}

/// Makes `text` fit for a log, a status or a terminal: at most `limit` characters, none of which controls the display.
pub fn clip(text: &str, limit: usize) -> String {
    let controls = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let too_long = text.chars().nth(limit).is_some();
    let kept = if too_long { limit.saturating_sub(1) } else { limit };
    let shown = text.chars().take(kept).map(|c| if controls(c) { ' ' } else { c });
    shown.chain(too_long.then_some('…')).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_name_has_its_own_rule() {
        let (longest, too_long) = ("a".repeat(63), "a".repeat(64));
        // DNS label, DNS subdomain, label key, label value.
        let cases = [
            ("prod-1", [true, true, true, true]),
            ("", [false, false, false, true]),
            ("edge.eu", [false, true, true, true]),
            ("Prod_1", [false, false, true, true]),
            ("example.com/team", [false, false, true, false]),
            ("Example.com/team", [false; 4]),
            ("a/b/c", [false; 4]),
            ("-a", [false; 4]),
            ("a,b=c", [false; 4]),
            ("é", [false; 4]),
            (&longest, [true; 4]),
            (&too_long, [false, true, false, false]),
        ];
        for (text, expected) in cases {
            let checks = [dns_label, dns_subdomain, label_key, label_value];
            assert_eq!(checks.map(|check| check(text).is_ok()), expected, "{text}");
        }
    }

    #[test]
    fn clipping_bounds_the_length_and_drops_control_characters() {
        for (text, expected) in [("äbcde", "äbcde"), ("äbcdef", "äbcd…"), ("a\x1b[2J", "a [2J"), ("a\u{202e}\n", "a  ")]
        {
            assert_eq!(clip(text, 5), expected);
        }
    }
}
