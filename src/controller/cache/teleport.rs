//! The last known state of Teleport.

use std::sync::Arc;

use super::{Locks, agents::Agents};
use crate::{
    api::{Level, Problem, Reason},
    credential::Identity,
    model::Time,
    plan::{Edition, IdentityHistory, LevelRoles, Link, Server, Teleport},
    teleport::{Client, Description},
};

/// The operator's identity. `None` until it has first been read.
pub type Latest = Option<Result<Arc<Identity>, Problem>>;

pub struct TeleportState {
    pub identity: Latest,
    pub identities: IdentityHistory,
    /// The expiry of the last identity read, kept after it has expired or vanished.
    pub identity_expiry: Option<Time>,
    /// `None` until Teleport has described itself once.
    pub server: Option<Arc<Server>>,
    pub client: Option<Client>,
    pub link: Link,
    pub is_proxy_down: bool,
    pub levels: Arc<LevelRoles>,
    /// `None` until the agents have been listed once.
    pub agents: Option<Agents>,
    pub locks: Locks,
}

impl Default for TeleportState {
    fn default() -> Self {
        Self {
            identity: None,
            identities: IdentityHistory::default(),
            identity_expiry: None,
            server: None,
            client: None,
            link: Link::Connecting,
            is_proxy_down: false,
            levels: Arc::default(),
            agents: None,
            locks: Locks::default(),
        }
    }
}

impl TeleportState {
    pub fn is_tried(&self) -> bool {
        self.identity.is_some()
    }

    pub fn identity(&self) -> Result<Arc<Identity>, Problem> {
        self.identity.clone().unwrap_or_else(|| {
            Err(Reason::IdentityMissing.because("The operator's identity has not been read yet."))
        })
    }

    pub fn client(&self) -> Result<Client, Problem> {
        self.identity()?;
        self.client.clone().ok_or_else(|| {
            Reason::TeleportUnreachable.because("There is no connection to Teleport yet.")
        })
    }

    pub fn view(&self, teleport_name: &str) -> Teleport {
        let agents = self.agents.as_ref();
        Teleport {
            identity: self.identity(),
            identities: self.identities.clone(),
            server: self.server.clone(),
            link: self.link.clone(),
            is_proxy_down: self.is_proxy_down,
            levels: self.levels.clone(),
            agents: agents.map(|agents| agents.of(teleport_name).to_vec()),
        }
    }

    /// `roles` are those of the level's newest kubeconfig.
    pub fn learn_roles(&mut self, level: &Level, roles: &[String]) {
        if self.levels.get(level).is_none_or(|known| **known != *roles) {
            Arc::make_mut(&mut self.levels).insert(level.clone(), roles.into());
        }
    }

    pub fn connect(&mut self, description: &Description) {
        self.link = Link::Up(Arc::new(description.endpoint.clone()));
        self.is_proxy_down = false;
        self.server = Some(Arc::new(Server {
            agent_version: description.agent_version.clone(),
            version: description.version.clone(),
            edition: description.edition.as_deref().map(Edition::parse),
        }));
    }
}
