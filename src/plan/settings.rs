//! The flags that decisions depend on.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    api::{AgentJoin, Export, Installer, Kind, LabelPattern, Layout, Level, Naming, Role, Source},
    credential::AgentRoles,
};

#[derive(Clone, Debug)]
pub struct Settings {
    pub layout: Layout,
    pub proxy_addr: String,
    pub source: Source,
    pub token_ttl: Duration,
    pub makes_node_token: bool,
    pub teleport_version: Option<String>,
    pub agent_token_in: TokenHome,
    pub manage_references: bool,
    pub agent: AgentSettings,
    pub copy_labels: Vec<LabelPattern>,
    pub adopt: bool,
    pub exports: Vec<Export>,
    pub watch_filter: Option<String>,
    pub shard: Option<super::shard::Shard>,
    pub tbot_restart_after: Duration,
    pub probe_interval: Duration,
    pub kubeconfig_ttl: Duration,
    pub lock_ttl: Duration,
    /// The naming for Clusters that are not enrolled yet.
    pub naming: Naming,
    /// The join token of each level whose kubeconfigs come from a join of their own.
    pub levels: BTreeMap<Level, String>,
    pub limits: GrantLimits,
}

/// The limits for each namespace.
#[derive(Clone, Copy, Debug)]
pub struct GrantLimits {
    pub grants: usize,
    /// Those that have not expired, locked or not.
    pub certificates: usize,
    pub joins_per_minute: usize,
}

impl GrantLimits {
    /// How many of a namespace's grants get a Secret and a status.
    ///
    /// The first 100 grants over the limit are included, so that their status can say
    /// `TooManyGrants`. Later ones get nothing, because each would cost time in every pass.
    pub fn max_grants_with_status(self) -> usize {
        self.grants + 100
    }
}

#[derive(Clone, Debug)]
pub struct AgentSettings {
    pub allowed_roles: AgentRoles,
    pub join: AgentJoin,
    pub installer: Installer,
    pub chart_repo: String,
    /// A HelmRepository that Flux uses in place of one for each Cluster.
    pub chart_source: Option<ObjectName>,
    /// The Secret with which CAAPH logs in to the repository.
    pub chart_secret: Option<ObjectName>,
    /// `None` follows the version that Teleport advertises for agents.
    pub chart_version: Option<String>,
    pub rollout: super::rollout::Limit,
    /// The agent's namespace in the workload cluster.
    pub namespace: String,
    /// The mapping in `--agent-values`.
    pub fleet_values: serde_json::Value,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectName {
    /// `None` stands for each Cluster's own.
    pub namespace: Option<String>,
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "lower")]
pub enum TokenHome {
    Secret,
    ConfigMap,
}

impl Settings {
    /// The kinds of our objects that are watched.
    pub fn kinds(&self) -> impl Iterator<Item = Kind> + use<> {
        let always = Kind::ALL
            .into_iter()
            .filter(|kind| !kind.is_installer_kind());
        let for_viewers = (self.binds_viewers() && self.agent.installer != Installer::Caaph)
            .then_some(Kind::ClusterResourceSet);
        always
            .chain(self.agent.installer.kinds())
            .chain(for_viewers)
    }

    /// Whether berth cannot do without this kind. An agent that joins with no secret needs no
    /// ClusterResourceSet to bring it a token.
    pub fn requires(&self, kind: Kind) -> bool {
        kind != Kind::ClusterResourceSet
            || self.agent.join != AgentJoin::Kubernetes
            || self.binds_viewers()
    }

    /// Whether the binding of the level `viewer` is sent along with each agent that berth installs.
    pub fn binds_viewers(&self) -> bool {
        self.agent.installer != Installer::None && self.can_lock(&Level::viewer())
    }

    /// Whether a kubeconfig of this level can be locked alone.
    pub fn can_lock(&self, level: &Level) -> bool {
        self.levels.contains_key(level)
    }

    /// Whether a Cluster gets an object of this role under these settings.
    pub fn uses(&self, role: Role) -> bool {
        match role {
            Role::Kubeconfig | Role::Access | Role::Ledger | Role::AgentConfig => true,
            Role::NodeToken => self.makes_node_token,
            Role::AgentToken => self.agent_token_in == TokenHome::Secret,
            Role::ViewerManifests | Role::ViewerResourceSet => self.binds_viewers(),
            _ => {
                self.source.roles().contains(&role)
                    || self.agent.installer.roles().contains(&role)
                    || self.exports.iter().any(|export| export.role() == role)
            }
        }
    }
}
