use super::*;

#[test]
fn the_token_stays_in_the_config_map_until_someone_else_refers_to_the_secret() {
    let mut scene = Scene::new(Source::Direct);
    scene.settings.agent_token_in = TokenHome::ConfigMap;
    scene.settle();
    let is_inline = |scene: &Scene| {
        scene
            .text(Role::AgentConfig, Field::Values)
            .unwrap()
            .contains("authToken")
    };

    (
        scene.settings.agent_token_in,
        scene.settings.manage_references,
    ) = (TokenHome::Secret, false);
    scene.settle();
    assert!(is_inline(&scene));

    let secret = scene.reference(Role::AgentToken);
    Arc::make_mut(&mut scene.seen.agent_releases.found[0]).references = Some(vec![Some(secret)]);
    scene.settle();
    assert!(!is_inline(&scene));
}

#[test]
fn user_values_are_read_again_when_a_restored_etcd_counts_anew() {
    let mut scene = Scene::ready();
    scene.learn(Feedback::UserValues(Versioned {
        version: 9,
        value: user_values(""),
    }));
    scene.seen.user_values = Ok(Some(3));

    assert_eq!(scene.plan().steps, [Request::ReadUserValues.into()]);
}

#[test]
fn an_agent_that_waits_for_a_token_with_other_roles_is_not_configured() {
    let mut scene = Scene::ready();
    scene.seen.teleport.link = Link::Down(Reason::TeleportUnreachable.because("down"));
    scene.set_user_values("apps: [{}]");

    scene.settle();

    let configured = scene.status().condition(ConditionType::AgentConfigured);
    assert_eq!(
        configured.unwrap().problem(),
        Some(Reason::TeleportUnreachable)
    );
    assert_eq!(scene.reason(), None);
}

#[test]
fn the_finalizer_outlasts_references_to_objects_that_were_collected_first() {
    let mut scene = Scene::ready();
    scene.seen.objects.remove(&Role::AgentConfig);
    scene.seen.objects.remove(&Role::AgentToken);
    scene.failing = Some(Task::References);

    scene.change(|cluster| cluster.deleted_at = Some(cluster.created_at));
    scene.settle();
    assert!(scene.seen.subject.cluster().unwrap().is_enrolled());

    recover(&mut scene);
    let release = &scene.seen.agent_releases.found[0];
    assert_eq!(release.references, Some(Vec::new()));
    assert!(!scene.seen.subject.cluster().unwrap().is_enrolled());
}

#[test]
fn values_are_repaired_unless_only_their_quotes_differ() {
    let mut scene = Scene::ready();
    let ours = scene
        .text(Role::AgentConfig, Field::Values)
        .unwrap()
        .to_owned();
    let quoted = ours.replace("mc-prod", "\"mc-prod\"");
    for (stored, expected) in [
        (quoted.clone(), &quoted),
        (ours.replace("mc-prod", "mc-other"), &ours),
        (ours.replace("mc-prod", "\"'mc-prod'\""), &ours),
        (format!("{ours}<<: {{kubeClusterName: other}}\n"), &ours),
        (format!("---\n---\n{ours}"), &ours),
    ] {
        scene.overwrite(Role::AgentConfig, |fields| {
            fields.with(Field::Values, stored)
        });
        scene.settle();
        assert_eq!(
            scene.text(Role::AgentConfig, Field::Values),
            Some(&**expected)
        );
    }
}
