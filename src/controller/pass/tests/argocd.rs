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

#[test]
fn a_repaired_export_keeps_what_someone_added_and_the_namespaces_label_wins() {
    let mut scene = Scene::exporting(Export::Argocd);
    scene.overwrite(Role::ArgoExport, |fields| {
        fields
            .with(Field::ArgoProject, "acme")
            .with(Field::ArgoShard, "2")
            .with(
                Field::ArgoConfig,
                r#"{"disableCompression":true,"bearerToken":"x"}"#,
            )
    });
    scene.settle();
    scene.seen.objects.remove(&Role::ArgoExport);
    scene.settle();

    assert_eq!(
        scene.text(Role::ArgoExport, Field::ArgoProject),
        Some("acme")
    );
    assert_eq!(scene.text(Role::ArgoExport, Field::ArgoShard), Some("2"));
    let config = scene.text(Role::ArgoExport, Field::ArgoConfig).unwrap();
    assert!(config.contains("disableCompression") && !config.contains("bearerToken"));
    assert!(scene.has_credentials(Export::Argocd));

    scene.seen.argocd_project = Ok(Some("team".into()));
    scene.settle();
    assert_eq!(
        scene.text(Role::ArgoExport, Field::ArgoProject),
        Some("team")
    );
}

#[test]
fn a_prefix_copies_no_label_that_marks_an_owner() {
    let pattern = LabelPattern::to_copy("app.kubernetes.io/*").unwrap();
    assert!(pattern.matches("app.kubernetes.io/name"));
    assert!(!pattern.matches("app.kubernetes.io/instance"));
}
