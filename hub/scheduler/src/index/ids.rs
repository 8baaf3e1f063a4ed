//! Small numbers that stand for cluster names, so that a set of clusters is a bit set.

use fixedbitset::FixedBitSet;

/// Ids are reused and differ between processes, so no result may depend on their order.
pub type ClusterId = u32;

/// A set of clusters.
#[derive(Clone, Debug, Default)]
pub struct ClusterIds {
    bits: FixedBitSet,
    count: usize,
    /// No member has a lower id. Iteration starts here, which makes a small set in a large fleet cheap to read.
    lower_bound: usize,
}

impl ClusterIds {
    pub fn contains(&self, id: ClusterId) -> bool {
        self.count > 0 && self.bits.contains(id as usize)
    }

    /// Adds or removes `id`, and returns whether it was a member before.
    pub fn set(&mut self, id: ClusterId, is_member: bool) -> bool {
        let was_member = self.contains(id);
        if is_member != was_member {
            let bit = id as usize;
            self.bits.grow(bit + 1);
            self.bits.set(bit, is_member);
            self.lower_bound = if self.count == 0 { bit } else { self.lower_bound.min(bit) };
            self.count = if is_member { self.count + 1 } else { self.count - 1 };
        }
        was_member
    }

    pub fn add_all(&mut self, other: &Self) {
        if !other.is_empty() {
            self.bits.union_with(&other.bits);
            self.recount();
        }
    }

    pub fn remove_all(&mut self, other: &Self) {
        if !other.is_empty() {
            self.bits.difference_with(&other.bits);
            self.recount();
        }
    }

    /// Keeps only the members of `other`.
    pub fn keep(&mut self, other: &Self) {
        self.bits.intersect_with(&other.bits);
        self.recount();
    }

    fn recount(&mut self) {
        self.count =
            self.bits.as_slice().iter().filter(|word| **word != 0).map(|word| word.count_ones() as usize).sum();
        self.lower_bound = 0;
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// Reads only the words of the bit set from the lower bound to the last member.
    pub fn iter(&self) -> impl Iterator<Item = ClusterId> {
        self.masked(|_| usize::MAX).take(self.count)
    }

    /// The intersection.
    pub fn also_in<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = ClusterId> {
        self.masked(|index| other.word(index)).take(self.count.min(other.count))
    }

    /// The difference.
    pub fn not_in<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = ClusterId> {
        self.masked(|index| !other.word(index)).take(self.count)
    }

    fn word(&self, index: usize) -> usize {
        self.bits.as_slice().get(index).copied().unwrap_or(0)
    }

    /// The members whose bit is also set in the word that `mask` gives for its index.
    fn masked(&self, mask: impl Fn(usize) -> usize) -> impl Iterator<Item = ClusterId> {
        const WORD_BITS: usize = usize::BITS as usize;
        let mut words = self.bits.as_slice().iter().enumerate().skip(self.lower_bound / WORD_BITS);
        let (mut index, mut bits) = (0, 0);
        std::iter::from_fn(move || {
            if bits == 0 {
                let mut masked = words.by_ref().map(|(index, word)| (index, word & mask(index)));
                (index, bits) = masked.find(|(_, bits)| *bits != 0)?;
            }
            let id = (index * WORD_BITS) as ClusterId + bits.trailing_zeros();
            bits &= bits - 1;
            Some(id)
        })
    }

    pub fn is_subset(&self, other: &Self) -> bool {
        self.not_in(other).next().is_none()
    }
}

impl PartialEq for ClusterIds {
    fn eq(&self, other: &Self) -> bool {
        self.count == other.count && self.bits.is_subset(&other.bits)
    }
}

impl FromIterator<ClusterId> for ClusterIds {
    fn from_iter<I: IntoIterator<Item = ClusterId>>(ids: I) -> Self {
        let mut set = Self::default();
        for id in ids {
            set.set(id, true);
        }
        set
    }
}
