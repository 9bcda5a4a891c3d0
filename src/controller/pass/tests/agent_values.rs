use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::{
    input::{helm, seeded, yaml},
    model::RoleRequest,
};

fn config(scene: &Scene) -> Value {
    let text = scene.text(Role::AgentConfig, Field::Values).unwrap();
    helm::parse(text.as_bytes()).unwrap()
}

fn request(text: &str) -> RoleRequest {
    user_values(text).unwrap().roles.read_by(None)
}

/// The roles, or the refusal.
fn granted(request: &RoleRequest, allowed: &str) -> String {
    let granted = request.within(allowed.parse().unwrap());
    granted
        .refusal
        .map_or(granted.roles.to_string(), |refusal| refusal.message)
}

#[test]
fn an_override_that_would_downgrade_the_nested_chart_stays_out_of_its_block() {
    for (version, nested) in [
        ("18.7.6", json!("18.7.6")),
        ("18.7.5", Value::Null),
        ("17", Value::Null),
        ("18.9", json!("18.9")),
        ("18.7", json!("18.7")),
        ("latest", json!("latest")),
    ] {
        let mut scene = Scene::new(Source::Direct);
        scene.settings.teleport_version = Some(version.into());
        scene.settle();
        let values = config(&scene);
        assert_eq!(values["teleportVersionOverride"], version);
        assert_eq!(
            values["teleport-kube-agent"]["teleportVersionOverride"],
            nested
        );
    }
}

#[test]
fn roles_follow_from_every_key_that_needs_one_in_either_layout() {
    for (text, roles) in [
        (
            "\u{feff}---\r\n# mine\r\napps:\r\n- name: a\r\n",
            "kube,app",
        ),
        ("appResources: [{labels: {a: b}}]", "kube,app"),
        ("teleport-kube-agent: {apps: [{name: a}]}", "kube,app"),
        ("databases: [{name: a}]", "kube,db"),
        ("awsDatabases: [{}]\napps: [{}]", "kube,app,db"),
        ("roles: ' Discovery, KUBE,app,'", "kube,app,discovery"),
        ("roles: [db]", "kube,db"),
        ("apps: []\nroles:", "kube"),
        ("other: {apps: [a]}", "kube"),
        ("# nothing", "kube"),
    ] {
        let allowed = "kube,app,db,discovery";
        assert_eq!(granted(&request(text), allowed), roles, "{text}");
    }
    for text in ["apps: yes", "- apps", "apps: ["] {
        assert_eq!(
            user_values(text).unwrap_err().reason,
            Reason::UserValuesInvalid
        );
    }
}

#[test]
fn a_role_beyond_the_flag_is_named_and_never_granted() {
    for (text, words) in [
        ("roles: kube,db", "role db in `roles`"),
        ("databases: [{}]", "role db in `databases`"),
        (
            "roles: kube,auth",
            r#"role "auth", which berth never grants"#,
        ),
    ] {
        let granted = request(text).within("kube,app".parse().unwrap());
        assert_eq!(granted.roles, AgentRoles::KUBE);
        assert!(granted.refusal.unwrap().message.contains(words), "{text}");
    }
}

#[test]
fn an_emptied_list_takes_its_role_away_since_the_chart_refuses_a_role_with_nothing_to_serve() {
    let fleet = request("apps: [{}]\ndatabases: [{}]");
    assert_eq!(
        granted(&request("apps: []").over(&fleet), "kube,app,db"),
        "kube,db"
    );
}

#[test]
fn a_refused_role_or_a_bad_verdict_fails_only_a_cluster_that_is_not_ready() {
    type Fault = fn(&mut Scene);
    fn verdict(scene: &mut Scene, state: ReleaseState) {
        Arc::make_mut(&mut scene.seen.agent_releases.found[0]).state = state;
    }
    let cases: [(Fault, Reason, &str); 5] = [
        (
            |scene| scene.set_user_values("roles: kube,db"),
            Reason::AgentRoleRefused,
            "failed",
        ),
        (
            |scene| scene.change(|cluster| cluster.failure = Some("why".into())),
            Reason::ClusterFailed,
            "failed",
        ),
        (
            |scene| verdict(scene, ReleaseState::Suspended),
            Reason::AgentReleaseSuspended,
            "failed",
        ),
        (
            |scene| verdict(scene, ReleaseState::Stalled("why".into())),
            Reason::AgentReleaseStalled,
            "failed",
        ),
        (
            |scene| verdict(scene, ReleaseState::Failed("why".into())),
            Reason::AgentReleaseFailed,
            "pending",
        ),
    ];
    for (fault, reason, state) in cases {
        let mut scene = Scene::new(Source::Direct);
        scene.settle();
        fault(&mut scene);
        scene.settle();
        assert_eq!((scene.reason(), scene.state()), (Some(reason), Some(state)));

        scene.set_agent(true);
        scene.settle();
        let configured = scene.status().condition(ConditionType::AgentConfigured);
        // An agent that has joined disproves only the Cluster's failure.
        let lasting = (reason != Reason::ClusterFailed).then_some(reason);
        assert_eq!(configured.unwrap().problem(), lasting);
        assert_eq!((scene.reason(), scene.state()), (None, Some("ready")));
    }
}

#[test]
fn an_installers_retries_write_no_status() {
    let mut scene = Scene::new(Source::Direct);
    let failed = ReleaseState::Failed("why".into());
    let steps = [failed.clone(), ReleaseState::Progressing, failed].map(|state| {
        Arc::make_mut(&mut scene.seen.agent_releases.found[0]).state = state;
        scene.settle().is_empty()
    });
    assert_eq!(steps, [false, true, true]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_text_in_user_values_is_only_text(text in ".*", apps in prop::collection::vec(".*", 0..3)) {
        let request = request(&yaml::render(&json!({"note": text, "apps": apps})));
        prop_assert_eq!(granted(&request, "kube,app") == "kube", apps.is_empty());
    }

    #[test]
    fn no_value_becomes_a_template(key in r"[{}a\\ ]{0,6}", text in r#"[{}a\\" ]{0,9}"#) {
        let values = json!({key: [text, {}, {"a": {}}]});
        let template = yaml::render_without_template_actions(&values);
        prop_assert!(!template.contains("{{"));
        prop_assert_eq!(helm::parse(template.as_bytes()).unwrap(), values);
    }
}
