//! What the chart makes of its values.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use serde_json::{Value, json};
use testbed::process::{Scratch, run};

use super::{CHART, Helm, Manifest};

/// Each flag of `berth run`, with its default if it has one.
async fn flags_in_help() -> BTreeMap<String, Option<String>> {
    let mut berth = Command::new(env!("CARGO_BIN_EXE_berth"));
    let help = run(berth.env_clear().args(["run", "--help"])).await;
    let mut flags = Vec::new();
    for line in help.unwrap().success().lines() {
        // Descriptions are indented further than flags.
        if line.starts_with("  -") || line.starts_with("      --") {
            let from_flag = &line[line.find("--").unwrap()..];
            let flag = from_flag.split([' ', '[', '=']).next().unwrap();
            flags.push((flag.to_owned(), None));
        }
        if let Some((_, rest)) = line.split_once("[default: ") {
            flags.last_mut().unwrap().1 = rest.split(']').next().map(String::from);
        }
    }
    // A pod talks to its own cluster.
    flags.retain(|(flag, _)| !["--help", "--kubeconfig", "--context"].contains(&flag.as_str()));
    flags.into_iter().collect()
}

/// `berth run` must get past these flags, as far as looking for a kubeconfig.
pub(super) async fn assert_berth_takes(flags: BTreeMap<String, String>) {
    let home = Scratch::new().unwrap();
    let mut berth = Command::new(env!("CARGO_BIN_EXE_berth"));
    berth
        .env_clear()
        .env("HOME", home.path())
        .arg("run")
        .args(flags.iter().map(|(flag, value)| format!("{flag}={value}")));
    let output = run(&mut berth).await.unwrap();
    assert!(output.stderr.contains("found no kubeconfig"), "{output:?}");
}

#[tokio::test]
async fn the_chart_passes_lint() {
    let args = ["lint", "--strict", CHART];
    Helm::offline()
        .with_values(&args, json!({}))
        .await
        .success();
}

#[tokio::test]
async fn every_flag_can_be_set() {
    // A value, what to set it to, and the flag that must then have that.
    let settings = [
        "teleport.proxyAddr proxy:3080 --proxy-addr",
        "teleport.managementClusterName mc --management-cluster",
        "teleport.managementClusterNamespace own --management-cluster-namespace",
        "teleport.authAddr auth:3025 --auth-addr",
        "teleport.sni sni.example.com --teleport-sni",
        "teleport.timeout 1s --teleport-timeout",
        "teleport.tokenTTL 1h30m --token-ttl",
        "outputNamespace out --output-namespace",
        "clusterNames global --cluster-names",
        "grants.maxPerNamespace 1000 --max-grants",
        "grants.maxCertificates 2000 --max-grant-certificates",
        "grants.maxJoinsPerMinute 1 --max-grant-joins",
        "credentials.source tbot --credentials",
        "credentials.kubeconfigTTL 2h --kubeconfig-ttl",
        "credentials.tbotRestartAfter 3s --tbot-restart-after",
        "credentials.lockTTL 48h --lock-ttl",
        "identity.joinToken mine --join-token",
        "identity.joinJWTFile /jwt --join-jwt-file",
        "identity.joinRate 60000 --join-rate",
        "agent.install caaph --install-agent",
        "agent.chart.repo oci://example.com/charts --agent-chart-repo",
        "agent.chart.version 18.7.5 --agent-chart-version",
        "agent.chart.secret login --agent-chart-secret",
        "agent.namespace agents --agent-namespace",
        "agent.roles[0] kube --agent-roles",
        "copyLabels[0] team --copy-label",
        "agent.app agent --agent-app",
        "agent.teleportVersion 18.7.6 --teleport-version",
        "agent.join kubernetes --agent-join",
        "agent.nodeToken true --node-token",
        "agent.tokenIn configmap --agent-token-in",
        "agent.manageReferences false --manage-references",
        "export.to[0] flux --export",
        "export.argocdNamespace gitops --argocd-namespace",
        "watchFilter shard --watch-filter",
        "namespaceSelector team=a --namespace-selector",
        "adopt true --adopt",
        "dryRun true --dry-run",
        "credentials.probeInterval 7m --probe-interval",
        "timing.resync 4m --resync",
        "timing.watchTimeout 5s --watch-timeout",
        "timing.requestTimeout 6s --request-timeout",
        "timing.leaseDuration 7s --lease-duration",
        "log.format text --log-format",
        "log.level debug --log-level",
    ]
    .map(|setting| <[&str; 3]>::try_from(Vec::from_iter(setting.split(' '))).unwrap());
    let set = settings.map(|[path, value, _]| format!("{path}={value}"));
    let set = format!("--set={}", set.join(","));
    let args = ["template", "berth", CHART, "--namespace=elsewhere", &set];
    let rest = json!({
        "ports": {"metrics": 1, "probes": 2},
        "agent": {"values": {"replicas": 2}},
    });
    let rendered = Helm::offline().with_values(&args, rest).await.success();
    let flags = Manifest::parse(&rendered).flags();

    for [path, value, flag] in settings {
        assert_eq!(flags[flag], value, "{path}");
    }
    assert_eq!(flags["--namespace"], "elsewhere");
    assert_eq!(flags["--metrics-bind-address"], ":1");
    assert_eq!(flags["--health-probe-bind-address"], ":2");

    let mut settable: BTreeSet<_> = flags.into_keys().collect();
    // These do not go together with the values above.
    let others = [
        "--identity-secret",
        "--identity-file",
        "--shard",
        "--shards",
        "--agent-chart-source",
    ];
    for flag in others {
        assert!(settable.insert(flag.into()));
    }
    assert_eq!(settable, flags_in_help().await.into_keys().collect());
}

#[tokio::test]
async fn the_defaults_are_berths_own_but_for_its_join_leader_election_and_json_logs() {
    let defaults = flags_in_help().await;
    let mut changed = Manifest::render(json!({})).await.flags();
    assert_berth_takes(changed.clone()).await;
    changed.retain(|flag, value| defaults[flag].as_deref().unwrap_or("false") != value);
    let expected = json!({
        "--namespace": "berth",
        "--output-namespace": "cluster-access",
        "--proxy-addr": "teleport.example.com:443",
        "--management-cluster": "hub",
        "--join-token": "berth-hub",
        "--access-level": "viewer=berth-hub-viewer",
        "--leader-elect": "true",
        "--log-format": "json",
    });
    assert_eq!(json!(changed), expected);
}

#[tokio::test]
async fn the_tenants_role_writes_only_grants_reads_no_secret_and_joins_edit_unless_told_not_to() {
    for (values, label) in [
        (json!({}), json!("true")),
        (json!({"grants": {"aggregateToEdit": false}}), Value::Null),
    ] {
        let manifest = Manifest::render(values).await;
        let role = manifest.get("ClusterRole", "berth:berth-tenant");
        let labels = &role["metadata"]["labels"];
        assert_eq!(labels["rbac.authorization.k8s.io/aggregate-to-edit"], label);
        let rules = role["rules"].as_array().unwrap().iter();
        let writing = rules.filter(|rule| rule["verbs"] != json!(["get", "list", "watch"]));
        let written = Vec::from_iter(writing.map(|rule| rule["resources"].clone()));
        assert_eq!(written, [json!(["kubeconfiggrants"])]);
        assert!(!role["rules"].to_string().contains("secrets"));
    }
}

#[tokio::test]
async fn the_network_policy_lets_out_only_dns_the_api_server_and_teleport() {
    let teleport = json!({"proxyAddr": "[fd00::1]:3080", "authAddr": "auth:3025"});
    let values = json!({"teleport": teleport, "networkPolicy": {"enabled": true}});
    let manifest = Manifest::render(values).await;
    let egress = &manifest.get("NetworkPolicy", "berth")["spec"]["egress"];
    let tcp = [53, 443, 6443, 3024, 3026, 3080, 3025]
        .map(|port| json!({"protocol": "TCP", "port": port}));
    let ports = [&[json!({"protocol": "UDP", "port": 53})][..], &tcp].concat();
    assert_eq!(*egress, json!([{"ports": ports}]));
}

#[test]
fn the_chart_has_the_crates_version() {
    let chart: Value =
        serde_saphyr::from_str(include_str!("../../../charts/berth/Chart.yaml")).unwrap();
    assert_eq!(chart["version"], env!("CARGO_PKG_VERSION"));
    assert_eq!(chart["appVersion"], env!("CARGO_PKG_VERSION"));
}
