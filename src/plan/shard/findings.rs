//! What a shard has read of the other shards' Clusters and ledgers, which its watches leave out.

use std::sync::Arc;

use crate::{
    api::Role,
    model::{Cluster, Stored},
    plan::Observed,
};

/// It is empty unless berth runs in shards.
#[derive(Clone, Debug, Default)]
pub struct Findings {
    /// The Cluster as it was last read, while it has another shard's label.
    pub cluster: Option<Arc<Cluster>>,
    pub namesakes: Option<Box<Namesakes>>,
}

/// What other shards have under the Cluster's name.
#[derive(Clone, Debug, Default)]
pub struct Namesakes {
    /// The ledgers of earlier Clusters in its own namespace.
    pub predecessors: Vec<Arc<Stored>>,
    /// The ledgers of other namespaces, if names are global.
    pub ledgers: Vec<Arc<Stored>>,
    /// The Clusters that `ledgers` are for.
    pub clusters: Vec<Arc<Cluster>>,
}

impl Findings {
    pub fn ledgers(&self) -> &[Arc<Stored>] {
        self.namesakes.as_ref().map_or(&[], |found| &found.ledgers)
    }

    pub fn clusters(&self) -> &[Arc<Cluster>] {
        self.namesakes.as_ref().map_or(&[], |found| &found.clusters)
    }

    /// Whether the Cluster that is being planned is the one that was read here.
    pub fn has_subject(&self, seen: &Observed) -> bool {
        let both = self.cluster.as_ref().zip(seen.subject.cluster());
        both.is_some_and(|(read, subject)| Arc::ptr_eq(read, subject))
    }

    /// Drops what is of no use any more, now that the watches show these ledgers.
    pub fn forget_what_is_watched(&mut self, seen: &Observed) {
        if seen.objects.contains_key(&Role::Ledger) {
            self.namesakes = None;
        }
        if let Some(found) = &mut self.namesakes {
            found
                .predecessors
                .retain(|stored| !seen.has_other_ledger(&stored.at));
        }
    }
}
