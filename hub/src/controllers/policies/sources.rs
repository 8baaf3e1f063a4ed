//! Sums up the sources of a ClusterImport, over all clusters that report on its current generation.

use berth_crds::berth::{FindingType, ImportStatus, MAX_SOURCES, PolicyReport, SourceReport};

#[derive(Default)]
pub struct Sources<'a> {
    total: u32,
    waiting: u32,
    failed: u32,
    /// Each with the cluster that reports it.
    listed: Vec<(&'a str, &'a SourceReport)>,
}

impl<'a> Sources<'a> {
    pub fn add(&mut self, cluster: &'a str, report: &'a PolicyReport) {
        let count = |type_: FindingType| report.counts.get(&type_.to_string()).copied().unwrap_or_default();
        self.total = self.total.saturating_add(report.checked);
        self.waiting = self.waiting.saturating_add(count(FindingType::ImportWaiting));
        self.failed = self.failed.saturating_add(count(FindingType::ImportFailed));
        self.listed.extend(report.sources.iter().map(|source| (cluster, source)));
    }

    pub fn status(mut self) -> ImportStatus {
        self.listed.sort_by_key(|(_, source)| source.state());
        // A klusterlet's source is the cluster itself, which has no namespace and no host.
        let with_host = |(cluster, source): (&str, &SourceReport)| {
            let host = if source.namespace.is_empty() { "" } else { cluster };
            SourceReport { host: host.into(), ..source.clone() }
        };
        ImportStatus {
            imported: Some(self.total.saturating_sub(self.waiting).saturating_sub(self.failed)),
            waiting: Some(self.waiting),
            failed: Some(self.failed),
            sources: self.listed.into_iter().take(MAX_SOURCES).map(with_host).collect(),
        }
    }
}
