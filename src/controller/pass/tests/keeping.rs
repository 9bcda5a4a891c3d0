//! What others read stays until its Cluster has gone.

use super::*;

fn leave_scope(scene: &mut Scene) {
    scene.seen.subject = Subject::OutOfScope(scene.seen.subject.cluster().unwrap().clone());
    scene.memory = Memory::default();
    scene.settle();
}

#[test]
fn out_of_scope_nothing_is_renewed_and_only_credentials_go_on_time() {
    let mut scene = Scene::exporting(Export::Argocd);
    let expiry = scene.now + HOUR;

    leave_scope(&mut scene);
    assert_eq!(
        (scene.reason(), scene.health()),
        (None, Some(Reason::OutOfScope))
    );
    assert_eq!(scene.plan().wake_at, Some(expiry));

    scene.now = expiry;
    scene.settle();
    assert_eq!(
        (scene.state(), scene.reason()),
        (Some("expired"), Some(Reason::OutOfScope))
    );
    assert!(!scene.has_credentials(Export::Argocd));
    assert_kept(&scene);
}

#[test]
fn an_ignored_cluster_loses_only_its_kubeconfigs() {
    let mut scene = Scene::exporting(Export::Argocd);

    scene.change(|cluster| cluster.is_ignored = true);
    leave_scope(&mut scene);

    assert_eq!(scene.state(), None);
    assert!(!scene.has_credentials(Export::Argocd));
    assert!(!scene.seen.subject.cluster().unwrap().is_enrolled());
    assert_eq!(scene.registered.len(), 2);
    assert_kept(&scene);
}

#[test]
fn a_name_whose_holder_is_being_deleted_is_worth_waiting_for() {
    let holder = Scene::ready();
    let mut scene = Scene::new(Source::Direct);
    scene.seen.key.namespace = "other".into();
    scene.change(|cluster| cluster.key.namespace = "other".into());
    scene.seen.other_ledgers = vec![holder.seen.objects[&Role::Ledger].clone()];
    scene.seen.namesakes = Vec::from_iter(holder.seen.subject.cluster().cloned());
    assert_eq!(scene.reason(), Some(Reason::NameConflict));

    scene.seen.namesakes.clear();
    scene.settle();

    assert_eq!(scene.reason(), Some(Reason::NameReserved));
}
