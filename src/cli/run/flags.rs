//! The operator's flags, and the options that they stand for.

use std::{collections::BTreeSet, env, path::PathBuf, time::Duration};

use clap::{ArgAction, error::ErrorKind};
use tracing::Level;

use super::{
    access,
    agent::{self, AGENTS},
};
use crate::{
    api::{Export, LabelPattern, Layout, Naming, Source},
    cli::value::{at_least, given, image_tag, label_value, name, namespace, server_name},
    controller::{IdentitySource, Options},
    input::{address::HostPort, duration},
    plan::{Settings, TokenHome, shard::Shard},
    telemetry::{http::BindAddress, logging},
    teleport,
};

const DEFAULT_IDENTITY_SECRET: &str = "identity-output";
const AUTH_PORT: u16 = 3025;
const KUBECONFIG_TTL: &str = "24h";
const TBOT_RESTART_AFTER: &str = "30s";
const ARGOCD_NAMESPACE: &str = "argocd";
const LEASE_DURATION: &str = "12s";

const TELEPORT: &str = "Teleport";
const KUBECONFIGS: &str = "Kubeconfigs";
const PROCESS: &str = "Process";

#[derive(clap::Args)]
#[command(mut_args = switch_with_value)]
pub struct Args {
    /// berth's own namespace, which holds its identity and its Lease [default: $POD_NAMESPACE]
    #[arg(long, env = "BERTH_NAMESPACE", value_parser = namespace)]
    namespace: Option<String>,
    /// Where kubeconfigs and tbot's objects go [default: --namespace]
    #[arg(long, env = "BERTH_OUTPUT_NAMESPACE", value_name = "NAMESPACE", value_parser = namespace)]
    output_namespace: Option<String>,
    /// This cluster's name, which prefixes every cluster's name in Teleport
    #[arg(long, env = "BERTH_MANAGEMENT_CLUSTER", value_name = "NAME", value_parser = name)]
    management_cluster: String,
    /// Where the management cluster's own Cluster is, which gets no prefix
    #[arg(long, env = "BERTH_MANAGEMENT_CLUSTER_NAMESPACE")]
    #[arg(value_name = "NAMESPACE", value_parser = namespace)]
    management_cluster_namespace: Option<String>,
    /// With `namespaced`, each new Cluster gets a name in Teleport that no other cluster ever had. Enrolled Clusters keep their names
    #[arg(long, env = "BERTH_CLUSTER_NAMES", value_name = "SCHEME")]
    #[arg(default_value = "namespaced", ignore_case = true)]
    cluster_names: Naming,

    /// Serve only Clusters whose label cluster.x-k8s.io/watch-filter has this value
    #[arg(long, env = "BERTH_WATCH_FILTER", value_name = "VALUE", value_parser = label_value)]
    watch_filter: Option<String>,
    /// Serve only Clusters whose label berth.dev/shard has this value
    #[arg(long, env = "BERTH_SHARD", value_name = "NAME", value_parser = label_value)]
    shard: Option<String>,
    /// The names of all shards, separated by commas. Each then watches only its own share
    #[arg(long, env = "BERTH_SHARDS", value_name = "NAMES", requires = "shard")]
    #[arg(value_delimiter = ',', value_parser = label_value)]
    shards: Vec<String>,

    /// Serve only Clusters in namespaces that match this label selector
    #[arg(long, env = "BERTH_NAMESPACE_SELECTOR", value_name = "SELECTOR")]
    namespace_selector: Option<String>,
    /// Take over the objects of giantswarm/teleport-operator, which must be stopped
    #[arg(long, env = "BERTH_ADOPT", default_value_t = false)]
    adopt: bool,
    /// Print what would be done, change nothing, and exit
    #[arg(long, env = "BERTH_DRY_RUN", default_value_t = false)]
    pub(super) dry_run: bool,

    /// The Teleport proxy
    #[arg(help_heading = TELEPORT, long, env = "BERTH_PROXY_ADDR", value_name = "HOST:PORT")]
    proxy_addr: HostPort,
    /// Dial Teleport's Auth service here, and not through the proxy
    #[arg(help_heading = TELEPORT, long, env = "BERTH_AUTH_ADDR")]
    #[arg(value_name = "HOST:PORT", value_parser = |text: &str| HostPort::parse_or_port(text, AUTH_PORT))]
    auth_addr: Option<HostPort>,
    /// The server name to send to Teleport in place of the usual one
    #[arg(help_heading = TELEPORT, long, env = "BERTH_TELEPORT_SNI")]
    #[arg(value_name = "NAME", value_parser = server_name)]
    teleport_sni: Option<String>,
    /// The deadline of each call to Teleport
    #[arg(help_heading = TELEPORT, long, env = "BERTH_TELEPORT_TIMEOUT")]
    #[arg(default_value = "10s", value_name = "DURATION", value_parser = at_least("1ms"))]
    teleport_timeout: Duration,
    /// The Secret whose key `identity` holds berth's Teleport identity [default: identity-output]
    #[arg(help_heading = TELEPORT, long, env = "BERTH_IDENTITY_SECRET")]
    #[arg(value_name = "NAME", value_parser = name)]
    identity_secret: Option<String>,
    /// Read the identity from this file, and not from a Secret
    #[arg(help_heading = TELEPORT, long, env = "BERTH_IDENTITY_FILE")]
    #[arg(value_name = "PATH", conflicts_with = "identity_secret")]
    identity_file: Option<PathBuf>,

    #[command(flatten)]
    access: access::Args,

    /// How long a join token lasts
    #[arg(help_heading = AGENTS, long, env = "BERTH_TOKEN_TTL")]
    #[arg(default_value = "720h", value_name = "DURATION", value_parser = at_least("3s"))]
    token_ttl: Duration,
    /// Give each Cluster a token by which its machines can join as SSH nodes
    #[arg(help_heading = AGENTS, long, env = "BERTH_NODE_TOKEN", default_value_t = false)]
    node_token: bool,

    /// What follows the Cluster's name in that of the agent's HelmRelease or App
    #[arg(help_heading = AGENTS, long, env = "BERTH_AGENT_APP")]
    #[arg(value_name = "NAME", default_value = "teleport-kube-agent", value_parser = name)]
    agent_app: String,
    /// The version of Teleport that agents should run, in place of their chart's
    #[arg(help_heading = AGENTS, long, env = "BERTH_TELEPORT_VERSION")]
    #[arg(value_name = "VERSION", value_parser = image_tag)]
    teleport_version: Option<String>,
    /// Where the agent's token is written
    #[arg(help_heading = AGENTS, long, env = "BERTH_AGENT_TOKEN_IN")]
    #[arg(value_name = "KIND", default_value = "secret", ignore_case = true)]
    agent_token_in: TokenHome,
    /// Add the agent's values to its HelmRelease or App
    #[arg(help_heading = AGENTS, long, env = "BERTH_MANAGE_REFERENCES", default_value_t = true)]
    manage_references: bool,
    #[command(flatten)]
    agent: agent::Args,
    /// A label of the Cluster, or PREFIX/*, to copy to its agent and its Argo CD export; repeatable
    #[arg(help_heading = AGENTS, long, env = "BERTH_COPY_LABEL")]
    #[arg(value_name = "KEY", value_delimiter = ',', value_parser = LabelPattern::to_copy)]
    copy_label: Vec<LabelPattern>,

    /// Where kubeconfigs come from
    #[arg(help_heading = KUBECONFIGS, long, env = "BERTH_CREDENTIALS")]
    #[arg(value_name = "SOURCE", default_value = "direct", ignore_case = true)]
    credentials: Source,
    /// The lifetime to ask for; Teleport may grant less
    #[arg(help_heading = KUBECONFIGS, long, env = "BERTH_KUBECONFIG_TTL")]
    #[arg(default_value = KUBECONFIG_TTL, value_name = "DURATION", value_parser = at_least("1s"))]
    kubeconfig_ttl: Duration,
    /// How long the lock on a revoked kubeconfig outlasts its certificate, to stop connections that stay open
    #[arg(help_heading = KUBECONFIGS, long, env = "BERTH_LOCK_TTL")]
    #[arg(default_value = "720h", value_name = "DURATION", value_parser = at_least("1s"))]
    lock_ttl: Duration,
    /// Restart tbot when an agent has joined and its output stays empty this long
    #[arg(help_heading = KUBECONFIGS, long, env = "BERTH_TBOT_RESTART_AFTER")]
    #[arg(default_value = TBOT_RESTART_AFTER, value_name = "DURATION", value_parser = at_least("1ms"))]
    tbot_restart_after: Duration,
    /// The longest between two requests that test a working kubeconfig
    #[arg(help_heading = KUBECONFIGS, long, env = "BERTH_PROBE_INTERVAL")]
    #[arg(default_value = "10m", value_name = "DURATION", value_parser = at_least("1s"))]
    probe_interval: Duration,
    /// Copy each kubeconfig for these tools too, separated by commas
    #[arg(help_heading = KUBECONFIGS, long, env = "BERTH_EXPORT")]
    #[arg(value_name = "TOOL", value_delimiter = ',', ignore_case = true)]
    export: Vec<Export>,
    /// Where Argo CD's cluster Secrets go
    #[arg(help_heading = KUBECONFIGS, long, env = "BERTH_ARGOCD_NAMESPACE")]
    #[arg(value_name = "NAMESPACE", default_value = ARGOCD_NAMESPACE, value_parser = namespace)]
    argocd_namespace: String,

    /// Work only while holding a Lease, so that other replicas can stand by
    #[arg(help_heading = PROCESS, long, env = "BERTH_LEADER_ELECT", default_value_t = false)]
    leader_elect: bool,
    /// How long a standby waits for a leader that has stopped renewing
    #[arg(help_heading = PROCESS, long, env = "BERTH_LEASE_DURATION")]
    #[arg(default_value = LEASE_DURATION, value_name = "DURATION", value_parser = at_least("1s"))]
    lease_duration: Duration,
    /// How often every Cluster is looked at, as a safety net
    #[arg(help_heading = PROCESS, long, env = "BERTH_RESYNC")]
    #[arg(default_value = "10m", value_name = "DURATION", value_parser = at_least("100ms"))]
    resync: Duration,
    /// The longest that a silent watch goes unnoticed
    #[arg(help_heading = PROCESS, long, env = "BERTH_WATCH_TIMEOUT")]
    #[arg(default_value = "60s", value_name = "DURATION", value_parser = at_least("2s"))]
    watch_timeout: Duration,
    /// The deadline of each request to the API server
    #[arg(help_heading = PROCESS, long, env = "BERTH_REQUEST_TIMEOUT")]
    #[arg(default_value = "10s", value_name = "DURATION", value_parser = at_least("1ms"))]
    request_timeout: Duration,
    /// Where /metrics is served
    #[arg(help_heading = PROCESS, long, env = "BERTH_METRICS_BIND_ADDRESS")]
    #[arg(value_name = "ADDRESS", default_value = ":8080")]
    pub(super) metrics_bind_address: BindAddress,
    /// Where /healthz and /readyz are served
    #[arg(help_heading = PROCESS, long, env = "BERTH_HEALTH_PROBE_BIND_ADDRESS")]
    #[arg(value_name = "ADDRESS", default_value = ":8081")]
    pub(super) health_probe_bind_address: BindAddress,
    /// How logs are written, on stderr
    #[arg(help_heading = PROCESS, long, env = "BERTH_LOG_FORMAT")]
    #[arg(value_name = "FORMAT", default_value = "text", ignore_case = true)]
    pub(super) log_format: logging::Format,
    /// One of error, warn, info, debug and trace
    #[arg(help_heading = PROCESS, long, env = "BERTH_LOG_LEVEL")]
    #[arg(value_name = "LEVEL", default_value = "info")]
    pub(super) log_level: Level,
}

impl Args {
    pub fn options(&self) -> Result<Options, clap::Error> {
        let identity_secret = self
            .identity_secret
            .as_deref()
            .unwrap_or(DEFAULT_IDENTITY_SECRET);
        Ok(Options {
            settings: Settings {
                layout: self.layout()?,
                proxy_addr: self.proxy_addr.to_string(),
                source: self.credentials,
                token_ttl: self.token_ttl,
                makes_node_token: self.node_token,
                teleport_version: given(self.teleport_version.as_deref()),
                agent_token_in: self.agent_token_in,
                manage_references: self.manage_references,
                agent: self.agent.settings()?,
                copy_labels: self.copy_label.clone(),
                adopt: self.adopt,
                exports: self.export.clone(),
                watch_filter: self.watch_filter.clone(),
                shard: self.shard()?,
                tbot_restart_after: self.tbot_restart_after,
                probe_interval: self.probe_interval,
                kubeconfig_ttl: self.kubeconfig_ttl,
                lock_ttl: self.lock_ttl,
                naming: self.cluster_names,
                levels: self.access.levels(self.credentials)?,
                limits: self.access.limits(),
            },
            teleport: teleport::Settings {
                proxy_addr: self.proxy_addr.clone(),
                auth_addr: self.auth_addr.clone(),
                sni: self.teleport_sni.clone(),
                timeout: self.teleport_timeout,
                environment: teleport::Environment::from_process(),
            },
            identity: match &self.identity_file {
                Some(path) => IdentitySource::File(path.clone()),
                None => (self.access.identity())
                    .unwrap_or_else(|| IdentitySource::Secret(identity_secret.to_owned())),
            },
            join_rate: self.access.join_rate,
            namespace_selector: given(self.namespace_selector.as_deref()),
            lease_duration: self.leader_elect.then_some(self.lease_duration),
            resync: self.resync,
            watch_timeout: self.watch_timeout,
            request_timeout: self.request_timeout,
        })
    }

    /// Warnings for flags that were set, but that the other flags leave without effect. Existing
    /// installations run with such flags, so they are not errors.
    pub(super) fn without_effect(&self) -> impl Iterator<Item = &'static str> {
        let is_default = |value: Duration, default| duration::parse(default) == Ok(value);
        let is_direct = self.credentials == Source::Direct;
        [
            (
                !is_direct
                    && self.access.identity().is_none()
                    && !is_default(self.kubeconfig_ttl, KUBECONFIG_TTL),
                "--kubeconfig-ttl has no effect with --credentials=tbot: set the lifetime in tbot",
            ),
            (
                is_direct && !is_default(self.tbot_restart_after, TBOT_RESTART_AFTER),
                "--tbot-restart-after has no effect without --credentials=tbot",
            ),
            (
                !self.export.contains(&Export::Argocd) && self.argocd_namespace != ARGOCD_NAMESPACE,
                "--argocd-namespace has no effect without --export=argocd",
            ),
            (
                !self.leader_elect && !is_default(self.lease_duration, LEASE_DURATION),
                "--lease-duration has no effect without --leader-elect",
            ),
        ]
        .into_iter()
        .filter_map(|(is_idle, warning)| is_idle.then_some(warning))
    }

    fn shard(&self) -> Result<Option<Shard>, clap::Error> {
        let mut peers = BTreeSet::from_iter(self.shards.iter().cloned());
        let has_own = self.shard.as_ref().is_some_and(|own| peers.remove(own));
        if !has_own && !peers.is_empty() {
            let message = "'--shards' must include the value of '--shard'";
            return Err(clap::Error::raw(ErrorKind::ArgumentConflict, message));
        }
        let peers = Vec::from_iter(peers);
        Ok(self.shard.clone().map(|name| Shard::new(name, peers)))
    }

    fn layout(&self) -> Result<Layout, clap::Error> {
        let of_pod = || namespace(&env::var("POD_NAMESPACE").ok()?).ok();
        let own = self.namespace.clone().or_else(of_pod).ok_or_else(|| {
            let message = "give --namespace, or set POD_NAMESPACE to a namespace's name";
            clap::Error::raw(ErrorKind::MissingRequiredArgument, message)
        })?;
        Ok(Layout {
            output_namespace: self.output_namespace.as_deref().unwrap_or(&own).into(),
            namespace: own.into(),
            argocd_namespace: self.argocd_namespace.as_str().into(),
            management_cluster: self.management_cluster.clone(),
            management_cluster_namespace: self.management_cluster_namespace.clone(),
            agent_app: self.agent_app.clone(),
        })
    }
}

/// Lets every switch be written `--flag`, `--flag=true` or `--flag=false`.
fn switch_with_value(flag: clap::Arg) -> clap::Arg {
    if !matches!(flag.get_action(), ArgAction::SetTrue) {
        return flag;
    }
    flag.action(ArgAction::Set)
        .num_args(0..=1)
        .require_equals(true)
        .default_missing_value("true")
        .value_name("BOOL")
        .value_parser(clap::builder::BoolishValueParser::new())
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::cli::{Cli, Command, one_line};

    fn options(flags: &str) -> Result<Options, String> {
        let line = format!(
            "berth run --namespace=ops --management-cluster=mc --proxy-addr=t.example {flags}"
        );
        let cli = Cli::try_parse_from(line.split_whitespace()).map_err(|usage| one_line(&usage))?;
        let Command::Run(args) = cli.command else {
            panic!("not the command asked for");
        };
        args.options().map_err(|usage| one_line(&usage))
    }

    #[test]
    fn three_flags_are_enough() {
        let Options {
            settings,
            lease_duration,
            ..
        } = options("").unwrap();
        assert_eq!(&*settings.layout.output_namespace, "ops");
        assert_eq!(settings.proxy_addr, "t.example:443");
        assert!(settings.manage_references && !settings.adopt);
        assert_eq!(lease_duration, None);
    }

    #[test]
    fn switches_take_a_value_or_none() {
        let options = options("--leader-elect --adopt=true --manage-references=false").unwrap();
        assert_eq!(options.lease_duration, Some(Duration::from_secs(12)));
        assert!(options.settings.adopt && !options.settings.manage_references);
    }

    #[test]
    fn a_version_may_start_with_v() {
        let flags = "--install-agent=Flux --agent-chart-version=v18.7.6 --teleport-version=v18.7.7";
        let settings = options(flags).unwrap().settings;
        assert_eq!(settings.agent.chart_version.unwrap(), "18.7.6");
        assert_eq!(settings.teleport_version.unwrap(), "18.7.7");
    }

    #[test]
    fn exports_are_a_list_or_repeated() {
        for flags in ["--export=flux,argocd", "--export flux --export ArgoCD"] {
            let exports = options(flags).unwrap().settings.exports;
            assert_eq!(exports, [Export::Flux, Export::Argocd]);
        }
    }

    #[test]
    fn a_bad_flag_is_named_with_its_fault() {
        for (flags, fault) in [
            ("--token-ttl=2s", "at least 3s"),
            ("--resync=30d", "a day is 24h"),
            ("--output-namespace=Ops", "lower-case"),
            ("--watch-filter=a,b", "at most 63"),
            ("--shards=a,b --shard=c", "must include"),
            ("--shards=a,(b --shard=a", "at most 63"),
            ("--agent-roles=app", "expected kube"),
            ("--agent-roles=kube,auth", "expected kube"),
            (
                "--agent-chart-repo=charts.example.com",
                "https:// or oci://",
            ),
            (
                "--agent-chart-repo=https://me:pw@example.com",
                "no password",
            ),
            ("--agent-chart-source=a/b/c", "lower-case"),
            (
                "--agent-chart-source=teleport",
                "needs --install-agent=flux",
            ),
            ("--agent-chart-secret=login --install-agent=caaph", "oci://"),
            ("--agent-chart-version=18.x", "one version"),
            ("--agent-chart-version=18.7.6", "add --install-agent"),
            ("--agent-namespace=other", "add --install-agent"),
            (
                "--agent-values=/absent --install-agent=flux",
                "No such file",
            ),
            ("--teleport-version=>=18", "image tag"),
            ("--copy-label=*", "a prefix and /*"),
            ("--copy-label=berth.dev/*", "never copied"),
            ("--copy-label=teleport.dev/origin", "never copied"),
            ("--copy-label=app.kubernetes.io/instance", "never copied"),
            ("--copy-label=kustomize.toolkit.fluxcd.io/*", "never copied"),
            ("--export=helm", "flux, argocd"),
            ("--metrics-bind-address=8080", ":PORT"),
            (
                "--identity-file=a --identity-secret=b",
                "cannot be used with",
            ),
        ] {
            let error = options(flags).err().unwrap();
            let flag = flags.split('=').next().unwrap();
            assert!(error.contains(flag) && error.contains(fault), "{error}");
        }
    }
}
