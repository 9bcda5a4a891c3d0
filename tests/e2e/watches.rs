//! Watches select on our label at the server, so the data of nobody else's Secret reaches
//! `berth` through them.

use serde_json::json;
use testbed::proxy::{Match, Request, Verb};

fn reads_many(request: &Request) -> bool {
    matches!(request.verb, Verb::List | Verb::Watch)
}

#[tokio::test]
async fn secrets_are_listed_only_by_our_label_or_by_the_identitys_name() {
    let world = crate::world().tbot_source().start().await;
    let theirs = world.secret(&world.tenant, "theirs");
    theirs
        .create(json!({"stringData": {"password": "private"}}))
        .await;
    let _tbot = world.start_tbot().await;
    let _berth = world.start_berth().await;

    let cluster = world.ready_cluster("alpha").await;
    cluster.delete().await;
    cluster.gone().await;

    let lists = world
        .api
        .requests(Match::any().resource("secrets").when(reads_many));
    assert!(!lists.is_empty());
    for list in lists {
        let ours = list.query.contains("labelSelector=berth.dev%2Frole");
        let identity = list.namespace == world.operator
            && list
                .query
                .contains("fieldSelector=metadata.name%3Didentity-output");
        // Cluster API's Secrets hold private keys, so berth may see only their metadata.
        let signing_keys = list
            .query
            .contains("labelSelector=cluster.x-k8s.io%2Fcluster-name")
            && list.accept.contains("as=PartialObjectMetadata");
        assert!(ours || identity || signing_keys, "{list:?}");
    }
    assert!(world.api.requests(Match::any().name("theirs")).is_empty());
}

#[tokio::test]
async fn a_clusters_life_lists_nothing_and_touches_no_other_cluster() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    world.ready_cluster("bystander").await;
    world.sentinel().await;
    let mark = world.api.mark();

    let cluster = world.ready_cluster("alpha").await;
    cluster.node_token().delete().await;
    cluster.node_token().exists().await;
    cluster.delete().await;
    cluster.gone().await;

    let stray = Match::any()
        .when(|request| request.verb == Verb::List || request.name.contains("bystander"));
    let stray = world.api.requests_since(mark, stray);
    assert!(stray.is_empty(), "{stray:#?}");
}
