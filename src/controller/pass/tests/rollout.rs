use serde_json::json;

use super::*;
use crate::{model::Content, plan::rollout::Standing};

const MINUTE: TimeDelta = TimeDelta::minutes(1);
const PROBE: Task = Task::Probe(Role::AgentConfig);

/// A Ready Cluster whose agent Flux has installed at 18.7.6.
fn installed() -> Scene {
    let mut scene = Scene::new(Source::Direct);
    scene.settings.agent.installer = Installer::Flux;
    scene.seen.agent_releases.found.clear();
    scene.settle();
    scene.report("18.7.6", None);
    scene
}

impl Scene {
    fn report(&mut self, version: &str, change: Option<u32>) {
        self.now += TimeDelta::seconds(1);
        self.set_own_agent();
        let record = &mut self.seen.teleport.agents.as_mut().unwrap()[0];
        let labels = Arc::make_mut(&mut record.labels);
        labels.version = TeleportVersion::parse(version);
        labels.change = change;
        self.learn(Feedback::AgentChanged);
        self.settle();
    }

    fn advertise(&mut self, version: &str) {
        let server = Arc::make_mut(self.seen.teleport.server.as_mut().unwrap());
        server.agent_version = version.into();
        self.settle();
    }

    fn take_turn(&mut self) {
        self.seen.has_rollout_turn = true;
        self.settle();
        self.seen.has_rollout_turn = false;
    }

    fn stands(&self) -> (&str, Standing) {
        let version = self.text(Role::HelmRelease, Field::ChartVersion).unwrap();
        (version, self.plan().summary.unwrap().rollout.unwrap())
    }

    fn configured(&self) -> Option<Reason> {
        self.status()
            .condition(ConditionType::AgentConfigured)
            .unwrap()
            .problem()
    }
}

#[test]
fn an_agent_is_back_only_with_the_change_and_a_probe_that_has_passed() {
    let mut scene = installed();
    scene.advertise("18.8.0");
    assert_eq!(scene.stands(), ("18.7.6", Standing::Next));
    scene.take_turn();
    assert_eq!(scene.stands(), ("18.8.0", Standing::Updating));

    // The record of the old pod stays listed, and a restart must not take it for the new one.
    scene.memory = Memory::default();
    scene.now += MINUTE * 6;
    scene.settle();
    assert_eq!(scene.stands(), ("18.8.0", Standing::Stuck));
    assert_eq!(scene.configured(), Some(Reason::AgentUpdateStuck));

    scene.failing = Some(PROBE);
    scene.report("18.8.0", Some(1));
    assert_eq!(scene.stands().1, Standing::Stuck);
    recover(&mut scene);
    assert_eq!(scene.stands(), ("18.8.0", Standing::Current));
    assert_eq!(
        scene.status().agent.as_ref().unwrap().version.as_deref(),
        Some("18.8.0")
    );
}

#[test]
fn a_cluster_that_waits_gets_new_tokens_and_keeps_the_old_flags() {
    let mut scene = installed();
    let token = scene
        .text(Role::AgentToken, Field::Values)
        .unwrap()
        .to_owned();
    scene.settings.agent.fleet_values = json!({"bad": true});
    scene.settings.proxy_addr = "bad.example.com:443".into();
    scene.change(|cluster| cluster.renew = Some("now".into()));
    scene.settle();
    assert_ne!(scene.text(Role::AgentToken, Field::Values).unwrap(), token);

    let reached = |scene: &Scene| {
        [Role::AgentDefaults, Role::AgentConfig]
            .map(|role| scene.text(role, Field::Values).unwrap().contains("bad"))
    };
    assert_eq!(reached(&scene), [false; 2]);
    scene.take_turn();
    assert_eq!(reached(&scene), [true; 2]);
}

#[test]
fn an_undoing_reaches_a_broken_agent_without_a_turn() {
    let mut scene = installed();
    scene.settings.agent.chart_version = Some("18.99.0".into());
    scene.take_turn();
    scene.set_agent(false);
    scene.settings.agent.chart_version = None;
    scene.settle();
    assert_eq!(scene.stands(), ("18.7.6", Standing::Updating));
}

#[test]
fn an_agent_that_is_listed_but_dead_does_not_use_its_turn() {
    let mut scene = installed();
    scene.advertise("18.8.0");
    scene.failing = Some(PROBE);
    scene.take_turn();
    assert_eq!(scene.stands(), ("18.7.6", Standing::Unready));

    scene.set_agent(false);
    scene.settle();
    scene.now += MINUTE * 6;
    assert_eq!(scene.stands(), ("18.7.6", Standing::Last));
    scene.take_turn();
    assert_eq!(scene.stands(), ("18.8.0", Standing::Updating));
    scene.now += MINUTE * 6;
    scene.settle();
    assert_eq!(scene.stands(), ("18.8.0", Standing::Current));
}

#[test]
fn a_cluster_whose_values_cannot_be_delivered_goes_last() {
    let mut scene = installed();
    scene.set_user_values("apps: 5");
    scene.advertise("18.8.0");
    assert_eq!(scene.stands().1, Standing::Unready);
    scene.now += MINUTE * 6;
    assert_eq!(scene.stands().1, Standing::Last);
}

#[test]
fn a_pod_that_got_the_number_before_the_rest_of_the_change_is_not_back() {
    let mut scene = installed();
    scene.settings.proxy_addr = "new.example.com:443".into();
    scene.settle();
    scene.failing = Some(Task::Object(Role::AgentConfig));
    scene.take_turn();
    assert_eq!(scene.ledger().agent.as_ref().unwrap().change, 1);
    recover(&mut scene);

    scene.report("18.7.6", Some(1));
    assert_ne!(scene.stands().1, Standing::Current);
    scene.report("18.7.6", Some(2));
    assert_eq!(scene.stands().1, Standing::Current);
}

#[test]
fn a_canary_that_killed_its_agent_goes_back_once_the_annotation_is_removed() {
    let mut scene = installed();
    scene.change(|cluster| cluster.agent_version = Some("18.9.0".into()));
    scene.set_agent(false);
    scene.settle();
    scene.change(|cluster| cluster.agent_version = None);
    scene.now += MINUTE * 6;
    scene.take_turn();
    assert_eq!(scene.stands().0, "18.7.6");
}

#[test]
fn a_canary_whose_chart_is_missing_goes_back_with_no_turn() {
    let mut scene = installed();
    scene.change(|cluster| cluster.agent_version = Some("18.9.0".into()));
    scene.settle();
    let release = scene.seen.objects.get_mut(&Role::HelmRelease).unwrap();
    Arc::make_mut(release).content = Content::Installer(ReleaseState::Failed("no chart".into()));
    scene.settle();
    assert_eq!(scene.stands().0, "18.9.0");

    scene.change(|cluster| cluster.agent_version = None);
    scene.settle();

    assert_eq!(scene.stands(), ("18.7.6", Standing::Current));
}

#[test]
fn an_old_pod_does_not_pass_for_a_new_one_after_the_ledger_is_lost() {
    let mut scene = installed();
    scene.advertise("18.8.0");
    scene.take_turn();
    scene.report("18.8.0", Some(1));
    let values = scene
        .text(Role::AgentDefaults, Field::Values)
        .unwrap()
        .to_owned();

    scene.seen.objects.remove(&Role::Ledger);
    scene.memory = Memory::default();
    scene.advertise("18.9.0");
    assert_eq!(
        scene.text(Role::AgentDefaults, Field::Values).unwrap(),
        values
    );
    scene.take_turn();
    scene.report("18.8.0", Some(1));
    assert_eq!(scene.stands(), ("18.9.0", Standing::Updating));
}

#[test]
fn a_ledger_from_a_backup_takes_no_release_back() {
    let mut scene = installed();
    let mut backup = scene.seen.objects[&Role::Ledger].clone();
    scene.settings.agent.chart_version = Some("18.8.0".into());
    scene.take_turn();
    scene.report("18.8.0", Some(1));

    Arc::make_mut(&mut backup).revision.uid = "restored".into();
    scene.seen.objects.insert(Role::Ledger, backup);
    scene.memory = Memory::default();
    scene.settle();
    assert_eq!(scene.stands(), ("18.8.0", Standing::Current));
}

#[test]
fn a_cluster_that_is_paused_in_its_turn_gives_its_place_back() {
    let mut scene = installed();
    scene.advertise("18.8.0");
    scene.take_turn();
    scene.change(|cluster| cluster.paused = true);
    scene.report("18.8.0", Some(1));
    assert_eq!(scene.stands(), ("18.8.0", Standing::Current));
}

#[test]
fn a_newer_major_version_than_teleports_changes_no_release() {
    let mut scene = installed();
    scene.settings.agent.chart_version = Some("20.1.0".into());
    scene.take_turn();
    assert_eq!(scene.stands(), ("18.7.6", Standing::Current));
    assert_eq!(scene.configured(), Some(Reason::AgentVersionRefused));
}

#[test]
fn the_annotation_moves_one_cluster_at_once_and_holds_it_there() {
    let mut scene = installed();
    scene.change(|cluster| cluster.agent_version = Some("v18.6.0".into()));
    scene.advertise("18.8.0");
    assert_eq!(scene.stands(), ("18.6.0", Standing::Current));

    scene.change(|cluster| cluster.agent_version = Some("latest".into()));
    scene.settle();
    assert_eq!(scene.stands().0, "18.6.0");
    assert_eq!(scene.configured(), Some(Reason::AnnotationInvalid));
}

#[test]
fn auto_never_goes_below_what_the_agent_runs() {
    let mut scene = installed();
    scene.advertise("18.5.0");
    assert_eq!(scene.stands(), ("18.7.6", Standing::Current));
}

#[test]
fn with_teleports_updater_the_chart_follows_the_agent() {
    for exact in [None, Some("18.7.6".to_owned())] {
        let mut scene = installed();
        scene.settings.agent.chart_version = exact;
        scene.set_user_values("updater: {enabled: true}");
        scene.advertise("18.9.0");
        assert_eq!(scene.stands(), ("18.7.6", Standing::Current));
        scene.report("18.9.0", None);
        assert_eq!(scene.stands(), ("18.9.0", Standing::Current));
    }
}
