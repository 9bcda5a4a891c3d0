//! The flags that decisions depend on.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    api::{AgentJoin, Export, Installer, Kind, LabelPattern, Layout, Level, Naming, Role, Source},
    credential::AgentRoles,
    model::{Cluster, Stored},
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
    /// The other shards, whose Clusters and objects are not watched.
    pub peers: Vec<String>,
    pub tbot_restart_after: Duration,
    pub probe_interval: Duration,
    pub kubeconfig_ttl: Duration,
    pub lock_ttl: Duration,
    /// For Clusters that are not enrolled yet.
    pub naming: Naming,
    /// The join token of each level whose kubeconfigs come from a join of their own.
    pub levels: BTreeMap<Level, String>,
    pub limits: GrantLimits,
}

/// For each namespace.
#[derive(Clone, Copy, Debug)]
pub struct GrantLimits {
    pub grants: usize,
    /// Those that have not expired, locked or not.
    pub certificates: usize,
    pub joins_per_minute: usize,
}

impl GrantLimits {
    /// Grants past the limit are told so, up to this many. Each costs a Secret and time in every pass.
    pub fn answered(self) -> usize {
        self.grants + 100
    }
}

#[derive(Clone, Debug)]
pub struct AgentSettings {
    pub allowed_roles: AgentRoles,
    pub join: AgentJoin,
    pub installer: Installer,
    pub chart_repo: String,
    pub chart_version: Option<String>,
    /// In the workload cluster.
    pub namespace: String,
    /// A mapping.
    pub fleet_values: serde_json::Value,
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

    /// Whether every Cluster needs this kind. Only one that falls back to a secret token needs the other.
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

    /// Whether the Cluster's own labels put it in scope. Its namespace's must too.
    pub fn selects(&self, cluster: &Cluster) -> bool {
        !cluster.is_ignored && cluster.passes(self.watch_filter.as_deref())
    }

    /// The value of `berth.dev/shard` on what this instance makes.
    pub fn shard(&self) -> Option<&str> {
        self.watch_filter
            .as_deref()
            .filter(|_| !self.peers.is_empty())
    }

    /// Whether the Cluster has this shard's label, in scope or not.
    pub fn is_shard_of(&self, cluster: &Cluster) -> bool {
        self.shard().is_some() && cluster.passes(self.shard())
    }

    /// Takes a Cluster's watch filter, or an object's shard.
    pub fn is_peer(&self, label: Option<&str>) -> bool {
        label.is_some_and(|label| self.peers.iter().any(|peer| peer == label))
    }

    /// A label selector. It lets through what has no such label, as objects of earlier releases do.
    pub fn without_peers(&self, label: &str) -> Option<String> {
        // The flag's parser has made sure that each is a label's value.
        self.shard()
            .map(|_| format!("{label} notin ({})", self.peers.join(",")))
    }

    pub fn is_anothers(&self, stored: &Stored) -> bool {
        (stored.instance()).is_some_and(|instance| !self.is_own_instance(instance))
    }

    /// The value of `berth.dev/instance` on what this installation makes.
    pub fn instance(&self) -> String {
        format!(
            "{}/{}",
            self.layout.namespace,
            self.watch_filter.as_deref().unwrap_or_default()
        )
    }

    /// Another installation may have shards of the same names, so the namespace must match too.
    pub fn is_peers_instance(&self, instance: &str) -> bool {
        instance.split_once('/').is_some_and(|(namespace, filter)| {
            *namespace == *self.layout.namespace && self.is_peer(Some(filter))
        })
    }

    /// Only instances that all have a filter can share a fleet. So if `instance` has no filter, or
    /// we have none, the object is this installation's, from before its filter was changed.
    pub fn is_own_instance(&self, instance: &str) -> bool {
        instance.split_once('/').is_some_and(|(namespace, filter)| {
            *namespace == *self.layout.namespace
                && (filter.is_empty()
                    || self.watch_filter.as_deref().is_none_or(|own| own == filter))
        })
    }
}
