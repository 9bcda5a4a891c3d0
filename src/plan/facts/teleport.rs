//! What a plan knows of Teleport: our identity, the connection, and the cluster's agents.

use std::{collections::BTreeMap, sync::Arc};

use super::identities::IdentityHistory;
use crate::{
    api::{AgentLabels, Level, Problem, Reason},
    credential::{Identity, KubeEndpoint},
    model::Time,
};

#[derive(Clone, Debug)]
pub struct Teleport {
    pub identity: Result<Arc<Identity>, Problem>,
    pub identities: IdentityHistory,
    pub link: Link,
    /// Whether probes have shown that the kubeconfigs fail too, while the link is down.
    pub is_proxy_down: bool,
    /// The roles in each level's newest kubeconfig. A level is missing until this process has had one.
    pub levels: Arc<LevelRoles>,
    /// This and `agents` keep their last known values while the link is down. They are `None` until
    /// Teleport has answered once.
    pub server: Option<Arc<Server>>,
    /// The unexpired records under the cluster's name, whichever Cluster they serve.
    pub agents: Option<Vec<AgentRecord>>,
}

pub type LevelRoles = BTreeMap<Level, Arc<[String]>>;

#[derive(Clone, Debug, PartialEq)]
pub struct Server {
    pub version: String,
    /// The version that Teleport advertises for agents, or else its own.
    pub agent_version: String,
    /// `None` if the proxy has not said.
    pub edition: Option<Edition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edition {
    Community,
    /// Includes Teleport Cloud.
    Enterprise,
}

/// One replica of an agent.
#[derive(Clone, Debug, PartialEq)]
pub struct AgentRecord {
    pub host: Arc<str>,
    pub labels: Arc<AgentLabels>,
    pub expires_at: Option<Time>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Link {
    Connecting,
    Up(Arc<KubeEndpoint>),
    Down(Problem),
}

impl Edition {
    /// As `/webapi/find` writes it.
    pub fn parse(text: &str) -> Self {
        match text {
            "ent" => Self::Enterprise,
            _ => Self::Community,
        }
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Community => "community",
            Self::Enterprise => "ent",
        }
    }
}

impl Teleport {
    /// Why no call can succeed now. A link that is only denied its watch can still carry calls.
    pub fn outage(&self) -> Option<&Problem> {
        match (&self.identity, &self.link) {
            (Err(problem), _) => Some(problem),
            (Ok(_), Link::Down(problem)) if problem.reason == Reason::TeleportUnreachable => {
                Some(problem)
            }
            _ => None,
        }
    }
}
