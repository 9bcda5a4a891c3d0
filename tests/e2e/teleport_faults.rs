//! Faults of Teleport end by themselves: nobody has to restart berth.
//!
//! See also `enrolment/outage.rs`.

use chrono::TimeDelta;
use testbed::proxy::Link;
use testbed::teleport::{BOT_ROLE, Fault, IdentitySpec, Method, Right, Teleport};
use testbed::world::Cluster;
use testbed::{World, eventually};
use tonic::Code;

use crate::enrolment::{
    assert_one_token_per_purpose, assert_opens, joined, live_tokens, message, next_kubeconfig,
};

const TELEPORT_WATCH: &[(&str, &str)] = &[("kind", "teleport")];

async fn loses_its_tokens(world: &World, cluster: &Cluster<'_>) {
    eventually("no token is left", async || {
        live_tokens(world, cluster).is_empty()
    })
    .await;
}

#[tokio::test]
async fn without_the_proxys_address_tokens_are_made_and_kubeconfigs_wait() {
    let world = crate::world().start().await;
    let teleport = &world.teleport;
    teleport
        .configure(|settings| settings.find = false)
        .unwrap();
    let _berth = world.start_berth().await;
    let cluster = joined(&world, "a").await;
    cluster.condition("TokensReady").await;
    let access = cluster.reason("KubeconfigReady", "TeleportError").await;
    let told = message(&access, "KubeconfigReady");
    assert!(told.contains("/webapi/find"), "{told}");

    teleport.configure(|settings| settings.find = true).unwrap();
    assert_opens(&world, &cluster.kubeconfig().await).await;
}

#[tokio::test]
async fn a_cut_stream_is_opened_again_and_misses_no_agent() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    let old = world.ready_cluster("old").await;
    let secret = old.secret().exists().await;

    for name in ["first", "second", "third"] {
        let cluster = world.create_cluster(name).await;
        cluster.reason("AgentJoined", "AgentNotJoined").await;
        world.teleport.cut_streams();
        cluster.force_join().await;
        cluster.kubeconfig().await;
    }

    assert_eq!(world.teleport.watchers(), 1);
    assert_eq!(old.secret().exists().await, secret);
    assert_eq!(world.teleport.calls_of(Method::CreateToken).len(), 8);
}

#[tokio::test]
async fn a_link_that_swallows_packets_is_reported_and_leaks_no_token() {
    let world = crate::world().start().await;
    let flags = ["--teleport-timeout", "2s"];
    let _berth = world.berth().args(flags).start().await;
    world.ready_cluster("old").await;

    world.link.set(Link::BlackHole);
    let cluster = joined(&world, "new").await;
    cluster.reason("Ready", "TeleportUnreachable").await;

    // The calls that berth gave up on arrive now.
    world.link.set(Link::Up);
    cluster.condition("Ready").await;
    assert_one_token_per_purpose(&world, &cluster).await;
}

#[tokio::test]
async fn a_rotation_that_locks_berth_out_ends_with_its_next_identity() {
    let world = crate::world().start().await;
    let berth = world.start_berth().await;
    let old = world.ready_cluster("old").await;
    let before = old.kubeconfig().await;
    let tokens = live_tokens(&world, &old);

    world.teleport.start_ca_rotation().unwrap();
    world.teleport.finish_ca_rotation().unwrap();
    berth
        .metric("berth_watch_up", TELEPORT_WATCH, |up| up == 0.0)
        .await;
    let new = joined(&world, "new").await;
    new.state("pending").await;

    world.issue_identity(&IdentitySpec::default()).await;
    assert_opens(&world, &next_kubeconfig(&old, &before).await).await;
    assert_opens(&world, &new.kubeconfig().await).await;
    assert_one_token_per_purpose(&world, &new).await;
    assert_eq!(live_tokens(&world, &old), tokens);
}

#[tokio::test]
async fn a_revocation_waits_out_a_lapsed_identity_and_ready_clusters_stay_ready() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    let staying = world.ready_cluster("staying").await;
    let leaving = world.ready_cluster("leaving").await;
    let statuses = staying.access().record().await;

    let lapsing = IdentitySpec {
        lifetime: TimeDelta::seconds(2),
        ..Default::default()
    };
    world.issue_identity(&lapsing).await;
    staying.reason("BotReady", "IdentityExpired").await;
    leaving.delete().await;
    leaving.gone().await;
    assert_eq!(live_tokens(&world, &leaving).len(), 2);

    world.issue_identity(&IdentitySpec::default()).await;
    loses_its_tokens(&world, &leaving).await;
    staying.condition("BotReady").await;
    assert_one_token_per_purpose(&world, &staying).await;
    for access in statuses.all().await {
        assert_eq!(access.unwrap().condition("Ready")["status"], "True");
    }
}

#[tokio::test]
async fn a_deleted_bot_is_named_and_its_refusal_is_not_taken_for_a_revocation() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    let leaving = world.ready_cluster("leaving").await;
    let ledger = leaving.ledger().await;

    world.teleport.delete_bot();
    leaving.delete().await;
    leaving.gone().await;
    let new = world.create_cluster("new").await;
    let access = new.reason("TokensReady", "TeleportDenied").await;
    let message = access.condition("TokensReady")["message"].to_string();
    assert!(message.contains("no longer exists"), "{message}");
    assert!(ledger.get().await.is_some());

    world.teleport.restore_bot();
    loses_its_tokens(&world, &leaving).await;
    new.condition("TokensReady").await;
}

#[tokio::test]
async fn a_failed_list_of_locks_is_tried_again_and_a_forbidden_one_is_no_error() {
    let world = crate::world().start().await;
    let teleport = &world.teleport;
    teleport.inject(Method::ListLocks, Fault::Refuse(Code::Unavailable), 2);
    let berth = world.start_berth().await;
    let has_listed =
        |count| move |teleport: &Teleport| teleport.calls_of(Method::ListLocks).len() >= count;
    teleport.until("a third list", has_listed(3)).await.unwrap();
    berth.logged(&["cannot compare the ledgers"]).await;
    berth.stop().await;

    teleport
        .configure(|settings| {
            let rights = settings.roles.get_mut(BOT_ROLE).unwrap();
            rights.retain(|right| *right != Right::ListLocks);
        })
        .unwrap();
    let so_far = teleport.calls_of(Method::ListLocks).len();
    let berth = world.start_berth().await;
    teleport
        .until("another list", has_listed(so_far + 1))
        .await
        .unwrap();
    world.ready_cluster("a").await;
    assert!(!berth.logs().contains("cannot compare the ledgers"));
}

#[tokio::test]
async fn gc_revokes_tokens_although_it_cannot_list_the_locks() {
    let world = crate::world().start().await;
    let berth = world.start_berth().await;
    let cluster = world.create_cluster("locks-unlisted").await;
    cluster.condition("TokensReady").await;
    berth.stop().await;
    cluster.force_delete().await;
    cluster.gone().await;
    cluster.node_token().delete().await;
    cluster.agent_token().delete().await;
    assert_eq!(live_tokens(&world, &cluster).len(), 2);

    let fault = Fault::Refuse(Code::Unavailable);
    world.teleport.inject(Method::ListLocks, fault, usize::MAX);
    let output = world.berth().output(&["gc", "--yes"]).await;
    assert!(
        output.stderr.contains("cannot list the locks"),
        "{output:?}"
    );
    output.success();
    assert_eq!(live_tokens(&world, &cluster).len(), 0);
}
