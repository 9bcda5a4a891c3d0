//! A value is used, refused in words, or named in a warning. The binary decides what is good.

use std::process::Command;

use serde_json::{Value, json};
use testbed::process::run;

use super::{CHART, Helm, Manifest};
use crate::world;

/// The values that have `value` at a path such as `a.b`.
fn at(path: &str, value: impl Into<Value>) -> Value {
    let nest = |inner, key: &str| json!({key: inner});
    path.rsplit('.').fold(value.into(), nest)
}

pub(super) async fn refusal(helm: &Helm, values: Value) -> String {
    let output = helm.template(values.clone()).await;
    assert!(!output.status.success(), "{values} is accepted");
    for raw in ["pattern", "[a-z", "[0-9", "nil pointer", "error calling"] {
        assert!(!output.stderr.contains(raw), "{values}: {}", output.stderr);
    }
    output.stderr
}

/// Whether `berth run` gets past these flags, as far as looking for a kubeconfig.
pub(super) async fn berth_takes(helm: &Helm, flags: &[String]) -> bool {
    let mut berth = Command::new(env!("CARGO_BIN_EXE_berth"));
    berth.env_clear().env("HOME", helm.home.path());
    let output = run(berth.arg("run").args(flags)).await.unwrap();
    output.stderr.contains("found no kubeconfig")
}

/// Each case is a value, its flag, texts that work, and texts that do not.
async fn chart_and_binary_agree(base: Value, cases: &[(&str, &str, &[&str], &[&str])]) {
    let helm = Helm::offline();
    let usual = Manifest::render(base.clone()).await.flags();
    for &(path, flag, good, bad) in cases {
        for text in good.iter().chain(bad) {
            let works = good.contains(text);
            let mut flags = usual.clone();
            flags.insert(flag.into(), text.to_string());
            let line = Vec::from_iter(flags.iter().map(|(flag, text)| format!("{flag}={text}")));
            assert_eq!(berth_takes(&helm, &line).await, works, "{flag}={text}");

            let mut values = base.clone();
            let place = path.split('.').fold(&mut values, |map, key| &mut map[key]);
            *place = json!(text);
            if works {
                assert_eq!(Manifest::render(values).await.flags(), flags);
            } else {
                let words = refusal(&helm, values).await;
                assert!(words.contains(path), "{path}={text}: {words}");
            }
        }
    }
}

#[tokio::test]
async fn a_duration_is_refused_just_where_berth_refuses_it() {
    #[rustfmt::skip]
    chart_and_binary_agree(json!({}), &[
        ("teleport.timeout", "--teleport-timeout", &["1ms"], &["0.5ms"]),
        ("teleport.tokenTTL", "--token-ttl", &["3s", "87600h"], &["2s999ms", "87600h1s", "30d"]),
        ("credentials.kubeconfigTTL", "--kubeconfig-ttl", &["1s", "1.5h"], &["0s", "999ms", "60"]),
        ("credentials.tbotRestartAfter", "--tbot-restart-after", &["1ms"], &["0s"]),
        ("credentials.probeInterval", "--probe-interval", &["1s"], &["999ms"]),
        ("timing.resync", "--resync", &["0.1s"], &["99ms"]),
        ("timing.watchTimeout", "--watch-timeout", &["1s1s"], &["1999ms"]),
        ("timing.requestTimeout", "--request-timeout", &["1ms"], &["0h"]),
        ("timing.leaseDuration", "--lease-duration", &["1s"], &["999ms", &"1s".repeat(33)]),
    ]).await;
}

#[tokio::test]
async fn a_name_or_address_is_refused_just_where_berth_refuses_it() {
    let long = "a".repeat(64);
    #[rustfmt::skip]
    chart_and_binary_agree(json!({"identity": {"tbot": {"enabled": false}}}), &[
        ("teleport.managementClusterName", "--management-cluster", &["hub.eu", "hub\n"], &["My Hub", &long]),
        ("teleport.managementClusterNamespace", "--management-cluster-namespace", &["org-a"], &["a.b", " "]),
        ("teleport.proxyAddr", "--proxy-addr", &["T.example.:1", "192.0.2.1:65535", "[fd00::1]:443"],
            &["a:0", "a:65536", "a..b:443", "192.0.2.256:443", "[1:2]:443"]),
        ("teleport.authAddr", "--auth-addr", &["auth:3025"], &["-auth:3025"]),
        ("teleport.sni", "--teleport-sni", &["a_b.Example.com"], &["a:443", "192.0.2.1"]),
        ("outputNamespace", "--output-namespace", &["1"], &["Out", &long]),
        ("export.argocdNamespace", "--argocd-namespace", &["cd"], &["argo_cd"]),
        ("identity.secretName", "--identity-secret", &["a.b"], &["My_Identity"]),
        ("agent.app", "--agent-app", &["agent"], &["agent-"]),
        ("watchFilter", "--watch-filter", &["Shard_1"], &["a,b"]),
    ]).await;
}

#[tokio::test]
async fn an_installers_setting_is_refused_just_where_berth_refuses_it() {
    #[rustfmt::skip]
    chart_and_binary_agree(json!({"agent": {"install": "flux"}}), &[
        ("agent.chart.repo", "--agent-chart-repo", &["oci://example.com:5000/a/", "https://example.com"],
            &["example.com", "http://example.com", "https://me@example.com"]),
        ("agent.chart.version", "--agent-chart-version", &["v18.7.6", "1.0.0-rc.1+a"], &["18.x", "18.7", "01.2.3"]),
        ("agent.namespace", "--agent-namespace", &["agents"], &["a.b"]),
        ("agent.teleportVersion", "--teleport-version", &["v18.7.6"], &[">=18"]),
    ]).await;
}

#[tokio::test]
async fn what_would_stop_a_pod_or_an_install_is_refused_all_at_once() {
    let account = json!({"kind": "ServiceAccount", "name": "e2e"});
    let group = json!({"kind": "Group", "name": "ci", "apiGroup": "v1"});
    let values = json!({
        "image": {"repository": "/berth", "digest": "abc"},
        "identity": {
            "tbot": {"credentialTTL": "10m", "image": {"tag": "18 7"}},
            "joinJWTFile": "/jwt",
            "accessLevels": {"Ops": "ops", "viewer": ""},
        },
        "readers": [account, group],
        "rbac": {"create": false},
        "serviceAccount": {"create": false},
        "namespaceSelector": "team in a",
        "ports": {"metrics": 8081},
        "fullnameOverride": "Berth",
        "commonLabels": {"team": "a b"},
        "podAnnotations": {"a b": ""},
        "podSecurityContext": {"runAsUser": 0},
        "extraEnv": [{"name": "BERTH_IDENTITY_FILE", "value": "/identity"}],
        "monitoring": {"podMonitor": {"enabled": true, "interval": "1.5m"}},
        "enabled": false,
        "copyLabels": ["*", "berth.dev/*"],
        "agent": {
            "chart": {"repo": "https://me:hunter2@example.com", "version": "18.7.6"},
            "namespace": "agents",
            "values": {"apps": [{}], "teleport-kube-agent": {"roles": "db, Jamf"}},
            "roles": ["db"],
        },
    });
    let words = refusal(&Helm::offline(), values).await;
    for fault in [
        r#"image.repository is "/berth", but it must be an image's name"#,
        "image.digest is",
        "identity.tbot.image.tag is",
        "must be longer than identity.tbot.renewalInterval (20m)",
        r#"a key of identity.accessLevels is "Ops", but it must be a level's name"#,
        r#"identity.accessLevels.viewer is "", but it must be the name"#,
        "identity.accessLevels is for a berth that joins",
        "identity.joinJWTFile is for a berth that joins",
        "set readers[0].namespace",
        "readers[1].apiGroup",
        "readers get no rights",
        "set serviceAccount.name",
        "namespaceSelector is",
        "ports.metrics and ports.probes",
        "fullnameOverride is",
        "commonLabels.team is",
        "a key of podAnnotations",
        "runAsUser is 0",
        "BERTH_IDENTITY_FILE",
        "monitoring.podMonitor.interval is",
        "condition: berth.enabled",
        r#"copyLabels is "*", but it must be a label's key"#,
        r#"copyLabels is "berth.dev/*", but it must be outside"#,
        "no user, password or query",
        "agent.chart.repo is for agents that berth installs",
        "agent.chart.version is for agents that berth installs",
        "agent.namespace is for agents that berth installs",
        "agent.values is for agents that berth installs",
        "agent.roles must include kube",
        "agent.values.apps needs the role app",
        "agent.values.teleport-kube-agent.roles needs the role jamf",
    ] {
        assert!(words.contains(fault), "no {fault:?} in {words}");
    }
    assert!(!words.contains("hunter2"), "{words}");
}

#[tokio::test]
async fn with_a_join_token_its_own_faults_are_refused_and_tbots_are_not() {
    let values = json!({
        "teleport": {"teleportClusterName": ""},
        "identity": {
            "joinToken": "mine",
            "file": "/identity",
            "accessLevels": {"admin": "mine", "default": "other"},
            "tbot": {"credentialTTL": "10m", "image": {"tag": "18 7"}},
        },
        "credentials": {"source": "tbot"},
        "extraEnv": [{"name": "BERTH_IDENTITY_SECRET", "value": "identity"}],
        "extraVolumeMounts": [{"name": "jwt", "mountPath": "/var/run/secrets/teleport/"}],
    });
    let words = refusal(&Helm::offline(), values).await;
    for fault in [
        "set teleport.teleportClusterName",
        "identity.file and identity.joinToken",
        "identity.accessLevels.admin is identity.joinToken",
        "identity.accessLevels.default cannot be used",
        "BERTH_IDENTITY_SECRET in extraEnv",
        "set identity.joinJWTFile",
    ] {
        assert!(words.contains(fault), "no {fault:?} in {words}");
    }
    assert!(!words.contains("identity.tbot"), "{words}");
}

#[tokio::test]
async fn odd_values_that_worked_in_0_1_0_still_render() {
    let digest = format!("sha256:{}", "0".repeat(64));
    let helm = Helm::offline();
    for values in [
        at("image.tag", format!("1.0@{digest}")),
        json!({"image": {"repository": "localhost:5000/a__b/berth:1", "digest": digest}}),
        at("namespaceSelector", "a.io/b in (x, y),!c, d!=,e>1,f"),
        at("timing.resync", Value::Null),
        at("export.to", Value::Null),
        at("global", json!({"imagePullSecrets": "mine", "a": 1})),
        json!({
            "teleport": {"managementClusterName": "$(HUB)"},
            "extraEnv": [{"name": "HUB", "value": "hub"}],
        }),
        at(
            "identity.tbot",
            json!({"enabled": false, "credentialTTL": "1m"}),
        ),
    ] {
        let output = helm.template(values.clone()).await;
        assert!(output.status.success(), "{values}: {}", output.stderr);
    }
}

pub(super) async fn notes(values: Value) -> String {
    // Only an install prints the notes, and Helm 3 wants an API server even for a dry run.
    let world = world().start().await;
    let install = ["install", "berth", CHART, "-nberth", "--dry-run=client"];
    let printed = Helm::against(&world.plane.kubeconfig())
        .with_values(&install, values)
        .await
        .success();
    let (_, notes) = printed.split_once("\nNOTES:\n").unwrap();
    notes.to_owned()
}

async fn warnings(values: Value) -> Vec<String> {
    let notes = notes(values).await;
    let lines = notes
        .lines()
        .filter_map(|line| line.strip_prefix("WARNING: "));
    lines.map(String::from).collect()
}

#[tokio::test]
async fn the_defaults_draw_no_warning_whatever_is_switched_off() {
    let off = json!({
        "teleport": {"teleportClusterName": ""},
        "credentials": {"source": "tbot"},
        "identity": {"file": "/id/identity", "tbot": {"enabled": false}},
        "extraVolumes": [{"name": "id", "secret": {"secretName": "id"}}],
        "extraVolumeMounts": [{"name": "id", "mountPath": "/id"}],
    });
    for values in [json!({}), off] {
        assert_eq!(warnings(values).await, [""; 0]);
    }
}

#[tokio::test]
async fn with_a_join_token_the_notes_name_each_token_and_whom_it_admits() {
    let notes = notes(json!({
        "identity": {"joinToken": "mine", "accessLevels": {"viewer": "look"}},
        "credentials": {"kubeconfigTTL": "20h"},
    }))
    .await;
    for words in [
        "ServiceAccount berth:berth:",
        "mine-default, for the level default",
        "look, for the level viewer",
        "berth bootstrap --join-token mine",
    ] {
        assert!(notes.contains(words), "no {words:?} in {notes}");
    }
    for words in ["WARNING", "tbot"] {
        assert!(!notes.contains(words), "{notes}");
    }
}

#[tokio::test]
async fn a_value_with_no_effect_is_named_in_the_notes() {
    let found = warnings(json!({
        "credentials": {"tbotRestartAfter": "1m", "kubeconfigTTL": "48h"},
        "identity": {"tbot": {"credentialTTL": "36h"}},
        "export": {"argocdNamespace": "cd"},
        "networkPolicy": {"apiServerPorts": [8443]},
        "monitoring": {"podMonitor": {"labels": {"release": "prometheus"}}},
        "podLabels": {"app.kubernetes.io/name": "mine"},
        "extraEnv": [{"name": "BERTH_LOG_LEVEL", "value": "debug"}],
        "readers": [{"kind": "Group", "name": "ci", "namespace": "ci"}],
        "global": {"imageRegistry": "registry.example.com"},
    }))
    .await;
    let named = Vec::from_iter(found.iter().filter_map(|line| line.split(' ').next()));
    let expected = [
        "credentials.tbotRestartAfter",
        "export.argocdNamespace",
        "networkPolicy.apiServerPorts",
        "monitoring.podMonitor.labels",
        "podLabels",
        "BERTH_LOG_LEVEL",
        "readers[0].namespace",
        "global.imageRegistry",
        "identity.tbot.credentialTTL",
        "credentials.kubeconfigTTL",
    ];
    assert_eq!(named, expected, "{found:#?}");
}
