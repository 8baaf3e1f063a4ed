//! Tells whether a selector matches any cluster, without trying each selector on each cluster.

use std::collections::{BTreeMap, HashMap};

use berth_crds::selector::{Requirement, Selector, Test};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use crate::output::join_first;

/// The labels, or the claims, of every cluster.
pub struct Index<'a> {
    clusters: Vec<BTreeMap<&'a str, &'a str>>,
    /// By key and value, the positions of the clusters that have them.
    holders: HashMap<&'a str, BTreeMap<&'a str, Vec<usize>>>,
    answers: HashMap<Selector, Option<String>>,
}

impl<'a> Index<'a> {
    pub fn new(clusters: Vec<BTreeMap<&'a str, &'a str>>) -> Self {
        let mut holders = HashMap::<_, BTreeMap<_, Vec<_>>>::new();
        for (position, pairs) in clusters.iter().enumerate() {
            for (&key, &value) in pairs {
                holders.entry(key).or_default().entry(value).or_default().push(position);
            }
        }
        Self { clusters, holders, answers: HashMap::new() }
    }

    /// Why no cluster matches, if none does. `noun` is "label" or "claim".
    ///
    /// It is also `None` for an invalid selector, which the scheduler reports, and when there are no clusters at all.
    pub fn miss(&mut self, selector: &LabelSelector, noun: &str) -> Option<String> {
        let selector = Selector::compile(selector).ok().filter(|_| !self.clusters.is_empty())?;
        if let Some(answer) = self.answers.get(&selector) {
            return answer.clone();
        }
        let answer = self.search(&selector, noun);
        self.answers.insert(selector, answer.clone());
        answer
    }

    fn search(&self, selector: &Selector, noun: &str) -> Option<String> {
        // Only the clusters that pass the most selective `In` test need to be tried.
        let mut narrowest = None::<(usize, Vec<_>)>;
        for Requirement { key, test } in selector.requirements() {
            match (test, self.holders.get(key.as_str())) {
                (Test::In(_) | Test::Exists, None) => return Some(format!("none has the {noun} {key}")),
                (Test::In(wanted), Some(values)) => {
                    let lists = Vec::from_iter(wanted.iter().filter_map(|value| values.get(value.as_str())));
                    let size = lists.iter().map(|list| list.len()).sum();
                    if size == 0 {
                        let wanted = join_first(wanted, 3);
                        let known = join_first(values.keys().take(3), 3);
                        let others = if values.len() > 3 { " and others" } else { "" };
                        return Some(format!("none has {key}={wanted}, only {known}{others}"));
                    }
                    if narrowest.as_ref().is_none_or(|(least, _)| size < *least) {
                        narrowest = Some((size, lists));
                    }
                }
                _ => {}
            }
        }
        let matches = |position: usize| selector.matches_with(|key| self.clusters[position].get(key).copied());
        let found = match narrowest {
            Some((_, lists)) => lists.into_iter().flatten().copied().any(matches),
            None => (0..self.clusters.len()).any(matches),
        };
        (!found).then(|| "none passes all of its tests".into())
    }
}
