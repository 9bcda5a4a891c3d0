//! How the stand-in is set up. All of it can change while it runs.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use chrono::TimeDelta;

use super::{Access, BotToken, SERVER_VERSION};

/// The role that identities have by default. It has the rights that berth needs with tbot.
pub const BOT_ROLE: &str = "berth";

/// What a Teleport role may allow. Watching and listing `kube_server` is allowed to every role.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    ReadTokens,
    ListTokens,
    CreateTokens,
    DeleteTokens,
    UpdateTokens,
    CreateLocks,
    UpdateLocks,
    ReadLocks,
    ListLocks,
    /// `delete` on `kube_server`.
    DeleteAgents,
    /// `kubernetes_labels`. Without it, lists of agents are silently empty.
    SeeClusters,
    /// `kubernetes_groups`.
    EnterClusters,
}

impl Right {
    /// All that enrolling a cluster needs.
    pub const ALL: [Self; 6] = [
        Self::ReadTokens,
        Self::ListTokens,
        Self::CreateTokens,
        Self::DeleteTokens,
        Self::SeeClusters,
        Self::EnterClusters,
    ];

    /// What revoking a kubeconfig and evicting an agent need.
    pub const FOR_LOCKS: [Self; 5] = [
        Self::CreateLocks,
        Self::UpdateLocks,
        Self::ReadLocks,
        Self::ListLocks,
        Self::DeleteAgents,
    ];
}

/// What the proxy makes of a call to `teleport.join.v1.JoinService`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinService {
    Served,
    /// As shortly before 18.5.0: the service is there, but not for the join method `kubernetes`.
    WithoutKubernetes,
    /// As in version 17.
    Absent,
}

/// What the proxy makes of a join over HTTPS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HttpsJoin {
    Served,
    /// An administrator has switched the legacy joins off.
    SwitchedOff,
    /// As is planned for version 20.
    Removed,
}

/// One way to differ from what berth assumes of Teleport, for `berth check --deep` to find.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Defect {
    NoWebSocket,
    TokenLosesExpiry,
    CreateOverwrites,
    TokensUnlisted,
    TokensUnwatched,
    AgentsUnwatched,
    AbsentTokenIsInvalid,
    NoKubernetesTokens,
    AbsentAgentIsInvalid,
    LockLosesLabels,
    MintsForAnyName,
    IgnoresLifetime,
    AuthTakesKubeconfigs,
    IgnoresPin,
    OneInstance,
    AnyTokenJoins,
    IgnoresLocks,
    LocksEveryone,
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// The `host:port` that the proxy advertises: its own, unless something stands in front.
    pub public_addr: String,
    pub version: String,
    /// The target of Teleport's own updates. Without one, the proxy advertises its own version.
    pub agent_version: Option<String>,
    /// When off, Kubernetes is served on a port of its own, and only there.
    pub tls_routing: bool,
    /// When off, `/webapi/find` and `/webapi/ping` answer 404.
    pub find: bool,
    /// What `/webapi/find` says: `oss`, `community` or `ent`. Older servers say nothing.
    pub edition: Option<&'static str>,
    /// Models a layer-4 front end that routes by host name: other names are cut off.
    pub required_sni: Option<String>,
    /// Whether the layer-7 balancer meets an unknown ALPN value with an alert, or ignores it.
    pub balancer_rejects_alpn: bool,
    pub websocket_ping_interval: Duration,
    pub roles: HashMap<String, Vec<Right>>,
    /// By role. One without an entry has every cluster, and the rights of an administrator in it.
    pub access: HashMap<String, Access>,
    /// The roles of each bot.
    pub bots: HashMap<String, Vec<String>>,
    pub bot_tokens: HashMap<String, BotToken>,
    /// When off, a lock cannot target a bot instance or a join token, as before 17.7.5 and 18.1.0.
    pub locks_instances: bool,
    pub join_service: JoinService,
    pub https_join: HttpsJoin,
    /// The bots' `max_session_ttl`: no identity that a join gives lives longer.
    pub max_bot_ttl: TimeDelta,
    /// The cluster-wide `require_session_mfa`.
    pub requires_session_mfa: bool,
    /// Device Trust in the mode `required`, for the whole Teleport cluster.
    pub requires_trusted_device: bool,
    /// Whether the clusters are GKE Autopilot's, where nobody may impersonate `system:masters`.
    pub is_autopilot: bool,
    /// When off, ListLocks is Unimplemented, as on older servers.
    pub paged_locks: bool,
    /// How many joins over HTTPS pass at once, before the limit of 120 a minute bites.
    pub join_burst: u32,
    /// The roles' `max_session_ttl`: no reissued certificate lives longer.
    pub max_ttl: TimeDelta,
    pub page_size: usize,
    /// When off, ListProvisionTokens is Unimplemented, as on older servers.
    pub paged_tokens: bool,
    /// How long ListProvisionTokens, which reads a cache, misses a new token.
    pub list_lag: Duration,
    /// How long every call waits before it is served.
    pub delay: Duration,
    pub defect: Option<Defect>,
}

impl Settings {
    pub(super) fn new(public_addr: String) -> Self {
        Self {
            public_addr,
            version: SERVER_VERSION.into(),
            agent_version: None,
            tls_routing: true,
            find: true,
            edition: Some("community"),
            required_sni: None,
            balancer_rejects_alpn: false,
            websocket_ping_interval: Duration::from_secs(30),
            roles: HashMap::from([(
                BOT_ROLE.into(),
                [&Right::ALL[..], &Right::FOR_LOCKS].concat(),
            )]),
            access: HashMap::new(),
            bots: HashMap::new(),
            bot_tokens: HashMap::new(),
            locks_instances: true,
            join_service: JoinService::Served,
            https_join: HttpsJoin::Served,
            max_bot_ttl: TimeDelta::hours(12),
            requires_session_mfa: false,
            requires_trusted_device: false,
            is_autopilot: false,
            paged_locks: true,
            join_burst: 480,
            max_ttl: TimeDelta::hours(30),
            page_size: 1000,
            paged_tokens: true,
            list_lag: Duration::ZERO,
            delay: Duration::ZERO,
            defect: None,
        }
    }

    pub(super) fn public_host(&self) -> &str {
        self.public_addr
            .rsplit_once(':')
            .map_or(&self.public_addr, |(host, _)| host)
    }

    /// Those of `roles` that apply to a cluster with these labels.
    pub(super) fn covering(
        &self,
        roles: &[String],
        labels: &BTreeMap<String, String>,
    ) -> Vec<String> {
        let covers = |role: &&String| {
            self.access
                .get(*role)
                .is_none_or(|access| access.covers(labels))
        };
        roles.iter().filter(covers).cloned().collect()
    }

    pub(super) fn allows(&self, roles: &[String], right: Right) -> bool {
        roles
            .iter()
            .filter_map(|role| self.roles.get(role))
            .any(|rights| rights.contains(&right))
    }
}
