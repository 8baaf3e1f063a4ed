//! Interns values, so that summaries share their equal parts, such as a workload's pod spec or a fleet's label keys.

use std::borrow::Borrow;
use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Arc;

/// Below this number of values, unused ones are not swept.
const SMALL: usize = 64;

/// Hands out one allocation for each distinct value, and forgets values that nobody holds any more.
#[derive(Debug)]
pub struct Interner<T: ?Sized> {
    values: HashSet<Arc<T>>,
    sweep_at: usize,
}

impl<T: ?Sized> Default for Interner<T> {
    fn default() -> Self {
        Self { values: HashSet::new(), sweep_at: SMALL }
    }
}

// A derive would ask for `T: Clone`, although a copy shares the values.
impl<T: ?Sized> Clone for Interner<T> {
    fn clone(&self) -> Self {
        Self { values: self.values.clone(), sweep_at: self.sweep_at }
    }
}

impl<T: Eq + Hash + ?Sized> Interner<T> {
    pub fn intern(&mut self, value: impl Borrow<T> + Into<Arc<T>>) -> Arc<T> {
        if let Some(shared) = self.values.get(value.borrow()) {
            return shared.clone();
        }
        if self.values.len() >= self.sweep_at {
            self.sweep();
        }
        let shared: Arc<T> = value.into();
        self.values.insert(shared.clone());
        shared
    }

    /// Drops the values that nobody else holds.
    pub fn sweep(&mut self) {
        self.values.retain(|value| Arc::strong_count(value) > 1);
        self.sweep_at = SMALL + self.values.len() * 5 / 4;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn held_values_stay_shared_and_dropped_ones_are_forgotten() {
        let mut interner = Interner::<i32>::default();
        let held = interner.intern(0);
        (1..10_000).for_each(|value| drop(interner.intern(value)));
        assert!(Arc::ptr_eq(&held, &interner.intern(0)));
        assert!(interner.values.len() < 2 * SMALL);
    }
}
