//! Whose the object under one of our names is. The controller works that out before each plan.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    api::{Key, Problem, Reason, Role},
    model::Stored,
};

/// A role that is missing here is [`Ownership::Absent`].
pub type Objects = BTreeMap<Role, Ownership>;

#[derive(Clone, Debug)]
pub enum Ownership {
    Absent,
    /// Made by us for this Cluster, or to be taken over.
    Ours(Arc<Stored>),
    /// Made by us for the given Cluster, which has the same name in another namespace.
    Namesake(Key),
    Foreign(Refusal),
    /// Its kind could not be listed.
    Unknown(Problem),
}

/// Why an object under one of our names is left alone.
#[derive(Clone, Copy, Debug)]
pub struct Refusal {
    pub reason: Reason,
    /// Follows the object's kind and name in the message.
    pub advice: &'static str,
}

impl Refusal {
    pub const NOT_OURS: Self = Self {
        reason: Reason::ObjectConflict,
        advice: "was not made by berth. Delete it, or rename the Cluster",
    };

    pub const NOT_FOR_THIS_GRANT: Self = Self {
        reason: Reason::ObjectConflict,
        advice: "was not made for this grant. Delete it, or create the grant with another \
                 spec.secret.name",
    };
}
