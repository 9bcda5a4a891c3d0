//! What a plan knows of a Cluster's grants, and of their namespace.

use std::sync::Arc;

use crate::{
    api::{Level, Problem, Role},
    model::{Grant, OpenLevels, Stored},
};

#[derive(Clone, Debug, Default)]
pub struct Grants {
    /// Those that name this Cluster, oldest first.
    pub all: Vec<Ranked>,
    /// False while grants could never be listed, so that absence from `all` means nothing.
    pub is_listed: bool,
    pub namespace: Namespace,
    /// Whether `--namespace-selector` selects the namespace.
    pub is_in_scope: bool,
    /// The ledgers of the whole namespace that hold a certificate of a grant.
    pub ledgers: Vec<Arc<Stored>>,
}

#[derive(Clone, Debug)]
pub struct Ranked {
    pub grant: Arc<Grant>,
    /// How many older grants its namespace has.
    pub rank: usize,
}

#[derive(Clone, Debug, Default)]
pub enum Namespace {
    /// It is gone, or no watch has reported it yet.
    #[default]
    Unseen,
    Unlisted(Problem),
    Open(Arc<OpenLevels>),
}

impl Grants {
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Grant>> {
        self.all.iter().map(|it| &it.grant)
    }

    pub fn of_role(&self, role: Role) -> Option<&Arc<Grant>> {
        matches!(role, Role::Grant(_)).then(|| self.iter().find(|it| it.role() == role))?
    }

    pub fn named(&self, name: &str) -> Option<&Arc<Grant>> {
        self.iter().find(|it| *it.key.name == *name)
    }

    /// A level that is not known to be open is not known to be closed either.
    pub fn is_closed(&self, level: &Level) -> bool {
        matches!(&self.namespace, Namespace::Open(open) if !open.levels.contains(level))
    }
}
