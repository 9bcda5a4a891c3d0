//! Instances with different values of `--watch-filter` share a fleet.

use serde_json::json;

use super::{Replica, lease};

const FILTER: &str = "cluster.x-k8s.io/watch-filter";

#[tokio::test]
async fn each_filter_has_its_own_lease_and_leaves_the_others_objects_alone() {
    let world = crate::world().start().await;
    let start = async |filter| {
        lease(&world, &format!("berth-{filter}"))
            .create(json!({}))
            .await;
        Replica::start(&world, &["--watch-filter", filter]).await
    };
    let enrol = async |name, filter| {
        let body = json!({"metadata": {"labels": {FILTER: filter}}});
        let cluster = world.cluster(name).create_with(body).await;
        cluster.join().await;
        cluster.condition("Reachable").await;
        cluster
    };
    let red = start("red").await;
    let alpha = enrol("alpha", "red").await;
    let (secret, ledger) = (alpha.secret().record().await, alpha.ledger().await);

    let blue = start("blue").await;
    let beta = enrol("beta", "blue").await;
    beta.delete().await;
    beta.gone().await;

    red.leads().await;
    blue.leads().await;
    assert_eq!(secret.all().await.len(), 1);
    let work = blue.work_since(0);
    let meddles = work
        .iter()
        .any(|it| it.name.contains("alpha") || it.name == ledger.name);
    assert!(!meddles, "{work:#?}");
    let work = red.work_since(0);
    assert!(!work.iter().any(|it| it.name.contains("beta")), "{work:#?}");
}
