//! A ledger that a later release wrote, as after a rollback.

use serde_json::json;
use testbed::teleport::Method;

use crate::enrolment::{agent_token, message};

#[tokio::test]
async fn a_ledger_of_version_3_is_left_alone_also_by_gc_and_by_a_deletion() {
    let world = crate::world().defaults().start().await;
    let berth = world.start_berth().await;
    let cluster = world.ready_cluster("rolled-back").await;
    let token = agent_token(&cluster).await;
    let ledger = cluster.ledger().await;
    berth.stop().await;
    let mut content = ledger.exists().await.yaml("ledger.json");
    assert_eq!(content["version"], 2);
    content["version"] = json!(3);
    content["unheardOf"] = json!(["a field of that release"]);
    let newer = json!({"stringData": {"ledger.json": content.to_string()}});
    let newer = ledger.patch(newer).await;
    let created = world.teleport.calls_of(Method::CreateToken).len();

    let _berth = world.start_berth().await;

    let access = cluster.reason("TokensReady", "LedgerUnsupported").await;
    assert!(message(&access, "TokensReady").contains("version 3"));
    assert!(agent_token(&cluster).await == token);
    assert_eq!(world.teleport.calls_of(Method::CreateToken).len(), created);

    cluster.force_delete().await;
    cluster.secret().gone().await;
    world.repaired_sentinel().await;
    world.berth().output(&["gc", "--yes"]).await.success();
    assert_eq!(ledger.get().await, Some(newer));
}
