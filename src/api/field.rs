//! Every label, annotation and data key that we read or write on our objects.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Section {
    Labels,
    Annotations,
    Data,
    /// The whole `spec` of an installer's object, as JSON.
    Spec,
}

macro_rules! fields {
    ($($section:ident { $($(#[$doc:meta])* $field:ident = $key:literal,)* })*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Field { $($($(#[$doc])* $field,)*)* }

        impl Field {
            /// Indexed by discriminant.
            pub const ALL: &[Self] = &[$($(Self::$field,)*)*];

            pub fn section(self) -> Section {
                match self { $($(Self::$field => Section::$section,)*)* }
            }

            pub fn key(self) -> &'static str {
                match self { $($(Self::$field => $key,)*)* }
            }

            pub fn find(section: Section, key: &str) -> Option<Self> {
                match (section, key) {
                    $($((Section::$section, $key) => Some(Self::$field),)*)*
                    _ => None,
                }
            }
        }
    };
}

fields! {
    Labels {
        Role = "berth.dev/role",
        ClusterName = "berth.dev/cluster-name",
        ClusterNamespace = "berth.dev/cluster-namespace",
        ClusterUid = "berth.dev/cluster-uid",
        GrantUid = "berth.dev/grant-uid",
        State = "berth.dev/state",
        /// With `--shard`, so that the other shards need not watch the object.
        Shard = "berth.dev/shard",
        FluxWatch = "reconcile.fluxcd.io/watch",
        ArgoSecretType = "argocd.argoproj.io/secret-type",
        /// Only ever read: setting it on a Secret that tbot writes makes tbot crash.
        ManagedBy = "app.kubernetes.io/managed-by",
    }
    Annotations {
        /// The Cluster as `namespace/name`, which identifies the owner if the labels are lost.
        Cluster = "berth.dev/cluster",
        /// The installation that manages the object, as its namespace, a slash, and its
        /// shard or watch filter.
        Instance = "berth.dev/instance",
        /// The name of the KubeconfigGrant that a Secret is for.
        Grant = "berth.dev/grant",
        /// The data key of a grant's kubeconfig. `Fields` holds it as `Kubeconfig` all the same.
        DataKey = "berth.dev/key",
        /// Present if the kubeconfig is stored in the format `files`.
        Format = "berth.dev/format",
        /// On a ledger, asks for all of its certificates to be locked. Removed once that is recorded.
        Revoke = "berth.dev/revoke",
        ExpiresAt = "berth.dev/expires-at",
        Reason = "berth.dev/reason",
        IssuedAt = "berth.dev/issued-at",
        /// A digest of the CAs, roles and address that the kubeconfig was issued for.
        IssuedFor = "berth.dev/issued-for",
        /// A digest of the `berth.dev/renew` value that the kubeconfig was issued for.
        Renewal = "berth.dev/renewal",
        /// A digest of the kubeconfig, which shows when someone else has replaced it.
        Checksum = "berth.dev/checksum",
        /// Present while the old operator's tbot output still writes the kubeconfig.
        Adopted = "berth.dev/adopted",
        /// The chart version that a release of ours stays at.
        ChartVersion = "berth.dev/chart-version",
        /// The edition that Teleport last reported.
        Edition = "berth.dev/edition",
        /// The `teleportVersionOverride` that the old operator had given the agent.
        AdoptedVersion = "berth.dev/adopted-version",
        /// A digest of the user values.
        UserValues = "berth.dev/user-values",
        /// The Cluster's UID when it last had user values.
        UserValuesOf = "berth.dev/user-values-of",
        /// On Argo CD's Secret, from an interruption of access until Argo CD is told to look again.
        Interrupted = "berth.dev/interrupted",
        /// On Argo CD's Secret, the project that came from the namespace's label and goes with it.
        LabelledProject = "berth.dev/argocd-project",
        /// A later time than that of its last look makes Argo CD list and watch the cluster anew.
        ArgoRefresh = "argocd.argoproj.io/refresh",
        /// A digest of the chart version and the values that a release of ours is to install.
        Configuration = "berth.dev/configuration",
        /// When that digest last changed. A release that still has its first one lacks this.
        ChangedAt = "berth.dev/changed-at",
        /// A new value makes Flux reconcile the object at once.
        FluxRequest = "reconcile.fluxcd.io/requestedAt",
        /// The keys of the labels that came from the Cluster or the grant, separated by commas.
        /// In `Fields` it is a JSON object, which has their values too.
        CopiedLabels = "berth.dev/copied-labels",
    }
    Data {
        Kubeconfig = "kubeconfig.yaml",
        Ledger = "ledger.json",
        JoinToken = "joinToken",
        Values = "values",
        Manifests = "manifests.yaml",
        FluxKubeconfig = "value",
        ArgoName = "name",
        ArgoServer = "server",
        ArgoConfig = "config",
        ArgoProject = "project",
        ArgoShard = "shard",
        ArgoNamespaces = "namespaces",
        ArgoClusterResources = "clusterResources",
        TbotWriteTest = ".write-test",
        TbotIdentity = "identity",
        TbotKey = "key",
        TbotPublicKey = "key.pub",
        TbotSshCertificate = "key-cert.pub",
        TbotTlsCertificate = "tlscert",
        TbotHostCa = "teleport-host-ca.crt",
        TbotUserCa = "teleport-user-ca.crt",
        TbotDatabaseCa = "teleport-database-ca.crt",
    }
    Spec {
        Spec = "spec",
    }
}

impl Field {
    pub fn holds_key(self, value: &[u8]) -> bool {
        match self {
            Self::Kubeconfig | Self::FluxKubeconfig => true,
            // Argo CD's Secret keeps its `config` when the credentials are taken out of it.
            Self::ArgoConfig => serde_json::from_slice::<serde_json::Value>(value)
                .is_ok_and(|config| config["tlsClientConfig"].get("keyData").is_some()),
            _ => false,
        }
    }

    /// The keys that tbot writes beside the kubeconfig. Only their presence is cached.
    pub fn is_tbot_extra(self) -> bool {
        (Self::TbotWriteTest..=Self::TbotDatabaseCa).contains(&self)
    }
}
