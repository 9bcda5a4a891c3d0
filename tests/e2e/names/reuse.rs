//! On the defaults a name can be reused at once, and no earlier kubeconfig opens the later cluster.

use testbed::teleport::{Fault, Method};
use tonic::Code;

use super::pin;
use crate::backup::vanish;
use crate::enrolment::{assert_opens, is_dead, opens, ready_in, stop_agent};
use crate::teams::{granted, open_to_grants};

/// How the first Cluster goes.
enum Ending {
    Deleted,
    IgnoredAndDeleted,
    WithoutItsFinalizer,
}

async fn no_later_cluster_is_opened(ending: Ending) {
    let world = open_to_grants(crate::world()).await;
    let mut berth = world.start_berth().await;
    let first = world.ready_cluster("prod").await;
    let (_, of_grant) = granted(&world, "ci", "prod").await;
    let kept = [first.kubeconfig().await, of_grant];
    // The name alone must be enough, so no lock may help.
    let refusal = Fault::Refuse(Code::Internal);
    world
        .teleport
        .inject(Method::UpsertLock, refusal, usize::MAX);

    match ending {
        Ending::Deleted => {
            first.delete().await;
            first.gone().await;
        }
        Ending::IgnoredAndDeleted => {
            first.label("berth.dev/ignore", Some("true")).await;
            first.secret().gone().await;
            vanish(&first).await;
        }
        Ending::WithoutItsFinalizer => {
            berth.stop().await;
            vanish(&first).await;
            berth = world.start_berth().await;
        }
    }
    stop_agent(&world, &pin(&kept[0]));

    let next_team = world.create_namespace("next").await;
    for namespace in [&next_team, &world.tenant] {
        let later = ready_in(&world, namespace, "prod").await;
        let kubeconfig = later.kubeconfig().await;
        assert_eq!(pin(&kubeconfig), later.teleport_name());
        assert_opens(&world, &kubeconfig).await;
    }
    for old in &kept {
        assert!(!is_dead(&world, old));
        assert!(!opens(&world, old).await, "{} is open", pin(old));
    }
    drop(berth);
}

#[tokio::test]
async fn the_kubeconfig_of_a_deleted_cluster_opens_no_later_one() {
    no_later_cluster_is_opened(Ending::Deleted).await;
}

#[tokio::test]
async fn the_kubeconfig_of_an_ignored_cluster_opens_no_later_one() {
    no_later_cluster_is_opened(Ending::IgnoredAndDeleted).await;
}

#[tokio::test]
async fn the_kubeconfig_of_a_cluster_that_lost_its_finalizer_opens_no_later_one() {
    no_later_cluster_is_opened(Ending::WithoutItsFinalizer).await;
}

#[tokio::test]
async fn a_name_that_was_exported_to_argo_cd_is_free_for_the_next_run() {
    let world = crate::world().defaults().start().await;
    let exports = ["--export=argocd", "--argocd-namespace", &world.output];
    let _berth = world.berth().args(exports).start().await;
    // The first run's kubeconfig stays valid, as it does while Teleport takes no lock.
    let refusal = Fault::Refuse(Code::Internal);
    world
        .teleport
        .inject(Method::UpsertLock, refusal, usize::MAX);
    let first_run = world.create_namespace("run-1").await;
    let second_run = world.create_namespace("run-2").await;

    for namespace in [&first_run, &second_run, &second_run] {
        let cluster = ready_in(&world, namespace, "e2e").await;
        cluster.condition("Exported").await;
        let export = world.secret(&world.output, &format!("berth-{}", cluster.stem()));
        let owner = cluster.exists().await;
        let exported = export.exists().await;
        assert_eq!(exported.label("berth.dev/cluster-uid"), Some(owner.uid()));
        cluster.delete().await;
        cluster.gone().await;
    }
}
