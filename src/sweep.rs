//! Keeps a map of short-lived entries small.

use std::{collections::HashMap, hash::Hash};

/// Drops the entries that are done with, but only when the map would otherwise have to grow. A sweep
/// for each new entry would take quadratic time.
pub fn sweep_if_full<K: Eq + Hash, V>(map: &mut HashMap<K, V>, is_needed: impl Fn(&V) -> bool) {
    if map.len() == map.capacity() {
        map.retain(|_, value| is_needed(value));
        map.reserve(map.len());
    }
}
