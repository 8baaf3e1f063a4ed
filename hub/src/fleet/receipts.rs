//! Lets a cluster confirm a generation of a policy before its ClusterReport is written again.
//!
//! When a policy changes, the whole fleet answers at once, and most clusters find just what they found before. A
//! *receipt* says so in 11 bytes: "this version of the report holds for these generations too". A replica publishes its
//! receipts on its own Lease, and every replica's index applies them. The reports follow as the API server has time.
//!
//! A receipt that is lost, or whose report has changed, only leaves its cluster unconfirmed until that write.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use berth_crds::berth::Link;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::cluster_hash::{self, ClusterHash, ClusterHashSet};

pub const RECEIPTS_ANNOTATION: &str = "berth.dev/receipts";
/// An object's annotations may take 256 KiB.
const MAX_BYTES: usize = 200 * 1024;
const BYTES_PER_RECEIPT: usize = 11;
/// What a number and the punctuation around a UID or a group take at most.
const OVERHEAD: usize = 40;

/// By the UID of a policy.
pub type Generations = BTreeMap<String, i64>;

/// One version of one stream's ClusterReport.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ReportVersion(u64);

impl ReportVersion {
    pub fn of(link: &Link, resource_version: &str) -> Self {
        Self(cluster_hash::of_name(&link.session, resource_version))
    }
}

/// The receipts for the same generations, as the annotation lists them.
#[derive(Serialize, Deserialize)]
struct Group {
    generations: Generations,
    reports: String,
}

/// One replica's receipts, by the version of their report.
#[derive(Default, PartialEq)]
pub struct Receipts(HashMap<ClusterHash, Arc<Generations>>);

impl Receipts {
    /// A damaged annotation holds none.
    pub fn read(annotation: &str) -> Self {
        let groups: Vec<Group> = serde_json::from_str(annotation).unwrap_or_default();
        let receipts = |Group { generations, reports }| {
            cluster_hash::read(&reports).into_iter().zip(std::iter::repeat(Arc::new(generations)))
        };
        Self(groups.into_iter().flat_map(receipts).collect())
    }

    pub fn find(&self, version: ReportVersion) -> Option<&Generations> {
        self.0.get(&version.0).map(Arc::as_ref)
    }
}

#[derive(Default)]
struct Issued {
    groups: HashMap<Generations, ClusterHashSet>,
    /// At least the size of the annotation.
    bytes: usize,
}

fn group_bytes(generations: &Generations) -> usize {
    // JSON can take six bytes for one.
    let text = |uid: &String| if uid.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') { 1 } else { 6 };
    OVERHEAD + generations.keys().map(|uid| text(uid) * uid.len() + OVERHEAD).sum::<usize>()
}

/// The receipts of this replica's streams.
#[derive(Default)]
pub struct OwnReceipts {
    receipts: Mutex<Issued>,
    pub issued: Notify,
}

/// It is published until it is dropped.
pub struct Receipt<'a> {
    issuer: &'a OwnReceipts,
    version: ReportVersion,
    generations: Generations,
}

impl OwnReceipts {
    fn lock(&self) -> MutexGuard<'_, Issued> {
        self.receipts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` if the annotation is full.
    pub fn issue(&self, version: ReportVersion, generations: Generations) -> Option<Receipt<'_>> {
        let mut receipts = self.lock();
        let of_group = if receipts.groups.contains_key(&generations) { 0 } else { group_bytes(&generations) };
        let bytes = receipts.bytes + of_group + BYTES_PER_RECEIPT;
        if bytes > MAX_BYTES {
            return None;
        }
        receipts.bytes = bytes;
        receipts.groups.entry(generations.clone()).or_default().insert(version.0);
        self.issued.notify_one();
        Some(Receipt { issuer: self, version, generations })
    }

    /// `None` if there is no receipt.
    pub fn annotation(&self) -> Option<String> {
        let group = |(generations, reports): (&Generations, _)| Group {
            generations: generations.clone(),
            reports: cluster_hash::write(reports),
        };
        let groups = Vec::from_iter(self.lock().groups.iter().map(group));
        serde_json::to_string(&groups).ok().filter(|_| !groups.is_empty())
    }
}

impl Receipt<'_> {
    /// A receipt that says `later` in place of this one. `None` if it would take back anything that this one has said.
    pub fn renew(self, later: Generations) -> Option<Self> {
        if later == self.generations {
            return Some(self);
        }
        let goes_on = self.generations.iter().all(|(uid, generation)| later.get(uid) >= Some(generation));
        let (issuer, version) = (self.issuer, self.version);
        drop(self);
        goes_on.then(|| issuer.issue(version, later))?
    }
}

impl Drop for Receipt<'_> {
    fn drop(&mut self) {
        let Issued { groups, bytes } = &mut *self.issuer.lock();
        *bytes -= BYTES_PER_RECEIPT;
        if groups.get_mut(&self.generations).is_some_and(|group| group.remove(&self.version.0) && group.is_empty()) {
            groups.remove(&self.generations);
            *bytes -= group_bytes(&self.generations);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_annotation_has_each_receipt_until_it_is_dropped() {
        let own = OwnReceipts::default();
        let generations = |generation| Generations::from([("uid".into(), generation)]);
        let mut held =
            Vec::from_iter([(1, 5), (2, 5), (3, 6)].map(|(of, to)| own.issue(ReportVersion(of), generations(to))));
        held.remove(0);
        let published = Receipts::read(&own.annotation().unwrap());
        let found = [1, 2, 3].map(|version| published.find(ReportVersion(version)).cloned());
        assert_eq!(found, [None, Some(generations(5)), Some(generations(6))]);
        held.clear();
        assert_eq!((own.annotation(), own.lock().bytes), (None, 0));
    }

    #[test]
    fn a_receipt_is_renewed_only_for_the_same_or_later_generations() {
        let cases: [(&[(&str, i64)], bool); 5] = [
            (&[("a", 2)], true),
            (&[("a", 3)], true),
            (&[("a", 2), ("b", 2)], true),
            (&[("a", 1)], false),
            (&[("b", 2)], false),
        ];
        for (later, is_renewed) in cases {
            let (own, version) = (OwnReceipts::default(), ReportVersion(1));
            let later = Generations::from_iter(later.iter().map(|(uid, generation)| (uid.to_string(), *generation)));
            let _renewed = own.issue(version, [("a".into(), 2)].into()).unwrap().renew(later.clone());
            let published = Receipts::read(&own.annotation().unwrap_or_default());
            assert_eq!(published.find(version), is_renewed.then_some(&later), "{later:?}");
        }
    }

    #[test]
    fn no_receipt_is_issued_that_the_annotation_has_no_room_for() {
        let same = |_| Generations::from([("uid".into(), 2)]);
        let escaped = |number| Generations::from([("\u{1}".repeat(63), i64::MIN + number as i64)]);
        for (generations, at_least) in [(same as fn(u64) -> Generations, 18_000), (escaped, 400)] {
            let own = OwnReceipts::default();
            let held =
                Vec::from_iter((0..20_000).map_while(|number| own.issue(ReportVersion(number), generations(number))));
            assert!((at_least..20_000).contains(&held.len()), "{}", held.len());
            assert!(own.annotation().unwrap().len() <= MAX_BYTES);
        }
    }
}
