//! The latest known revision of each object of one kind.
//!
//! Updates come in any order from a list, the watch, and the responses to our own requests. Storing
//! those responses lets a pass plan again at once, without repeating a write.

use std::{collections::HashMap, sync::Arc};

use crate::api::{Key, Problem};

pub struct Store<T> {
    slots: HashMap<Key, Slot<T>>,
    /// The newest resourceVersion seen in the list or the watch.
    newest: u64,
    listing: bool,
    pub availability: Availability,
}

struct Slot<T> {
    /// `None` marks a deletion, so that an older update of the object does not bring it back.
    value: Option<Arc<T>>,
    version: u64,
    /// Stored before the running list began, and not confirmed since.
    stale: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Availability {
    Untried,
    /// No list has succeeded yet.
    Failing(Problem),
    NoSuchKind,
    Listed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Via {
    List,
    Watch,
    Answer,
}

/// One revision. `value` is `None` if the object is gone, or of no interest.
pub struct Update<T> {
    pub at: Key,
    pub version: u64,
    pub value: Option<T>,
}

pub struct Change<T> {
    pub at: Key,
    pub old: Option<Arc<T>>,
    pub new: Option<Arc<T>>,
}

impl<T> Update<T> {
    pub fn gone(at: Key, version: u64) -> Self {
        let value = None;
        Self { at, version, value }
    }
}

impl<T> Default for Store<T> {
    fn default() -> Self {
        Self {
            slots: HashMap::new(),
            newest: 0,
            listing: false,
            availability: Availability::Untried,
        }
    }
}

impl<T: PartialEq> Store<T> {
    pub fn get(&self, at: &Key) -> Option<&Arc<T>> {
        self.slots.get(at)?.value.as_ref()
    }

    /// Fails if the kind could never be listed, since absence then means nothing.
    pub fn look_up(&self, at: &Key) -> Result<Option<&Arc<T>>, Problem> {
        self.problem().cloned().map_or(Ok(self.get(at)), Err)
    }

    /// The same, but gives the object's resourceVersion.
    pub fn version_of(&self, at: &Key) -> Result<Option<u64>, Problem> {
        Ok(self.look_up(at)?.map(|_| self.version(at)))
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Key, &Arc<T>)> {
        self.slots
            .iter()
            .filter_map(|(at, slot)| Some((at, slot.value.as_ref()?)))
    }

    pub fn version(&self, at: &Key) -> u64 {
        self.slots.get(at).map_or(0, |slot| slot.version)
    }

    /// Whether an object that is missing from the store is known not to exist.
    pub fn is_known(&self) -> bool {
        matches!(
            self.availability,
            Availability::Listed | Availability::NoSuchKind
        )
    }

    pub fn problem(&self) -> Option<&Problem> {
        match &self.availability {
            Availability::Failing(problem) => Some(problem),
            _ => None,
        }
    }

    /// Versions are not compared across lists, since a restored etcd counts them anew.
    pub fn start_list(&mut self) {
        (self.newest, self.listing) = (0, true);
        self.slots.values_mut().for_each(|slot| slot.stale = true);
    }

    /// Drops the objects that the list did not include.
    pub fn finish_list(&mut self, availability: Availability) -> Vec<Change<T>> {
        (self.listing, self.availability) = (false, availability);
        let dropped = self
            .slots
            .extract_if(|_, slot| slot.stale || slot.value.is_none());
        dropped
            .filter(|(_, slot)| slot.value.is_some())
            .map(|(at, slot)| Change {
                at,
                old: slot.value,
                new: None,
            })
            .collect()
    }

    fn fresh_version(&self, at: &Key) -> Option<u64> {
        let slot = self.slots.get(at).filter(|slot| !slot.stale)?;
        Some(slot.version)
    }

    /// Whether a watch event only repeats a stored response. The caller then need not decode it.
    pub fn skip_echo(&mut self, at: &Key, version: u64) -> bool {
        let is_echo = self.fresh_version(at) >= Some(version);
        if is_echo {
            self.newest = self.newest.max(version);
        }
        is_echo
    }

    pub fn apply(&mut self, update: Update<T>, via: Via) -> Option<Change<T>> {
        let Update { at, version, value } = update;
        let known = self.fresh_version(&at);
        let is_old = match (via, &value) {
            (Via::Answer, Some(_)) if version <= self.newest && !self.listing => true,
            (_, Some(_)) => known >= Some(version),
            (_, None) => known > Some(version),
        };
        if via != Via::Answer {
            self.newest = self.newest.max(version);
        }
        if is_old {
            return None;
        }
        // `Memory` shares the old `Arc`, so storing an equal value would double the memory used.
        if let Some(slot) = self.slots.get_mut(&at)
            && (slot.version, slot.value.as_deref()) == (version, value.as_ref())
            && value.is_some()
        {
            slot.stale = false;
            return None;
        }
        let new = value.map(Arc::new);
        let keeps_slot = new.is_some()
            || match via {
                Via::List => false,
                Via::Watch => self.listing,
                Via::Answer => self.slots.contains_key(&at),
            };
        // Remove first: `insert` would keep the old key, which the new value does not share.
        let old = self.slots.remove(&at);
        if keeps_slot {
            // A "not found" carries the version that we held, which may predate an etcd restore.
            let stale = new.is_none() && via == Via::Answer && known.is_none();
            let value = new.clone();
            self.slots.insert(
                at.clone(),
                Slot {
                    value,
                    version,
                    stale,
                },
            );
        }
        let old = old.and_then(|slot| slot.value);
        (old.is_some() || new.is_some()).then_some(Change { at, old, new })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hear(store: &mut Store<u64>, via: Via, version: u64, exists: bool) -> bool {
        store
            .apply(
                Update {
                    at: Key::new("ns", "a"),
                    version,
                    value: exists.then_some(version),
                },
                via,
            )
            .is_some()
    }

    fn held(store: &Store<u64>) -> Option<u64> {
        store.get(&Key::new("ns", "a")).map(|value| **value)
    }

    #[test]
    fn a_list_that_brings_the_same_revision_keeps_the_same_value() {
        let mut store = Store::default();
        hear(&mut store, Via::Watch, 7, true);
        let before = store.get(&Key::new("ns", "a")).cloned().unwrap();
        store.start_list();
        assert!(!hear(&mut store, Via::List, 7, true));
        assert!(store.finish_list(Availability::Listed).is_empty());
        assert!(Arc::ptr_eq(
            &before,
            store.get(&Key::new("ns", "a")).unwrap()
        ));
    }

    #[test]
    fn the_echo_of_our_own_write_is_no_news() {
        let mut store = Store::default();
        assert!(hear(&mut store, Via::Answer, 7, true));
        assert!(!hear(&mut store, Via::Watch, 5, true));
        assert!(!hear(&mut store, Via::Watch, 7, true));
        assert_eq!(held(&store), Some(7));
    }

    #[test]
    fn a_late_answer_does_not_bring_back_what_the_watch_saw_go() {
        let mut store = Store::default();
        hear(&mut store, Via::Watch, 7, true);
        hear(&mut store, Via::Watch, 8, false);
        assert!(!hear(&mut store, Via::Answer, 7, true));
        assert_eq!(held(&store), None);
    }

    #[test]
    fn a_late_event_does_not_bring_back_what_we_deleted() {
        let mut store = Store::default();
        hear(&mut store, Via::Answer, 7, true);
        hear(&mut store, Via::Answer, 7, false);
        assert!(!hear(&mut store, Via::Watch, 7, true));
        hear(&mut store, Via::Watch, 8, false);
        assert!(store.slots.is_empty());
    }

    #[test]
    fn a_list_does_not_bring_back_what_went_while_it_ran() {
        let mut store = Store::default();
        store.start_list();
        hear(&mut store, Via::Watch, 9, false);
        hear(&mut store, Via::List, 7, true);
        store.finish_list(Availability::Listed);
        assert!(store.slots.is_empty());
    }

    #[test]
    fn a_version_from_before_a_restore_hides_nothing_that_is_made_after_it() {
        let mut store = Store::default();
        hear(&mut store, Via::Watch, 900, true);
        store.start_list();
        hear(&mut store, Via::Answer, 900, false);
        assert!(hear(&mut store, Via::Answer, 5, true));
        store.finish_list(Availability::Listed);
        assert!(hear(&mut store, Via::Watch, 6, true));
        assert_eq!(held(&store), Some(6));
    }

    #[test]
    fn a_new_list_drops_what_went_in_the_gap_and_may_go_back_in_time() {
        let mut store = Store::default();
        hear(&mut store, Via::Watch, 9, true);
        store.start_list();
        assert!(hear(&mut store, Via::List, 3, true));
        store.start_list();
        assert_eq!(store.finish_list(Availability::Listed).len(), 1);
        assert_eq!(held(&store), None);
    }
}
