//! A deleted Cluster's agent leaves Teleport, and no other agent does.

use chrono::{TimeDelta, Utc};
use serde_json::json;
use testbed::World;
use testbed::agent::REPLICAS;
use testbed::proxy::Link;
use testbed::teleport::{BOT_ROLE, Fault, Method, Record, Right, Settings, Teleport};
use testbed::world::Snapshot;

use crate::backup::delete_for_move;
use crate::cli::{assert_mentions, failure};

async fn is_left_with(world: &World, name: &str, count: usize) {
    world
        .teleport
        .until("records to go", |it| it.records(name).len() == count)
        .await
        .unwrap();
}

fn has_evicted(ledger: &Snapshot) -> bool {
    let ledger = ledger.yaml("ledger.json");
    ledger["evictions"].as_array().is_some_and(|all| {
        all.iter()
            .all(|it| it["state"] != "listed" && it["state"] != "returned")
    })
}

#[tokio::test]
async fn records_go_with_the_cluster_and_only_a_host_that_returns_is_locked() {
    let world = crate::world().start().await;
    let (teleport, berth) = (&world.teleport, world.start_berth().await);
    let finalizers = json!({"metadata": {"finalizers": ["cluster.cluster.x-k8s.io"]}});
    let cluster = world.cluster("a").create_with(finalizers).await;
    cluster.join().await;
    cluster.condition("Ready").await;
    let (own, ledger) = (teleport.records("mc-a").remove(0), cluster.ledger().await);
    teleport.register(
        "mc-a",
        "long-dead",
        own.clone().expiring(Utc::now() - TimeDelta::hours(1)),
    );
    teleport.force_join("mc-a", "unlabelled");
    teleport.register(
        "mc-a",
        "stranger",
        own.clone().labelled("berth.dev/cluster-uid", "another"),
    );
    teleport.force_join("of-another-fleet", REPLICAS[1]);

    cluster.delete().await;
    cluster
        .until("is let go", |now| !now.has_finalizer("berth.dev/cleanup"))
        .await;
    world.sentinel().await;
    assert_eq!(
        teleport.records("mc-a").len(),
        6,
        "installers may still need the agent"
    );
    cluster.force_delete().await;
    is_left_with(&world, "mc-a", 2).await;
    ledger.until("records that", has_evicted).await;
    assert_eq!(teleport.locks().len(), 0);

    berth.kill().await;
    for host in &REPLICAS[..2] {
        teleport.register("mc-a", host, own.clone());
    }
    let _berth = world.start_berth().await;
    is_left_with(&world, "mc-a", 3).await;
    ledger.until("records that", has_evicted).await;
    let locks = Vec::from_iter(
        teleport
            .locks()
            .into_iter()
            .map(|it| (it.target.server_id, it.expires, it.removed)),
    );
    assert_eq!(locks, [(REPLICAS[0].into(), None, None)]);

    let listed = world.berth().output(&["gc"]).await;
    assert_mentions(
        &listed.stderr,
        &["tctl rm lock/berth-agent-agent-0", "mc-a, host stranger"],
    );
}

#[tokio::test]
async fn an_eviction_outlasts_an_outage_a_lost_reply_and_a_successor() {
    let world = crate::world().start().await;
    let berth = world.start_berth().await;
    let cluster = world.ready_cluster("a").await;
    world.link.set(Link::Refuse);
    cluster.delete().await;
    cluster.gone().await;
    berth.kill().await;

    let _berth = world.start_berth().await;
    let successor = cluster.create().await;
    successor.reason("Ready", "TeleportUnreachable").await;
    let own = Record::default()
        .labelled("berth.dev/management-cluster", "mc")
        .labelled("berth.dev/cluster-uid", successor.exists().await.uid());
    world.teleport.register("mc-a", "successor", own.clone());
    world
        .teleport
        .inject(Method::DeleteKubernetesServer, Fault::LoseReply, 1);
    world.link.set(Link::Up);
    is_left_with(&world, "mc-a", 1).await;
    successor.condition("Reachable").await;
    assert_eq!(
        (world.teleport.records("mc-a"), world.teleport.locks().len()),
        (vec![own], 0)
    );
}

#[tokio::test]
async fn the_agent_of_a_cluster_that_moved_vanished_or_was_let_go_stays() {
    let world = crate::world().start().await;
    let berth = world.start_berth().await;
    let names = ["moved", "vanished", "ignored"];
    for name in names {
        world.ready_cluster(name).await;
    }
    let [moved, vanished, ignored] = names.map(|it| world.cluster(it));
    delete_for_move(&moved).await;
    ignored.label("berth.dev/ignore", Some("true")).await;
    ignored.secret().gone().await;
    ignored.delete().await;
    berth.stop().await;
    vanished.force_delete().await;

    let _berth = world.start_berth().await;
    vanished.secret().gone().await;
    world.ready_cluster("later").await;
    assert_eq!(
        world
            .teleport
            .calls_of(Method::DeleteKubernetesServer)
            .len(),
        0
    );
    let listed = world.berth().output(&["gc"]).await;
    assert_mentions(
        &listed.stderr,
        &["an agent of mc-moved", "an agent of mc-vanished"],
    );
    assert!(!listed.stderr.contains("mc-later"), "{listed:?}");
}

#[tokio::test]
async fn without_the_right_the_agent_stays_and_check_says_what_is_missing() {
    let world = crate::world().start().await;
    let take_the_right = |settings: &mut Settings| {
        let rights = settings.roles.get_mut(BOT_ROLE).unwrap();
        rights.retain(|right| *right != Right::DeleteAgents);
    };
    world.teleport.configure(take_the_right).unwrap();
    let _berth = world.start_berth().await;
    let cluster = world.ready_cluster("a").await;
    cluster.delete().await;
    let has_tried =
        |teleport: &Teleport| !teleport.calls_of(Method::DeleteKubernetesServer).is_empty();
    world.teleport.until("a try", has_tried).await.unwrap();
    assert_eq!(world.teleport.records("mc-a").len(), REPLICAS.len());
    let report = world.berth().output(&["check"]).await;
    failure(&report, 1);
    assert_mentions(&report.stdout, &["`delete` on `kube_server`"]);

    let give_the_right = |settings: &mut Settings| {
        let rights = settings.roles.get_mut(BOT_ROLE).unwrap();
        rights.push(Right::DeleteAgents);
    };
    world.teleport.configure(give_the_right).unwrap();
    is_left_with(&world, "mc-a", 0).await;
}

#[tokio::test]
async fn a_second_agent_with_another_uid_makes_a_served_cluster_unhealthy() {
    let world = crate::world().start().await;
    let berth = world.start_berth().await;
    let cluster = world.ready_cluster("a").await;
    let other = world
        .teleport
        .records("mc-a")
        .remove(0)
        .labelled("berth.dev/cluster-uid", "another");
    world.teleport.register("mc-a", "intruder", other);
    let has =
        |reason: &'static str| move |now: &Snapshot| now.condition("Healthy")["reason"] == reason;
    let status = cluster.access().until("names it", has("SecondAgent")).await;
    assert_mentions(
        &status.condition("Healthy")["message"].to_string(),
        &["intruder"],
    );
    assert_eq!(status.condition("Ready")["status"], "True");
    berth
        .metric(
            "berth_cluster_health",
            &[("reason", "SecondAgent")],
            |count| count == 1.0,
        )
        .await;

    world.teleport.leave("mc-a", "intruder");
    cluster.access().until("is healthy", has("Healthy")).await;
}
