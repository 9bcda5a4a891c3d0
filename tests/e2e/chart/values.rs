//! What the chart makes of its values.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use serde_json::{Value, json};
use testbed::process::run;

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
        "clusterNames namespaced --cluster-names",
        "grants.maxPerNamespace 1000 --max-grants",
        "grants.maxCertificates 2000 --max-grant-certificates",
        "grants.maxJoinsPerMinute 1 --max-grant-joins",
        "credentials.source tbot --credentials",
        "credentials.kubeconfigTTL 2h --kubeconfig-ttl",
        "credentials.tbotRestartAfter 3s --tbot-restart-after",
        "identity.file /identity --identity-file",
        "agent.install caaph --install-agent",
        "agent.chart.repo oci://example.com/charts --agent-chart-repo",
        "agent.chart.version 18.7.5 --agent-chart-version",
        "agent.namespace agents --agent-namespace",
        "agent.roles[0] kube --agent-roles",
        "copyLabels[0] team --copy-label",
        "agent.app agent --agent-app",
        "agent.teleportVersion 18.7.6 --teleport-version",
        "agent.join kubernetes --agent-join",
        "agent.nodeToken false --node-token",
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
        "identity": {"tbot": {"enabled": false}},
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
    // These give way to the identity file here, and have tests of their own.
    for flag in [
        "--identity-secret",
        "--join-token",
        "--join-jwt-file",
        "--access-level",
    ] {
        assert!(settable.insert(flag.into()));
    }
    // This one gives way to the watch filter.
    assert!(settable.insert("--shards".into()));
    assert_eq!(settable, flags_in_help().await.into_keys().collect());
}

#[tokio::test]
async fn the_defaults_are_berths_own_but_for_leader_election_and_json_logs() {
    let defaults = flags_in_help().await;
    let mut changed = Manifest::render(json!({})).await.flags();
    changed.retain(|flag, value| defaults[flag].as_deref().unwrap_or("false") != value);
    let expected = json!({
        "--namespace": "berth",
        "--output-namespace": "cluster-access",
        "--proxy-addr": "teleport.example.com:443",
        "--management-cluster": "hub",
        "--leader-elect": "true",
        "--log-format": "json",
    });
    assert_eq!(json!(changed), expected);

    // The chart shows these defaults, and leaves it to berth to apply them.
    let values: Value =
        serde_saphyr::from_str(include_str!("../../../charts/berth/values.yaml")).unwrap();
    for (key, flag) in [
        ("maxPerNamespace", "--max-grants"),
        ("maxCertificates", "--max-grant-certificates"),
        ("maxJoinsPerMinute", "--max-grant-joins"),
    ] {
        assert_eq!(defaults[flag], Some(values["grants"][key].to_string()));
    }
}

#[tokio::test]
async fn a_bad_value_is_refused_by_name() {
    let helm = Helm::offline();
    let reader = json!({"kind": "Group", "name": "ci"});
    let cases = [
        (
            json!({"teleport": {"proxyAddr": ""}}),
            "set teleport.proxyAddr",
        ),
        (
            json!({"teleport": {"teleportClusterName": ""}}),
            "set teleport.teleportClusterName",
        ),
        (
            json!({"teleport": {"managementClusterName": ""}}),
            "set teleport.managementClusterName",
        ),
        (json!({"outputNamspace": "a"}), "outputNamspace"),
        (json!({"identity": {"tbot": {"enable": false}}}), "enable"),
        (json!({"teleport": {"proxyAddr": "https://a"}}), "proxyAddr"),
        (json!({"teleport": {"tokenTTL": "30d"}}), "tokenTTL"),
        (json!({"export": {"to": ["fluxcd"]}}), "argocd"),
        (
            json!({"identity": {"file": "/identity"}}),
            "identity.tbot.enabled",
        ),
        (
            json!({"outputNamespace": "berth", "readers": [reader]}),
            "set outputNamespace",
        ),
        (
            json!({"grants": {"maxJoinsPerMinute": 101}}),
            "maxJoinsPerMinute",
        ),
    ];
    for (values, hint) in cases {
        let output = helm.template(values.clone()).await;
        assert!(!output.status.success(), "{values} is accepted");
        assert!(output.stderr.contains(hint), "{values}: {}", output.stderr);
    }
}

fn tbot_config(manifest: &Manifest) -> Value {
    let text = &manifest.get("ConfigMap", "berth-tbot")["data"]["tbot.yaml"];
    serde_saphyr::from_str(text.as_str().unwrap()).unwrap()
}

#[tokio::test]
async fn tbot_joins_as_its_service_account_and_writes_an_identity_that_may_reissue() {
    let manifest = Manifest::render(json!({})).await;
    let expected = json!({
        "version": "v2",
        "proxy_server": "teleport.example.com:443",
        "onboarding": {"join_method": "kubernetes", "token": "berth"},
        "storage": {"type": "memory"},
        "credential_ttl": "12h",
        "renewal_interval": "20m",
        "diag_addr": ":3001",
        "outputs": [{
            "type": "identity",
            "allow_reissue": true,
            "ssh_config": "off",
            "destination": {"type": "kubernetes_secret", "name": "identity-output"},
        }],
    });
    assert_eq!(tbot_config(&manifest), expected);

    let (pod, tbot) = (
        &manifest.pod("berth-tbot")["spec"],
        manifest.container("berth-tbot"),
    );
    assert_eq!(pod["serviceAccountName"], "berth-tbot");
    let token = &pod["volumes"][1]["projected"]["sources"][0]["serviceAccountToken"];
    assert_eq!(token["audience"], "example");
    let path = |volume: usize, file: &str| {
        let mount = &tbot["volumeMounts"][volume];
        assert_eq!(mount["name"], pod["volumes"][volume]["name"]);
        format!("{}/{file}", mount["mountPath"].as_str().unwrap())
    };
    assert_eq!(tbot["args"], json!(["start", "-c", path(0, "tbot.yaml")]));
    let environment = json!([
        {"name": "POD_NAMESPACE", "value": "berth"},
        {"name": "KUBERNETES_TOKEN_PATH", "value": path(1, token["path"].as_str().unwrap())},
    ]);
    assert_eq!(tbot["env"], environment);
}

#[tokio::test]
async fn the_join_token_from_bootstrap_admits_the_charts_tbot() {
    let mut berth = Command::new(env!("CARGO_BIN_EXE_berth"));
    berth
        .env_clear()
        .args(["bootstrap", "--join-type=in-cluster"]);
    let resources = Manifest::parse(&run(&mut berth).await.unwrap().success());
    let manifest = Manifest::render(json!({})).await;

    let name = &tbot_config(&manifest)["onboarding"]["token"];
    let token = resources.get("token", name.as_str().unwrap());
    let account = manifest.pod("berth-tbot")["spec"]["serviceAccountName"].as_str();
    let admitted = json!([{"service_account": format!("berth:{}", account.unwrap())}]);
    assert_eq!(token["spec"]["kubernetes"]["allow"], admitted);
}

#[tokio::test]
async fn a_changed_tbot_configuration_replaces_its_pod_and_stays_text() {
    let token = "a\"\nstorage: #b";
    let before = Manifest::render(json!({})).await;
    let after = Manifest::render(json!({"identity": {"tbot": {"joinToken": token}}})).await;
    assert_eq!(tbot_config(&after)["onboarding"]["token"], token);
    assert_ne!(before.pod("berth-tbot"), after.pod("berth-tbot"));
    assert_eq!(before.pod("berth"), after.pod("berth"));
}

#[tokio::test]
async fn an_existing_identity_needs_no_tbot() {
    let identity = json!({"secretName": "mine", "tbot": {"enabled": false}});
    let manifest = Manifest::render(json!({"identity": identity})).await;
    assert_eq!(manifest.flags()["--identity-secret"], "mine");
    for kind in ["Deployment", "ServiceAccount", "Role", "ConfigMap"] {
        assert_eq!(manifest.find(kind, "berth-tbot"), None);
    }
}

#[tokio::test]
async fn with_a_join_token_berth_joins_as_its_own_service_account_and_has_no_tbot() {
    let levels = json!({"viewer": "look", "ops": "a\"#b", "removed": null});
    let identity = json!({"joinToken": "mine", "accessLevels": levels});
    let values = json!({"identity": identity, "agent": {"install": "flux"}});
    let manifest = Manifest::render(values).await;
    for object in &manifest.0 {
        assert_ne!(object["metadata"]["name"], "berth-tbot");
    }
    let flags = manifest.flags();
    assert_eq!(flags["--join-token"], "mine");
    assert_eq!(flags.get("--identity-secret"), None);
    let berth = manifest.container("berth");
    let args = berth["args"].as_array().unwrap().iter();
    let levels = args.filter_map(|arg| arg.as_str()?.strip_prefix("--access-level="));
    assert_eq!(Vec::from_iter(levels), ["ops=a\"#b", "viewer=look"]);

    let volume = &manifest.pod("berth")["spec"]["volumes"][0];
    let token = json!({"path": "token", "audience": "example", "expirationSeconds": 600});
    let sources = json!([{"serviceAccountToken": token}]);
    assert_eq!(volume["projected"]["sources"], sources);
    let folder = "/var/run/secrets/teleport";
    let mounts = json!([{"name": volume["name"], "mountPath": folder, "readOnly": true}]);
    assert_eq!(berth["volumeMounts"], mounts);

    // For the viewer's binding.
    let role = manifest.get("ClusterRole", "berth:berth");
    assert!(role["rules"].to_string().contains("clusterresourcesets"));
}

#[tokio::test]
async fn a_jwt_file_replaces_the_projected_token_and_needs_no_audience() {
    let manifest = Manifest::render(json!({
        "teleport": {"teleportClusterName": ""},
        "identity": {"joinToken": "mine", "joinJWTFile": "/jwt"},
    }))
    .await;
    assert_eq!(manifest.flags()["--join-jwt-file"], "/jwt");
    assert!(manifest.pod("berth")["spec"]["volumes"].is_null());
}

#[tokio::test]
async fn the_tenants_role_writes_only_grants_and_joins_edit_unless_told_not_to() {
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
    }
}

#[tokio::test]
async fn the_network_policy_lets_out_only_dns_the_api_server_and_teleport() {
    let teleport = json!({"proxyAddr": "[fd00::1]:3080", "authAddr": "auth:3025"});
    let values = json!({"teleport": teleport, "networkPolicy": {"enabled": true}});
    let manifest = Manifest::render(values).await;
    let egress = &manifest.get("NetworkPolicy", "berth")["spec"]["egress"];
    let tcp = [53, 443, 6443, 3080, 3025].map(|port| json!({"protocol": "TCP", "port": port}));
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
