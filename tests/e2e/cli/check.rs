//! `berth check`.

use chrono::TimeDelta;
use serde_json::{Value, json};
use testbed::World;
use testbed::process::Output;
use testbed::proxy::{Link, Match, TcpProxy};
use testbed::teleport::{BOT_ROLE, IdentitySpec, Right};

use super::{assert_mentions, deploy, failure, json_of, register_agent};
use crate::teams::{bootstrapped, joining};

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

/// The last finding of this check that is not `ok`, or else its last.
#[track_caller]
pub fn finding(output: &Output, check: &str) -> Value {
    let findings = json_of(&output.stdout);
    let of_check = findings
        .as_array()
        .unwrap()
        .iter()
        .filter(|finding| finding["check"] == check);
    let found = of_check.max_by_key(|finding| finding["result"] != "ok");
    found
        .unwrap_or_else(|| panic!("no {check} in {output:?}"))
        .clone()
}

async fn check_by_flags(world: &World) -> Output {
    world.berth().output(&["check", "-o", "json"]).await
}

#[tokio::test]
async fn without_a_deployment_it_asks_for_the_flags() {
    let world = crate::world().start().await;
    let output = world.cli().output(&["check", "-n", &world.operator]).await;
    assert_mentions(
        failure(&output, 2),
        &["no Deployment berth", "--proxy-addr"],
    );
}

#[tokio::test]
async fn each_right_that_is_missing_in_teleport_is_named() {
    let world = crate::world().start().await;
    register_agent(&world, "mc-a");
    assert_eq!(failed(&check_by_flags(&world).await), [""; 0]);

    for (missing, expected) in [
        (Right::CreateTokens, &["create-token"][..]),
        (Right::ReadTokens, &["read-token", "list-tokens"]),
        (Right::ListTokens, &["list-tokens"]),
        (Right::DeleteTokens, &["delete-token"]),
        (Right::EnterClusters, &["kubeconfig"]),
        (Right::DeleteAgents, &["evict"]),
        (Right::CreateLocks, &["evict"]),
        (Right::UpdateLocks, &["evict"]),
        (Right::ReadLocks, &["evict"]),
        (Right::ListLocks, &["evict"]),
        // Teleport hides the agents, and gives no error.
        (Right::SeeClusters, &[]),
    ] {
        let rights = Right::ALL
            .into_iter()
            .chain(Right::FOR_LOCKS)
            .filter(|&right| right != missing);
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
    register_agent(&world, "mc-a");
    let front = TcpProxy::start(world.teleport.proxy_addr()).await.unwrap();
    front.set(Link::Refuse);
    let advertised = front.address().to_string();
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

#[tokio::test]
async fn a_cluster_of_another_management_cluster_is_never_tried() {
    let world = crate::world().start().await;
    world.teleport.force_join("mc-somebody-elses", "host");
    let output = check_by_flags(&world).await;
    assert_eq!(finding(&output, "agents")["result"], "warning");
    assert!(!output.stdout.contains("somebody-elses"), "{output:?}");
}

#[tokio::test]
async fn a_teleport_that_is_too_old_to_lock_fails_berths_own_join_only() {
    let world = bootstrapped(crate::world()).await;
    for (version, expected) in [
        ("17.7.4", &["can-lock"][..]),
        ("17.7.5", &[]),
        ("18.0.2", &["can-lock"]),
        ("18.1.0", &[]),
    ] {
        let set = world
            .teleport
            .configure(|settings| settings.version = version.into());
        set.unwrap();
        let output = joining(&world).output(&["check", "-ojson"]).await;
        assert_eq!(failed(&output), expected, "{version}");
        assert_eq!(failed(&check_by_flags(&world).await), [""; 0], "{version}");
    }
}

#[tokio::test]
async fn a_shared_tbot_that_is_down_fails_it() {
    let world = crate::world().tbot_source().start().await;
    let _tbot = world.start_tbot().await;
    for (replicas, expected) in [(0, &["tbot"][..]), (1, &[])] {
        let status = json!({"replicas": 1, "readyReplicas": 1, "availableReplicas": replicas});
        world.tbot_deployment().patch_status(status).await;
        assert_eq!(failed(&check_by_flags(&world).await), expected);
    }
}

#[tokio::test]
async fn on_enterprise_it_estimates_the_identities_that_are_billed() {
    let world = bootstrapped(crate::world()).await;
    let _berth = joining(&world).start().await;
    let deployment = deploy(&world, &[]).await;
    deployment.patch(json!({"spec": {"replicas": 2}})).await;
    let check = async || joining(&world).output(&["check", "-ojson"]).await;
    let estimate = |output: Output| finding(&output, "billing")["detail"].to_string();
    assert!(!check().await.stdout.contains("billing"));

    let set = world
        .teleport
        .configure(|settings| settings.edition = Some("ent"));
    set.unwrap();
    assert_mentions(&estimate(check_by_flags(&world).await), &["about 2 "]);
    assert_mentions(&estimate(check().await), &["about 3 ", "2 replicas"]);

    // Three bots, two replicas, and 0.09 and 2.22 joins in an hour.
    world.ready_cluster("a").await;
    let grant = world.grant("ci");
    let spec = json!({"clusterName": "a", "level": "viewer", "ttl": "1h"});
    grant.create(json!({"spec": spec})).await;
    grant.reason("Ready", "Ready").await;
    assert_mentions(&estimate(check().await), &["about 8 ", "2 kubeconfigs"]);
}

#[tokio::test]
async fn crds_that_may_not_be_read_are_only_a_warning() {
    let world = crate::world().start().await;
    let definitions = Match::any().resource("customresourcedefinitions");
    let _denied = world.api.inject(definitions.fail(403));
    let output = check_by_flags(&world).await;
    assert_eq!(finding(&output, "crds")["result"], "warning");
}
