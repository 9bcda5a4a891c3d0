//! `--shards`: each instance watches only its own share of the fleet.

mod relabelling;

use serde_json::{Value, json};
use testbed::World;
use testbed::proxy::{ApiProxy, Match, Verb};
use testbed::world::{Berth, Cluster, Snapshot};

use crate::enrolment::published_tokens;

const FILTER: &str = "berth.dev/shard";

struct Shard {
    berth: Berth,
    api: ApiProxy,
}

async fn shard(world: &World, name: &str, flags: &[String]) -> Shard {
    let api = ApiProxy::start(&world.plane).await.unwrap();
    let launch = world.berth().endpoint(api.endpoint()).args(flags);
    let berth = launch
        .args(["--shards=red,blue", "--shard", name])
        .start()
        .await;
    Shard { berth, api }
}

async fn create<'w>(cluster: Cluster<'w>, shard: &str) -> Cluster<'w> {
    cluster
        .create_with(json!({"metadata": {"labels": {FILTER: shard}}}))
        .await
}

async fn enrol<'w>(cluster: Cluster<'w>, shard: &str) -> Cluster<'w> {
    let cluster = create(cluster, shard).await;
    cluster.join().await;
    cluster.condition("Reachable").await;
    cluster
}

fn ignored_by(shard: &str) -> Value {
    json!({"metadata": {"labels": {FILTER: shard, "berth.dev/ignore": "true"}}})
}

fn is_with(shard: &'static str) -> impl Fn(&Snapshot) -> bool {
    move |now| now.label("berth.dev/shard") == Some(shard)
}

#[tokio::test]
async fn the_api_server_filters_and_objects_without_the_label_are_picked_up() {
    let world = crate::world().start().await;
    let earlier = world.start_berth().await;
    let cluster = enrol(world.cluster("a"), "red").await;
    let (tokens, kubeconfig) = (published_tokens(&cluster).await, cluster.kubeconfig().await);
    assert_eq!(
        cluster.secret().exists().await.label("berth.dev/shard"),
        None
    );
    earlier.stop().await;

    let (blue, _red) = (
        shard(&world, "blue", &[]).await,
        shard(&world, "red", &[]).await,
    );
    for object in [
        cluster.secret(),
        cluster.access(),
        cluster.ledger().await,
        cluster.node_token(),
        cluster.agent_token(),
        cluster.agent_config(),
    ] {
        object.until("is labelled", is_with("red")).await;
    }
    assert_eq!(
        (published_tokens(&cluster).await, cluster.kubeconfig().await),
        (tokens, kubeconfig)
    );
    let writes = blue.api.requests(Match::writes());
    assert!(writes.is_empty(), "{writes:#?}");
    for resource in ["clusters", "secrets", "clusteraccesses"] {
        let mut watches = blue
            .api
            .requests(Match::verb(Verb::Watch).resource(resource).namespace(""));
        // Cluster API's own Secrets belong to no shard. They come as metadata only.
        watches.retain(|watch| !watch.query.contains("cluster.x-k8s.io%2Fcluster-name"));
        assert!(
            !watches.is_empty()
                && watches
                    .iter()
                    .all(|it| it.query.contains("notin+%28red%29")),
            "{watches:#?}"
        );
    }
}

#[tokio::test]
async fn a_name_is_one_claim_across_shards_even_while_only_a_ledger_holds_it() {
    let world = crate::world().start().await;
    let (red, _blue) = (
        shard(&world, "red", &[]).await,
        shard(&world, "blue", &[]).await,
    );
    // It gets no kubeconfig, which would reserve the name beyond its deletion.
    let first = create(world.cluster("prod"), "red").await;
    first.condition("TokensReady").await;
    let [second, third] = [
        world.create_namespace("second").await,
        world.create_namespace("third").await,
    ];
    let rival = create(world.cluster_in(&second, "prod"), "blue").await;
    rival.reason("Ready", "NameConflict").await;
    rival.delete().await;

    red.berth.stop().await;
    first.secret().delete().await;
    let rival = create(world.cluster_in(&third, "prod"), "blue").await;
    rival.reason("Ready", "NameConflict").await;
    assert_eq!(rival.node_token().get().await, None);

    let _red = shard(&world, "red", &[]).await;
    first.state("pending").await;
    first.delete().await;
    rival.condition("TokensReady").await;
}

#[tokio::test]
async fn a_grant_without_a_cluster_gets_one_placeholder_and_then_its_clusters_shard() {
    let world = crate::world().start().await;
    world.open_levels(&world.tenant, &["default"]).await;
    let _red = shard(&world, "red", &[]).await;
    let grant = world.grant("ci").ask("a", "default").await;
    grant.reason("Ready", "ClusterMissing").await;
    let placeholder = grant.secret.exists().await;
    let _blue = shard(&world, "blue", &[]).await;
    enrol(world.cluster("other"), "blue").await;
    assert_eq!(grant.secret.exists().await, placeholder);

    enrol(world.cluster("a"), "blue").await;
    assert!(is_with("blue")(&grant.state("ready").await));
    grant.reason("Ready", "Ready").await;
}

#[tokio::test]
async fn the_shard_of_an_ignored_cluster_answers_its_grant() {
    let world = crate::world().start().await;
    world.open_levels(&world.tenant, &["default"]).await;
    let _red = shard(&world, "red", &[]).await;
    let grant = world.grant("ci").ask("a", "default").await;
    grant.reason("Ready", "ClusterMissing").await;
    let _blue = shard(&world, "blue", &[]).await;

    world.cluster("a").create_with(ignored_by("blue")).await;

    grant.reason("Ready", "OutOfScope").await;
}
