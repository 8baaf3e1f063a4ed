//! Reads a label selector as kubectl's `--selector` takes it.

use anyhow::{Context, Result};
use berth_crds::selector::Selector;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};

pub fn parse(text: &str) -> Result<LabelSelector> {
    let mut in_list = false;
    let parts = text.split(|character| {
        in_list = (in_list || character == '(') && character != ')';
        character == ',' && !in_list
    });
    let selector = LabelSelector { match_expressions: Some(parts.map(requirement).collect()), match_labels: None };
    Selector::compile(&selector)
        .context("write it like region=eu,tier in (a,b),!canary")
        .map_err(|error| anyhow::anyhow!("{error:#}"))?;
    Ok(selector)
}

/// Text that is none of the forms ends up in a key or a value, which is then invalid.
fn requirement(text: &str) -> LabelSelectorRequirement {
    let text = text.trim();
    let listed = |operator: &str| {
        let (before, values) = text.strip_suffix(')')?.split_once('(')?;
        let (key, word) = before.trim_end().rsplit_once(' ')?;
        (word == operator).then(|| (key, values.split(',').collect()))
    };
    let single = |operator: &str| text.split_once(operator).map(|(key, value)| (key, vec![value]));
    let with = |operator: &'static str| move |(key, values)| (key, operator, Some(values));
    let positive = listed("in").or_else(|| single("==")).or_else(|| single("=")).map(with("In"));
    let (key, operator, values): (&str, &str, Option<Vec<&str>>) =
        (listed("notin").or_else(|| single("!=")).map(with("NotIn"))).or(positive).unwrap_or_else(|| {
            text.strip_prefix('!').map_or((text, "Exists", None), |key| (key, "DoesNotExist", None))
        });
    let values = values.map(|values| values.into_iter().map(|value| value.trim().to_owned()).collect());
    LabelSelectorRequirement { key: key.trim().into(), operator: operator.into(), values }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_kubectl_is_read_and_nothing_else() {
        let read = |text| parse(text).ok().map(|selector| Selector::compile(&selector).unwrap().to_string());
        let all = "a=1,b==2, c != 3,d in (4, 5),e notin(6),f,!g,h=";
        assert_eq!(read(all).unwrap(), "a=1,b=2,c notin (3),d in (4,5),e notin (6),f,!g,h=");
        for wrong in ["", "a=1,", "a:1", "a in 1", "a in (1", "a=1 b=2", "a>1", "!a=1"] {
            assert_eq!(read(wrong), None, "{wrong}");
        }
    }
}
