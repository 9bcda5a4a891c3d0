//! `berth bootstrap`.

use std::path::Path;

use serde_json::{Value, json};
use testbed::teleport::{IdentitySpec, Record, Right};
use testbed::world::JOIN_TOKEN;
use testbed::{World, eventually};

use super::{assert_mentions, deploy, failure, json_of};
use crate::teams::{bootstrapped, joining};

const LABEL: &str = "berth.dev/management-cluster";

async fn printed(world: &World, args: &[&str]) -> String {
    let output = world.cli().args(args).output(&["bootstrap"]).await;
    output.success()
}

/// What it prints for the management cluster `hub`.
async fn resources(world: &World, args: &[&str]) -> Vec<Value> {
    let args = [&["--management-cluster=hub"], args].concat();
    serde_saphyr::from_multiple(&printed(world, &args).await).unwrap()
}

fn names(resources: &[Value]) -> Vec<String> {
    let name = |resource: &Value| {
        let kind = resource["kind"].as_str().unwrap();
        format!("{kind} {}", resource["metadata"]["name"].as_str().unwrap())
    };
    resources.iter().map(name).collect()
}

/// How the last join token trusts the management cluster.
fn trust(resources: &[Value]) -> &Value {
    &resources.last().unwrap()["spec"]["kubernetes"]
}

async fn served(world: &World, path: &str) -> Value {
    json_of(&world.kubectl(&["get", "--raw", path]).await.success())
}

#[tokio::test]
async fn by_default_it_prints_three_bots_that_admit_berth_by_this_clusters_keys() {
    let world = crate::world().start().await;
    let resources = resources(&world, &[]).await;

    let bots = ["berth-hub", "berth-hub-default", "berth-hub-viewer"];
    let expected = ["role", "bot", "token"].map(|kind| bots.map(|bot| format!("{kind} {bot}")));
    assert_eq!(names(&resources), expected.concat());
    let trust = trust(&resources);
    assert_eq!(trust["allow"], json!([{"service_account": "berth:berth"}]));
    let keys = json_of(trust["static_jwks"]["jwks"].as_str().unwrap());
    assert_eq!(keys, served(&world, "/openid/v1/jwks").await);
}

#[tokio::test]
async fn an_issuer_that_only_the_cluster_can_resolve_is_refused() {
    let world = crate::world().start().await;
    let line = ["bootstrap", "--management-cluster=hub", "--join-type=oidc"];
    let output = world.cli().output(&line).await;
    assert_mentions(
        failure(&output, 1),
        &["kubernetes.default.svc", "only the cluster itself"],
    );
    assert_eq!(output.stdout, "");
}

#[tokio::test]
async fn the_keys_are_copied_only_when_the_issuer_is_known_not_to_be_public() {
    let world = crate::world().own_issuer().start().await;
    let issuer = world.plane.admin().url();
    let its_ca = world.files.write("ca", world.plane.admin().ca).unwrap();
    let line = ["bootstrap", "--management-cluster=hub"];
    let chosen = async |roots: &Path| {
        let output = world.cli().env("SSL_CERT_FILE", roots).output(&line).await;
        let resources: Vec<Value> = serde_saphyr::from_multiple(&output.success()).unwrap();
        trust(&resources).clone()
    };
    assert_eq!(chosen(&its_ca).await["type"], "static_jwks");

    let open_to_all = [
        "create",
        "clusterrolebinding",
        "public-issuer",
        "--clusterrole=system:service-account-issuer-discovery",
        "--group=system:unauthenticated",
    ];
    world.kubectl(&open_to_all).await.success();
    eventually("the issuer to be public", async || {
        chosen(&its_ca).await["oidc"] == json!({"issuer": issuer})
    })
    .await;
    let other_ca = world.teleport.web_ca_file();
    assert_eq!(chosen(other_ca).await["type"], "static_jwks");

    // With no roots at all, nothing is learnt about the issuer.
    let no_roots = || {
        world
            .cli()
            .env("SSL_CERT_FILE", world.files.path().join("absent"))
    };
    let output = no_roots().output(&line).await;
    assert_mentions(failure(&output, 1), &["cannot tell", "--join-type"]);
    let chosen_by_user = no_roots().args(["--join-type=oidc"]).output(&line).await;
    assert_mentions(&chosen_by_user.success(), &[&issuer]);
}

#[tokio::test]
async fn for_tbot_it_prints_one_bot() {
    let world = crate::world().start().await;
    let usual = resources(&world, &["--identity=tbot"]).await;
    assert_eq!(
        names(&usual),
        [
            "role berth-hub",
            "role berth-hub-list",
            "bot berth-hub",
            "token berth-hub"
        ]
    );
    let admitted = json!([{"service_account": "berth:berth-tbot"}]);
    assert_eq!(trust(&usual)["allow"], admitted);

    let named = resources(&world, &["--name=berth", "--credentials=tbot"]).await;
    assert_eq!(names(&named), ["role berth", "bot berth", "token berth"]);
    assert_eq!(named[0]["spec"]["allow"]["kubernetes_groups"], Value::Null);

    for contradiction in [
        ["--identity=join", "--name=berth"],
        ["--identity=tbot", "--join-token=berth"],
    ] {
        let output = world.cli().args(contradiction).output(&["bootstrap"]).await;
        assert_mentions(failure(&output, 2), &["is for --identity"]);
    }
}

#[tokio::test]
async fn without_the_flag_it_takes_the_name_from_the_deployment_or_asks_for_it() {
    let world = crate::world().start().await;
    let args = ["-n", &world.operator];
    let output = world.cli().args(args).output(&["bootstrap"]).await;
    assert_mentions(failure(&output, 2), &["--management-cluster"]);
    assert_eq!(output.stdout, "");

    deploy(&world, &["--join-token=mine"]).await;
    let resources: Vec<Value> = serde_saphyr::from_multiple(&printed(&world, &args).await).unwrap();
    assert_eq!(names(&resources)[..2], ["role mine", "role mine-default"]);
    let labels = &resources[1]["spec"]["allow"]["kubernetes_labels"];
    assert_eq!(*labels, json!({LABEL: ["mc"]}));
    let account = format!("{}:berth", world.operator);
    assert_eq!(trust(&resources)["allow"][0]["service_account"], account);
}

#[tokio::test]
async fn a_second_management_cluster_of_the_same_name_replaces_no_token() {
    let world = bootstrapped(crate::world()).await;
    let tokens = || {
        let mut admitted = Vec::new();
        let read = world.teleport.configure(|settings| {
            for (name, token) in &settings.bot_tokens {
                admitted.push((name.clone(), token.trust.accounts.clone()));
            }
        });
        read.unwrap();
        admitted.sort();
        admitted
    };
    let first = tokens();

    // The bot of a management cluster called `mc-viewer` has the name of a level's bot of `mc`.
    for (name, identity) in [("mc", "join"), ("mc", "tbot"), ("mc-viewer", "join")] {
        let args = ["--management-cluster", name, "--identity", identity];
        let refusal = world.teleport.create(&printed(&world, &args).await);
        assert_mentions(&refusal.unwrap_err().to_string(), &["already exists"]);
        assert_eq!(tokens(), first);
    }

    // Here only the last of the three names is taken.
    for (name, is_taken) in [("edge-viewer", false), ("edge", true)] {
        let second = printed(&world, &["--management-cluster", name]).await;
        assert_eq!(world.teleport.create(&second).is_err(), is_taken);
    }
    let mut now = tokens();
    now.retain(|(name, _)| !name.starts_with("berth-edge-viewer"));
    assert_eq!(now, first);
}

/// Takes a Cluster through its life, and has its agent claim another management cluster on the way.
async fn assert_enters_only_its_own_clusters(world: &World) {
    let cluster = world.ready_cluster("a").await;
    let kubeconfig = cluster.kubeconfig().await;
    let enter = async || {
        world
            .kubectl_as(&kubeconfig, &["get", "--raw", "/api"])
            .await
    };
    enter().await.success();

    let name = cluster.teleport_name();
    let hosts = world.teleport.hosts(&name);
    for host in &hosts {
        let foreign = Record::default().labelled(LABEL, "other");
        world.teleport.register(&name, host, foreign);
    }
    assert_mentions(failure(&enter().await, 1), &["not found"]);

    cluster.delete().await;
    cluster.gone().await;
    assert_eq!(world.teleport.tokens(), []);
}

#[tokio::test]
async fn berths_own_bots_enter_only_this_management_clusters_clusters() {
    let world = bootstrapped(crate::world()).await;
    let _berth = joining(&world).start().await;
    assert_enters_only_its_own_clusters(&world).await;
}

#[tokio::test]
async fn tbots_bot_enters_only_this_management_clusters_clusters() {
    let world = crate::world().start().await;
    let yaml = printed(&world, &["--management-cluster=mc", "--identity=tbot"]).await;
    world.teleport.create(&yaml).unwrap();
    let identity = IdentitySpec {
        roles: vec!["berth-mc".into(), "berth-mc-list".into()],
        ..IdentitySpec::default()
    };
    world.issue_identity(&identity).await;
    let _berth = world.start_berth().await;
    assert_enters_only_its_own_clusters(&world).await;
}

#[tokio::test]
async fn no_bot_of_berths_own_can_both_enter_a_cluster_and_manage_teleport() {
    let world = bootstrapped(crate::world()).await;
    let checked = world.teleport.configure(|settings| {
        assert!(!settings.roles[JOIN_TOKEN].contains(&Right::EnterClusters));
        assert_eq!(settings.access[JOIN_TOKEN].labels["*"], ["*"]);
        for level in ["default", "viewer"] {
            assert_eq!(
                settings.roles[&format!("{JOIN_TOKEN}-{level}")],
                [Right::SeeClusters, Right::EnterClusters]
            );
        }
    });
    checked.unwrap();
}

#[tokio::test]
async fn labels_and_groups_can_be_chosen_and_text_stays_text() {
    let world = crate::world().start().await;
    let sly = "x\n---\nkind: user";
    let flags = [
        "--kubernetes-groups",
        sly,
        "--kubernetes-label=env=no",
        "--kubernetes-label=env=ci",
    ];
    let resources = resources(&world, &flags).await;
    let labels = json!({"env": ["no", "ci"]});
    assert_eq!(
        resources[1]["spec"]["allow"],
        json!({"kubernetes_groups": [sly], "kubernetes_labels": labels})
    );
    assert_eq!(resources[2]["spec"]["allow"]["kubernetes_labels"], labels);
}

#[tokio::test]
async fn teleports_operator_gets_the_same_specs_and_keeps_them_after_a_prune() {
    let world = crate::world().start().await;
    let for_tctl = resources(&world, &[]).await;
    let for_operator = resources(&world, &["--format=operator"]).await;

    assert_eq!(for_operator.len(), for_tctl.len());
    for (custom, plain) in for_operator.iter().zip(&for_tctl) {
        let (api_version, kind) = match plain["kind"].as_str().unwrap() {
            "role" => ("resources.teleport.dev/v1", "TeleportRoleV7"),
            "bot" => ("resources.teleport.dev/v1", "TeleportBotV1"),
            _ => ("resources.teleport.dev/v2", "TeleportProvisionToken"),
        };
        let metadata = json!({
            "name": plain["metadata"]["name"],
            "annotations": {"teleport.dev/keep": "true"},
        });
        let expected = json!({
            "apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": plain["spec"],
        });
        assert_eq!(*custom, expected);
    }
}
