//! Whatever undoes our writes, we come to rest, say why, and never stop trying.

use super::*;

/// Follows the plan's own wake-ups, and returns each step with its time.
fn run_for(scene: &mut Scene, span: TimeDelta) -> Vec<(Time, Step)> {
    let end = scene.now + span;
    let mut taken = Vec::new();
    while scene.now < end {
        let now = scene.now;
        taken.extend(scene.settle().into_iter().map(|step| (now, step)));
        scene.now = scene.plan().wake_at.unwrap().min(end);
    }
    taken
}

fn spoil_the_kubeconfig(mut request: Request) -> Request {
    if let Request::Update(_, _, fields) = &mut request
        && fields.has(Field::Kubeconfig)
    {
        *fields = fields.clone().with(Field::Checksum, "spoilt");
    }
    request
}

#[test]
fn a_write_that_never_lasts_is_tried_every_30_seconds_with_one_certificate() {
    let mut scene = Scene::new(Source::Direct);
    scene.admission = spoil_the_kubeconfig;
    scene.set_agent(true);

    let early = run_for(&mut scene, TimeDelta::minutes(2));
    let late = run_for(&mut scene, TimeDelta::minutes(5));

    let issues = early
        .iter()
        .filter(|(_, step)| step.task() == Task::Issue(Role::Kubeconfig));
    assert_eq!(issues.count(), 1);
    assert_eq!(late.len(), 10, "{late:#?}");
    assert!(
        late.windows(2)
            .all(|two| (two[1].0 - two[0].0).num_seconds() == 30)
    );
    assert_eq!(scene.reason(), Some(Reason::ObjectRewritten));

    scene.admission = |request| request;
    run_for(&mut scene, TimeDelta::seconds(31));
    assert_eq!((scene.reason(), scene.health()), (None, None));
}

#[test]
fn a_fight_holds_back_no_withdrawal() {
    let mut scene = Scene::new(Source::Direct);
    scene.admission = spoil_the_kubeconfig;
    scene.set_agent(true);
    scene.change(|cluster| cluster.finalizers.push("example.com/slow".into()));
    run_for(&mut scene, TimeDelta::minutes(2));

    let now = scene.now;
    scene.change(|cluster| cluster.deleted_at = Some(now));
    scene.settle();

    assert_eq!(scene.text(Role::Kubeconfig, Field::Kubeconfig), None);
    assert_eq!(scene.registered.len(), 0);
}

#[test]
fn a_flapping_agent_costs_a_write_a_second_and_its_last_state_is_shown() {
    let mut scene = Scene::ready();
    let mut writes = 0;
    for flap in 0..=400 {
        scene.now += TimeDelta::milliseconds(50);
        scene.set_agent(flap % 2 == 1);
        let steps = scene.settle();
        writes += steps
            .iter()
            .filter(|step| step.task() == Task::Status)
            .count();
    }
    assert!(writes <= 10 + 20, "{writes}");

    run_for(&mut scene, TimeDelta::seconds(2));
    assert_eq!(scene.health(), Some(Reason::AgentLost));
}

#[test]
fn references_that_git_reverts_are_added_twice_and_a_restart_does_not_start_again() {
    for source in [Source::Direct, Source::Tbot] {
        let mut scene = Scene::new(source);
        scene.set_agent(true);
        let mut edits = Vec::new();
        for sync in 0..8 {
            scene.now += TimeDelta::minutes(10);
            for releases in [
                &mut scene.seen.agent_releases,
                &mut scene.seen.tbot_releases,
            ] {
                Arc::make_mut(&mut releases.found[0]).references = Some(vec![None]);
            }
            if sync == 5 {
                scene.memory = Memory::default();
            }
            edits.extend(scene.settle().into_iter().filter(|step| {
                step.task() == Task::References || step.to_string().starts_with("add ")
            }));
        }
        assert_eq!(edits.len(), if source == Source::Tbot { 4 } else { 2 });
        let configured = scene.status().condition(ConditionType::AgentConfigured);
        assert_eq!(
            configured.unwrap().problem(),
            Some(Reason::ReferencesReverted)
        );
    }
}
