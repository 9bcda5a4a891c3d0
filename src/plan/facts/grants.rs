//! What a plan knows of a Cluster's grants, and of their namespace.

use std::sync::Arc;

use crate::{
    api::{Key, Level, Role},
    model::{Grant, OpenLevels, Stored},
};

#[derive(Clone, Debug, Default)]
pub struct Grants {
    /// Those that name this Cluster, oldest first.
    pub all: Vec<ObservedGrant>,
    /// `None` if the namespace is gone, or no watch has reported it yet.
    pub open_levels: Option<Arc<OpenLevels>>,
    /// Whether `--namespace-selector` selects the namespace.
    pub is_in_scope: bool,
    /// The ledgers of the whole namespace that hold a certificate of a grant.
    pub ledgers: Vec<Arc<Stored>>,
}

#[derive(Clone, Debug)]
pub struct ObservedGrant {
    pub grant: Arc<Grant>,
    /// How many older grants its namespace has.
    pub rank: usize,
    /// A Cluster of the namespace that needs the name of the grant's Secret.
    pub name_needed_by: Option<Key>,
}

impl Grants {
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Grant>> {
        self.all.iter().map(|observed| &observed.grant)
    }

    pub fn of_role(&self, role: Role) -> Option<&Arc<Grant>> {
        let Role::Grant(id) = role else {
            return None;
        };
        self.iter().find(|grant| grant.id == id)
    }

    pub fn named(&self, name: &str) -> Option<&Arc<Grant>> {
        self.iter().find(|grant| *grant.key.name == *name)
    }

    /// A level that is not known to be open is not known to be closed either.
    pub fn is_closed(&self, level: &Level) -> bool {
        self.open_levels
            .as_ref()
            .is_some_and(|open| !open.levels.contains(level))
    }
}
