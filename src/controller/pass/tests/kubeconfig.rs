use super::*;

#[test]
fn after_a_restart_only_a_new_kubeconfig_is_probed_even_if_it_expires_with_the_old() {
    let probes = |steps: Vec<Step>| {
        steps
            .iter()
            .filter(|step| step.task() == Task::Probe(Role::Kubeconfig))
            .count()
    };
    let mut scene = Scene::ready();
    scene.memory = Memory::default();
    assert_eq!(probes(scene.settle()), 0);

    scene.change(|cluster| cluster.renew = Some("now".into()));
    assert_eq!(probes(scene.settle()), 1);
}

#[test]
fn a_sleeping_tbot_is_restarted_three_times() {
    let mut scene = Scene::new(Source::Tbot);
    scene.set_agent(true);
    let start = scene.now;
    let mut restarts = Vec::new();
    while scene.now < start + HOUR {
        if scene
            .settle()
            .iter()
            .any(|step| matches!(step, Step::Call(Call::Tbot(TbotChange::Restart { .. }))))
        {
            restarts.push((scene.now - start).num_seconds());
        }
        scene.now = scene.plan().wake_at.unwrap();
    }
    assert_eq!(restarts, [30, 90, 210]);
}

#[test]
fn reachable_does_not_vouch_for_a_kubeconfig_that_is_still_being_probed() {
    let mut scene = Scene::ready();
    let first = scene.seen.objects[&Role::Kubeconfig].kubeconfig().cloned();
    scene.memory.started(
        &Call::Probe(Role::Kubeconfig, first.unwrap()).into(),
        scene.now,
    );
    scene.now += HOUR / 2;

    scene.settle();

    let reachable = scene.status().condition(ConditionType::Reachable);
    assert_eq!(reachable.unwrap().problem(), Some(Reason::InProgress));
    assert_eq!(scene.health(), None);
}

#[test]
fn tbots_values_outlast_their_cluster_while_tbots_release_cannot_be_listed() {
    let mut scene = Scene::new(Source::Tbot);
    scene.set_agent(true);
    scene.settle();
    let blind = Releases {
        found: Vec::new(),
        unlisted: Some(refusal()),
    };
    let releases = std::mem::replace(&mut scene.seen.tbot_releases, blind);
    let now = scene.now;
    scene.change(|cluster| cluster.deleted_at = Some(now));

    scene.settle();
    assert_eq!(scene.seen.subject.cluster().unwrap().finalizers, [""; 0]);
    scene.replace(Subject::Gone);
    scene.settle();
    assert!(scene.seen.objects.contains_key(&Role::TbotConfig));

    scene.seen.tbot_releases = releases;
    scene.settle();
    assert_eq!(
        scene.seen.tbot_releases.found[0].references,
        Some(Vec::new())
    );
    assert!(scene.seen.objects.is_empty());
}

#[test]
fn the_key_goes_at_expiry_although_the_cluster_is_refused() {
    let mut scene = Scene::exporting(Export::Argocd);
    scene.leave_to_old_operator();
    scene.settle();
    assert_eq!(scene.state(), Some("ready"));

    scene.now += HOUR;
    scene.settle();

    assert_eq!(scene.state(), Some("expired"));
    assert!(!scene.has_credentials(Export::Argocd));
}

#[test]
fn a_deletion_takes_out_tbots_reference_to_objects_that_are_already_gone() {
    let mut scene = Scene::new(Source::Tbot);
    scene.set_agent(true);
    scene.settle();
    let config = scene.reference(Role::TbotConfig);
    assert!(scene.seen.tbot_releases.found[0].refers_to(&config));

    scene.seen.objects.remove(&Role::TbotConfig);
    scene.seen.objects.remove(&Role::TbotOutput);
    scene.change(|cluster| cluster.deleted_at = Some(cluster.created_at));
    scene.settle();

    assert!(!scene.seen.tbot_releases.found[0].refers_to(&config));
}
