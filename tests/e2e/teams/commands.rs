//! `berth revoke`, and `berth check` with berth's own join.

use testbed::World;
use testbed::process::Output;
use testbed::proxy::Link;
use testbed::teleport::Right;
use testbed::world::JOIN_TOKEN;

use super::{bootstrapped, gets_locked, granted, is_locked, joining, start};
use crate::backup::delete_for_move;
use crate::cli::{assert_mentions, check::failed, failure, register_agent};

async fn revoke(world: &World, args: &[&str]) -> Output {
    let launch = world.cli().args(args).args(["--namespace", &world.tenant]);
    launch.output(&["revoke"]).await
}

#[tokio::test]
async fn revoke_asks_first_and_proves_the_result_for_a_grant_and_a_cluster() {
    let (world, _berth) = start().await;
    let own = world.ready_cluster("prod").await.kubeconfig().await;
    let (grant, first) = granted(&world, "ci", "prod").await;
    grant.reason("Ready", "Ready").await;

    let unasked = revoke(&world, &["prod"]).await;
    assert_mentions(
        failure(&unasked, 2),
        &["2 kubeconfigs takes about", "--yes"],
    );
    assert_mentions(
        failure(&revoke(&world, &["--grant=typo", "-y"]).await, 1),
        &["no KubeconfigGrant typo"],
    );
    assert_eq!(world.teleport.locks().len(), 0);

    let proofs = ["the old kubeconfig is refused", "the new kubeconfig works"];
    assert_mentions(
        &revoke(&world, &["--grant=ci", "--yes"]).await.success(),
        &proofs,
    );
    assert!(is_locked(&world, &first) && !is_locked(&world, &own));

    let second = grant.kubeconfig().await;
    grant.reason("Ready", "Ready").await;
    let report = revoke(&world, &["prod", "--yes"]).await.success();
    assert_eq!(
        proofs.map(|it| report.matches(it).count()),
        [2, 2],
        "{report}"
    );
    assert!(is_locked(&world, &second) && is_locked(&world, &own));
}

#[tokio::test]
async fn revoke_all_reaches_paused_ignored_and_moved_clusters_and_with_a_the_whole_fleet() {
    // `-A` would take other tests' Clusters.
    let world = bootstrapped(crate::world().private()).await;
    let _berth = joining(&world).start().await;
    let elsewhere = world.create_namespace("elsewhere").await;
    let far = world.cluster_in(&elsewhere, "far").create().await;
    far.join().await;
    far.condition("Reachable").await;
    let far = far.kubeconfig().await;
    let mut kubeconfigs = Vec::new();
    for name in ["paused", "ignored", "moved"] {
        kubeconfigs.push(world.ready_cluster(name).await.kubeconfig().await);
    }
    world.cluster("paused").set_paused(true).await;
    world
        .cluster("ignored")
        .label("berth.dev/ignore", Some("true"))
        .await;
    delete_for_move(&world.cluster("moved")).await;
    for name in ["ignored", "moved"] {
        world.cluster(name).secret().gone().await;
    }

    revoke(&world, &["--all", "--yes"]).await.success();
    assert!(kubeconfigs.iter().all(|it| is_locked(&world, it)));
    assert!(!is_locked(&world, &far));

    world
        .cli()
        .output(&["revoke", "--all", "-A", "--yes"])
        .await
        .success();
    assert!(is_locked(&world, &far));
}

#[tokio::test]
async fn revoke_never_reports_success_for_what_still_works() {
    let world = bootstrapped(crate::world()).await;
    let berth = world.start_berth().await;
    let cluster = world.ready_cluster("prod").await;
    let refusal = revoke(&world, &["prod", "--yes"]).await;
    assert_mentions(failure(&refusal, 4), &["tbot", "--join-token"]);

    berth.stop().await;
    let from_tbot = cluster.kubeconfig().await;
    let _berth = joining(&world).start().await;
    super::replacement(&cluster.secret(), &from_tbot).await;
    let refusal = revoke(&world, &["prod", "--yes"]).await;
    assert_mentions(failure(&refusal, 4), &["came from tbot", "works until 20"]);

    let (grant, kubeconfig) = granted(&world, "ci", "prod").await;
    world.link.set(Link::Refuse);
    let late = revoke(&world, &["--grant=ci", "--yes", "--timeout=1s"]).await;
    assert_mentions(failure(&late, 3), &["the request stands"]);
    grant.reason("Revoked", "TeleportUnreachable").await;
    world.link.set(Link::Up);
    gets_locked(&world, &kubeconfig).await;
}

#[tokio::test]
async fn check_tries_the_join_the_lock_and_each_level() {
    let world = bootstrapped(crate::world()).await;
    register_agent(&world, "mc-a");
    let check = async || failed(&joining(&world).output(&["check", "-ojson"]).await);
    assert_eq!(check().await, [""; 0]);

    let broken = world.teleport.configure(|it| {
        it.roles
            .get_mut(JOIN_TOKEN)
            .unwrap()
            .retain(|it| *it != Right::CreateLocks);
        it.bot_tokens.remove(&format!("{JOIN_TOKEN}-viewer"));
        it.roles
            .get_mut(&format!("{JOIN_TOKEN}-default"))
            .unwrap()
            .retain(|it| *it != Right::EnterClusters);
    });
    broken.unwrap();
    assert_eq!(check().await, ["lock", "level", "level"]);

    world
        .teleport
        .configure(|it| it.bot_tokens.clear())
        .unwrap();
    assert_eq!(check().await, ["join"]);
}
