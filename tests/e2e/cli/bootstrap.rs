//! `berth bootstrap`.

use serde_json::{Value, json};
use testbed::World;
use testbed::teleport::{BOT_ROLE, Right};

use super::json_of;

async fn bootstrap(world: &World, args: &[&str]) -> [Value; 3] {
    let printed = world
        .cli()
        .args(args)
        .output(&["bootstrap"])
        .await
        .success();
    let documents: Vec<Value> = serde_saphyr::from_multiple(&printed).unwrap();
    documents.try_into().unwrap()
}

/// What Teleport would let the holder of this role do.
fn rights(role: &Value) -> Vec<Right> {
    let allow = &role["spec"]["allow"];
    assert_eq!(allow["rules"][0]["resources"], json!(["token"]));
    let verbs = allow["rules"][0]["verbs"].as_array().unwrap();
    let granted = |right: &Right| match right {
        Right::ReadTokens => verbs.contains(&json!("read")),
        Right::ListTokens => verbs.contains(&json!("list")),
        Right::CreateTokens => verbs.contains(&json!("create")),
        Right::DeleteTokens => verbs.contains(&json!("delete")),
        Right::SeeClusters => allow["kubernetes_labels"] == json!({"*": ["*"]}),
        Right::EnterClusters => allow["kubernetes_groups"].is_array(),
        _ => false,
    };
    let rights: Vec<_> = Right::ALL.into_iter().filter(granted).collect();
    assert_eq!(verbs.len(), 4, "a verb that berth has no use for");
    rights
}

#[tokio::test]
async fn the_token_admits_the_charts_tbot_by_this_clusters_keys() {
    let world = crate::world().start().await;
    let [role, bot, token] = bootstrap(&world, &[]).await;

    for (resource, kind) in [(&role, "role"), (&bot, "bot"), (&token, "token")] {
        assert_eq!(resource["kind"], kind);
        assert_eq!(resource["metadata"], json!({"name": "berth"}));
    }
    assert_eq!(bot["spec"], json!({"roles": ["berth"]}));
    let (spec, join) = (&token["spec"], &token["spec"]["kubernetes"]);
    assert_eq!(spec["roles"], json!(["Bot"]));
    assert_eq!(
        [&spec["bot_name"], &spec["join_method"]],
        ["berth", "kubernetes"]
    );
    assert_eq!(
        join["allow"],
        json!([{"service_account": "berth:berth-tbot"}])
    );
    let served = async |path| json_of(&world.kubectl(&["get", "--raw", path]).await.success());
    let jwks = json_of(join["static_jwks"]["jwks"].as_str().unwrap());
    assert_eq!(jwks, served("/openid/v1/jwks").await);

    let [_, _, token] = bootstrap(&world, &["--join-type=oidc"]).await;
    let issuer = &served("/.well-known/openid-configuration").await["issuer"];
    assert_eq!(
        token["spec"]["kubernetes"]["oidc"],
        json!({"issuer": issuer})
    );
}

#[tokio::test]
async fn the_role_covers_a_clusters_whole_life() {
    let world = crate::world().start().await;
    let [role, ..] = bootstrap(&world, &[]).await;
    let roles = [(BOT_ROLE.into(), rights(&role))].into();
    world
        .teleport
        .configure(|settings| settings.roles = roles)
        .unwrap();
    let _berth = world.start_berth().await;

    let cluster = world.ready_cluster("a").await;
    cluster.delete().await;
    cluster.gone().await;
    assert_eq!(world.teleport.tokens(), []);
}

#[tokio::test]
async fn the_role_can_be_narrowed_and_text_stays_text() {
    let world = crate::world().start().await;
    let [role, ..] = bootstrap(&world, &["--credentials=tbot"]).await;
    assert!(!rights(&role).contains(&Right::EnterClusters));

    let sly = "x\n---\nkind: user";
    let flags = [
        "--kubernetes-groups",
        sly,
        "--kubernetes-label=env=no",
        "--kubernetes-label=env=ci",
    ];
    let [role, ..] = bootstrap(&world, &flags).await;
    assert_eq!(role["spec"]["allow"]["kubernetes_groups"], json!([sly]));
    assert_eq!(
        role["spec"]["allow"]["kubernetes_labels"],
        json!({"env": ["no", "ci"]})
    );
}
