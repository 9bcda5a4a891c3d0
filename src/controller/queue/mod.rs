//! The queues for Clusters, Events, joins, locks and changes to the shared tbot.

mod clusters;
mod events;
mod joins;
mod paced;
mod permits;
mod tbot;

use std::{collections::HashMap, sync::Arc};

pub use self::{clusters::*, events::*, joins::*, paced::*, permits::Permits, tbot::*};

/// Drops the namespaces that are done with, but only when the map would otherwise have to grow. A
/// sweep for each new namespace would take quadratic time.
fn sweep_if_full<V>(namespaces: &mut HashMap<Arc<str>, V>, is_needed: impl Fn(&V) -> bool) {
    if namespaces.len() == namespaces.capacity() {
        namespaces.retain(|_, value| is_needed(value));
        namespaces.reserve(namespaces.len());
    }
}
