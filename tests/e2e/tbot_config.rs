//! What the tbot source writes for tbot, and how it shares the release `teleport-tbot`.

use serde_json::{Value, json};
use testbed::eventually;
use testbed::proxy::Match;
use testbed::world::{Snapshot, fixture};

fn names(list: &Value) -> Vec<&str> {
    let entries = list.as_array().into_iter().flatten();
    entries.filter_map(|entry| entry["name"].as_str()).collect()
}

fn values_from(release: &Snapshot) -> Vec<&str> {
    names(&release["spec"]["valuesFrom"])
}

fn entry(name: &str) -> Value {
    json!({"kind": "ConfigMap", "name": name, "valuesKey": "values"})
}

#[tokio::test]
async fn a_cluster_gets_an_output_and_an_empty_staging_secret() {
    let world = crate::world().tbot_source().start().await;
    let _berth = world.start_berth().await;

    let cluster = world.create_cluster("alpha").await;

    let config = cluster.tbot_config().exists().await;
    assert_eq!(
        config.yaml("values"),
        json!({"outputs": {"mc-alpha": "alpha.tbot"}})
    );
    let staging = cluster.staging().exists().await;
    assert!(staging["data"].is_null(), "{staging:?}");
    assert_eq!(staging.label("berth.dev/role"), Some("tbot-output"));
    assert_eq!(staging.label("app.kubernetes.io/managed-by"), None);
}

#[tokio::test]
async fn others_entries_keep_their_order_as_ours_comes_and_goes() {
    let world = crate::world().tbot_source().start().await;
    let mut body = fixture::helm_release("1.0.0");
    body["spec"]["valuesFrom"] = json!([entry("zulu"), entry("bravo")]);
    let release = world.tbot_helm_release();
    release.create(body).await;
    let _berth = world.start_berth().await;

    let cluster = world.create_cluster("alpha").await;
    cluster.join().await;
    let with_ours = release
        .until("refers to us", |it| values_from(it).len() == 3)
        .await;
    let expected = json!([
        entry("zulu"),
        entry("bravo"),
        entry("teleport-tbot-alpha-config")
    ]);
    assert_eq!(with_ours["spec"]["valuesFrom"], expected);

    cluster.delete().await;
    cluster.gone().await;
    assert_eq!(values_from(&release.exists().await), ["zulu", "bravo"]);
}

#[tokio::test]
async fn an_app_is_used_where_there_is_no_helm_release() {
    let world = crate::world().tbot_source().start().await;
    let _berth = world.start_berth().await;
    let cluster = world.create_cluster("alpha").await;
    cluster.join().await;
    cluster.condition("AgentJoined").await;

    world.tbot_app().create(fixture::app("1.0.0")).await;

    let has_entry = |app: &Snapshot| !names(&app["spec"]["extraConfigs"]).is_empty();
    let app = world.tbot_app().until("refers to us", has_entry).await;
    let expected = json!([{
        "kind": "configMap",
        "name": "teleport-tbot-alpha-config",
        "namespace": world.output,
        "priority": 25,
    }]);
    assert_eq!(app["spec"]["extraConfigs"], expected);
}

#[tokio::test]
async fn an_entry_added_while_we_write_survives() {
    let world = crate::world().tbot_source().start().await;
    let release = world.tbot_helm_release();
    release.create(fixture::helm_release("1.0.0")).await;
    let _berth = world.start_berth().await;
    let our_write = world
        .api
        .inject(Match::writes().name("teleport-tbot").hold());

    world.create_cluster("alpha").await.join().await;
    eventually("our write to be on its way", async || our_write.hits() > 0).await;
    release
        .patch(json!({"spec": {"valuesFrom": [entry("theirs")]}}))
        .await;
    drop(our_write);

    let both = ["theirs", "teleport-tbot-alpha-config"];
    release
        .until("has both entries", |it| values_from(it) == both)
        .await;
}

#[tokio::test]
async fn many_clusters_change_the_release_in_few_writes() {
    const CLUSTERS: usize = 12;
    let world = crate::world().tbot_source().start().await;
    let release = world.tbot_helm_release();
    release.create(fixture::helm_release("1.0.0")).await;
    let _berth = world
        .berth()
        .args(["--request-timeout", "1h"])
        .start()
        .await;
    let writes = || Match::writes().name("teleport-tbot");
    let slow_write = world.api.inject(writes().hold());

    let clusters = (0..CLUSTERS).map(async |number| {
        let cluster = world.create_cluster(&format!("c{number}")).await;
        cluster.join().await;
        cluster.condition("AgentJoined").await;
    });
    futures::future::join_all(clusters).await;
    drop(slow_write);

    release
        .until("refers to all", |it| values_from(it).len() == CLUSTERS)
        .await;
    let writes = world.api.requests(writes());
    assert!(writes.len() <= 3, "{writes:#?}");
}
