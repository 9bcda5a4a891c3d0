//! The objects that berth keeps for a Cluster, and the options that each comes with.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::{
    kind::Kind,
    names::{self, Key, Layout, Naming},
};

/// The `berth.dev/role` of a grant's Secret.
pub const GRANT_ROLE: &str = "grant";

/// What one of our objects is for. Each Cluster has at most one of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Role {
    Kubeconfig,
    Access,
    Ledger,
    NodeToken,
    AgentConfig,
    AgentToken,
    TbotConfig,
    TbotOutput,
    FluxExport,
    ArgoExport,
    AgentDefaults,
    HelmRepository,
    HelmRelease,
    JoinManifests,
    ResourceSet,
    HelmChartProxy,
    ViewerManifests,
    ViewerResourceSet,
    /// The Secret of a KubeconfigGrant. Not in [`Role::ALL`], since a Cluster may have many.
    Grant(GrantId),
}

/// Tells the grants of one Cluster apart. Short, since every Cluster's memory holds many roles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct GrantId([u8; 6]);

impl GrantId {
    pub fn of(uid: &str) -> Self {
        let [_, _, id @ ..] = BuildHasherDefault::<DefaultHasher>::new()
            .hash_one(uid)
            .to_be_bytes();
        Self(id)
    }
}

/// Where kubeconfigs come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Source {
    Direct,
    Tbot,
}

/// Whom the kubeconfig is copied for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Export {
    Flux,
    Argocd,
}

/// What installs the agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Installer {
    None,
    Flux,
    Caaph,
}

/// How the agent proves itself to Teleport.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum AgentJoin {
    /// With no secret where berth installs the agent and knows the cluster's signing key, and otherwise with a secret token
    Auto,
    /// With a secret token
    Token,
    /// With its ServiceAccount's token, which its own cluster has signed
    Kubernetes,
}

impl Role {
    pub const ALL: [Self; 18] = [
        Self::Kubeconfig,
        Self::Access,
        Self::Ledger,
        Self::NodeToken,
        Self::AgentConfig,
        Self::AgentToken,
        Self::TbotConfig,
        Self::TbotOutput,
        Self::FluxExport,
        Self::ArgoExport,
        Self::AgentDefaults,
        Self::HelmRepository,
        Self::HelmRelease,
        Self::JoinManifests,
        Self::ResourceSet,
        Self::HelmChartProxy,
        Self::ViewerManifests,
        Self::ViewerResourceSet,
    ];

    /// What takes the binding of the level `viewer` to the workload cluster, with any installer.
    pub const VIEWER: [Self; 2] = [Self::ViewerManifests, Self::ViewerResourceSet];

    /// The value of `berth.dev/role`. A ClusterAccess has none: its kind identifies it.
    pub fn label(self) -> Option<&'static str> {
        match self {
            Self::Access => None,
            Self::Kubeconfig => Some("kubeconfig"),
            Self::Ledger => Some("ledger"),
            Self::NodeToken => Some("node-token"),
            Self::AgentConfig => Some("agent-config"),
            Self::AgentToken => Some("agent-token"),
            Self::TbotConfig => Some("tbot-config"),
            Self::TbotOutput => Some("tbot-output"),
            Self::FluxExport | Self::ArgoExport => Some("export"),
            Self::AgentDefaults => Some("agent-defaults"),
            Self::HelmRepository => Some("agent-source"),
            Self::HelmRelease | Self::HelmChartProxy => Some("agent-release"),
            Self::JoinManifests | Self::ResourceSet => Some("agent-join"),
            Self::ViewerManifests | Self::ViewerResourceSet => Some("viewer-binding"),
            Self::Grant(_) => Some(GRANT_ROLE),
        }
    }

    pub fn kind(self) -> Kind {
        match self {
            Self::Access => Kind::ClusterAccess,
            Self::AgentConfig | Self::AgentDefaults | Self::TbotConfig => Kind::ConfigMap,
            Self::HelmRepository => Kind::HelmRepository,
            Self::HelmRelease => Kind::HelmRelease,
            Self::HelmChartProxy => Kind::HelmChartProxy,
            Self::ResourceSet | Self::ViewerResourceSet => Kind::ClusterResourceSet,
            _ => Kind::Secret,
        }
    }

    /// Whether it is in the Cluster's namespace, and so writable by its tenant.
    pub fn is_beside_cluster(self) -> bool {
        !matches!(
            self,
            Self::Kubeconfig
                | Self::Ledger
                | Self::TbotConfig
                | Self::TbotOutput
                | Self::ArgoExport
        )
    }

    /// Deleting a release uninstalls the agent, so no release has an owner. The garbage collector and
    /// `clusterctl move` would otherwise uninstall the agent of a cluster that still runs.
    pub fn is_owned_by_cluster(self) -> bool {
        self.is_beside_cluster() && !matches!(self, Self::HelmRelease | Self::HelmChartProxy)
    }

    pub fn is_export(self) -> bool {
        matches!(self, Self::FluxExport | Self::ArgoExport)
    }

    /// Whether it is a Secret for users, with the label `berth.dev/state`.
    pub fn has_state(self) -> bool {
        matches!(self, Self::Kubeconfig | Self::Grant(_))
    }

    /// Whether machines or the agent read a join token from it.
    pub fn holds_token(self) -> bool {
        matches!(
            self,
            Self::NodeToken | Self::AgentConfig | Self::AgentToken | Self::JoinManifests
        )
    }

    /// Where a Cluster's object of this role lives. Only the ledger's name depends on the UID.
    /// A grant names its own Secret, so of that this gives only the namespace.
    pub fn place(self, layout: &Layout, naming: Naming, cluster: &Key, uid: &str) -> Key {
        let name = &cluster.name;
        let app = &layout.agent_app;
        let stem = || naming.stem(cluster);
        let output = |name: String| Key::new(layout.output_namespace.clone(), name);
        match self {
            Self::Kubeconfig => output(names::kubeconfig_secret(&stem())),
            Self::Access | Self::Grant(_) => cluster.clone(),
            Self::Ledger => Key::new(layout.namespace.clone(), names::ledger(uid)),
            Self::NodeToken => cluster.sibling(format!("{name}-teleport-join-token")),
            Self::AgentConfig => cluster.sibling(format!("{name}-{app}-config")),
            Self::AgentToken => cluster.sibling(format!("{name}-{app}-token")),
            Self::TbotConfig => output(names::tbot_config(&stem())),
            Self::TbotOutput => output(names::kubeconfig_secret(&names::staging_output(&stem()))),
            Self::FluxExport => cluster.sibling(format!("{name}-teleport-access")),
            Self::ArgoExport => {
                Key::new(layout.argocd_namespace.clone(), format!("berth-{}", stem()))
            }
            Self::AgentDefaults => cluster.sibling(format!("{name}-{app}-defaults")),
            Self::HelmRepository | Self::HelmRelease | Self::HelmChartProxy => {
                names::agent_release(layout, cluster)
            }
            Self::ViewerManifests | Self::ViewerResourceSet => {
                cluster.sibling(format!("{name}-teleport-viewer"))
            }
            Self::JoinManifests | Self::ResourceSet => {
                cluster.sibling(format!("{name}-teleport-join"))
            }
        }
    }
}

impl Source {
    pub fn label(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Tbot => "tbot",
        }
    }

    pub fn roles(self) -> &'static [Role] {
        match self {
            Self::Direct => &[],
            Self::Tbot => &[Role::TbotConfig, Role::TbotOutput],
        }
    }
}

impl Export {
    pub const ALL: [Self; 2] = [Self::Flux, Self::Argocd];

    pub fn role(self) -> Role {
        match self {
            Self::Flux => Role::FluxExport,
            Self::Argocd => Role::ArgoExport,
        }
    }
}

impl Installer {
    pub const ALL: [Self; 2] = [Self::Flux, Self::Caaph];

    /// The objects that berth creates for this installer. The last is the release.
    pub fn roles(self) -> &'static [Role] {
        match self {
            Self::None => &[],
            Self::Flux => &[Role::AgentDefaults, Role::HelmRepository, Role::HelmRelease],
            Self::Caaph => &[Role::JoinManifests, Role::ResourceSet, Role::HelmChartProxy],
        }
    }

    /// The custom resources among them.
    pub fn kinds(self) -> impl Iterator<Item = Kind> {
        let kinds = self.roles().iter().map(|role| role.kind());
        kinds.filter(|kind| kind.is_installer_kind())
    }
}
