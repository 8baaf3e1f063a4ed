//! `berth token list` and `revoke`. Neither prints a secret or its hash, even if an argument holds a secret.

use std::{
    collections::{BTreeMap, BTreeSet},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};
use berth_crds::{names, ocm::CLUSTER_SET_LABEL};
use berth_runtime::token::{self, Record, Token};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, Client, ResourceExt, api::ListParams};
use serde::Serialize;
use serde_json::json;

use crate::{
    connection::{Connection, failed},
    output::{Output, Tone, print_warning, table},
};

#[derive(clap::Args)]
pub struct List {
    /// The hub's namespace
    #[arg(long, short, default_value = "berth-system")]
    namespace: String,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
pub struct Revoke {
    /// An ID from `berth token list`, or a whole token
    #[arg(value_name = "ID", required = true)]
    ids: Vec<String>,
    #[command(flatten)]
    hub: List,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
enum State {
    Valid,
    Spent,
    Expired,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Listed {
    id: String,
    state: State,
    expires: Timestamp,
    cluster: Option<String>,
    labels: BTreeMap<String, String>,
    auto_accept: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    replace: bool,
    /// The selector of a token for existing clusters.
    #[serde(skip_serializing_if = "Option::is_none")]
    existing: Option<String>,
    uses: u32,
    used: u32,
}

impl Listed {
    fn read(secret: &Secret, now: Timestamp) -> Result<Self> {
        // The parser's own error may quote what the Secret holds.
        let record = Record::from_secret(secret).ok().context("it holds no readable token; delete it")?;
        let Record { expires, cluster, labels, auto_accept, replace, existing, uses, used, unfinished, .. } = record;
        let id = secret.name_any().rsplit('-').next().unwrap_or_default().to_owned();
        let state = match (expires <= now, used >= uses && unfinished.is_empty()) {
            (true, _) => State::Expired,
            (false, true) => State::Spent,
            (false, false) => State::Valid,
        };
        Ok(Self { id, state, expires, cluster, labels, auto_accept, replace, existing, uses, used })
    }

    fn row(&self) -> (Tone, [String; 7]) {
        let cluster = match (&self.cluster, &self.existing) {
            (Some(name), _) => name.clone(),
            (None, Some(selector)) => format!("(existing {selector})").replace(" )", ")"),
            (None, None) => "(any)".into(),
        };
        let cells = [
            self.id.clone(),
            format!("{:?}", self.state),
            format!("{} of {}", self.used, self.uses),
            self.expires.to_string(),
            format!("{cluster}{}", if self.replace { " (replace)" } else { "" }),
            self.labels.get(CLUSTER_SET_LABEL).map_or("default", |set| set).into(),
            self.auto_accept.to_string(),
        ];
        (if self.state == State::Valid { Tone::Plain } else { Tone::Faint }, cells)
    }
}

impl List {
    async fn client(&self) -> Result<Client> {
        names::dns_label(&self.namespace).context("--namespace")?;
        self.connection.client().await
    }
}

pub async fn list(args: List) -> Result<ExitCode> {
    let client = args.client().await?;
    let namespace = &args.namespace;
    let params = ListParams::default().fields(&format!("type={}", token::SECRET_TYPE));
    let secrets = Api::<Secret>::namespaced(client.clone(), namespace).list(&params).await;
    let mut tokens = Vec::new();
    let now = Timestamp::now();
    for secret in secrets.map_err(|error| failed("list tokens", error))? {
        match Listed::read(&secret, now) {
            Ok(token) => tokens.push(token),
            Err(error) => print_warning(&format!("Secret {} is left out: {error}", secret.name_any())),
        }
    }
    if tokens.is_empty() {
        let gateway = Api::<ConfigMap>::namespaced(client, namespace).get_opt(token::GATEWAY_CONFIG_MAP).await;
        ensure!(
            !matches!(gateway, Ok(None)),
            "no hub serves agents from {namespace}; choose one with --context, or set -n"
        );
    }
    tokens.sort_by_key(|token| (token.state, token.expires));
    args.output.print(&json!({"tokens": tokens}), || match tokens.len() {
        0 => vec!["There is no token. `berth token create` makes one.".into()],
        _ => {
            table(&["ID", "STATE", "USED", "EXPIRES", "CLUSTER", "SET", "AUTO-ACCEPT"], tokens.iter().map(Listed::row))
        }
    })?;
    Ok(ExitCode::SUCCESS)
}

/// If one token cannot be revoked, the others still are.
pub async fn revoke(Revoke { ids, hub }: Revoke) -> Result<ExitCode> {
    let mut targets = BTreeSet::new();
    for (position, text) in (1..).zip(ids) {
        let id = text.parse::<Token>().map_or(text, |token| token.id);
        let wrong =
            || format!("argument {position} is no token ID, so nothing is revoked; copy one from `berth token list`");
        targets.insert((Record::secret_name(&id).with_context(wrong)?, id));
    }
    let secrets = Api::<Secret>::namespaced(hub.client().await?, &hub.namespace);
    let mut revoked = Vec::new();
    let mut errors = Vec::new();
    for (name, id) in targets {
        match secrets.delete(&name, &Default::default()).await {
            Ok(_) => revoked.push(id),
            Err(kube::Error::Api(status)) if status.is_not_found() => {
                errors.push(format!("{} has no token {id}; see `berth token list`", hub.namespace));
            }
            Err(error) => errors.push(failed(&format!("revoke {id}"), error).to_string()),
        }
    }
    if !revoked.is_empty() {
        hub.output.print(&json!({"revoked": revoked}), || {
            revoked.iter().map(|id| format!("Token {id} is revoked.")).collect()
        })?;
    }
    ensure!(errors.is_empty(), "{}", errors.join("\n"));
    Ok(ExitCode::SUCCESS)
}
