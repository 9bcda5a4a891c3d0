use super::*;

#[test]
fn a_successor_is_published_only_once_teleport_has_it() {
    let mut scene = Scene::ready();
    let first = scene.node_token();
    let link = scene.seen.teleport.link.clone();
    outage(&mut scene);
    scene.now += HOUR * 6;
    scene.settle();
    assert_eq!(
        (scene.node_token(), scene.ledger().tokens.len()),
        (first.clone(), 4)
    );
    scene.seen.teleport.link = link;
    scene.settle();
    assert_ne!(scene.node_token(), first);
    assert_eq!(scene.registered.len(), 4);
}

#[test]
fn renewing_over_and_over_does_not_fill_teleport() {
    let mut scene = Scene::ready();
    for round in 0..20 {
        scene.now += TimeDelta::seconds(1);
        scene.change(|cluster| cluster.renew = Some(round.to_string()));
        scene.settle();
    }
    assert_eq!(scene.registered.len(), 16);
    assert!(scene.registration(&scene.node_token()).is_some());
}

#[test]
fn only_a_deletion_revokes_tokens_and_takes_away_what_others_read() {
    let mut deleted = Scene::ready();
    deleted.change(|cluster| cluster.deleted_at = Some(cluster.created_at));
    deleted.settle();
    assert_eq!(deleted.registered, []);
    assert_eq!(Vec::from_iter(deleted.seen.objects.keys()), [&Role::Ledger]);
    assert!(!deleted.seen.subject.cluster().unwrap().is_enrolled());

    let moved: Setup = |scene| {
        scene.change(|cluster| {
            cluster.deleted_at = Some(cluster.created_at);
            cluster.moving = true;
        });
    };
    for vanish in [moved, |scene| scene.replace(Subject::Gone)] {
        let mut scene = Scene::exporting(Export::Argocd);
        vanish(&mut scene);
        let steps = scene.settle();
        let first_change = steps.iter().position(|step| !step.is_read()).unwrap();
        assert!(steps[..first_change].contains(&Request::Confirm.into()));
        assert_eq!((scene.registered.len(), scene.state()), (2, None));
        assert!(!scene.has_credentials(Export::Argocd));
        assert_kept(&scene);
    }
}

#[test]
fn a_global_name_gets_no_token_until_another_namespaces_kubeconfig_has_expired() {
    let mut scene = Scene::ready();
    scene.replace(Subject::Gone);
    scene.settle();

    let mut newcomer = scene.namesake();
    newcomer.settle();
    assert_eq!(
        (newcomer.reason(), newcomer.state()),
        (Some(Reason::NameReserved), Some("pending"))
    );
    assert_eq!(newcomer.registered, []);

    newcomer.now = newcomer.plan().wake_at.unwrap();
    assert_eq!(newcomer.now, scene.now + HOUR);
    newcomer.settle();
    assert_eq!(newcomer.registered.len(), 2);
}

#[test]
fn tokens_that_a_vanished_cluster_still_owns_do_not_give_the_next_one_its_name() {
    let mut scene = Scene::new(Source::Direct);
    scene.settings.naming = Naming::Namespaced;
    scene.change(|cluster| cluster.revision.uid = "11111111".into());
    scene.settle();
    scene.recreate("22222222");
    scene.settle();
    assert_eq!(
        scene.status().teleport_name.as_deref(),
        Some("mc.org.prod-11111111")
    );
    scene.succeed("33333333");
    scene.settle();
    assert_eq!(
        scene.status().teleport_name.as_deref(),
        Some("mc.org.prod-33333333")
    );
}

#[test]
fn a_token_found_beside_a_cluster_is_kept_only_if_teleport_says_it_is_its_own() {
    for (labelled, is_kept) in [("mc-prod", true), ("mc-other", false)] {
        let mut scene = Scene::ready();
        let found = scene.node_token();
        scene
            .registered
            .iter_mut()
            .for_each(|(_, registration)| registration.cluster = Some(labelled.into()));
        scene.recreate("uid-2");
        scene.settle();
        assert_eq!(scene.node_token() == found, is_kept);
        assert!(scene.registration(&found).is_some());
    }
}

#[test]
fn the_reported_expiry_is_that_of_the_token_in_the_secret() {
    for holder in [Role::NodeToken, Role::AgentToken] {
        let mut scene = Scene::ready();
        let start = scene.now;
        scene.failing = Some(Task::Object(holder));

        scene.now += HOUR * 6;
        scene.settle();
        assert_eq!(scene.status().tokens_expire_at, Some(start + HOUR * 9));

        recover(&mut scene);
        assert_eq!(scene.status().tokens_expire_at, Some(start + HOUR * 15));
    }
}

#[test]
fn renewing_over_and_over_spares_the_token_in_the_secret() {
    for (holder, index) in [(Role::NodeToken, 0), (Role::AgentToken, 1)] {
        let mut scene = Scene::ready();
        let held = scene.ledger().tokens[index].token.clone();
        scene.failing = Some(Task::Object(holder));

        for round in 0..20 {
            scene.now += TimeDelta::seconds(1);
            scene.change(|cluster| cluster.renew = Some(round.to_string()));
            scene.settle();
        }
        assert!(scene.registration(held.expose()).is_some());
        assert_eq!(scene.registered.len(), 17);

        recover(&mut scene);
        assert_eq!(scene.status().observed_renew.as_deref(), Some("19"));
        assert_eq!(scene.registered.len(), 16);
    }
}

#[test]
fn the_tokens_of_a_paused_cluster_still_count_as_expiring() {
    let mut scene = Scene::ready();
    scene.change(|cluster| cluster.paused = true);

    let summary = scene.plan().summary.unwrap();

    assert_eq!(summary.tokens_expire_at, Some(scene.now + HOUR * 9));
}

#[test]
fn a_vanished_clusters_ledger_stays_until_its_unlabelled_objects_were_looked_for() {
    let mut scene = Scene::ready();
    scene.replace(Subject::Gone);
    scene.seen.objects.clear();
    scene.now += HOUR;
    let failure = Failure::Other(refusal());
    scene.fail(Task::Read(Role::Kubeconfig), failure, 0.0);

    scene.settle();
    assert_eq!(scene.seen.other_ledgers.len(), 1);

    scene.now += TimeDelta::minutes(1);
    scene.settle();
    assert_eq!(scene.seen.other_ledgers.len(), 0);
}
