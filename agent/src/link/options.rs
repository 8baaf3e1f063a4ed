//! The link's flags.

use std::{path::PathBuf, time::Duration};

use anyhow::Context;
use berth_crds::{duration, names};
use berth_runtime::token::Token;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "link")]
pub struct Options {
    /// The join token from `berth token create`. It is needed only until the agent has joined
    #[arg(long, env = "BERTH_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// A file that holds the join token
    #[arg(long, value_name = "FILE", conflicts_with = "token")]
    token_file: Option<PathBuf>,
    /// The name to join under, if the token does not fix one
    #[arg(long, value_name = "NAME", value_parser = |name: &str| names::dns_label(name).map(|()| name.to_owned()))]
    pub(super) cluster_name: Option<String>,
    /// How long to keep the policies that were withdrawn during an outage. Only connected time counts
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration::parse)]
    pub(super) settle: Duration,
}

impl Options {
    pub(super) fn token(&self) -> anyhow::Result<Option<Token>> {
        if let Some(path) = &self.token_file {
            return Token::read(path).map(Some).with_context(|| format!("cannot use --token-file {}", path.display()));
        }
        match self.token.as_deref() {
            None | Some("") => Ok(None),
            Some(text) => Ok(Some(text.parse()?)),
        }
    }
}
