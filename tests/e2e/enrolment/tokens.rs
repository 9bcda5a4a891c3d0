//! Join tokens: made, rotated, replaced and revoked.

use std::time::{Duration, Instant};

use chrono::{TimeDelta, Utc};
use serde_json::json;
use testbed::proxy::Match;
use testbed::teleport::{BOT_ROLE, BOT_USER, Deleter, Fault, Method, Right, Token};
use testbed::{World, eventually};
use tonic::Code;

use super::{
    RENEW, agent_token, assert_one_token_per_purpose, live_tokens, next_kubeconfig, node_token,
    published_tokens,
};
use crate::deletion::is_retired;
use crate::world;

#[tokio::test]
async fn each_purpose_gets_a_random_labelled_token() {
    let world = world().start().await;
    let _berth = world.berth().args(["--token-ttl", "10h"]).start().await;
    let cluster = world.create_cluster("a").await;
    assert_one_token_per_purpose(&world, &cluster).await;

    for (name, role) in [
        (node_token(&cluster).await, "Node"),
        (agent_token(&cluster).await, "Kube"),
    ] {
        let token = world.teleport.token(&name).unwrap();
        assert!(name.len() >= 32);
        assert_eq!(token.roles, [role]);
        assert_eq!(token.label("roles"), Some(role.to_lowercase().as_str()));
        assert_eq!(token.label("berth.dev/management-cluster"), Some("mc"));
        let left = token.expires.unwrap() - Utc::now();
        assert!(
            TimeDelta::minutes(595) < left && left <= TimeDelta::hours(10),
            "{left}"
        );
    }
}

#[tokio::test]
async fn no_token_leaves_before_the_ledger_has_it() {
    let world = world().start().await;
    let _berth = world.start_berth().await;
    let refusal = world.api.inject(
        Match::writes()
            .resource("secrets")
            .namespace(&world.operator)
            .fail(500),
    );
    let cluster = world.create_cluster("a").await;
    cluster.reason("TokensReady", "KubernetesError").await;
    eventually("a second try", async || refusal.hits() >= 2).await;
    assert!(world.teleport.calls_of(Method::CreateToken).is_empty());
    assert_eq!(cluster.node_token().get().await, None);

    drop(refusal);
    assert_one_token_per_purpose(&world, &cluster).await;
}

#[tokio::test]
async fn a_token_is_rotated_at_two_thirds_and_the_published_one_is_always_valid() {
    let world = world().start().await;
    let _berth = world.berth().args(["--token-ttl", "15s"]).start().await;
    let start = Instant::now();
    let cluster = world.create_cluster("a").await;
    world
        .teleport
        .until("both tokens", |it| it.tokens().len() >= 2)
        .await
        .unwrap();
    let first = live_tokens(&world, &cluster);

    eventually("the first tokens to expire", async || {
        for name in published_tokens(&cluster).await {
            assert!(
                world.teleport.token(&name).is_some(),
                "a published token is not valid"
            );
        }
        live_tokens(&world, &cluster).is_disjoint(&first)
    })
    .await;
    assert!(
        world
            .teleport
            .deletions()
            .iter()
            .all(|deletion| deletion.by == Deleter::Expiry)
    );
    let created = world.teleport.calls_of(Method::CreateToken);
    assert_eq!(created.len(), 4);
    assert!(
        created[2].at - start >= Duration::from_secs(9),
        "rotated early"
    );
}

#[tokio::test]
async fn renew_replaces_tokens_and_kubeconfig_but_publishes_no_token_that_teleport_lacks() {
    let world = world().start().await;
    let _berth = world.start_berth().await;
    let cluster = world.ready_cluster("a").await;
    let (old, kubeconfig) = (published_tokens(&cluster).await, cluster.kubeconfig().await);

    world.teleport.inject(
        Method::CreateToken,
        Fault::Refuse(Code::Unavailable),
        usize::MAX,
    );
    cluster.annotate(RENEW, Some("now")).await;
    next_kubeconfig(&cluster, &kubeconfig).await;
    world
        .teleport
        .until("retries", |it| it.calls_of(Method::CreateToken).len() >= 6)
        .await
        .unwrap();
    assert_eq!(published_tokens(&cluster).await, old);
    assert_eq!(live_tokens(&world, &cluster), old);
    assert!(cluster.access().exists().await["status"]["observedRenew"].is_null());

    world.teleport.clear_faults();
    cluster
        .access()
        .until("echoes the value", |now| {
            now["status"]["observedRenew"] == "now"
        })
        .await;
    let new = published_tokens(&cluster).await;
    assert!(new.is_disjoint(&old) && new.is_subset(&live_tokens(&world, &cluster)));
}

#[tokio::test]
async fn a_change_of_roles_gets_the_agent_a_new_token() {
    let world = world().start().await;
    let _berth = world.start_berth().await;
    let cluster = world.ready_cluster("a").await;
    let node = node_token(&cluster).await;

    cluster
        .user_values()
        .create(json!({"data": {"values": "teleport-kube-agent: {apps: [{name: grafana}]}"}}))
        .await;
    let agent = eventually("the agent to join with both roles", async || {
        Some(cluster.join().await).filter(|agent| agent.roles == "kube,app")
    })
    .await;
    let token = world.teleport.token(&agent.auth_token).unwrap();
    assert_eq!(token.roles, ["Kube", "App"]);
    assert_eq!(token.label("roles"), Some("kube,app"));
    assert_eq!(node_token(&cluster).await, node);

    cluster.user_values().delete().await;
    eventually("a token without the role App", async || {
        world
            .teleport
            .token(&agent_token(&cluster).await)
            .is_some_and(|token| token.roles == ["Kube"])
    })
    .await;
}

#[tokio::test]
async fn a_token_deleted_in_teleport_is_replaced_by_a_new_value() {
    let world = world().start().await;
    let mut berth = world.start_berth().await;
    let cluster = world.create_cluster("a").await;
    assert_one_token_per_purpose(&world, &cluster).await;

    for while_stopped in [false, true] {
        let old = node_token(&cluster).await;
        if while_stopped {
            berth.stop().await;
        }
        assert!(world.teleport.delete_token(&old));
        if while_stopped {
            berth = world.start_berth().await;
        }
        eventually("a new token", async || node_token(&cluster).await != old).await;
        assert_one_token_per_purpose(&world, &cluster).await;
        assert_eq!(world.teleport.token(&old), None);
    }
}

#[tokio::test]
async fn a_list_that_lags_behind_does_not_make_a_token_look_deleted() {
    let world = world().start().await;
    world
        .teleport
        .configure(|settings| settings.list_lag = Duration::from_hours(1))
        .unwrap();
    let berth = world.start_berth().await;
    let cluster = world.ready_cluster("a").await;
    let tokens = published_tokens(&cluster).await;
    berth.stop().await;

    let _berth = world.start_berth().await;
    world.ready_cluster("later").await;
    assert_eq!(published_tokens(&cluster).await, tokens);
    assert_eq!(live_tokens(&world, &cluster), tokens);
}

#[tokio::test]
async fn deleting_a_cluster_revokes_all_its_tokens_and_no_others() {
    let world = world().start().await;
    let _berth = world.start_berth().await;
    let foreign = Token::new("made-by-an-administrator", &["Node"]).labelled("cluster", "mc-a");
    world.teleport.insert_token(foreign.clone());
    let (cluster, other) = (
        world.create_cluster("a").await,
        world.create_cluster("b").await,
    );
    cluster.condition("TokensReady").await;
    cluster.annotate(RENEW, Some("1")).await;
    cluster
        .access()
        .until("is renewed", |now| now["status"]["observedRenew"] == "1")
        .await;
    let ledger = cluster.ledger().await;

    cluster.delete().await;
    cluster.gone().await;
    assert_eq!(world.teleport.tokens_of("mc-a"), [foreign]);
    let revoked = world.teleport.deletions();
    assert_eq!(
        revoked
            .iter()
            .filter(|it| it.by == Deleter::User(BOT_USER.into()))
            .count(),
        4
    );
    is_retired(&ledger).await;
    assert_one_token_per_purpose(&world, &other).await;
}

#[tokio::test]
async fn a_role_that_may_not_create_tokens_is_reported_until_it_may() {
    let world = world().start().await;
    let grant = |rights: Vec<Right>| {
        world
            .teleport
            .configure(|settings| drop(settings.roles.insert(BOT_ROLE.into(), rights)))
            .unwrap();
    };
    grant(
        Right::ALL
            .into_iter()
            .filter(|right| *right != Right::CreateTokens)
            .collect(),
    );
    let _berth = world.start_berth().await;
    let cluster = world.create_cluster("a").await;
    cluster.reason("Ready", "TeleportDenied").await;

    grant(Right::ALL.into());
    assert_one_token_per_purpose(&world, &cluster).await;
}

#[tokio::test]
async fn calls_for_a_cluster_do_not_grow_with_foreign_tokens() {
    async fn calls_to_enrol(world: &World, name: &str) -> Vec<Method> {
        let before = world.teleport.calls().len();
        world.ready_cluster(name).await;
        let calls = world.teleport.calls().split_off(before);
        calls
            .into_iter()
            .map(|call| call.method)
            .filter(|it| ![Method::Kubernetes, Method::Ping].contains(it))
            .collect()
    }
    let world = world().start().await;
    world
        .teleport
        .configure(|settings| settings.page_size = 100)
        .unwrap();
    let _berth = world.start_berth().await;
    calls_to_enrol(&world, "warm-up").await;
    let alone = calls_to_enrol(&world, "alone").await;

    for index in 0..2000 {
        let token = Token::new(format!("foreign-{index}"), &["Node"]);
        world
            .teleport
            .insert_token(token.labelled("cluster", &format!("other-{index}")));
    }
    assert_eq!(calls_to_enrol(&world, "crowded").await, alone);
    assert!(!alone.contains(&Method::GetTokens) && !alone.contains(&Method::ListProvisionTokens));
}
