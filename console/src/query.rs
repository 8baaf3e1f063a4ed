//! The query of a page's URL, which holds all of its state. Links are relative, so they keep the console's secret.

use std::collections::BTreeMap;

use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(transparent)]
pub struct Query(BTreeMap<String, String>);

impl Query {
    /// Empty if it is absent.
    pub fn get(&self, key: &str) -> &str {
        self.0.get(key).map_or("", |value| value.trim())
    }

    /// A link to the same page, with one parameter changed. An empty value removes it.
    pub(crate) fn with(&self, key: &str, value: &str) -> String {
        let others =
            self.0.iter().filter(|(other, _)| *other != key).map(|(key, value)| (key.as_str(), value.as_str()));
        link("", &Vec::from_iter(others.chain([(key, value)])))
    }
}

pub(crate) fn link(page: &str, parameters: &[(&str, &str)]) -> String {
    let given = Vec::from_iter(parameters.iter().filter(|(_, value)| !value.is_empty()));
    format!("{page}?{}", serde_urlencoded::to_string(given).unwrap_or_default())
}

pub(crate) fn cluster_link(name: &str) -> String {
    link("cluster", &[("name", name)])
}

pub(crate) fn policy_link(kind: &str, namespace: &str, name: &str) -> String {
    link("policy", &[("kind", kind), ("namespace", namespace), ("name", name)])
}

pub(crate) fn placement_link(namespace: &str, name: &str) -> String {
    link("placement", &[("namespace", namespace), ("name", name)])
}
