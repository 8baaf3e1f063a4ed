//! The importer's flags.

use std::time::Duration;

use berth_crds::{duration, image, names};
use serde_json::Value;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "import")]
pub struct Options {
    /// Run the importer instead of the agent: install an agent in the hosted clusters that a ClusterImport selects
    #[arg(long, requires = "image", conflicts_with = "uninstall")]
    pub importer: bool,
    /// With --importer: the namespaces in which it may read kubeconfigs [default: none]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', requires = "importer")]
    #[arg(value_parser = |name: &str| names::dns_label(name).map(|()| name.to_owned()))]
    pub(super) import_namespaces: Vec<String>,
    /// With --importer: its own image, which it installs
    #[arg(long, value_name = "IMAGE", value_parser = image::parse, requires = "importer")]
    pub(super) image: Option<String>,
    /// With --importer: values of the agent's chart for the guests, as JSON
    #[arg(long, value_name = "JSON", env = "BERTH_IMPORT_VALUES", hide_env_values = true, value_parser = values)]
    pub(super) import_values: Option<Value>,
    /// With --importer: how often it looks at a guest that is imported
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = resync)]
    pub(super) import_resync: Duration,
}

fn values(text: &str) -> serde_json::Result<Value> {
    serde_json::from_str(text).map(Value::Object)
}

fn resync(text: &str) -> anyhow::Result<Duration> {
    let period = duration::parse(text)?;
    anyhow::ensure!(period >= Duration::from_secs(1), "use 1s or more");
    Ok(period)
}
