use super::*;

#[test]
fn an_export_is_renewed_through_a_long_teardown_and_restarts_and_then_goes() {
    let mut scene = Scene::exporting(Export::Argocd);
    let now = scene.now;
    scene.change(|cluster| {
        cluster.finalizers.push("cluster.cluster.x-k8s.io".into());
        cluster.deleted_at = Some(now);
    });

    for step in 0..30 {
        if step % 13 == 12 {
            scene.memory = Memory::default();
        }
        scene.settle();
        assert!(scene.has_credentials(Export::Argocd));
        assert!(scene.ledger().unlockable_until > Some(scene.now + HOUR / 3));
        assert_eq!((scene.state(), scene.registered.len()), (Some("failed"), 0));
        assert!(!scene.seen.subject.cluster().unwrap().is_enrolled());
        assert_kept(&scene);
        scene.now += TimeDelta::minutes(10);
    }

    scene.memory = Memory::default();
    scene.replace(Subject::Gone);
    scene.settle();
    assert!(scene.seen.objects.is_empty(), "{:?}", scene.seen.objects);
}

#[test]
fn an_export_that_is_restored_before_its_cluster_loses_only_its_credentials() {
    let mut scene = Scene::exporting(Export::Argocd);
    scene
        .seen
        .objects
        .retain(|role, _| *role == Role::ArgoExport);
    (scene.seen.subject, scene.memory) = (Subject::Gone, Memory::default());

    scene.settle();
    assert!(!scene.has_credentials(Export::Argocd));

    scene.now += HOUR * 24;
    assert_eq!(scene.settle(), []);
}

#[test]
fn a_refused_clusters_export_is_emptied_after_its_secret_was_emptied() {
    let mut scene = Scene::exporting(Export::Argocd);
    scene.leave_to_old_operator();
    scene.failing = Some(Task::Object(Role::ArgoExport));
    scene.now += HOUR;
    scene.settle();
    assert_eq!(scene.state(), Some("expired"));

    recover(&mut scene);

    assert!(!scene.has_credentials(Export::Argocd));
}

#[test]
fn an_export_that_waits_for_the_ledger_says_why() {
    let mut scene = Scene::ready();
    scene.settings.exports = vec![Export::Argocd];
    let forgetful = Ledger {
        unlockable_until: None,
        ..scene.ledger().clone()
    };
    scene.overwrite(Role::Ledger, |fields| {
        fields.with(Field::Ledger, forgetful.to_json())
    });
    scene.memory = Memory::default();
    scene.failing = Some(Task::Object(Role::Ledger));
    scene.settle();
    let exported = scene.status().condition(ConditionType::Exported).unwrap();
    assert_eq!(exported.problem(), Some(Reason::KubernetesError));
}

#[test]
fn a_renewal_is_not_done_while_an_export_can_be_neither_renewed_nor_taken_away() {
    let mut scene = Scene::exporting(Export::Flux);
    scene.seen.namespace_allows_export = Err(refusal());
    scene.change(|cluster| cluster.renew = Some("now".into()));
    scene.settle();
    assert_eq!(scene.status().observed_renew, None);

    scene.seen.namespace_allows_export = Ok(true);
    scene.settle();
    assert_eq!(scene.status().observed_renew.as_deref(), Some("now"));
}

#[test]
fn a_revocation_empties_an_export_although_an_earlier_kubeconfig_cannot_be_locked() {
    let mut scene = Scene::exporting(Export::Argocd);
    scene.settings.levels = [(Level::default(), "token".into())].into();
    scene.set_own_agent();
    scene.settle();
    let now = scene.now;
    scene.change(|cluster| {
        cluster.finalizers.push("cluster.cluster.x-k8s.io".into());
        cluster.deleted_at = Some(now);
    });
    scene.settle();
    assert!(scene.has_credentials(Export::Argocd));

    scene.failing = Some(Task::Issue(Role::Kubeconfig));
    scene.change(|cluster| cluster.revoke = Some("1".into()));
    scene.settle();

    assert!(!scene.locks.is_empty());
    assert!(!scene.has_credentials(Export::Argocd));
}
