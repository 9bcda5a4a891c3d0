use super::*;

#[test]
fn the_placeholder_is_the_first_step_and_is_taken_alone() {
    for source in [Source::Direct, Source::Tbot] {
        let steps = Scene::new(source).plan().steps;
        let [Step::Request(Request::Create(Role::Kubeconfig, at, fields))] = &steps[..] else {
            panic!("{steps:?}")
        };
        assert_eq!(at.to_string(), "out/teleport-prod-kubeconfig");
        assert_eq!(fields.text(Field::State), Some("pending"));
        assert!(!fields.has(Field::Kubeconfig));
    }
}

#[test]
fn ready_names_the_first_stage_that_is_stuck() {
    let cases: [(Source, Setup, Option<Reason>, Option<&str>); 11] = [
        (
            Source::Direct,
            |scene| scene.set_agent(true),
            None,
            Some("ready"),
        ),
        (
            Source::Direct,
            |_| {},
            Some(Reason::AgentNotJoined),
            Some("pending"),
        ),
        (
            Source::Direct,
            outage,
            Some(Reason::TeleportUnreachable),
            Some("pending"),
        ),
        (
            Source::Direct,
            |scene| scene.seen.agent_releases.found.clear(),
            Some(Reason::AgentReleaseMissing),
            Some("pending"),
        ),
        (
            Source::Direct,
            |scene| scene.change(|cluster| cluster.paused = true),
            Some(Reason::Paused),
            Some("pending"),
        ),
        (
            Source::Direct,
            |scene| scene.change(|cluster| cluster.key.name = "n".repeat(64).into()),
            Some(Reason::NameTooLong),
            None,
        ),
        (
            Source::Tbot,
            |scene| scene.seen.key.name = "a.tbot".into(),
            Some(Reason::NameUnsupported),
            None,
        ),
        (
            Source::Tbot,
            |scene| scene.set_agent(true),
            Some(Reason::BotOutputPending),
            Some("pending"),
        ),
        (
            Source::Direct,
            |scene| scene.leave_to_old_operator(),
            Some(Reason::AdoptionRequired),
            None,
        ),
        (
            Source::Direct,
            |scene| {
                scene.set_agent(true);
                scene.seen.teleport.identity = Ok(Arc::new(fixtures::identity_without_reissue(
                    scene.now + HOUR,
                )));
            },
            Some(Reason::ReissueNotAllowed),
            Some("pending"),
        ),
        (
            Source::Direct,
            |scene| {
                scene.set_user_values("apps: [");
            },
            Some(Reason::UserValuesInvalid),
            Some("failed"),
        ),
    ];
    for (source, setup, reason, state) in cases {
        let mut scene = Scene::new(source);
        setup(&mut scene);
        scene.settle();
        assert_eq!((scene.reason(), scene.state()), (reason, state));
    }
}

#[test]
fn what_is_watched_sets_no_timer_but_the_rotation_of_tokens() {
    let mut scene = Scene::new(Source::Direct);
    scene.settle();
    assert_eq!(scene.plan().wake_at, Some(scene.now + HOUR * 6));
}

#[test]
fn a_cluster_is_ready_after_twelve_writes_of_which_one_is_status() {
    let mut scene = Scene::new(Source::Direct);
    scene.set_agent(true);
    let writes: Vec<_> = scene
        .settle()
        .into_iter()
        .filter(|step| matches!(step, Step::Request(_)))
        .map(|step| step.task())
        .collect();
    assert!(writes.len() <= 12, "{writes:?}");
    assert_eq!(
        writes.iter().filter(|task| **task == Task::Status).count(),
        1
    );
}

#[test]
fn a_task_that_backs_off_holds_back_no_other() {
    let mut scene = Scene::new(Source::Direct);
    scene.set_agent(true);
    scene.settle();
    scene.seen.objects.remove(&Role::NodeToken);
    scene.seen.objects.remove(&Role::AgentConfig);
    scene.fail(
        Task::Object(Role::NodeToken),
        Failure::Other(Reason::KubernetesError.because("500")),
        1.0,
    );
    scene.settle();
    assert!(scene.seen.objects.contains_key(&Role::AgentConfig));
    assert_eq!(scene.reason(), Some(Reason::KubernetesError));
    scene.now = scene.plan().wake_at.unwrap();
    scene.settle();
    assert_eq!(scene.reason(), None);
}

#[test]
fn another_instances_objects_are_not_cleaned_up() {
    let mut scene = Scene::new(Source::Direct);
    scene.settings.watch_filter = Some("blue".into());
    scene.settle();
    (scene.settings.watch_filter, scene.memory) = (Some("green".into()), Memory::default());
    scene.replace(Subject::Gone);
    assert_eq!(scene.settle(), []);
}

#[test]
fn an_object_comes_back_with_a_namespace_that_was_deleted_under_it() {
    let mut scene = Scene::exporting(Export::Argocd);
    let terminating = Failure::Other(Reason::NamespaceTerminating.because("403"));
    let lost = [Role::ArgoExport, Role::NodeToken];
    scene.seen.objects.retain(|role, _| !lost.contains(role));
    scene.fail(Task::Object(Role::ArgoExport), terminating, 0.0);

    scene.now += TimeDelta::minutes(1);
    scene.settle();

    assert_eq!(
        lost.map(|role| scene.seen.objects.contains_key(&role)),
        [true; 2]
    );
}

#[test]
fn a_pause_does_not_bring_back_a_kubeconfig_that_a_deletion_withdrew() {
    let mut scene = Scene::ready();
    let held = "cluster.cluster.x-k8s.io".to_owned();
    let now = scene.now;
    scene.change(|cluster| {
        cluster.finalizers.push(held);
        cluster.deleted_at = Some(now);
    });
    scene.settle();

    scene.change(|cluster| cluster.paused = true);

    assert_eq!(scene.settle(), []);
    assert_eq!(scene.state(), Some("failed"));
}

#[test]
fn a_create_that_a_terminating_namespace_refused_does_not_hold_back_the_deletion() {
    let mut scene = Scene::ready();
    scene.seen.objects.remove(&Role::NodeToken);
    let terminating = Failure::Other(Reason::NamespaceTerminating.because("403"));
    scene.fail(Task::Object(Role::NodeToken), terminating, 0.0);

    scene.change(|cluster| cluster.deleted_at = Some(cluster.created_at));
    scene.settle();

    assert!(scene.seen.subject.cluster().unwrap().finalizers.is_empty());
}
