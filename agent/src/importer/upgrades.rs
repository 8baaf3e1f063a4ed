//! Lets only a few guests' agents get a new image at once. An image that does not start keeps its places, and so goes no further.
//!
//! What is under way is recorded in the guests themselves. So after a start, nothing begins until each has been looked at.

use std::{
    collections::BTreeSet,
    sync::{Mutex, MutexGuard, PoisonError},
};

use berth_crds::berth::MAX_CONCURRENT_UPGRADES;

use super::jobs::GuestKey;

#[derive(Default)]
pub struct Upgrades(Mutex<Guests>);

#[derive(Default)]
struct Guests {
    unseen: BTreeSet<GuestKey>,
    upgrading: BTreeSet<GuestKey>,
}

impl Upgrades {
    fn lock(&self) -> MutexGuard<'_, Guests> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn expect(&self, guest: GuestKey) {
        self.lock().unseen.insert(guest);
    }

    /// Notes what a round has found. A guest that is gone or out of reach holds no place.
    pub fn observe(&self, guest: &GuestKey, is_upgrading: bool) {
        let mut guests = self.lock();
        guests.unseen.remove(guest);
        if is_upgrading {
            guests.upgrading.insert(guest.clone());
        } else {
            guests.upgrading.remove(guest);
        }
    }

    /// Takes a place, if there is one.
    pub fn begin(&self, guest: &GuestKey) -> bool {
        let mut guests = self.lock();
        let has_place = guests.unseen.is_empty() && guests.upgrading.len() < MAX_CONCURRENT_UPGRADES;
        if has_place {
            guests.upgrading.insert(guest.clone());
        }
        has_place
    }
}

#[cfg(test)]
mod tests {
    use berth_crds::{berth::SourceKind, key::ObjectKey};

    use super::*;

    #[test]
    fn upgrades_from_before_a_restart_keep_their_places() {
        let guests = ["a", "b", "c", "d", "e"].map(|name| (SourceKind::HostedCluster, ObjectKey::new("n", name)));
        let upgrades = Upgrades::default();
        guests.iter().for_each(|guest| upgrades.expect(guest.clone()));
        guests[2..].iter().for_each(|guest| upgrades.observe(guest, false));
        assert!(!upgrades.begin(&guests[2]), "two guests have not been looked at");

        guests[..2].iter().for_each(|guest| upgrades.observe(guest, true));
        assert_eq!([upgrades.begin(&guests[2]), upgrades.begin(&guests[3])], [true, false]);
        upgrades.observe(&guests[0], false);
        assert_eq!([upgrades.begin(&guests[3]), upgrades.begin(&guests[4])], [true, false]);
    }
}
