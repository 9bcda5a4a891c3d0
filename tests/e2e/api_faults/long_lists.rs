//! A long list comes in pages. It is read to its end, even if it expires on the way.

use futures::StreamExt;
use serde_json::json;
use testbed::World;
use testbed::proxy::{Match, Verb};

async fn add_fillers(world: &World, count: usize) {
    futures::stream::iter(0..count)
        .for_each_concurrent(8, async |n| {
            let filler = world.config_map(&world.tenant, &format!("filler-{n}"));
            filler.create(json!({})).await;
        })
        .await;
}

#[tokio::test]
async fn an_object_on_a_later_page_is_found_although_the_list_expired_once() {
    // On a shared control plane every other test would have to list these too.
    let world = crate::world().private().start().await;
    add_fillers(&world, 500).await;
    let cluster = world.create_cluster("omega").await;
    let values = json!({"data": {"values": "apps: [{name: web}]"}});
    cluster.user_values().create(values).await;
    let later_pages = Match::verb(Verb::List).when(|request| request.query.contains("continue="));
    let expiry = world.api.inject(later_pages.fail(410).times(1));

    let _berth = world.start_berth().await;

    let values = cluster.agent_config().exists().await.yaml("values");
    assert_eq!(values["roles"], "kube,app");
    assert_eq!(expiry.hits(), 1);
}
