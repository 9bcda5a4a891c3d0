//! The placeholder is filled in one write, and only ever with a usable kubeconfig.

use chrono::{DateTime, TimeDelta, Utc};
use serde_json::json;
use testbed::World;
use testbed::teleport::{Claims, Flaw};
use testbed::world::{Cluster, Snapshot, fixture};

const HOUR: TimeDelta = TimeDelta::hours(1);

async fn stage(cluster: &Cluster<'_>, kubeconfig: &str) {
    let staging = cluster.staging();
    staging.exists().await;
    staging
        .patch(json!({"stringData": {"kubeconfig.yaml": kubeconfig}}))
        .await;
}

async fn stage_good(world: &World, cluster: &Cluster<'_>, lifetime: TimeDelta) -> String {
    let kubeconfig = world
        .teleport
        .kubeconfig(&cluster.teleport_name(), lifetime)
        .unwrap();
    stage(cluster, &kubeconfig).await;
    kubeconfig
}

async fn published(cluster: &Cluster<'_>, kubeconfig: &str) -> Snapshot {
    let holds = |it: &Snapshot| it.kubeconfig().as_deref() == Some(kubeconfig);
    cluster
        .secret()
        .until("holds the staged kubeconfig", holds)
        .await
}

fn expiry(secret: &Snapshot) -> Option<DateTime<Utc>> {
    Some(secret.annotation("berth.dev/expires-at")?.parse().unwrap())
}

/// Takes a Cluster through its life, and has kubectl try every kubeconfig that was ever published.
async fn every_revision_is_plainly_unusable_or_fully_usable(world: &World) {
    let _berth = world.start_berth().await;
    let cluster = world.cluster("alpha");
    let record = cluster.secret().record().await;

    let cluster = cluster.create().await;
    cluster.join().await;
    let first = cluster.kubeconfig().await;
    cluster.annotate("berth.dev/renew", Some("1")).await;
    let renewed = |it: &Snapshot| it.kubeconfig().is_some_and(|now| now != first);
    cluster.secret().until("is renewed", renewed).await;
    cluster.delete().await;
    cluster.secret().gone().await;
    // The Cluster's own agent is evicted, and a kubeconfig can be tried only through an agent.
    world.teleport.force_join("mc-alpha", "another");

    let revisions: Vec<_> = record.all().await.into_iter().flatten().collect();
    let mut states: Vec<_> = revisions.iter().filter_map(Snapshot::state).collect();
    states.dedup();
    assert_eq!(states, ["pending", "ready", "failed"]);
    for revision in &revisions {
        if revision.state() != Some("ready") {
            assert!(
                revision["data"].is_null() && expiry(revision).is_none(),
                "{revision:?}"
            );
            continue;
        }
        let kubeconfig = revision.kubeconfig().unwrap();
        let claims = Claims::of_kubeconfig(&kubeconfig).unwrap();
        assert_eq!(claims.pin.as_deref(), Some("mc-alpha"));
        assert_eq!(expiry(revision), Some(claims.expires));
        world
            .kubectl_as(&kubeconfig, &["get", "--raw", "/version"])
            .await
            .success();
    }
}

#[tokio::test]
async fn with_the_direct_source_no_revision_is_half_filled() {
    let world = crate::world().start().await;
    every_revision_is_plainly_unusable_or_fully_usable(&world).await;
}

#[tokio::test]
async fn with_the_tbot_source_no_revision_is_half_filled() {
    let world = crate::world().tbot_source().start().await;
    let _tbot = world.start_tbot().await;
    every_revision_is_plainly_unusable_or_fully_usable(&world).await;
}

#[tokio::test]
async fn a_flawed_kubeconfig_is_never_published() {
    let world = crate::world().tbot_source().start().await;
    world
        .tbot_helm_release()
        .create(fixture::helm_release("1.0.0"))
        .await;
    let _berth = world.start_berth().await;

    let clusters = Flaw::ALL.into_iter().map(async |flaw| {
        let cluster = world
            .create_cluster(&format!("{flaw:?}").to_lowercase())
            .await;
        let record = cluster.secret().record().await;
        cluster.join().await;
        let flawed = world
            .teleport
            .flawed_kubeconfig(&cluster.teleport_name(), flaw)
            .unwrap();

        stage(&cluster, &flawed).await;
        cluster.reason("BotReady", "BotOutputInvalid").await;
        assert_eq!(
            cluster.secret().exists().await.state(),
            Some("pending"),
            "{flaw:?}"
        );

        let good = stage_good(&world, &cluster, HOUR).await;
        let filled = published(&cluster, &good).await;
        cluster.condition("BotReady").await;

        stage(&cluster, &flawed).await;
        cluster.reason("BotReady", "BotOutputInvalid").await;
        assert_eq!(cluster.secret().exists().await, filled, "{flaw:?}");
        for revision in record.all().await.into_iter().flatten() {
            assert!(
                revision.kubeconfig().is_none_or(|it| it == good),
                "{flaw:?}"
            );
        }
    });
    futures::future::join_all(clusters).await;
}

#[tokio::test]
async fn a_renewal_by_tbot_is_followed() {
    let world = crate::world().tbot_source().start().await;
    let _berth = world.start_berth().await;
    let cluster = world.create_cluster("alpha").await;
    cluster.join().await;
    let first = published(&cluster, &stage_good(&world, &cluster, HOUR).await).await;

    let second = published(&cluster, &stage_good(&world, &cluster, HOUR * 2).await).await;

    assert_eq!(second.state(), Some("ready"));
    assert!(expiry(&second) > expiry(&first));
}

#[tokio::test]
async fn the_key_goes_at_expiry_with_nothing_to_prompt_it() {
    let world = crate::world().tbot_source().start().await;
    let _berth = world.start_berth().await;
    let cluster = world.create_cluster("alpha").await;
    cluster.join().await;
    cluster.condition("AgentJoined").await;
    let brief = stage_good(&world, &cluster, TimeDelta::seconds(8)).await;
    let expires = expiry(&published(&cluster, &brief).await).unwrap();

    let expired = cluster.state("expired").await;

    assert!(Utc::now() >= expires);
    assert!(expired["data"].is_null(), "{expired:?}");
    let not_ready = |it: &Snapshot| it.condition("Ready")["status"] == "False";
    cluster.access().until("is not Ready", not_ready).await;

    let fresh = stage_good(&world, &cluster, HOUR).await;
    assert_eq!(published(&cluster, &fresh).await.state(), Some("ready"));
}

#[tokio::test]
async fn what_others_put_on_the_placeholder_survives_the_fill() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    let owner = json!([{"apiVersion": "v1", "kind": "Pod", "name": "theirs", "uid": "1"}]);
    let additions = [
        (
            "/metadata/labels/team",
            json!({"metadata": {"labels": {"team": "a"}}}),
        ),
        (
            "/metadata/annotations/note",
            json!({"metadata": {"annotations": {"note": "a"}}}),
        ),
        (
            "/metadata/finalizers",
            json!({"metadata": {"finalizers": ["example.com/hold"]}}),
        ),
        (
            "/metadata/ownerReferences",
            json!({"metadata": {"ownerReferences": owner}}),
        ),
        ("/data/theirs", json!({"data": {"theirs": "YQ=="}})),
    ];
    for (index, (path, addition)) in additions.into_iter().enumerate() {
        let cluster = world.create_cluster(&format!("shared-{index}")).await;
        cluster.state("pending").await;
        cluster.secret().patch(addition.clone()).await;

        cluster.join().await;
        cluster.kubeconfig().await;

        let filled = cluster.secret().exists().await;
        assert_eq!(filled.pointer(path), addition.pointer(path), "{path}");
    }
}
