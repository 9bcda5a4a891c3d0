//! What the process knows about a Cluster that no cache holds.
//!
//! A restart empties all of it. That must only ever cost repeated work, so nothing that safety
//! depends on is kept here alone.

use std::sync::Arc;

use super::{Credential, Issued, Observed, SmallMap, Subject};
use crate::{
    api::{EvictionState, Problem, Role, Stage, Uid},
    credential::{BotInstance, Jwks, Registration, Token},
    model::{Stored, Time, UserValues},
    plan::{Task, reverts::RepeatedEdit, shard},
};

#[derive(Clone, Debug, Default)]
pub struct Remembered {
    pub gathered: Gathered,
    pub results: CallResults,
    pub last_good: LastGood,
}

/// What was read from the API server before the plan.
#[derive(Clone, Debug, Default)]
pub struct Gathered {
    /// What the API server said in this pass, when it was asked for the Cluster.
    pub confirmation: Option<Confirmation>,
    /// Objects that the watches miss, and `None` for those that were found not to exist.
    pub uncached: SmallMap<Role, Option<Arc<Stored>>>,
    /// When the API server was asked about each grant that the cache lacked.
    pub missing_grants: SmallMap<Uid, Time>,
    pub user_values: Option<Versioned<Arc<UserValues>>>,
    /// The public key in Cluster API's Secret `<cluster>-sa`.
    pub signing_key: Option<Box<Versioned<Jwks>>>,
    pub other_shards: shard::Findings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Confirmation {
    Exists,
    Absent,
}

/// What an object held at one resourceVersion.
#[derive(Clone, Debug)]
pub struct Versioned<T> {
    pub version: u64,
    pub value: Result<T, Problem>,
}

/// The answers to calls, until an object records them.
#[derive(Clone, Debug, Default)]
pub struct CallResults {
    /// What Teleport has under each token. `None` means that it has no such token.
    pub registrations: SmallMap<Token, Option<Registration>>,
    /// Tokens that Teleport's list lacked. Lists lag, so each must be looked up to be sure.
    pub unlisted_tokens: Vec<Token>,
    /// Secret tokens that Teleport lists under the cluster's name, and that no ledger records.
    pub unrecorded_tokens: Vec<(Token, Registration)>,
    /// The kubeconfig that is on its way to each Secret.
    pub issued: SmallMap<Role, Issued>,
    pub locks: SmallMap<BotInstance, LockState>,
    /// What became of each host.
    pub evicted: SmallMap<Arc<str>, EvictionState>,
    pub probes: SmallMap<Role, LastProbe>,
    /// When Teleport last lost the agent, which may be back before any plan sees that.
    pub agent_left_at: Option<Time>,
    pub edits: SmallMap<Task, RepeatedEdit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockState {
    /// The lock may exist, although no answer says so.
    Requested,
    Made,
}

#[derive(Clone, Debug)]
pub struct LastProbe {
    /// The checksum of the kubeconfig that was probed.
    pub checksum: String,
    /// `None` if it failed.
    pub worked_at: Option<Time>,
}

/// What berth needs to repair a damaged object.
#[derive(Clone, Debug, Default)]
pub struct LastGood {
    /// The last undamaged revision of each of our objects.
    pub objects: SmallMap<Role, Arc<Stored>>,
    pub kubeconfigs: SmallMap<Role, Credential>,
    /// When this process saw each stage reached, for a status that is written later.
    pub stages: SmallMap<Stage, Time>,
}

/// How the steps that earlier plans led to are faring.
#[derive(Clone, Debug, Default)]
pub struct Attempts {
    pub running: Vec<Task>,
    /// Why each task last failed, if it has not succeeded since.
    pub failures: SmallMap<Task, Problem>,
}

impl Gathered {
    /// Whether the API server has confirmed, in this pass, what the cache says of the Cluster.
    pub fn confirms(&self, subject: &Subject) -> bool {
        match self.confirmation {
            None => false,
            Some(Confirmation::Absent) => true,
            // A Cluster that has left the cache since may only have been relabelled.
            Some(Confirmation::Exists) => subject.cluster().is_some(),
        }
    }

    /// The object under this role's name, whoever owns it.
    pub fn found<'a>(&'a self, seen: &'a Observed, role: Role) -> Option<&'a Arc<Stored>> {
        let uncached = || self.uncached.get(&role)?.as_ref();
        seen.objects.get(&role).or_else(uncached)
    }
}

impl<T> Versioned<T> {
    /// `None` if the object has another version now.
    pub fn at(&self, version: u64) -> Option<&Result<T, Problem>> {
        (self.version == version).then_some(&self.value)
    }
}

impl CallResults {
    pub fn is_deleted(&self, token: &Token) -> bool {
        self.registrations.get(token) == Some(&None)
    }
}

impl LastGood {
    /// Whether this very object was ours while its Cluster lived, whatever its labels say now.
    pub fn knows(&self, role: Role, stored: &Stored) -> bool {
        let last = self.objects.get(&role);
        last.is_some_and(|last| last.revision.uid == stored.revision.uid)
    }
}
