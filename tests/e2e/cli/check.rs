//! `berth check`.

use chrono::TimeDelta;
use serde_json::{Value, json};
use testbed::process::Output;
use testbed::proxy::{Link, TcpProxy};
use testbed::teleport::{BOT_ROLE, IdentitySpec, Right};
use testbed::{Tool, World};

use super::{assert_mentions, failure, json_of};

/// The checks that failed, each of which must come with a fix.
#[track_caller]
pub fn failed(output: &Output) -> Vec<String> {
    let findings = json_of(&output.stdout);
    let mut failed = findings.as_array().unwrap().clone();
    failed.retain(|finding| finding["result"] == "failed");
    assert!(failed.iter().all(|finding| finding["fix"].is_string()));
    failure(output, i32::from(!failed.is_empty()));
    failed
        .iter()
        .map(|finding| finding["check"].as_str().unwrap().into())
        .collect()
}

async fn check_by_flags(world: &World) -> Output {
    world.berth().output(&["check", "-o", "json"]).await
}

#[tokio::test]
async fn it_finds_the_charts_deployment_and_tests_its_service_account() {
    let world = crate::world().private().start().await;
    let check = async |args: &[&str]| {
        let launch = world
            .cli()
            .env("SSL_CERT_FILE", world.teleport.web_ca_file());
        launch.args(args).output(&["check"]).await
    };
    assert_mentions(
        failure(&check(&[]).await, 2),
        &["no Deployment berth", "--proxy-addr"],
    );

    let values = json!({"outputNamespace": world.output, "createOutputNamespace": false, "teleport": {
        "proxyAddr": world.link.address().to_string(),
        "teleportClusterName": "example",
        "managementClusterName": "mc",
    }});
    let mut helm = Tool::Helm.command().await.unwrap();
    helm.env("HOME", world.files.path())
        .env("KUBECONFIG", world.plane.kubeconfig())
        .args([
            "install",
            "berth",
            "--skip-crds",
            "--namespace",
            &world.operator,
        ])
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/charts/berth"))
        .arg("--values")
        .arg(world.files.write("values", values.to_string()).unwrap());
    testbed::process::run(&mut helm).await.unwrap().success();
    crate::eviction::give_the_rights(&world);
    world.teleport.force_join("mc-a", "host");
    testbed::eventually("the rights to take effect", async || {
        failed(&check(&["-ojson"]).await) == ["deployment"]
    })
    .await;

    let kind = kube::api::ApiResource::erase::<k8s_openapi::api::apps::v1::Deployment>(&());
    let running = json!({"replicas": 2, "readyReplicas": 2, "availableReplicas": 2});
    world
        .object(kind, &world.operator, "berth")
        .patch_status(running)
        .await;
    let report = check(&[]).await.success();
    assert!(
        report.lines().all(|line| line.starts_with("ok ")),
        "{report}"
    );
    assert_mentions(
        &report,
        &[
            &format!("ServiceAccount {}/berth", world.operator),
            "mc-a, and opened it",
        ],
    );
    assert_eq!(world.teleport.tokens(), []);

    // The chart gave no rights for a source that it was not installed with.
    let output = check(&["-ojson", "--credentials=tbot"]).await;
    assert_eq!(failed(&output), ["rbac", "shared-tbot"]);
    assert_mentions(
        &output.stdout,
        &["may not patch deployments.apps teleport-tbot in"],
    );
    assert_eq!(
        failed(&check(&["-ojson", "--output-namespace=absent"]).await),
        ["namespaces"]
    );

    world
        .kubectl(&["delete", "crd", "clusteraccesses.berth.dev"])
        .await
        .success();
    testbed::eventually("the CRD to be missed", async || {
        failed(&check(&["-ojson"]).await) == ["crds"]
    })
    .await;
}

#[tokio::test]
async fn each_right_that_is_missing_in_teleport_is_named() {
    let world = crate::world().start().await;
    world.teleport.force_join("mc-a", "host");
    assert_eq!(failed(&check_by_flags(&world).await), [""; 0]);

    for (missing, expected) in [
        (Right::CreateTokens, &["create-token"][..]),
        (Right::ReadTokens, &["read-token", "list-tokens"]),
        (Right::ListTokens, &["list-tokens"]),
        (Right::DeleteTokens, &["delete-token"]),
        (Right::EnterClusters, &["kubeconfig"]),
        // Teleport hides the agents, and gives no error.
        (Right::SeeClusters, &[]),
    ] {
        let rights = Right::ALL.into_iter().filter(|&right| right != missing);
        let roles = [(BOT_ROLE.into(), rights.collect())].into();
        world
            .teleport
            .configure(|settings| settings.roles = roles)
            .unwrap();
        let output = check_by_flags(&world).await;
        assert_eq!(failed(&output), expected, "without {missing:?}");
        let advice = if expected.is_empty() {
            "kubernetes_labels"
        } else {
            "berth bootstrap"
        };
        assert_mentions(&output.stdout, &[advice]);
    }
    let now = chrono::Utc::now();
    assert!(
        world
            .teleport
            .tokens()
            .iter()
            .all(|token| token.expires.unwrap() < now)
    );
}

#[tokio::test]
async fn a_bad_identity_and_an_unreachable_teleport_are_told_apart() {
    let world = crate::world().start().await;
    let fails = async |check: &str, words: &str| {
        let output = check_by_flags(&world).await;
        assert_eq!(failed(&output), [check]);
        assert_mentions(&output.stdout, &[words]);
    };

    world.teleport.go_down();
    fails("teleport", "--proxy-addr").await;
    world.teleport.come_up();
    world
        .issue_identity(&IdentitySpec {
            allow_reissue: false,
            ..Default::default()
        })
        .await;
    fails("identity", "allow_reissue").await;
    world
        .issue_identity(&IdentitySpec {
            lifetime: TimeDelta::hours(-1),
            ..Default::default()
        })
        .await;
    fails("identity", "expired").await;
    world
        .identity_secret()
        .patch(json!({"data": Value::Null}))
        .await;
    fails("identity", "there is none").await;
}

#[tokio::test]
async fn the_fix_is_for_the_cause() {
    let world = crate::world().start().await;
    world.teleport.force_join("mc-a", "host");
    let front = TcpProxy::start(world.teleport.proxy_addr()).await.unwrap();
    front.set(Link::Refuse);
    let advertised = front.address().to_string();
    crate::eviction::give_the_rights(&world);
    world
        .teleport
        .configure(|settings| settings.public_addr = advertised.clone())
        .unwrap();

    let output = check_by_flags(&world).await;
    assert_eq!(failed(&output), ["kubeconfig"]);
    assert_mentions(&output.stdout, &["TLS", "check the way", &advertised]);
    assert!(!output.stdout.contains("give the bot"), "{output:?}");

    world.teleport.delete_bot();
    let output = check_by_flags(&world).await;
    assert_eq!(failed(&output), ["teleport"]);
    assert_mentions(&output.stdout, &["no longer exists", "give the bot"]);
}

#[tokio::test]
async fn the_old_operators_clusters_fail_it_until_they_are_adopted_or_out_of_scope() {
    let world = crate::world().start().await;
    let theirs = json!({"metadata": {"finalizers": ["teleport.finalizer.giantswarm.io"]}});
    world.cluster("a").create_with(theirs).await;

    let output = check_by_flags(&world).await;
    assert_eq!(failed(&output), ["adoption"]);
    assert_mentions(
        &output.stdout,
        &["1 Cluster", "with --adopt", "--namespace-selector"],
    );

    for way_out in ["--adopt", "--watch-filter=berth"] {
        let output = world.berth().output(&["check", "-ojson", way_out]).await;
        assert_eq!(failed(&output), [""; 0]);
    }
}

#[tokio::test]
async fn users_releases_are_reminded_of_an_enterprise_teleport() {
    let world = crate::world().start().await;
    for (edition, installer, is_mentioned) in [
        ("community", "none", false),
        ("ent", "none", true),
        ("ent", "flux", false),
    ] {
        world
            .teleport
            .configure(|settings| settings.edition = Some(edition))
            .unwrap();
        let report = world
            .berth()
            .output(&["check", "--install-agent", installer])
            .await
            .success();
        assert_eq!(
            report.contains("`enterprise: true`"),
            is_mentioned,
            "{report}"
        );
    }
}
