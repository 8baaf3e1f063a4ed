//! Labels in a form that is small, for the objects of which a cluster has tens of thousands.

use std::fmt;

use berth_crds::selector::Selector;

use crate::model::maps::Labels;

/// Five ordinary labels take about 250 bytes this way, and 900 in a map.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct PackedLabels {
    /// Each key and then its value, in the order of the keys.
    text: Box<str>,
    /// Where in `text` each label's key begins, where its value does, and where that ends.
    bounds: Box<[[u32; 3]]>,
}

impl From<&Labels> for PackedLabels {
    fn from(labels: &Labels) -> Self {
        let mut text = String::with_capacity(labels.iter().map(|(key, value)| key.len() + value.len()).sum());
        let mut append = |part: &str| {
            text.push_str(part);
            text.len() as u32
        };
        let bounds = labels.iter().map(|(key, value)| [append(""), append(key), append(value)]).collect();
        Self { text: text.into(), bounds }
    }
}

impl PackedLabels {
    /// In the order of the keys.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.bounds.iter().map(|bounds| self.within(*bounds))
    }

    fn within(&self, bounds: [u32; 3]) -> (&str, &str) {
        let [start, middle, end] = bounds.map(|bound| bound as usize);
        (&self.text[start..middle], &self.text[middle..end])
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        let position = self.bounds.binary_search_by(|bounds| self.within(*bounds).0.cmp(key)).ok()?;
        Some(self.within(self.bounds[position]).1)
    }

    pub fn satisfy(&self, selector: &Selector) -> bool {
        selector.matches_with(|key| self.get(key))
    }

    pub fn unpack(&self) -> Labels {
        self.iter().map(|(key, value)| (key.into(), value.into())).collect()
    }
}

impl fmt::Debug for PackedLabels {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_map().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_keys_and_values_come_back_as_they_were() {
        let labels =
            Labels::from([("", "x"), ("a", ""), ("ab", "c"), ("é=\0", "ü")].map(|(k, v)| (k.into(), v.into())));
        let packed = PackedLabels::from(&labels);
        assert_eq!(packed.unpack(), labels);
        assert_eq!(["a", "ab", "abc", "c"].map(|key| packed.get(key)), [Some(""), Some("c"), None, None]);
    }
}
