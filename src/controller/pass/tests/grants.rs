use serde_json::json;

use super::*;

#[test]
fn a_grant_is_filled_renewed_and_expired_apart_from_its_clusters_secret() {
    let mut scene = Scene::joining();
    let own = scene.kubeconfig(Role::Kubeconfig);
    let role = scene.ask("ci", json!({"ttl": "10m"}));
    for _ in 0..2 {
        scene.settle();
        let expiry = scene.kubeconfig(role).unwrap().not_after();
        assert_eq!(expiry.timestamp() - scene.now.timestamp(), 600);
        scene.now = scene.plan().wake_at.unwrap();
        assert!(scene.now <= expiry - TimeDelta::minutes(4));
    }
    outage(&mut scene);
    scene.now += TimeDelta::minutes(7);
    scene.settle();
    assert_eq!(scene.text(role, Field::State), Some("expired"));
    assert_eq!(scene.kubeconfig(Role::Kubeconfig), own);
}

#[test]
fn a_lifetime_beyond_the_operators_fails_the_grant_and_not_its_cluster() {
    let mut scene = Scene::joining();
    let role = scene.ask("ci", json!({"ttl": "25h"}));
    scene.settle();
    assert_eq!(scene.text(role, Field::State), Some("failed"));
    assert_eq!(
        scene.grants_problem(role, ConditionType::Ready),
        Some(Reason::GrantInvalid)
    );
    assert_eq!(scene.health(), None);
}

#[test]
fn a_secret_that_its_tenant_made_look_filled_earns_no_kubeconfig() {
    let mut scene = Scene::joining();
    scene.set_agent(true);
    let role = scene.ask("ci", json!({}));
    scene.settle();
    let forged = fixtures::kubeconfig("mc-prod", scene.now + HOUR);
    scene.overwrite(role, |fields| {
        fields
            .with(Field::State, "ready")
            .with(Field::Checksum, forged.checksum())
            .with(Field::Kubeconfig, forged.bytes().clone())
    });
    scene.settle();
    assert_eq!((scene.kubeconfig(role), scene.joined.len()), (None, 1));
    assert_eq!(
        scene.grants_problem(role, ConditionType::Ready),
        Some(Reason::AgentUnverified)
    );
}

#[test]
fn past_the_limit_on_certificates_a_lock_is_made_and_the_next_waits_for_an_expiry() {
    let mut scene = Scene::joining();
    scene.settings.limits.certificates = 1;
    let role = scene.granted("ci");
    let first = scene.kubeconfig(role).unwrap();
    scene.grant(role).revoke = Some("1".into());
    scene.settle();
    assert!(scene.is_locked(&first));
    assert_eq!(
        scene.grants_problem(role, ConditionType::Ready),
        Some(Reason::LimitReached)
    );

    while scene.kubeconfig(role).is_none() {
        scene.now = scene.plan().wake_at.unwrap();
        scene.settle();
    }
    assert_eq!(scene.now, first.not_after());
}
