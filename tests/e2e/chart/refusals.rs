//! The schema refuses a malformed value by its name, and the common mistakes are refused in words.

use serde_json::{Value, json};

use super::Helm;
use crate::cli::assert_mentions;

pub(super) async fn refusal(values: Value) -> String {
    let output = Helm::offline().template(values.clone()).await;
    assert!(!output.status.success(), "{values} is accepted");
    output.stderr
}

/// The chart must name each of `mistakes`, and no other.
pub(super) async fn assert_refused_in_words(values: Value, mistakes: &[&str]) -> String {
    let words = refusal(values).await;
    assert_mentions(&words, mistakes);
    assert_eq!(words.matches("\n- ").count(), mistakes.len(), "{words}");
    words
}

#[tokio::test]
async fn the_schema_names_each_malformed_value() {
    let words = refusal(json!({
        "outputNamspace": "a",
        "outputNamespace": "",
        "teleport": {"managementClusterName": "My Hub"},
        "identity": {"joinToken": "a b", "accessLevels": {"Ops": ""}, "tbot": {"enable": true}},
        "export": {"to": ["fluxcd"], "argocdNamespace": "argo_cd"},
        "grants": {"maxJoinsPerMinute": 101},
        "timing": {"resync": "1d"},
        "agent": {"join": "secret"},
        "shards": ["a", "a"],
    }))
    .await;
    let named = [
        "outputNamspace",
        "outputNamespace",
        "managementClusterName",
        "joinToken",
        "Ops",
        "enable",
        "argocdNamespace",
        "flux",
        "maxJoinsPerMinute",
        "resync",
        "auto",
        "shards",
    ];
    assert_mentions(&words, &named);
}

#[tokio::test]
async fn each_required_value_is_asked_for() {
    let teleport = json!({"proxyAddr": "", "teleportClusterName": "", "managementClusterName": ""});
    let mistakes = [
        "set teleport.proxyAddr",
        "set teleport.teleportClusterName",
        "set teleport.managementClusterName",
    ];
    assert_refused_in_words(json!({"teleport": teleport}), &mistakes).await;
}

#[tokio::test]
async fn the_common_mistakes_are_refused_all_at_once() {
    let account = json!({"kind": "ServiceAccount", "name": "e2e"});
    let group = json!({"kind": "Group", "name": "ci", "namespace": "ci"});
    let values = json!({
        "teleport": {"proxyAddr": "https://teleport.example.com:443", "tokenTTL": "30d"},
        "outputNamespace": "berth",
        "readers": [account, group],
        "rbac": {"create": false},
        "serviceAccount": {"create": false},
        "extraEnv": [{"name": "BERTH_NODE_TOKEN", "value": "true"}],
        "enabled": false,
        "agent": {
            "chart": {"repo": "https://me:hunter2@example.com", "version": "18.x"},
            "namespace": "agents",
            "values": {"apps": [{}]},
            "roles": ["db"],
        },
    });
    let mistakes = [
        "teleport.proxyAddr must be a host and a port",
        r#"teleport.tokenTTL is "30d""#,
        "set outputNamespace",
        "set readers[0].namespace",
        "readers[1].namespace does not limit a Group",
        "readers get no rights",
        "set serviceAccount.name",
        "BERTH_NODE_TOKEN in extraEnv",
        "condition: berth.enabled",
        "no user, password or query",
        "one exact version",
        "agent.chart.repo is for agents that berth installs",
        "agent.chart.version is for agents that berth installs",
        "agent.namespace is for agents that berth installs",
        "agent.values is for agents that berth installs",
        "agent.roles must include kube",
        "agent.values.apps needs the role app",
    ];
    let words = assert_refused_in_words(values, &mistakes).await;
    assert!(!words.contains("hunter2"), "{words}");
}

#[tokio::test]
async fn two_identities_are_refused() {
    let identity = json!({
        "file": "/identity",
        "tbot": {"enabled": true},
        "joinToken": "mine",
        "accessLevels": {"ops": "mine-ops"},
    });
    let mistakes = [
        "identity.file replaces the Secret",
        "identity.joinToken is for berth's own join, which identity.file turns off",
        "identity.accessLevels is for berth's own join",
    ];
    assert_refused_in_words(json!({"identity": identity}), &mistakes).await;
}
