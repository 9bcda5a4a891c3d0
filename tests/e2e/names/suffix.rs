//! The suffix of a name in Teleport follows the Cluster's tokens, and nothing else.

use serde_json::json;
use testbed::world::Snapshot;

use super::pin;
use crate::backup::{Lost, move_to, save, token_holders};
use crate::enrolment::{agent_token, assert_opens, join_as_itself, ready_in, stop_agent};

#[tokio::test]
async fn the_name_ends_in_the_uid_and_the_agent_has_a_label_without_it() {
    let world = crate::world().defaults().start().await;
    let _berth = world.start_berth().await;
    let cluster = world.create_cluster("prod").await;
    let uid = cluster.exists().await.uid().to_owned();

    let agent = cluster.join().await;

    let name = format!("mc.{}.prod-{}", world.tenant, &uid[..8]);
    assert_eq!(agent.kube_cluster_name, name);
    assert_eq!(agent.labels["berth.dev/cluster-name"], "prod");
    assert_eq!(cluster.enrolled_name().await, name);
    assert_eq!(pin(&cluster.kubeconfig().await), name);
}

#[tokio::test]
async fn each_restore_that_keeps_the_tokens_keeps_the_name() {
    let world = crate::world().defaults().start().await;
    let mut berth = world.start_berth().await;
    let cluster = world.ready_cluster("prod").await;
    let name = cluster.teleport_name();
    let token = agent_token(&cluster).await;

    // The second time, no object is left that has the UID which the name was made from.
    for _ in 0..2 {
        berth.stop().await;
        let lost = Lost::take(&cluster).await;
        lost.tokens.restore().await;
        lost.restore_cluster().await;
        berth = world.start_berth().await;

        let kubeconfig = cluster.kubeconfig().await;
        assert_eq!(pin(&kubeconfig), name);
        assert_opens(&world, &kubeconfig).await;
        let agent = join_as_itself(&world, &cluster).await;
        assert_eq!(agent.kube_cluster_name, name);
        assert!(agent.auth_token == token);
        // The first replicas restart with the new UID too, or they would count as a second agent.
        agent.join(&world.teleport).unwrap();
    }
}

#[tokio::test]
async fn a_cluster_that_is_restored_paused_before_its_tokens_keeps_the_name() {
    let world = crate::world().defaults().start().await;
    let berth = world.start_berth().await;
    let cluster = world.ready_cluster("prod").await;
    let name = cluster.teleport_name();
    berth.stop().await;
    let lost = Lost::take(&cluster).await;
    let _berth = world.start_berth().await;

    lost.restore_cluster_paused().await;
    cluster.state("pending").await;
    lost.tokens.restore().await;
    world.repaired_sentinel().await;
    cluster.set_paused(false).await;

    assert_eq!(pin(&cluster.kubeconfig().await), name);
}

#[tokio::test]
async fn a_restore_without_live_tokens_gives_a_new_name() {
    let world = crate::world().defaults().start().await;
    let berth = world.start_berth().await;
    let without = world.ready_cluster("without").await;
    let revoked = world.ready_cluster("revoked").await;
    berth.stop().await;
    let old_names = [without.teleport_name(), revoked.teleport_name()];

    Lost::take(&without).await.restore_cluster().await;
    assert!(world.teleport.delete_token(&agent_token(&revoked).await));
    let lost = Lost::take(&revoked).await;
    lost.tokens.restore().await;
    lost.restore_cluster().await;
    let _berth = world.start_berth().await;

    for cluster in [&without, &revoked] {
        join_as_itself(&world, cluster).await;
        let name = pin(&cluster.kubeconfig().await);
        assert_eq!(name, cluster.teleport_name());
        assert!(!old_names.contains(&name));
    }
}

#[tokio::test]
async fn a_move_to_another_management_cluster_of_the_same_name_keeps_the_name() {
    let source = crate::world().defaults().start().await;
    let target = crate::world().twin_of(&source).start().await;
    let _source_berth = source.start_berth().await;
    let _target_berth = target.start_berth().await;
    let old = source.ready_cluster("prod").await;
    let token = agent_token(&old).await;

    let new = move_to(&old, &source, &target).await;

    let kubeconfig = new.kubeconfig().await;
    assert_eq!(pin(&kubeconfig), old.teleport_name());
    assert_opens(&source, &kubeconfig).await;
    assert!(agent_token(&new).await == token);

    // The token was made by the source, and is now the target's to keep and to revoke.
    stop_agent(&source, &old.teleport_name());
    target.berth().output(&["gc", "--yes"]).await.success();
    assert!(source.teleport.token(&token).is_some());
    new.delete().await;
    new.gone().await;
    assert_eq!(source.teleport.token(&token), None);
}

#[tokio::test]
async fn a_tenant_cannot_get_anothers_name_by_copying_its_objects() {
    let world = crate::world().defaults().start().await;
    let _berth = world.start_berth().await;
    let victim = world.ready_cluster("prod").await;
    let elsewhere = world.create_namespace("other").await;
    let copy = world.cluster_in(&elsewhere, "prod");

    for (from, to) in token_holders(&victim).iter().zip(token_holders(&copy)) {
        if from.get().await.is_some() {
            let mut body = save(from).await;
            let metadata = &mut body["metadata"];
            metadata["labels"]["berth.dev/cluster-namespace"] = json!(elsewhere);
            metadata["annotations"]["berth.dev/cluster"] = json!(format!("{elsewhere}/prod"));
            to.create(body).await;
        }
    }
    let revisions = copy.secret().record().await;
    let copy = ready_in(&world, &elsewhere, "prod").await;

    assert_eq!(pin(&copy.kubeconfig().await), copy.teleport_name());
    let revisions = revisions.all().await;
    for kubeconfig in revisions.iter().flatten().filter_map(Snapshot::kubeconfig) {
        assert_ne!(pin(&kubeconfig), victim.teleport_name());
    }
}
