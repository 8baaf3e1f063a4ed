//! The files of the two charts.

use aws_lc_rs::digest::{Context, SHA256};

macro_rules! files {
    ($chart:literal: $($path:literal),* $(,)?) => {
        &[$(($path, include_str!(concat!("../", $chart, "/", $path)))),*]
    };
}

type Files = &'static [(&'static str, &'static str)];

const HUB: Files = files!("berth-hub":
    "Chart.yaml",
    "rbac/base.yaml",
    "rbac/gateway.yaml",
    "rbac/klusterlets.yaml",
    "rbac/placement.yaml",
    "rbac/policies.yaml",
    "rbac/registration.yaml",
    "rbac/uninstall.yaml",
    "rbac/users.yaml",
    "rbac/v1alpha1.yaml",
    "templates/_common.tpl",
    "templates/_hub.tpl",
    "templates/gateway.yaml",
    "templates/hub.yaml",
    "templates/policy-namespaces.yaml",
    "values.schema.json",
    "values.yaml",
);

const AGENT: Files = files!("berth-agent":
    "Chart.yaml",
    "rbac/audit.yaml",
    "rbac/dry-run-only.yaml",
    "rbac/enforce.yaml",
    "rbac/evict.yaml",
    "rbac/importer.yaml",
    "rbac/uninstall.yaml",
    "rbac/users.yaml",
    "templates/_common.tpl",
    "templates/_importer.tpl",
    "templates/agent.yaml",
    "values.schema.json",
    "values.yaml",
);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chart {
    Hub,
    Agent,
}

impl Chart {
    /// Also the name of its release, its Deployment, its ServiceAccount and its ClusterRoleBinding.
    pub fn name(self) -> &'static str {
        match self {
            Self::Hub => "berth-hub",
            Self::Agent => "berth-agent",
        }
    }

    /// Its `values.yaml`.
    pub fn defaults(self) -> anyhow::Result<serde_json::Value> {
        Ok(serde_saphyr::from_str(self.file("values.yaml"))?)
    }

    /// The JSON schema of its values.
    pub fn schema(self) -> &'static str {
        self.file("values.schema.json")
    }

    /// Changes whenever one of its files does.
    pub fn digest(self) -> String {
        let mut digest = Context::new(&SHA256);
        self.files().iter().for_each(|(_, text)| digest.update(text.as_bytes()));
        hex::encode(&digest.finish().as_ref()[..8])
    }

    /// Each file's path and text.
    pub(crate) fn files(self) -> Files {
        match self {
            Self::Hub => HUB,
            Self::Agent => AGENT,
        }
    }

    pub(crate) fn file(self, path: &str) -> &'static str {
        self.files().iter().find(|(known, _)| *known == path).expect("the chart has this file").1
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn every_template_and_every_file_of_rules_is_built_in() {
        for chart in [Chart::Hub, Chart::Agent] {
            for folder in ["rbac", "templates"] {
                for file in Path::new(env!("CARGO_MANIFEST_DIR")).join(chart.name()).join(folder).read_dir().unwrap() {
                    let path = format!("{folder}/{}", file.unwrap().file_name().display());
                    let is_built_in = chart.files().iter().any(|(known, _)| *known == path);
                    assert_eq!(is_built_in, path != "templates/NOTES.txt", "{path}");
                }
            }
        }
    }
}
