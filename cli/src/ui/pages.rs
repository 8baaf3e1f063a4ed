//! Works out what a page needs beyond the read model. The scheduler runs here, so the hub explains nothing.
//!
//! All of it blocks.

use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, ensure};
use berth_console::{
    Query,
    pages::{
        self, notice,
        what_if::{Answer, MAX_MANIFEST_BYTES},
    },
};
use berth_crds::{key::ObjectKey, kind::Kind};
use berth_scheduler::Explanation;
use berth_views::history::Timeline;
use jiff::Timestamp;

use super::model::{Console, Memo};
use crate::{
    hub_kinds::{
        BINDING, CLUSTER, FOOTPRINT, HISTORY, IMPORT, LABEL_PROPAGATION, NODE_PLACEMENT, REPORT, SCHEDULING, SET,
    },
    input::{self, Warnings},
    plan::{self, Settings},
    simulation::{Simulation, counts_slots},
};

const POLICY_NAMESPACE: &str = "berth-policies";

pub struct Pages {
    pub console: Arc<Console>,
    explanation: Memo<(u64, ObjectKey), Option<Explanation>>,
    /// A plan parses the whole hub, so only one is made at a time.
    planning: Mutex<()>,
}

impl Pages {
    pub fn new(console: Arc<Console>) -> Self {
        Self { console, explanation: Memo::default(), planning: Mutex::new(()) }
    }

    /// The HTML, and whether there is such a page.
    pub fn get(&self, path: &str, query: &Query) -> (String, bool) {
        let (console, version) = (&self.console, self.console.version());
        match path {
            "" => console.render(version, |context| pages::fleet::page(context, query)),
            "cluster" => console.render(version, |context| pages::cluster::page(context, query)),
            "policy" => console.render(version, |context| pages::policy::page(context, query)),
            "placement" => {
                let key = pages::placement::key(query);
                let explanation = self.explanation.get((version, key.clone()), || self.explain(&key));
                console.render(version, |context| pages::placement::page(context, query, Option::as_ref(&explanation)))
            }
            "history" => {
                let stored = console.read(|model| model.stored.excerpt(&[HISTORY]));
                let stored = stored.iter().flat_map(|pages| pages.documents()).map(|page| page.object);
                let timeline =
                    pages::history::filter(query, Timestamp::now()).map(|filter| Timeline::new(stored, &filter));
                console.render(version, |context| pages::history::page(context, query, timeline))
            }
            "what-if" => console.render(version, |context| {
                pages::what_if::page(context, &pages::what_if::starting_point(context, query), None)
            }),
            _ => console.render(version, |_| notice::not_found("The console has no such page.")),
        }
    }

    /// `None` if the user may not read all that the scheduler reads, or if the Placement is not scheduled.
    fn explain(&self, key: &ObjectKey) -> Option<Explanation> {
        let [scheduling, footprints, reports] = self.console.read(|model| {
            let unseen = &model.follower.objects.unseen;
            let sees_all = !unseen.hides_other_namespaces() && !SCHEDULING.iter().any(|kind| unseen.hides(kind));
            let holds = |kind: &Kind| !model.stored.excerpt(&[*kind]).is_empty();
            let is_whole = !self.console.source.is_dump || [CLUSTER, SET, BINDING].iter().all(holds);
            (sees_all && is_whole)
                .then(|| [&SCHEDULING[..], &[FOOTPRINT], &[REPORT]].map(|kinds| model.stored.excerpt(kinds)))
        })??;
        // Other Placements matter only through their decisions, and through the slots that they hold.
        let scheduling = scheduling
            .documents()
            .filter(|object| object.kind() != "Placement" || object.key() == *key || counts_slots(object));
        let reports = (!footprints.is_empty()).then(|| reports.documents()).into_iter().flatten();
        let documents = scheduling.chain(footprints.documents()).chain(reports);
        Simulation::of_hub(documents, self.console.source.strict_ocm).scheduler.explain(key, Timestamp::now())
    }

    /// `manifest` is `None` if the request was too large to be read.
    pub fn what_if(&self, manifest: Option<&str>) -> (String, bool) {
        let version = self.console.version();
        let mut warnings = Warnings::default();
        let plan = self.plan(manifest, &mut warnings).map_err(|error| format!("{error:#}"));
        let answer = Answer { warnings: warnings.take(), plan };
        self.console
            .render(version, |context| pages::what_if::page(context, manifest.unwrap_or_default(), Some(&answer)))
    }

    fn plan(&self, manifest: Option<&str>, warnings: &mut Warnings) -> anyhow::Result<Vec<String>> {
        let manifest = manifest.filter(|text| text.len() <= MAX_MANIFEST_BYTES).with_context(|| {
            format!("the manifest is over the limit of {} KiB; use `berth plan --live -f`", MAX_MANIFEST_BYTES / 1024)
        })?;
        let _alone = self.planning.lock().unwrap_or_else(PoisonError::into_inner);
        let namespace = self.console.source.namespace.as_deref();
        let written = input::documents("manifest", manifest.into(), warnings)?;
        ensure!(!written.is_empty(), "the manifest holds no object; paste one with apiVersion and kind");
        let files = plan::as_sent(written, namespace.unwrap_or("default"), warnings)?;

        let kinds = [&SCHEDULING[..], &[FOOTPRINT, NODE_PLACEMENT, LABEL_PROPAGATION, IMPORT]].concat();
        let read = self.console.read(|model| {
            let unseen = model.follower.objects.unseen.among(&kinds);
            (model.stored.excerpt(&kinds), model.stored.excerpt(&[REPORT]), unseen)
        });
        let (hub, reports, unseen) = read.context("the hub has not been read yet; try again in a moment")?;
        let mut hub = hub.for_plan(&files);
        if hub.iter().chain(&files).any(counts_slots) {
            hub.extend(reports.documents());
        }
        let settings = Settings {
            strict_ocm: self.console.source.strict_ocm,
            namespace,
            policy_namespaces: &[POLICY_NAMESPACE.into()],
            unseen: &unseen,
            now: Timestamp::now(),
        };
        let lines = plan::describe(&plan::against(&hub, Some(files), &settings, warnings)?, false);
        Ok(lines.iter().map(|line| anstream::adapter::strip_str(line).to_string()).collect())
    }
}
