//! What Argo CD needs of its export besides the credentials.

use super::*;

fn refreshed_at(scene: &Scene) -> Option<Time> {
    scene
        .text(Role::ArgoExport, Field::ArgoRefresh)?
        .parse()
        .ok()
}

#[test]
fn argo_cd_is_told_to_look_again_when_the_agent_returns_and_not_at_a_renewal() {
    let mut scene = Scene::exporting(Export::Argocd);
    scene.now += TimeDelta::minutes(45);
    scene.settle();
    scene.set_agent(false);
    scene.settle();
    assert_eq!(refreshed_at(&scene), None);

    scene.memory = Memory::default();
    scene.now += TimeDelta::seconds(2);
    scene.set_agent(true);
    scene.settle();
    let returned_at = scene.now;
    assert_eq!(refreshed_at(&scene), Some(returned_at));

    scene.now += TimeDelta::minutes(45);
    scene.settle();
    assert_eq!(refreshed_at(&scene), Some(returned_at));
}

#[test]
fn argo_cd_is_told_to_look_again_when_the_credentials_return() {
    let mut scene = Scene::exporting(Export::Argocd);
    let link = scene.seen.teleport.link.clone();
    outage(&mut scene);
    scene.now += HOUR * 2;
    scene.settle();
    assert!(!scene.has_credentials(Export::Argocd));

    scene.seen.teleport.link = link;
    recover(&mut scene);
    assert_eq!(refreshed_at(&scene), Some(scene.now));
}

/// Argo CD lists the whole cluster for new credentials, and would again for a later request.
#[test]
fn credentials_that_return_come_with_the_request_in_one_write() {
    let mut scene = Scene::exporting(Export::Argocd);
    scene.overwrite(Role::ArgoExport, Fields::without_credentials);
    scene.now += TimeDelta::minutes(90);
    let steps = scene.settle();
    let writes = steps.iter().filter_map(|step| match step {
        Step::Request(Request::Update(Role::ArgoExport, _, fields)) => Some(fields),
        _ => None,
    });
    let with_key = Vec::from_iter(writes.filter(|fields| fields.holds_key()));
    assert_eq!(with_key.len(), 1);
    assert!(with_key[0].has(Field::ArgoRefresh));
}

#[test]
fn argo_cd_is_told_to_look_again_when_the_agent_was_back_before_any_pass() {
    let mut scene = Scene::exporting(Export::Argocd);
    for _ in 0..2 {
        scene.now += TimeDelta::seconds(1);
        scene.learn(Feedback::AgentLeft);
        scene.settle();
        assert_eq!(refreshed_at(&scene), Some(scene.now));
    }
    scene.now += TimeDelta::seconds(1);
    assert_eq!(scene.settle(), []);
}

#[test]
fn argo_cd_is_told_to_look_again_while_the_cluster_is_paused() {
    let mut scene = Scene::exporting(Export::Argocd);
    scene.change(|cluster| cluster.paused = true);
    scene.set_agent(false);
    scene.settle();
    scene.set_agent(true);
    scene.settle();
    assert_eq!(refreshed_at(&scene), Some(scene.now));
}

/// Argo CD ignores a request that is older than its last look, which may be in the same second.
#[test]
fn the_request_to_look_again_is_not_rounded_down() {
    let mut scene = Scene::exporting(Export::Argocd);
    scene.set_agent(false);
    scene.settle();
    scene.now += TimeDelta::milliseconds(900);
    scene.set_agent(true);
    scene.settle();
    assert_eq!(refreshed_at(&scene), Some(scene.now));
}

fn with_additions() -> Scene {
    let mut scene = Scene::exporting(Export::Argocd);
    scene.overwrite(Role::ArgoExport, |fields| {
        fields
            .with(Field::ArgoProject, "acme")
            .with(Field::ArgoShard, "2")
            .with(Field::ArgoNamespaces, "shop")
            .with(
                Field::ArgoConfig,
                r#"{"disableCompression":true,"bearerToken":"x"}"#,
            )
    });
    scene.settle();
    scene
}

fn project(scene: &Scene) -> Option<&str> {
    scene.text(Role::ArgoExport, Field::ArgoProject)
}

fn assert_has_additions(scene: &Scene) {
    let text = |field| scene.text(Role::ArgoExport, field);
    assert_eq!(project(scene), Some("acme"));
    assert_eq!(text(Field::ArgoShard), Some("2"));
    assert_eq!(text(Field::ArgoNamespaces), Some("shop"));
    let config = text(Field::ArgoConfig).unwrap();
    assert!(config.contains("disableCompression") && !config.contains("bearerToken"));
    assert!(scene.has_credentials(Export::Argocd));
}

fn delete_while_berth_is_down(scene: &mut Scene) {
    scene.seen.objects.remove(&Role::ArgoExport);
    scene.memory = Memory::default();
    scene.settle();
}

#[test]
fn a_repaired_export_keeps_what_someone_added_also_after_a_restart() {
    let mut scene = with_additions();
    delete_while_berth_is_down(&mut scene);
    assert_has_additions(&scene);

    scene.overwrite(Role::ArgoExport, Fields::without_data);
    scene.memory = Memory::default();
    scene.settle();
    assert_has_additions(&scene);

    let ledger = scene.ledger().to_json();
    assert!(!ledger.contains("keyData") && !ledger.contains("bearerToken"));
}

#[test]
fn a_restore_that_lacks_the_export_brings_back_what_someone_added() {
    let mut scene = with_additions();
    scene.recreate("uid-2");
    delete_while_berth_is_down(&mut scene);
    assert_has_additions(&scene);
}

#[test]
fn a_repaired_export_keeps_what_the_ledger_could_not_record() {
    let mut scene = Scene::exporting(Export::Argocd);
    scene.failing = Some(Task::Object(Role::Ledger));
    scene.overwrite(Role::ArgoExport, |fields| {
        fields.with(Field::ArgoProject, "acme")
    });
    scene.settle();
    scene.seen.objects.remove(&Role::ArgoExport);
    scene.settle();
    assert_eq!(project(&scene), Some("acme"));
}

#[test]
fn a_project_that_someone_removed_does_not_come_back() {
    let mut scene = with_additions();
    scene.overwrite(Role::ArgoExport, |fields| {
        fields.without(Field::ArgoProject)
    });
    scene.settle();
    assert_eq!(project(&scene), None);
    delete_while_berth_is_down(&mut scene);
    assert_eq!(project(&scene), None);
}

#[test]
fn the_namespaces_label_wins_and_takes_its_project_along_when_it_goes() {
    let mut scene = with_additions();
    scene.seen.argocd_project = Ok(Some("team".into()));
    scene.settle();
    assert_eq!(project(&scene), Some("team"));

    scene.seen.argocd_project = Err(refusal());
    scene.memory = Memory::default();
    scene.settle();
    assert_eq!(project(&scene), Some("team"));

    scene.seen.argocd_project = Ok(None);
    scene.settle();
    assert_eq!(project(&scene), None);
}

/// A ledger that outgrew its Secret could record no revocation.
#[test]
fn a_huge_addition_stays_in_the_export_and_out_of_the_ledger() {
    let mut scene = with_additions();
    let huge = "a,".repeat(100_000);
    scene.overwrite(Role::ArgoExport, |fields| {
        fields.with(Field::ArgoNamespaces, &huge)
    });
    scene.settle();
    assert!(scene.text(Role::ArgoExport, Field::ArgoNamespaces) == Some(&huge));
    delete_while_berth_is_down(&mut scene);
    assert_has_additions(&scene);
}

#[test]
fn a_prefix_copies_no_label_that_marks_an_owner() {
    let pattern = LabelPattern::to_copy("app.kubernetes.io/*").unwrap();
    assert!(pattern.matches("app.kubernetes.io/name"));
    assert!(!pattern.matches("app.kubernetes.io/instance"));
}
