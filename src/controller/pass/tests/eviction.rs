use super::*;
use crate::plan::ledger::eviction::{Verdict, verdict};

/// The Cluster was deleted and has gone, and its agent is listed.
fn deleted() -> Scene {
    let mut scene = Scene::new(Source::Direct);
    scene.settings.naming = Naming::Namespaced;
    scene.set_agent(true);
    scene.settle();
    let labels = AgentLabels {
        management_cluster: Some("mc".into()),
        uid: Some("uid-1".into()),
        ..AgentLabels::default()
    };
    let expires_at = Some(scene.now + HOUR / 4);
    scene.seen.teleport.agents = Some(vec![AgentRecord {
        host: "host".into(),
        labels: labels.into(),
        expires_at,
    }]);
    scene.change(|cluster| cluster.deleted_at = Some(cluster.created_at));
    assert!(!evicts(&scene.settle()));
    scene.replace(Subject::Gone);
    scene
}

fn evicts(steps: &[Step]) -> bool {
    steps.iter().any(|step| step.task() == Task::Evict)
}

#[test]
fn a_record_that_the_cache_still_has_is_no_return_and_the_ledger_goes_after_the_watch() {
    let mut scene = deleted();
    let start = scene.now;
    assert!(evicts(&scene.settle()));
    while !scene.seen.other_ledgers.is_empty() {
        scene.now = scene.plan().wake_at.unwrap();
        assert!(!evicts(&scene.settle()));
    }
    assert_eq!(scene.now - start, TimeDelta::minutes(20));
}

#[test]
fn the_ledger_waits_a_week_for_a_teleport_that_cannot_be_asked() {
    for reason in [Reason::TeleportUnreachable, Reason::TeleportDenied] {
        let mut scene = deleted();
        scene.seen.teleport.link = Link::Down(reason.because("down"));
        scene.seen.teleport.agents = None;
        let start = scene.now;
        while !scene.seen.other_ledgers.is_empty() {
            assert!(!evicts(&scene.settle()));
            scene.now = scene.plan().wake_at.unwrap_or(scene.now);
        }
        assert_eq!(scene.now - start, TimeDelta::days(7));
    }
}

#[test]
fn a_host_is_locked_only_if_it_is_listed_under_this_name_alone() {
    assert_eq!(verdict("a", &["a"]), Verdict::Lock);
    assert_eq!(verdict("a", &[]), Verdict::HasNotReturned);
    assert_eq!(verdict("a", &["a", "b"]), Verdict::ServesAnother);
}
