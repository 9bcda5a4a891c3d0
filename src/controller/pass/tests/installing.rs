//! berth's own releases, with the installer's verdicts set by hand.

use serde_json::{Value, from_value, json};

use super::*;
use crate::{
    input::helm,
    model::{ClusterObject, Content, ReleaseObject, UserValuesObject},
};

const MINUTE: TimeDelta = TimeDelta::minutes(1);

impl Scene {
    fn installing(installer: Installer) -> Self {
        let mut scene = Self::new(Source::Direct);
        scene.settings.agent.installer = installer;
        scene.seen.agent_releases.found.clear();
        scene.settle();
        scene
    }

    fn release_role(&self) -> Role {
        *self.settings.agent.installer.roles().last().unwrap()
    }

    fn set_verdict(&mut self, state: ReleaseState) {
        let role = self.release_role();
        let release = self.seen.objects.get_mut(&role).unwrap();
        Arc::make_mut(release).content = Content::Installer(state.clone());
        self.seen.caaph_release = Some(Arc::new(state));
    }

    fn set_verdict_of_resource_set(&mut self, state: ReleaseState) {
        let set = self.seen.objects.get_mut(&Role::ResourceSet).unwrap();
        Arc::make_mut(set).content = Content::Installer(state);
        self.settle();
    }

    fn sends_token(&self) -> bool {
        let values = self.text(Role::AgentToken, Field::Values).unwrap();
        let token = crate::model::values::token_in(values).unwrap();
        let manifests = self.text(Role::JoinManifests, Field::Manifests).unwrap();
        manifests.contains(token.expose())
    }

    /// Lets the time pass, and says whether berth then deletes the release.
    fn reinstalls_after(&mut self, time: TimeDelta) -> bool {
        self.now += time;
        let role = self.release_role();
        let steps = self.settle();
        let mut requests = steps.iter().filter_map(Step::request);
        requests.any(|request| matches!(request, Request::Delete(deleted, _) if *deleted == role))
    }

    fn spec(&self, role: Role) -> Value {
        serde_json::from_str(self.text(role, Field::Spec).unwrap()).unwrap()
    }

    fn values(&self) -> Value {
        helm::parse(
            self.text(Role::AgentConfig, Field::Values)
                .unwrap()
                .as_bytes(),
        )
        .unwrap()
    }

    fn complaint(&self) -> Option<Problem> {
        self.status()
            .condition(ConditionType::AgentConfigured)?
            .as_problem()
    }

    fn complaint_reason(&self) -> Option<Reason> {
        self.complaint().map(|problem| problem.reason)
    }

    fn relabel(&mut self, value: &str) {
        self.change(|cluster| {
            cluster.copied_labels.insert("env".into(), value.into());
        });
        self.settle();
    }
}

#[test]
fn an_absent_agent_is_reinstalled_once_for_a_change_that_has_reached_its_cluster() {
    for installer in Installer::ALL {
        let mut scene = Scene::installing(installer);
        scene.set_verdict(ReleaseState::Deployed);
        assert!(!scene.reinstalls_after(HOUR), "nothing has changed");

        scene.relabel("corrected");
        scene.set_verdict(ReleaseState::Failed("unreachable".into()));
        assert!(!scene.reinstalls_after(MINUTE));
        scene.set_verdict(ReleaseState::Deployed);
        assert!(scene.reinstalls_after(MINUTE));

        scene.set_verdict(ReleaseState::Deployed);
        assert!(!scene.reinstalls_after(HOUR), "once is enough");
    }
}

#[test]
fn an_agent_that_works_or_has_only_just_left_is_not_reinstalled() {
    let mut scene = Scene::installing(Installer::Flux);
    scene.set_agent(true);
    scene.relabel("new");
    scene.set_verdict(ReleaseState::Deployed);
    assert!(!scene.reinstalls_after(MINUTE * 5));

    scene.set_agent(false);
    assert!(!scene.reinstalls_after(MINUTE));
    assert!(!scene.reinstalls_after(MINUTE));
    let link = scene.seen.teleport.link.clone();
    outage(&mut scene);
    assert!(
        !scene.reinstalls_after(MINUTE * 5),
        "its absence is unknown"
    );
    scene.seen.teleport.link = link;
    assert!(scene.reinstalls_after(MINUTE));
}

#[test]
fn an_agent_that_has_outlasted_a_change_is_not_reinstalled_for_it_later() {
    let mut scene = Scene::installing(Installer::Flux);
    scene.set_agent(true);
    scene.relabel("new");
    scene.set_verdict(ReleaseState::Deployed);
    scene.now += HOUR;
    scene.set_agent(false);
    scene.settle();
    assert!(!scene.reinstalls_after(HOUR));
}

#[test]
fn an_uninstall_that_has_failed_is_given_up_once_the_agent_is_back() {
    let mut scene = Scene::installing(Installer::Flux);
    let release = scene.seen.objects.get_mut(&Role::HelmRelease).unwrap();
    Arc::make_mut(release).terminating = true;
    scene.set_verdict(ReleaseState::Failed("unreachable".into()));
    scene.settle();
    assert_eq!(scene.spec(Role::HelmRelease)["suspend"], Value::Null);

    scene.set_agent(true);
    scene.settle();
    assert_eq!(scene.spec(Role::HelmRelease)["suspend"], true);
}

#[test]
fn silence_and_a_missing_chart_are_reported_only_after_a_minute() {
    for installer in Installer::ALL {
        for is_silent in [true, false] {
            let mut scene = Scene::installing(installer);
            let since = scene.now;
            let (state, reason) = if is_silent {
                (ReleaseState::Unreported { since }, Reason::InstallerSilent)
            } else {
                let cause = "SourceNotReady".into();
                (
                    ReleaseState::Waiting { cause, since },
                    Reason::AgentReleaseFailed,
                )
            };
            scene.set_verdict(state);
            scene.settle();
            assert_eq!(scene.complaint(), None);
            assert_eq!(scene.plan().wake_at, Some(since + MINUTE));

            scene.now += MINUTE;
            scene.settle();
            assert_eq!(scene.complaint_reason(), Some(reason));
            assert_eq!(scene.state(), Some("pending"));
        }
    }
}

#[test]
fn a_crd_that_drops_the_retry_strategy_starts_no_fight() {
    let mut scene = Scene::installing(Installer::Flux);
    let mut spec = scene.spec(Role::HelmRelease);
    assert_eq!(spec["upgrade"]["strategy"]["name"], "RetryOnFailure");

    spec["upgrade"].as_object_mut().unwrap().remove("strategy");
    scene.overwrite(Role::HelmRelease, |fields| {
        fields.with(Field::Spec, spec.to_string())
    });
    assert_eq!(scene.settle(), []);
}

#[test]
fn a_shared_source_replaces_the_clusters_own() {
    let mut scene = Scene::installing(Installer::Flux);
    let source =
        |scene: &Scene| scene.spec(Role::HelmRelease)["chart"]["spec"]["sourceRef"].clone();
    scene.settings.agent.chart_source = Some(ObjectName {
        namespace: Some("flux-system".into()),
        name: "teleport".into(),
    });
    scene.settle();
    assert_eq!(source(&scene)["namespace"], "flux-system");
    assert!(!scene.seen.objects.contains_key(&Role::HelmRepository));

    scene.settings.agent.chart_source = None;
    scene.settle();
    assert_eq!(source(&scene)["namespace"], Value::Null);
    assert!(scene.seen.objects.contains_key(&Role::HelmRepository));
}

#[test]
fn new_credentials_change_the_text_of_caaphs_values_and_not_their_meaning() {
    let mut scene = Scene::installing(Installer::Caaph);
    let before = scene.spec(Role::HelmChartProxy)["valuesTemplate"].clone();
    scene.settings.agent.chart_secret = Some(ObjectName {
        namespace: None,
        name: "login".into(),
    });
    scene.settle();

    let spec = scene.spec(Role::HelmChartProxy);
    assert_eq!(
        spec["credentials"]["secret"],
        json!({"name": "login", "namespace": "org"})
    );
    let [old, new] = [&before, &spec["valuesTemplate"]].map(|text| text.as_str().unwrap());
    assert_ne!(old, new);
    assert_eq!(
        helm::parse(old.as_bytes()).unwrap(),
        helm::parse(new.as_bytes()).unwrap()
    );
}

#[test]
fn a_token_is_sent_only_by_a_set_that_has_found_the_marker() {
    let has_marker = |scene: &Scene| {
        let template = scene.spec(Role::HelmChartProxy)["valuesTemplate"].to_string();
        template.contains("roleName")
    };
    let mut scene = Scene::installing(Installer::Caaph);
    for _ in 0..2 {
        scene.set_verdict(ReleaseState::Deployed);
        scene.settle();
        assert!(has_marker(&scene) && !scene.sends_token());

        scene.set_verdict_of_resource_set(ReleaseState::Deployed);
        assert!(!has_marker(&scene) && scene.sends_token());
        assert_eq!(scene.text(Role::HelmChartProxy, Field::ChangedAt), None);

        scene.set_verdict_of_resource_set(ReleaseState::Failed("unreachable".into()));
        assert!(!has_marker(&scene) && scene.sends_token());

        // Cluster API reports success for a set that has lost its Secret.
        scene.seen.objects.remove(&Role::JoinManifests);
        scene.set_verdict_of_resource_set(ReleaseState::Deployed);
    }
}

#[test]
fn a_set_that_an_earlier_cluster_still_owns_does_not_send_the_successors_token() {
    let mut scene = Scene::installing(Installer::Caaph);
    scene.set_verdict(ReleaseState::Deployed);
    scene.settle();
    scene.set_verdict_of_resource_set(ReleaseState::Deployed);
    assert!(scene.sends_token());

    // The finalizers were stripped, and the garbage collector has not come yet.
    scene.succeed("uid-2");
    scene.settle();

    assert!(!scene.sends_token());
}

#[test]
fn a_version_that_would_downgrade_giant_swarms_chart_is_refused_and_fails_no_wait() {
    for (chart, version, expected) in [
        ("0.11.0", "18.7.5", Some(Reason::AgentVersionRefused)),
        ("0.11.0", "18.9", None),
        ("0.10.8", "18.7.5", None),
        ("18.7.6", "18.7.5", None),
    ] {
        let mut scene = Scene::new(Source::Direct);
        scene.settings.teleport_version = Some(version.into());
        let release = Arc::make_mut(&mut scene.seen.agent_releases.found[0]);
        release.chart_version = Some(Box::new(chart.parse().unwrap()));
        scene.settle();
        assert_eq!(scene.state(), Some("pending"));

        scene.set_agent(true);
        scene.settle();
        assert_eq!(scene.complaint_reason(), expected, "{chart} {version}");
        assert_eq!(scene.state(), Some("ready"));
    }
}

#[test]
fn cluster_apis_objects_get_the_clusters_watch_filter() {
    let mut scene = Scene::installing(Installer::Caaph);
    scene.set_verdict(ReleaseState::Deployed);
    scene.change(|cluster| cluster.watch_filter = Some("capi".into()));
    scene.settle();
    for &role in Installer::Caaph.roles() {
        let copied = scene.text(role, Field::CopiedLabels);
        assert_eq!(copied, Some(r#"{"cluster.x-k8s.io/watch-filter":"capi"}"#));
    }
}

#[test]
fn a_successor_takes_no_release_over_and_sends_nothing_before_its_control_plane_is_up() {
    for installer in Installer::ALL {
        let mut scene = Scene::installing(installer);
        let role = scene.release_role();
        let objects = scene.seen.objects.clone();
        scene.change(|cluster| cluster.deleted_at = Some(cluster.created_at));
        scene.settle();
        // The installer's finalizer keeps the release.
        let mut lingering = objects[&role].clone();
        Arc::make_mut(&mut lingering).terminating = true;
        scene.seen.objects.insert(role, lingering);
        scene.succeed("uid-2");
        scene.change(|cluster| cluster.deleted_at = None);

        scene.settle();
        assert_eq!(scene.text(role, Field::ClusterUid), Some("uid-1"));
        assert_eq!(
            scene.spec(role)["suspend"] == true,
            installer == Installer::Flux
        );
        assert!(!scene.seen.objects.contains_key(&Role::JoinManifests));

        scene.seen.objects.remove(&role);
        scene.change(|cluster| cluster.is_initialized = false);
        scene.settle();
        assert_eq!(
            scene.complaint_reason(),
            Some(Reason::ControlPlaneNotInitialized)
        );
        scene.change(|cluster| cluster.is_initialized = true);
        scene.settle();
        assert_eq!(scene.text(role, Field::ClusterUid), Some("uid-2"));
    }
}

#[test]
fn user_values_that_a_move_left_behind_are_named_and_the_agent_keeps_its_roles() {
    let mut scene = Scene::installing(Installer::Flux);
    scene.set_user_values("apps: [{}]");
    scene.settle();
    let release = scene.seen.objects[&Role::HelmRelease].fields.clone();

    scene.recreate("uid-2");
    scene.seen.user_values = Ok(None);
    for _ in 0..2 {
        scene.memory = Memory::default();
        scene.settle();
        assert_eq!(scene.complaint_reason(), Some(Reason::UserValuesMissing));
        assert_eq!(scene.values()["roles"], "kube,app");
        assert_eq!(scene.seen.objects[&Role::HelmRelease].fields, release);
    }

    scene.set_user_values("");
    scene.settle();
    scene.seen.user_values = Ok(None);
    scene.settle();
    assert_eq!(scene.complaint(), None);
}

#[test]
fn roles_come_only_from_the_layout_that_the_chart_reads() {
    for (values, roles) in [
        ("teleport-kube-agent: {apps: [{}]}", "kube"),
        ("apps: [{}]", "kube,app"),
    ] {
        let mut scene = Scene::installing(Installer::Flux);
        scene.set_user_values(values);
        scene.settle();
        assert_eq!(scene.values()["roles"], roles);
    }
}

#[test]
fn a_key_that_displaces_the_token_in_a_users_release_is_named_until_an_agent_joins() {
    let mut scene = Scene::new(Source::Direct);
    scene.set_user_values("joinParams: {tokenSecret: old}");
    scene.settle();
    assert!(
        scene
            .complaint()
            .unwrap()
            .message
            .contains("joinParams.tokenSecret in ConfigMap")
    );

    let inline: ReleaseObject = from_value(json!({
        "metadata": {"name": "a", "uid": "1", "resourceVersion": "1", "creationTimestamp": scene.now},
        "spec": {"values": {"joinTokenSecret": {"create": false}}},
    }))
    .unwrap();
    Arc::make_mut(&mut scene.seen.agent_releases.found[0]).inline =
        inline.summary(ReleaseKind::HelmRelease).inline;
    scene.settle();
    assert!(
        scene
            .complaint()
            .unwrap()
            .message
            .contains("joinTokenSecret.create in spec.values")
    );

    scene.set_agent(true);
    scene.settle();
    assert_eq!(scene.complaint(), None);
}

#[test]
fn a_config_map_whose_values_cannot_be_found_is_named() {
    for (object, words) in [
        (
            json!({"data": {"a.yaml": "", "b.yaml": ""}}),
            "a.yaml, b.yaml",
        ),
        (json!({"binaryData": {"values": "//4="}}), "binaryData"),
    ] {
        let object: UserValuesObject = from_value(object).unwrap();
        let read = UserValues::parse(Installer::Flux, &Key::new("org", "values"), &object);
        assert!(read.unwrap_err().message.contains(words));
    }
}

#[test]
fn a_cluster_with_only_infrastructure_is_ready_for_an_agent_once_that_is_provisioned() {
    let now = Scene::new(Source::Direct).now;
    for (spec, expected) in [
        (json!({"infrastructureRef": {}}), true),
        (
            json!({"infrastructureRef": {}, "controlPlaneRef": {}}),
            false,
        ),
    ] {
        let cluster: ClusterObject = from_value(json!({
            "metadata": {"name": "a", "uid": "1", "resourceVersion": "1", "creationTimestamp": now},
            "spec": spec,
            "status": {"initialization": {"infrastructureProvisioned": true}},
        }))
        .unwrap();
        assert_eq!(cluster.summary(&[], now).is_initialized, expected);
    }
}
