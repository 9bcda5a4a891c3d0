//! The direct source: a certificate for one cluster, issued when its agent joins.

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use chrono::{DateTime, TimeDelta, Utc};
use testbed::teleport::{CLUSTER_NAME, IdentitySpec, Method};

use super::{assert_opens, claims, joined, next_kubeconfig};
use crate::world;

#[tokio::test]
async fn the_secret_fills_when_the_agent_joins_and_kubectl_works_with_it() {
    let world = world().start().await;
    let _berth = world.berth().args(["--kubeconfig-ttl", "2h"]).start().await;
    let cluster = world.create_cluster("a").await;
    cluster.install_agent().await;
    cluster.reason("Ready", "AgentNotJoined").await;
    assert_eq!(cluster.state("pending").await.kubeconfig(), None);
    assert!(
        world
            .teleport
            .calls_of(Method::GenerateUserCerts)
            .is_empty()
    );

    cluster.join().await;
    let secret = cluster.state("ready").await;
    let kubeconfig = secret.kubeconfig().unwrap();
    assert_opens(&world, &kubeconfig).await;

    let claims = claims(&kubeconfig);
    assert_eq!(
        (claims.pin.as_deref(), claims.kubernetes_only),
        (Some("mc-a"), true)
    );
    assert_eq!(
        (claims.expires - Utc::now() + TimeDelta::minutes(5)).num_hours(),
        2
    );
    let annotated: DateTime<Utc> = secret
        .annotation("berth.dev/expires-at")
        .unwrap()
        .parse()
        .unwrap();
    assert_eq!(annotated, claims.expires);
    cluster.condition("Reachable").await;
    assert_eq!(world.teleport.calls_of(Method::GenerateUserCerts).len(), 1);
}

#[tokio::test]
async fn one_clusters_kubeconfig_is_refused_for_another() {
    let world = world().start().await;
    let _berth = world.start_berth().await;
    let kubeconfig = joined(&world, "a").await.kubeconfig().await;
    joined(&world, "b").await.kubeconfig().await;

    let version_of = async |cluster: &str| {
        let [teleport, cluster] =
            [CLUSTER_NAME, cluster].map(|name| BASE64_URL_SAFE_NO_PAD.encode(name));
        let path = format!("/v1/teleport/{teleport}/{cluster}/version");
        world
            .kubectl_as(&kubeconfig, &["get", "--raw", &path])
            .await
    };
    assert!(version_of("mc-a").await.success().contains("gitVersion"));
    let refused = version_of("mc-b").await;
    assert!(refused.stderr.contains("Forbidden"), "{}", refused.stderr);
}

#[tokio::test]
async fn renewal_follows_the_lifetime_granted() {
    let world = world().start().await;
    world
        .teleport
        .configure(|settings| settings.max_ttl = TimeDelta::seconds(10))
        .unwrap();
    let _berth = world.start_berth().await;
    let cluster = joined(&world, "a").await;
    let first = cluster.kubeconfig().await;
    let revisions = cluster.secret().record().await;

    let second = next_kubeconfig(&cluster, &first).await;
    assert!(claims(&second).expires > claims(&first).expires);
    for secret in revisions.all().await {
        assert_eq!(secret.unwrap().state(), Some("ready"));
    }
    let issued = world.teleport.calls_of(Method::GenerateUserCerts);
    assert!(
        issued[1].at - issued[0].at > Duration::from_secs(3),
        "renewed long before half time"
    );
}

#[tokio::test]
async fn a_kubeconfig_outlives_a_rotation_of_the_authorities() {
    let world = world().start().await;
    let _berth = world.start_berth().await;
    let cluster = joined(&world, "a").await;
    let before = cluster.kubeconfig().await;

    world.teleport.start_ca_rotation().unwrap();
    world.issue_identity(&IdentitySpec::default()).await;
    let during = next_kubeconfig(&cluster, &before).await;
    world.teleport.finish_ca_rotation().unwrap();
    assert_opens(&world, &during).await;
}

#[tokio::test]
async fn a_new_address_of_the_proxy_reaches_the_kubeconfig() {
    let world = world().start().await;
    let _berth = world.start_berth().await;
    let cluster = joined(&world, "a").await;
    let before = cluster.kubeconfig().await;

    let moved = world.teleport.proxy_addr().to_string();
    world
        .teleport
        .configure(|settings| settings.public_addr = moved.clone())
        .unwrap();
    // Teleport takes a new address only by restarting.
    world.link.cut();
    let after = next_kubeconfig(&cluster, &before).await;
    assert!(after.contains(&moved));
    assert_opens(&world, &after).await;
}
