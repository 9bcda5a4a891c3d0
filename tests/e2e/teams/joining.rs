//! `--join-token`: berth joins Teleport by itself.

use serde_json::json;
use testbed::teleport::{Fault, Method};
use testbed::world::{JOIN_TOKEN, Snapshot};
use testbed::{World, eventually};
use tonic::Code;

use super::{bootstrapped, granted, joining, replacement, start};
use crate::enrolment::{assert_opens, claims, message, published_tokens};

fn joins(world: &World) -> Vec<String> {
    Vec::from_iter(
        world
            .teleport
            .calls_of(Method::Join)
            .into_iter()
            .map(|it| it.name),
    )
}

#[tokio::test]
async fn each_kubeconfig_has_a_join_of_its_own_and_a_restart_joins_once_for_each_bot() {
    let (world, berth) = start().await;
    let mut kubeconfigs = Vec::new();
    for name in ["a", "b", "c"] {
        kubeconfigs.push(world.ready_cluster(name).await.kubeconfig().await);
        kubeconfigs.push(granted(&world, name, name).await.1);
    }
    let all = Vec::from_iter(kubeconfigs.iter().map(|it| claims(it)));
    let instances = std::collections::BTreeSet::from_iter(all.iter().map(|it| &it.instance));
    assert_eq!(instances.len(), 6);
    assert!(
        all.iter()
            .all(|it| it.roles == [format!("{JOIN_TOKEN}-default")])
    );
    assert_opens(&world, &kubeconfigs[0]).await;

    berth.stop().await;
    let before = joins(&world).len();
    let berth = joining(&world).args(["--resync=1s"]).start().await;
    eventually("three joins", async || joins(&world).len() >= before + 3).await;
    berth.more_passes(9).await;
    let mut since = joins(&world).split_off(before);
    since.sort();
    assert_eq!(
        since,
        ["", "-default", "-viewer"].map(|level| format!("{JOIN_TOKEN}{level}"))
    );
    assert!(world.grant("a").kubeconfig().await == kubeconfigs[1]);
}

#[tokio::test]
async fn a_fill_takes_a_join_that_was_kept_ready() {
    let (world, _berth) = start().await;
    let is_ready =
        |teleport: &testbed::teleport::Teleport| teleport.calls_of(Method::GetRole).len() == 3;
    world.teleport.until("each bot", is_ready).await.unwrap();
    world
        .teleport
        .inject(Method::Join, Fault::WithholdReply, usize::MAX);
    world.ready_cluster("a").await;
}

#[tokio::test]
async fn a_refused_join_is_told_in_teleports_words_and_the_token_is_read_anew() {
    let world = bootstrapped(crate::world()).await;
    let wrong = world.project_token(json!({"audiences": ["another"]})).await;
    let berth = joining(&world).args(["--log-level=trace"]).start().await;
    let cluster = world.create_cluster("a").await;
    cluster.state("pending").await;
    let told = message(&cluster.reason("BotReady", "JoinFailed").await, "BotReady");
    assert!(
        told.contains("invalid audience") && told.contains(JOIN_TOKEN),
        "{told}"
    );

    let right = world.project_token(json!({})).await;
    cluster.join().await;
    cluster.kubeconfig().await;
    for jwt in [wrong, right] {
        let signature = jwt.rsplit('.').next().unwrap();
        assert!(!berth.logs().contains(signature) && !told.contains(signature));
    }
}

#[tokio::test]
async fn a_level_whose_bot_cannot_join_stops_no_other() {
    let world = bootstrapped(crate::world()).await;
    let viewer = format!("{JOIN_TOKEN}-viewer");
    world
        .teleport
        .configure(|it| drop(it.bot_tokens.remove(&viewer)))
        .unwrap();
    world
        .teleport
        .inject(Method::Join, Fault::Refuse(Code::Unavailable), 2);
    let _berth = joining(&world).start().await;
    world.ready_cluster("a").await;
    let grant = world.grant("viewer").ask("a", "viewer").await;
    assert!(message(&grant.reason("Ready", "JoinFailed").await, "Ready").contains(&viewer));
    granted(&world, "admin", "a").await;
}

#[tokio::test]
async fn switching_from_tbots_identity_and_back_leaves_no_gap() {
    let world = bootstrapped(crate::world()).await;
    let mut berth = world.start_berth().await;
    let cluster = world.ready_cluster("a").await;
    let (grant, _) = granted(&world, "ci", "a").await;
    let tokens = published_tokens(&cluster).await;
    let secrets = [cluster.secret(), grant.secret.clone()];
    let records = [secrets[0].record().await, secrets[1].record().await];

    for (launch, user) in [
        (joining(&world), format!("bot-{JOIN_TOKEN}-default")),
        (world.berth(), testbed::teleport::BOT_USER.into()),
    ] {
        berth.stop().await;
        berth = launch.start().await;
        for secret in &secrets {
            let is_switched =
                |now: &Snapshot| now.kubeconfig().is_some_and(|it| claims(&it).user == user);
            secret.until("is switched", is_switched).await;
        }
    }
    for record in records {
        for revision in record.all().await {
            assert_opens(&world, &revision.unwrap().kubeconfig().unwrap()).await;
        }
    }
    assert_eq!(published_tokens(&cluster).await, tokens);
}

#[tokio::test]
async fn after_a_ca_rotation_berth_joins_again_and_replaces_every_kubeconfig() {
    let (world, _berth) = start().await;
    let cluster = world.ready_cluster("a").await;
    let (own, (grant, granted)) = (cluster.kubeconfig().await, granted(&world, "ci", "a").await);
    world.teleport.start_ca_rotation().unwrap();
    world.teleport.finish_ca_rotation().unwrap();
    for (secret, old) in [(&cluster.secret(), own), (&grant.secret, granted)] {
        assert_opens(&world, &replacement(secret, &old).await).await;
    }
}
