//! All that can change a Cluster's [`Memory`](super::Memory).

use std::sync::Arc;

use super::{
    credential::{Credential, Issued},
    observed::Observed,
    progress::Progress,
    stages::StageTimes,
    step::{Step, Task},
    throttle::Target,
};
use crate::{
    api::{EvictionState, Key, Problem, Role, Uid},
    credential::{BotInstance, Jwks, Registration, Token},
    model::{Cluster, Stored, UserValues},
};

pub enum Feedback<'a> {
    /// The Cluster exists, with this UID.
    Cluster(&'a Uid),
    /// A plan was made from this.
    Planned(&'a Observed, &'a Retained),
    /// The step is about to be taken.
    Started(&'a Step),
    /// The last field is jitter: a number from 0 to 1 that spreads the retries of a step that failed.
    Finished(&'a Step, Outcome, f64),
    /// A call has ended that was made for an earlier Cluster of this name.
    Discarded(Task),
    PassBegan,
    Confirmed(Confirmation),
    Namesakes(WithPeers),
    /// The API server agrees with the cache about the grant with this UID.
    GrantConfirmed(Uid),
    /// The placeholder of a new Cluster has been written.
    PlaceholderWritten,
    /// A read found an object that the cache cannot hold because it lacks our labels, or none.
    ReadUncached(Role, Option<Arc<Stored>>),
    /// The cache now holds the object.
    Cached(Role),
    Deleted(Role, &'a Key),
    /// The user values as of this resourceVersion.
    UserValues(u64, Result<Arc<UserValues>, Problem>),
    /// The public key in the Secret `C-sa` as of this resourceVersion.
    SigningKey(u64, Result<Jwks, Problem>),
    TokenDeleted(Token),
    /// Teleport's token list lacked this token. Lists lag, so it must be looked up to be sure.
    TokenUnlisted(Token),
    /// An agent under the cluster's name has come or gone.
    AgentChanged,
    /// The connection to Teleport or the operator's identity has changed.
    TeleportChanged,
}

/// What the API server said when it was asked for the Cluster.
#[derive(Clone, Debug, Default)]
pub enum Confirmation {
    #[default]
    Absent,
    /// It exists, and the cache has it.
    Watched,
    /// It has another shard's label.
    Peers(Arc<Cluster>),
}

/// What other shards have under the Cluster's name.
#[derive(Clone, Debug, Default)]
pub struct WithPeers {
    /// The ledgers of earlier Clusters in its own namespace.
    pub predecessors: Vec<Arc<Stored>>,
    /// Those of other namespaces, if names are global.
    pub ledgers: Vec<Arc<Stored>>,
    /// The Clusters that `ledgers` are for.
    pub clusters: Vec<Arc<Cluster>>,
}

/// What a plan hands on to the next one.
#[derive(Debug, Default)]
pub struct Retained {
    /// Every task with work to do, now or later. The backoff of any other task is reset.
    pub wanted: Vec<Task>,
    /// Every write that is wanted, now or later, for the throttle.
    pub writes: Vec<Target>,
    /// Our objects that are undamaged.
    pub intact: Vec<(Role, Arc<Stored>)>,
    /// The roles whose name is taken by someone else's object.
    pub foreign: Vec<Role>,
    /// The kubeconfig in each Secret, and its `Reachable` condition.
    pub published: Vec<(Role, Credential, Progress)>,
    pub stages: Option<StageTimes>,
    /// Whether tbot should have written this Cluster's output by now.
    pub awaits_tbot: bool,
}

#[derive(Debug, Default)]
pub struct Outcome {
    /// What Teleport has under each token. `None` means that it has no such token.
    pub registrations: Vec<(Token, Option<Registration>)>,
    pub issued: Option<Issued>,
    pub locked: Vec<BotInstance>,
    /// What became of each host.
    pub evicted: Vec<(Arc<str>, EvictionState)>,
    pub failure: Option<Failure>,
}

#[derive(Clone, Debug)]
pub enum Failure {
    /// Someone else wrote first.
    Conflict(Problem),
    Other(Problem),
}

impl From<Result<(), Failure>> for Outcome {
    fn from(result: Result<(), Failure>) -> Self {
        Self {
            failure: result.err(),
            ..Self::default()
        }
    }
}
