//! `berth run --dry-run` says what it would do, does none of it, and ends.

use serde_json::json;
use testbed::agent::Agent;
use testbed::installers::Issuer;
use testbed::proxy::{Link, Match, Verb};
use testbed::teleport::{Call, KeyKind, Method};
use testbed::{World, eventually};

use crate::enrolment::joined;
use crate::old_operator;
use crate::teams::{granted, open_to_grants};

/// Returns what was printed, having checked that nothing was written and no token shown.
async fn dry_run(world: &World, flags: &[&str]) -> String {
    let changes = || {
        let methods = [
            Method::CreateToken,
            Method::DeleteToken,
            Method::GenerateUserCerts,
        ];
        // The one call that names nothing gets berth's own identity after its join.
        let names_something = |call: &Call| !call.name.is_empty();
        methods.map(|method| {
            let calls = world.teleport.calls_of(method);
            calls.into_iter().filter(names_something).count()
        })
    };
    let (mark, before) = (world.api.mark(), changes());

    let output = world
        .berth()
        .args(flags)
        .output(&["run", "--dry-run"])
        .await;

    let writes = world.api.requests_since(mark, Match::writes());
    assert!(writes.is_empty(), "{writes:#?}");
    assert_eq!(changes(), before);
    for token in world.teleport.tokens() {
        assert!(!output.stdout.contains(&token.name) && !output.stderr.contains(&token.name));
    }
    output.success().to_owned()
}

#[track_caller]
fn assert_says(printed: &str, words: &[&str]) {
    let says = |line: &str| words.iter().all(|word| line.contains(word));
    assert!(printed.lines().any(says), "no {words:?} in:\n{printed}");
}

#[tokio::test]
async fn each_cluster_is_listed_with_what_would_be_done_for_it() {
    let world = crate::world().start().await;
    let berth = world.start_berth().await;
    let healthy = world.ready_cluster("healthy").await;
    let deleted = world.ready_cluster("deleted").await;
    berth.stop().await;
    deleted.delete().await;
    let new = joined(&world, "new").await;

    let printed = dry_run(&world, &["--leader-elect"]).await;

    for cluster in [&healthy, &deleted, &new] {
        assert_says(&printed, &[&format!("{}/{}", world.tenant, cluster.name)]);
    }
    for object in [new.secret(), new.node_token(), new.agent_config()] {
        assert_says(&printed, &["create", &object.name]);
    }
    assert_says(&printed, &["create 2 tokens"]);
    assert_says(&printed, &["certificate", "mc-new"]);
    assert_says(&printed, &["revoke 2 tokens"]);
    assert_says(&printed, &["delete", &deleted.secret().name]);
    assert!(!printed.contains(&healthy.secret().name), "{printed}");
}

#[tokio::test]
async fn it_prints_the_clean_up_after_a_cluster_that_vanished() {
    let world = crate::world().start().await;
    let berth = world.start_berth().await;
    let cluster = world.ready_cluster("alpha").await;
    berth.kill().await;
    cluster.force_delete().await;
    cluster.node_token().delete().await;

    let printed = dry_run(&world, &[]).await;

    assert_says(&printed, &["delete", &cluster.secret().name]);
}

#[tokio::test]
async fn an_adoption_can_be_rehearsed() {
    let world = crate::world().start().await;
    let tbot = world.start_tbot().await;
    let cluster = old_operator::cluster(&world, &tbot, "alpha").await;

    assert_says(
        &dry_run(&world, &[]).await,
        &["AdoptionRequired", "--adopt"],
    );

    let printed = dry_run(&world, &["--adopt"]).await;
    assert_says(&printed, &["update", &cluster.secret().name]);
    assert_says(&printed, &[&cluster.secret().name, "remove", "tlscert"]);
    assert_says(
        &printed,
        &[&cluster.agent_config().name, "remove", "authToken"],
    );
    let of_tbot: Vec<_> = (printed.lines())
        .filter(|line| line.contains("ConfigMap") && line.contains(&cluster.tbot_config().name))
        .collect();
    assert!(
        matches!(of_tbot[..], [line] if line.contains("would delete")),
        "{printed}"
    );
    assert_says(&printed, &["finalizers", "berth.dev/cleanup"]);
    for creation in ["create a token", "create 2 tokens"] {
        assert!(!printed.contains(creation), "{printed}");
    }
}

#[tokio::test]
async fn it_ends_and_says_so_when_teleport_is_out_of_reach() {
    let world = crate::world().start().await;
    world.link.set(Link::Refuse);
    let cluster = world.create_cluster("alpha").await;

    let printed = dry_run(&world, &[]).await;

    assert_says(&printed, &["create", &cluster.secret().name]);
    assert_says(&printed, &["TeleportUnreachable"]);
}

#[tokio::test]
async fn a_shard_says_what_it_would_do() {
    let world = crate::world().defaults().start().await;
    let labels = json!({"berth.dev/shard": "red"});
    let cluster = world.cluster("alpha");
    let cluster = cluster
        .create_with(json!({"metadata": {"labels": labels}}))
        .await;

    let printed = dry_run(&world, &["--shards=red,blue", "--shard=red"]).await;

    for object in [cluster.secret(), cluster.agent_config()] {
        assert_says(&printed, &["create", &object.name]);
    }
    assert_says(&printed, &["create a token"]);
}

#[tokio::test]
async fn it_names_all_that_a_run_then_makes_for_an_agent_with_no_secret() {
    let world = crate::world().defaults().start().await;
    let flags = ["--install-agent=flux", "--agent-join=kubernetes"];
    let cluster = world.create_cluster("alpha").await;
    let key = Issuer::shared(KeyKind::Ecdsa).await.secret("alpha");
    cluster.signing_key().create(key).await;
    cluster.boot().await;

    let printed = dry_run(&world, &flags).await;

    assert_says(&printed, &["create a token"]);
    let _berth = world.berth().args(flags).start().await;
    cluster.agent_helm_release().exists().await;
    cluster.condition("TokensReady").await;
    for created in world.api.requests(Match::verb(Verb::Create)) {
        if created.resource != "events" {
            assert_says(&printed, &["create", &created.name]);
        }
    }
}

#[tokio::test]
async fn it_shows_the_upgrade_that_an_agent_would_get_in_its_turn() {
    let world = crate::world().defaults().start().await;
    let berth = world.berth().args(["--install-agent=flux"]).start().await;
    let cluster = world.create_cluster("alpha").await;
    cluster.boot().await;
    let release = cluster.agent_helm_release();
    release.exists().await;
    cluster.condition("TokensReady").await;
    let install = async || Agent::install(&world.client, &world.tenant, &release.name).await;
    let agent = eventually("the agent's values", install).await;
    agent.join(&world.teleport).unwrap();
    cluster.condition("Reachable").await;
    berth.stop().await;

    let flags = ["--install-agent=flux", "--agent-chart-version=18.99.0"];
    let printed = dry_run(&world, &flags).await;

    assert_says(&printed, &["update HelmRelease", &release.name]);
}

#[tokio::test]
async fn it_says_that_a_deleted_grant_would_be_locked_and_locks_nothing() {
    let world = open_to_grants(crate::world()).await;
    let berth = world.start_berth().await;
    world.ready_cluster("alpha").await;
    let (grant, _) = granted(&world, "ci", "alpha").await;
    berth.stop().await;
    grant.delete().await;

    let printed = dry_run(&world, &[]).await;

    assert_says(&printed, &["would", "lock"]);
    assert_eq!(world.teleport.locks().len(), 0);
}
