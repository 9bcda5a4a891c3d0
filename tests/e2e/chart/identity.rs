//! How the values select berth's identity, and that `berth bootstrap` prints what each needs.

use std::process::Command;

use serde_json::{Value, json};
use testbed::process::run;

use super::{CHART, Helm, Manifest, notes};

const IDENTITY_FLAGS: [&str; 4] = [
    "--access-level",
    "--identity-file",
    "--identity-secret",
    "--join-token",
];

fn with_tbot() -> Value {
    json!({"identity": {"tbot": {"enabled": true}}})
}

fn tbot_config(manifest: &Manifest) -> Value {
    let text = &manifest.get("ConfigMap", "berth-tbot")["data"]["tbot.yaml"];
    serde_saphyr::from_str(text.as_str().unwrap()).unwrap()
}

/// The arguments that say where berth's identity and its levels come from.
fn identity_args(manifest: &Manifest) -> Vec<&str> {
    let args = manifest.container("berth")["args"].as_array().unwrap();
    args.iter()
        .filter_map(Value::as_str)
        .filter(|arg| IDENTITY_FLAGS.iter().any(|flag| arg.starts_with(flag)))
        .collect()
}

#[tokio::test]
async fn setting_another_identity_turns_berths_own_join_off() {
    let own_join = "--join-token=berth-hub --access-level=viewer=berth-hub-viewer";
    let tbot = json!({"enabled": true});
    for (identity, expected) in [
        (json!({}), own_join),
        (json!({"tbot": tbot}), "--identity-secret=identity-output"),
        (
            json!({"tbot": tbot, "secretName": "mine"}),
            "--identity-secret=mine",
        ),
        (json!({"secretName": "mine"}), "--identity-secret=mine"),
        (json!({"file": "/identity"}), "--identity-file=/identity"),
    ] {
        let manifest = Manifest::render(json!({"identity": identity})).await;
        assert_eq!(identity_args(&manifest).join(" "), expected);
        let has_token = !manifest.pod("berth")["spec"]["volumes"].is_null();
        assert_eq!(has_token, expected == own_join, "{identity}");
        let mut objects = manifest.0.iter();
        let has_tbot = objects.any(|object| object["metadata"]["name"] == "berth-tbot");
        assert_eq!(has_tbot, identity["tbot"] == tbot, "{identity}");
    }
}

#[tokio::test]
async fn levels_take_their_names_from_the_join_token_and_can_be_taken_away() {
    let levels = json!({"viewer": null, "ops": "", "audit": "a\"#b"});
    let identity = json!({"joinToken": "mine", "accessLevels": levels});
    let values = json!({"identity": identity, "agent": {"install": "flux"}});
    let manifest = Manifest::render(values).await;
    let expected = [
        "--join-token=mine",
        "--access-level=audit=a\"#b",
        "--access-level=ops=mine-ops",
    ];
    assert_eq!(identity_args(&manifest), expected);

    // Only the viewers' binding needs these.
    let role = manifest.get("ClusterRole", "berth:berth");
    assert!(!role["rules"].to_string().contains("clusterresourcesets"));
}

#[tokio::test]
async fn berths_pod_has_a_token_for_teleport_unless_it_is_given_a_file() {
    let manifest = Manifest::render(json!({})).await;
    let volume = &manifest.pod("berth")["spec"]["volumes"][0];
    let token = json!({"path": "token", "audience": "example", "expirationSeconds": 600});
    let sources = json!([{"serviceAccountToken": token}]);
    assert_eq!(volume["projected"]["sources"], sources);
    let folder = "/var/run/secrets/teleport";
    let mounts = json!([{"name": volume["name"], "mountPath": folder, "readOnly": true}]);
    assert_eq!(manifest.container("berth")["volumeMounts"], mounts);

    let manifest = Manifest::render(json!({
        "teleport": {"teleportClusterName": ""},
        "identity": {"joinJWTFile": "/jwt"},
    }))
    .await;
    assert_eq!(manifest.flags()["--join-jwt-file"], "/jwt");
    assert!(manifest.pod("berth")["spec"]["volumes"].is_null());
}

/// Each join token that the command prints, with the ServiceAccount that it admits.
async fn tokens_printed_by(command: &str) -> Vec<(String, String)> {
    let mut berth = Command::new(env!("CARGO_BIN_EXE_berth"));
    berth
        .env_clear()
        .args(command.split_whitespace().skip(1))
        .arg("--join-type=in-cluster");
    let printed = Manifest::parse(&run(&mut berth).await.unwrap().success());
    let tokens = printed.0.iter().filter(|found| found["kind"] == "token");
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    tokens
        .map(|token| {
            let account = &token["spec"]["kubernetes"]["allow"][0]["service_account"];
            (text(&token["metadata"]["name"]), text(account))
        })
        .collect()
}

/// Each join token that the chart's pods use, with the ServiceAccount that joins.
fn tokens_used_by(manifest: &Manifest) -> Vec<(String, String)> {
    let flags = manifest.flags();
    let (deployment, tokens) = match flags.get("--join-token") {
        Some(own) => {
            let viewer = flags["--access-level"].strip_prefix("viewer=").unwrap();
            let tokens = vec![own.clone(), format!("{own}-default"), viewer.into()];
            ("berth", tokens)
        }
        None => {
            let token = &tbot_config(manifest)["onboarding"]["token"];
            ("berth-tbot", vec![token.as_str().unwrap().to_owned()])
        }
    };
    let account = manifest.pod(deployment)["spec"]["serviceAccountName"].as_str();
    let account = format!("{}:{}", flags["--namespace"], account.unwrap());
    let with_account = |token| (token, account.clone());
    tokens.into_iter().map(with_account).collect()
}

#[tokio::test]
async fn the_defaults_of_bootstrap_match_the_charts() {
    let usual = "berth bootstrap --management-cluster hub";
    for (command, values) in [
        (usual.to_owned(), json!({})),
        (format!("{usual} --identity tbot"), with_tbot()),
    ] {
        let used = tokens_used_by(&Manifest::render(values).await);
        assert_eq!(tokens_printed_by(&command).await, used);
    }
}

#[tokio::test]
async fn the_notes_give_the_bootstrap_command_for_other_names() {
    for identity in [
        json!({"joinToken": "mine"}),
        json!({"tbot": {"enabled": true, "joinToken": "mine"}}),
    ] {
        let values = json!({
            "identity": identity,
            "namespaceOverride": "elsewhere",
            "serviceAccount": {"name": "operator"},
        });
        let notes = notes(values.clone()).await;
        let mut lines = notes.lines();
        let command = lines.find_map(|line| line.strip_suffix("| tctl create"));
        let used = tokens_used_by(&Manifest::render(values).await);
        assert_eq!(tokens_printed_by(command.unwrap()).await, used);
    }
}

#[tokio::test]
async fn giant_swarms_values_give_the_old_operators_conventions() {
    let values = format!("--values={CHART}/values-giantswarm.yaml");
    let template = ["template", "berth", CHART, &values];
    let rendered = Helm::offline().with_values(&template, json!({})).await;
    let manifest = Manifest::parse(&rendered.success());
    manifest.get("Deployment", "berth-tbot");
    let flags = manifest.flags();
    for (flag, value) in [
        ("--identity-secret", "identity-output"),
        ("--cluster-names", "global"),
        ("--node-token", "true"),
        ("--agent-roles", "kube,app"),
        ("--agent-join", "token"),
    ] {
        assert_eq!(flags[flag], value, "{flag}");
    }
}

#[tokio::test]
async fn tbot_joins_as_its_service_account_and_writes_an_identity_that_may_reissue() {
    let manifest = Manifest::render(with_tbot()).await;
    let expected = json!({
        "version": "v2",
        "proxy_server": "teleport.example.com:443",
        "onboarding": {"join_method": "kubernetes", "token": "berth-hub"},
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

    let pod = &manifest.pod("berth-tbot")["spec"];
    let tbot = manifest.container("berth-tbot");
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
async fn a_changed_tbot_configuration_replaces_its_pod_and_stays_text() {
    let token = "a\"#b:{{";
    let before = Manifest::render(with_tbot()).await;
    let mut values = with_tbot();
    values["identity"]["tbot"]["joinToken"] = json!(token);
    let after = Manifest::render(values).await;
    assert_eq!(tbot_config(&after)["onboarding"]["token"], token);
    assert_ne!(before.pod("berth-tbot"), after.pod("berth-tbot"));
    assert_eq!(before.pod("berth"), after.pod("berth"));
}
