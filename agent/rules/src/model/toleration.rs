//! Which taints a toleration matches, and how two tolerations compare.

use k8s_openapi::api::core::v1::{Taint, Toleration};

pub(crate) fn text(field: &Option<String>) -> &str {
    field.as_deref().unwrap_or_default()
}

pub(crate) fn exists(toleration: &Toleration) -> bool {
    text(&toleration.operator) == "Exists"
}

/// Whether the toleration applies to taints with this key and effect. Its empty key or effect matches any.
fn applies_to(toleration: &Toleration, key: &str, effect: &str) -> bool {
    ["", key].contains(&text(&toleration.key)) && ["", effect].contains(&text(&toleration.effect))
}

fn accepts(toleration: &Toleration, value: &str) -> bool {
    let own = text(&toleration.value);
    let numbers = || number(value).zip(number(own));
    match text(&toleration.operator) {
        "" | "Equal" => own == value,
        "Exists" => true,
        "Gt" => numbers().is_some_and(|(value, bound)| value > bound),
        "Lt" => numbers().is_some_and(|(value, bound)| value < bound),
        _ => false,
    }
}

/// Parses a number as Kubernetes does: only plain decimal numbers count, without a plus sign or leading zeros.
fn number(text: &str) -> Option<i64> {
    text.parse().ok().filter(|number: &i64| number.to_string() == text)
}

pub(crate) fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    applies_to(toleration, &taint.key, &taint.effect) && accepts(toleration, text(&taint.value))
}

/// Whether `wide` tolerates every taint that `narrow` does, for at least as long.
pub(crate) fn covers(wide: &Toleration, narrow: &Toleration) -> bool {
    let seconds = |toleration: &Toleration| toleration.toleration_seconds.unwrap_or(i64::MAX);
    let covers_values = match text(&narrow.operator) {
        "" | "Equal" => accepts(wide, text(&narrow.value)),
        "Gt" | "Lt" if wide.operator == narrow.operator => {
            wide.value == narrow.value || accepts(wide, text(&narrow.value))
        }
        _ => exists(wide),
    };
    covers_values && applies_to(wide, text(&narrow.key), text(&narrow.effect)) && seconds(wide) >= seconds(narrow)
}
