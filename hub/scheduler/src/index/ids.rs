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
        self.bits.union_with(&other.bits);
        self.count = self.bits.count_ones(..);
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
        const WORD_BITS: usize = usize::BITS as usize;
        let words = self.bits.as_slice().iter().enumerate().skip(self.lower_bound / WORD_BITS);
        let ids = words.flat_map(|(index, &word)| {
            let first_id = (index * WORD_BITS) as ClusterId;
            let clear_lowest_bit = |bits: &usize| Some(bits & bits.wrapping_sub(1));
            std::iter::successors(Some(word), clear_lowest_bit)
                .take_while(|&bits| bits != 0)
                .map(move |bits| first_id + bits.trailing_zeros())
        });
        ids.take(self.count)
    }

    /// The intersection. Its cost is that of the smaller set.
    pub fn also_in<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = ClusterId> {
        let (smaller, larger) = if self.count <= other.count { (self, other) } else { (other, self) };
        smaller.iter().filter(|&id| larger.contains(id))
    }

    /// The difference.
    pub fn not_in<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = ClusterId> {
        self.iter().filter(|&id| !other.contains(id))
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
