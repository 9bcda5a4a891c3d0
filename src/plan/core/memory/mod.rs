//! What the process knows about a Cluster that no object records.
//!
//! A restart empties it. That must only ever cost repeated work, so nothing that safety depends on
//! is kept here alone.

mod apply;
mod retain;

use std::sync::Arc;

use super::{
    credential::{Credential, Issued},
    feedback::{Confirmation, WithPeers},
    observed::Subject,
    rounds::Rounds,
    small_map::SmallMap,
    stages::StageTimes,
    step::Task,
    throttle::Throttle,
};
use crate::{
    api::{EvictionState, Problem, Role, Uid},
    credential::{BotInstance, Jwks, Registration, Token},
    model::{Cluster, Stored, Time, UserValues},
};

/// Changed only by [`Memory::apply`].
#[derive(Clone, Debug, Default)]
pub struct Memory {
    uid: Option<Uid>,
    is_confirmed: bool,
    confirmation: Confirmation,
    namesakes: Option<Box<PeersNamesakes>>,
    backoffs: SmallMap<Task, Backoff>,
    /// Background calls that have not answered yet, with their start times.
    pending_calls: SmallMap<Task, Time>,
    registrations: SmallMap<Token, Option<Registration>>,
    unlisted_tokens: Vec<Token>,
    uncached: SmallMap<Role, UncachedRead>,
    last_intact: SmallMap<Role, Arc<Stored>>,
    issued: SmallMap<Role, Issued>,
    /// Locks that Teleport has, until a ledger records them.
    locked: Vec<BotInstance>,
    confirmed_grants: SmallMap<Uid, Time>,
    published: SmallMap<Role, Credential>,
    probes: SmallMap<Role, LastProbe>,
    user_values: Option<(u64, Result<Arc<UserValues>, Problem>)>,
    signing_key: Option<Box<(u64, Result<Jwks, Problem>)>>,
    /// What became of each host, until a ledger records it.
    evicted: SmallMap<Arc<str>, EvictionState>,
    throttle: Throttle,
    rounds: SmallMap<Task, Rounds>,

    stages: StageTimes,
    tbot_wait: Option<TbotWait>,
    is_namespace_terminating: bool,
    tbot_may_write_until: Option<Time>,
}

#[derive(Clone, Debug)]
pub struct Backoff {
    failures: u32,
    /// `None` if only a change that a watch reports can help.
    pub retry_at: Option<Time>,
    /// `None` while it is not worth reporting.
    pub problem: Option<Problem>,
}

/// The last read of an object that the cache does not hold.
#[derive(Clone, Debug)]
pub struct UncachedRead {
    pub object: Option<Arc<Stored>>,
    pub at: Time,
    pub count: u32,
}

/// The last read of what other shards have under the Cluster's name. Dropped once it has a ledger.
#[derive(Clone, Debug)]
pub struct PeersNamesakes {
    pub found: WithPeers,
    pub at: Time,
    pub count: u32,
}

#[derive(Clone, Debug)]
pub struct LastProbe {
    /// The checksum of the kubeconfig that was probed.
    pub checksum: String,
    /// `None` if it failed.
    pub worked_at: Option<Time>,
}

/// When tbot was asked for this output, and how often it was restarted since.
#[derive(Clone, Copy, Debug)]
pub struct TbotWait {
    pub since: Time,
    pub restarts: u32,
}

impl Memory {
    /// The Cluster that this is about. It stays set after the Cluster has gone.
    pub fn uid(&self) -> Option<&Uid> {
        self.uid.as_ref()
    }

    /// Whether the API server confirmed, in this pass, what the cache says of the Cluster.
    pub fn confirms(&self, subject: &Subject) -> bool {
        // One that has left the cache since may only have moved to another shard.
        self.is_confirmed
            && (subject.cluster().is_some() || matches!(self.confirmation, Confirmation::Absent))
    }

    /// The Cluster as it was last read, if it is another shard's.
    pub fn peers_cluster(&self) -> Option<&Arc<Cluster>> {
        match &self.confirmation {
            Confirmation::Peers(cluster) => Some(cluster),
            Confirmation::Absent | Confirmation::Watched => None,
        }
    }

    pub fn namesakes(&self) -> Option<&PeersNamesakes> {
        self.namesakes.as_deref()
    }

    pub fn backoff(&self, task: Task) -> Option<&Backoff> {
        self.backoffs.get(&task)
    }

    /// Why the task last failed, if it has not succeeded since.
    pub fn problem(&self, task: Task) -> Option<&Problem> {
        self.backoff(task)?.problem.as_ref()
    }

    pub fn is_running(&self, task: Task) -> bool {
        self.pending_calls.has(&task)
    }

    /// The start time of the newest pending call that is not a retry.
    pub fn latest_first_try(&self) -> Option<Time> {
        let first_tries = (self.pending_calls.iter()).filter(|(task, _)| !self.backoffs.has(task));
        first_tries.map(|(_, started)| *started).max()
    }

    /// Teleport's answer about a token, until a ledger records it. `Some(None)`: no such token.
    pub fn registration(&self, token: &Token) -> Option<&Option<Registration>> {
        self.registrations.get(token)
    }

    pub fn is_revoked(&self, token: &Token) -> bool {
        self.registration(token) == Some(&None)
    }

    pub fn is_locked(&self, instance: &BotInstance) -> bool {
        self.locked.contains(instance)
    }

    /// When the API server was asked about a grant that the cache lacked.
    pub fn grant_confirmed_at(&self, uid: &Uid) -> Option<Time> {
        self.confirmed_grants.get(uid).copied()
    }

    pub fn is_unlisted(&self, token: &Token) -> bool {
        self.unlisted_tokens.contains(token)
    }

    pub fn uncached(&self, role: Role) -> Option<&UncachedRead> {
        self.uncached.get(&role)
    }

    /// The last undamaged revision of our object, to restore it from.
    pub fn last_intact(&self, role: Role) -> Option<&Arc<Stored>> {
        self.last_intact.get(&role)
    }

    /// Whether this very object was ours while its Cluster lived, whatever its labels say now.
    pub fn knows(&self, role: Role, stored: &Stored) -> bool {
        (self.last_intact(role)).is_some_and(|last| last.revision.uid == stored.revision.uid)
    }

    /// A kubeconfig that was issued, and is not yet written to this Secret.
    pub fn issued(&self, role: Role) -> Option<&Issued> {
        self.issued.get(&role)
    }

    /// The last good kubeconfig of this Secret, to put back if the Secret is damaged.
    pub fn published(&self, role: Role) -> Option<&Credential> {
        self.published.get(&role)
    }

    pub fn last_probe(&self, role: Role) -> Option<&LastProbe> {
        self.probes.get(&role)
    }

    /// `None` if this resourceVersion of them has not been read.
    pub fn user_values(&self, version: u64) -> Option<&Result<Arc<UserValues>, Problem>> {
        let (read, values) = self.user_values.as_ref()?;
        (*read == version).then_some(values)
    }

    /// `None` if this resourceVersion of its Secret has not been read.
    pub fn signing_key(&self, version: u64) -> Option<&Result<Jwks, Problem>> {
        let (read, key) = self.signing_key.as_deref()?;
        (*read == version).then_some(key)
    }

    pub fn evicted(&self, host: &Arc<str>) -> Option<EvictionState> {
        self.evicted.get(host).copied()
    }

    pub fn throttle(&self) -> &Throttle {
        &self.throttle
    }

    pub fn rounds(&self, task: Task) -> Option<&Rounds> {
        self.rounds.get(&task)
    }

    pub fn stages(&self) -> &StageTimes {
        &self.stages
    }

    pub fn tbot_wait(&self) -> Option<TbotWait> {
        self.tbot_wait
    }

    pub fn is_namespace_terminating(&self) -> bool {
        self.is_namespace_terminating
    }

    /// Until this time tbot may recreate the staging Secret that we deleted.
    pub fn tbot_may_write_until(&self) -> Option<Time> {
        self.tbot_may_write_until
    }

    /// Whether this memory can be dropped, once the Cluster has nothing left to plan.
    pub fn is_idle(&self) -> bool {
        self.pending_calls.is_empty()
            && self.backoffs.is_empty()
            && self.tbot_may_write_until.is_none()
    }
}
