//! Kubernetes' format library: named rules that a string can be validated against.

use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use berth_crds::names;

use super::time;
use crate::value::Value::{self, Format as Named, Str};
use crate::value::{Format, Url};

functions! { budget =>
    "format.named string optional<Format>", [Str(name)]
        => Value::optional(FORMATS.iter().find(|format| format.name == &**name).map(Named));
    "format.dns1123Label Format", [] => Named(&FORMATS[0]);
    "format.dns1123Subdomain Format", [] => Named(&FORMATS[1]);
    "format.dns1035Label Format", [] => Named(&FORMATS[2]);
    "format.dns1123LabelPrefix Format", [] => Named(&FORMATS[3]);
    "format.dns1123SubdomainPrefix Format", [] => Named(&FORMATS[4]);
    "format.dns1035LabelPrefix Format", [] => Named(&FORMATS[5]);
    "format.qualifiedName Format", [] => Named(&FORMATS[6]);
    "format.labelValue Format", [] => Named(&FORMATS[7]);
    "format.uri Format", [] => Named(&FORMATS[8]);
    "format.uuid Format", [] => Named(&FORMATS[9]);
    "format.byte Format", [] => Named(&FORMATS[10]);
    "format.date Format", [] => Named(&FORMATS[11]);
    "format.datetime Format", [] => Named(&FORMATS[12]);
    ".validate Format string optional<list<string>>", [Named(format), Str(text)] => {
        budget.charge(5 + text.len() as u64)?;
        let errors = || Value::list([Value::text(format!("not a valid {}", format.name))]);
        Value::optional((!(format.accepts)(text)).then(errors))
    };
}

static FORMATS: [Format; 13] = [
    Format { name: "dns1123Label", accepts: |text| names::dns_label(text).is_ok() },
    Format { name: "dns1123Subdomain", accepts: |text| names::dns_subdomain(text).is_ok() },
    Format { name: "dns1035Label", accepts: is_dns1035_label },
    Format { name: "dns1123LabelPrefix", accepts: |text| names::dns_label(&complete_prefix(text)).is_ok() },
    Format { name: "dns1123SubdomainPrefix", accepts: |text| names::dns_subdomain(&complete_prefix(text)).is_ok() },
    Format { name: "dns1035LabelPrefix", accepts: |text| is_dns1035_label(&complete_prefix(text)) },
    Format { name: "qualifiedName", accepts: |text| names::label_key(text).is_ok() },
    Format { name: "labelValue", accepts: |text| names::label_value(text).is_ok() },
    Format { name: "uri", accepts: |text| Url::parse(text).is_some() },
    Format { name: "uuid", accepts: is_uuid },
    Format { name: "byte", accepts: |text| !text.is_empty() && BASE64.decode(text).is_ok() },
    Format { name: "date", accepts: time::is_date },
    Format { name: "datetime", accepts: |text| time::parse_timestamp(&text.to_ascii_uppercase()).is_some() },
];

const BASE64: GeneralPurpose =
    GeneralPurpose::new(&base64::alphabet::STANDARD, GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true));

fn is_dns1035_label(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_lowercase()) && names::dns_label(text).is_ok()
}

/// A prefix may end in a hyphen. Before it validates one, Kubernetes replaces its last two characters with a letter.
fn complete_prefix(prefix: &str) -> String {
    match prefix.strip_suffix('-').and_then(|stem| stem.get(..stem.len().checked_sub(1)?)) {
        Some(stem) => format!("{stem}a"),
        None => prefix.to_owned(),
    }
}

/// Each hyphen is optional.
fn is_uuid(text: &str) -> bool {
    let rest = [8, 4, 4, 4, 12].into_iter().try_fold(text, |rest, length| {
        let (group, rest) = rest.split_at_checked(length)?;
        let rest = if length == 12 { rest } else { rest.strip_prefix('-').unwrap_or(rest) };
        group.bytes().all(|byte| byte.is_ascii_hexdigit()).then_some(rest)
    });
    rest == Some("")
}
