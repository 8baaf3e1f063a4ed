//! What the console and the report share: the flags that choose a hub or a dump, and the doubts about what was read.

use anyhow::{Result, ensure};
use berth_console::{Doubts, Source};
use berth_runtime::process;

use crate::{
    access::Reader,
    connection::{Connection, not_a_hub, resource},
    hub_kinds::CLUSTER,
    input::{Document, Files, Warnings},
    observe::{self, Objects},
};

#[derive(clap::Args)]
pub struct FleetSource {
    /// Show only the Placements and policies in this namespace. That needs no permission elsewhere
    #[arg(long, short)]
    namespace: Option<String>,
    /// Show all namespaces, which is the default
    #[arg(long, short = 'A', conflicts_with = "namespace")]
    all_namespaces: bool,
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    connection: Connection,
}

pub enum Opened {
    Hub(Reader),
    Dump(Vec<Document>),
}

impl FleetSource {
    pub async fn open(&self) -> Result<(Source, Opened)> {
        let namespace = self.namespace.clone();
        if !self.files.is_empty() {
            let documents = self.files.read_packed(&mut Warnings::default())?;
            ensure!(
                observe::is_dump_of_hub(&documents, false)?,
                "the files are a managed cluster's; give a dump of the hub, or use `berth audit`"
            );
            // A command without a context would go to whichever hub is the current one.
            let (name, flags) = (self.files.names().join(", "), vec!["--context".into(), "HUB".into()]);
            let source = Source { name, is_dump: true, flags, namespace, ..Source::default() };
            return Ok((source, Opened::Dump(documents)));
        }
        let config = self.connection.config().await?;
        // The whole URL may hold a password.
        let address = config.cluster_url.authority().and_then(|authority| authority.as_str().rsplit('@').next());
        let name = address.unwrap_or_default().to_owned();
        let reader = Reader::new(process::client(config)?, namespace.as_deref());
        ensure!(reader.serves(&CLUSTER).await?, not_a_hub(&resource(&CLUSTER)));
        Ok((Source { name, flags: self.connection.flags(), namespace, ..Source::default() }, Opened::Hub(reader)))
    }
}

/// `stale` says why changes do not arrive.
pub fn doubts(objects: &Objects, stale: Option<String>) -> Doubts {
    Doubts {
        stale,
        hub_silence: objects.hub_silence.clone().filter(|_| objects.hub.serves_agents()),
        unseen: objects.unseen.names(),
        unreadable: objects.unreadable(),
    }
}
