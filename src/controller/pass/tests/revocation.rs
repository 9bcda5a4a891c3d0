use super::*;

#[test]
fn a_cause_that_goes_away_during_an_outage_is_still_carried_out() {
    let mut scene = Scene::joining();
    let role = scene.granted("ci");
    let kubeconfig = scene.kubeconfig(role).unwrap();
    scene.failing = Some(Task::Revoke);
    scene.open(&[]);
    scene.settle();
    scene.open(&[Level::default()]);
    scene.memory = Memory::default();
    recover(&mut scene);
    assert!(scene.is_locked(&kubeconfig));
    assert!(!scene.is_locked(&scene.kubeconfig(role).unwrap()));
}

#[test]
fn a_ledger_that_cannot_be_written_holds_no_lock_back() {
    let mut scene = Scene::joining();
    let kubeconfig = scene.kubeconfig(Role::Kubeconfig).unwrap();
    scene.failing = Some(Task::Object(Role::Ledger));
    scene.change(|cluster| cluster.revoke = Some("1".into()));
    scene.settle();
    assert!(scene.is_locked(&kubeconfig));
    assert_eq!(scene.kubeconfig(Role::Kubeconfig), None);
    assert_eq!(scene.status().observed_revoke, None);

    recover(&mut scene);
    assert_eq!(scene.status().observed_revoke.as_deref(), Some("1"));
    assert_eq!((scene.state(), scene.locks.len()), (Some("ready"), 1));
}

#[test]
fn a_revoked_kubeconfig_leaves_the_memory_before_its_successor_comes() {
    let mut scene = Scene::joining();
    let is_remembered = |scene: &Scene| {
        scene
            .memory
            .remembered
            .last_good
            .kubeconfigs
            .has(&Role::Kubeconfig)
    };
    assert!(is_remembered(&scene));
    scene.failing = Some(Task::Issue(Role::Kubeconfig));
    scene.change(|cluster| cluster.revoke = Some("1".into()));
    scene.settle();
    assert!(!is_remembered(&scene));
}

#[test]
fn a_paused_clusters_vanished_grant_is_locked_only_once_a_move_would_have_ended() {
    let mut scene = Scene::joining();
    let role = scene.granted("ci");
    let kubeconfig = scene.kubeconfig(role).unwrap();
    let start = scene.now;
    scene.change(|cluster| cluster.paused = true);
    scene.delete_grant(role);
    scene.settle();
    while !scene.is_locked(&kubeconfig) {
        scene.now = scene.plan().wake_at.unwrap();
        scene.settle();
    }
    assert_eq!(scene.now - start, TimeDelta::seconds(30));
}

#[test]
fn a_restored_grant_can_revoke_what_was_issued_before_the_restore() {
    let mut scene = Scene::joining();
    let role = scene.granted("ci");
    let old = scene.kubeconfig(role).unwrap();
    scene.delete_grant(role);
    scene.recreate("uid-2");
    scene.set_own_agent();
    scene.settle();
    let restored = scene.granted("ci");
    assert_eq!(scene.locks, []);

    scene.grant(restored).revoke = Some("1".into());
    scene.settle();
    assert!(scene.is_locked(&old));
}

#[test]
fn a_request_that_arrives_with_a_restored_cluster_counts_unless_it_was_carried_out_before() {
    for (restored_with, is_locked) in [("1", false), ("2", true)] {
        let mut scene = Scene::joining();
        scene.change(|cluster| cluster.revoke = Some("1".into()));
        scene.settle();
        let old = scene.kubeconfig(Role::Kubeconfig).unwrap();
        scene.change(|cluster| cluster.revoke = Some(restored_with.into()));
        scene.recreate("uid-2");
        scene.settle();
        assert_eq!(
            scene.status().observed_revoke.as_deref(),
            Some(restored_with)
        );
        assert_eq!(scene.is_locked(&old), is_locked);
    }
}

/// Whatever happens in whichever order: what is published works, and what was ended does not.
#[test]
fn only_what_was_ended_is_locked() {
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut scene = Scene::joining();
        let mut roles = vec![Role::Kubeconfig, scene.granted("a"), scene.granted("b")];
        let mut held = Vec::new();
        let mut ended = Vec::new();
        for step in 0..25 {
            for role in &roles {
                held.extend(
                    scene
                        .kubeconfig(*role)
                        .map(|kubeconfig| (*role, kubeconfig)),
                );
            }
            let slot = random.usize(1..3);
            let mut end = |role: Option<Role>| {
                let meant = held
                    .iter()
                    .filter(|(of, _)| role.is_none_or(|role| role == *of));
                ended.extend(meant.map(|(_, kubeconfig): &(Role, Kubeconfig)| kubeconfig.clone()));
            };
            match random.u8(..8) {
                0 => {
                    scene.change(|cluster| cluster.revoke = Some(step.to_string()));
                    end(None);
                }
                1 => {
                    scene.grant(roles[slot]).revoke = Some(step.to_string());
                    end(Some(roles[slot]));
                }
                2 => {
                    scene.delete_grant(roles[slot]);
                    end(Some(roles[slot]));
                    roles[slot] = scene.ask(["a", "b"][slot - 1], serde_json::json!({}));
                }
                3 => scene.memory = Memory::default(),
                4 => {
                    scene.failing = random.choice([
                        Task::Revoke,
                        Task::Object(Role::Ledger),
                        Task::Object(roles[slot]),
                    ])
                }
                5 => scene.failing = None,
                6 => scene.now += TimeDelta::minutes(random.i64(0..20)),
                _ => drop(scene.seen.objects.remove(&roles[slot])),
            }
            scene.settle();
        }
        recover(&mut scene);
        for (_, kubeconfig) in held
            .iter()
            .filter(|(_, kubeconfig)| kubeconfig.not_after() > scene.now)
        {
            assert_eq!(
                scene.is_locked(kubeconfig),
                ended.contains(kubeconfig),
                "seed {seed}"
            );
        }
        for role in roles {
            assert!(
                !scene.is_locked(&scene.kubeconfig(role).unwrap()),
                "seed {seed}"
            );
        }
    }
}
