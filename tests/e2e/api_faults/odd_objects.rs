//! One object that cannot be read spoils neither a list nor a watch.

use serde_json::json;
use testbed::proxy::{Match, Verb};
use testbed::world::fixture;
use testbed::{Crd, World};

/// Deeper than serde_json goes, which is why kubectl has to send it.
async fn create_deep_release(world: &World, name: &str) {
    let kind = Crd::HelmRelease.resource();
    let mut release = fixture::helm_release("0.11.0");
    release["apiVersion"] = json!(kind.api_version);
    release["kind"] = json!(kind.kind);
    release["metadata"] = json!({"namespace": world.tenant, "name": name});
    release["spec"]["values"] = (0..300).fold(json!("bottom"), |inner, _| json!({"in": inner}));
    let file = world.files.write(name, release.to_string()).unwrap();
    let create = [
        "create",
        "--validate=false",
        "--filename",
        file.to_str().unwrap(),
    ];
    world.kubectl(&create).await.success();
}

#[tokio::test]
async fn a_release_nested_past_any_limit_stops_no_other() {
    let world = crate::world().start().await;
    create_deep_release(&world, "listed-teleport-kube-agent").await;
    let berth = world.start_berth().await;
    create_deep_release(&world, "watched-teleport-kube-agent").await;

    // Its agent can join only once berth has seen, and changed, a later HelmRelease.
    world.ready_cluster("alpha").await;

    super::watch_is_up(&berth, "helmreleases", true).await;
    let lists = world
        .api
        .requests(Match::verb(Verb::List).resource("helmreleases"));
    let whole = lists
        .iter()
        .filter(|request| !request.query.contains("fieldSelector"));
    assert_eq!(whole.count(), 1, "{lists:#?}");
}
