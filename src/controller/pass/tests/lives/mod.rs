//! Random lives of a Cluster and its grants, under random combinations of the modes.
//!
//! `BERTH_TEST_LIVES=5000` runs more lives than usual.

mod promises;

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::{Value, json};

use super::*;
use crate::{credential::Roles, model::Stored};

const LIVES: u64 = 120;
/// With no [`Extras`], these lose a ledger at moments that few lives reach.
const HARD_LIVES: [u64; 3] = [116, 323, 455];
const GRANTS: [&str; 2] = ["a", "b"];
const OLD_NODE_TOKEN: &str = "the-old-operators-node-token";
const OLD_AGENT_TOKEN: &str = "the-old-operators-agent-token";
const OTHERS_FINALIZER: &str = "cluster.cluster.x-k8s.io";

/// The modes that fewer installations have. They are drawn apart from the rest of a life, so that a
/// new one leaves the [`HARD_LIVES`] as they are.
#[derive(Clone, Copy, Debug, Default)]
struct Extras {
    has_tbot_source: bool,
    joins_by_key: bool,
    has_caaph: bool,
    may_be_ignored: bool,
    is_from_old_operator: bool,
}

impl Extras {
    fn draw(seed: u64) -> Self {
        let mut random = Rng::with_seed(!seed);
        let mut one_in = |lives: u8| random.u8(..lives) == 0;
        Self {
            has_tbot_source: one_in(4),
            joins_by_key: one_in(3),
            has_caaph: one_in(3),
            may_be_ignored: one_in(2),
            is_from_old_operator: one_in(4),
        }
    }
}

/// What some life must get to, or a mode or a check would be there in name only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Milestone {
    KubeconfigFromTbot,
    TokenWithoutSecret,
    ChartProxy,
    IgnoredWithAnAgent,
    Adopted,
    LockableKubeconfigInArgoCd,
    UnseenDeletion,
    ConfirmedRevocation,
}

const MILESTONES: [Milestone; 8] = [
    Milestone::KubeconfigFromTbot,
    Milestone::TokenWithoutSecret,
    Milestone::ChartProxy,
    Milestone::IgnoredWithAnAgent,
    Milestone::Adopted,
    Milestone::LockableKubeconfigInArgoCd,
    Milestone::UnseenDeletion,
    Milestone::ConfirmedRevocation,
];

struct Life {
    scene: Scene,
    extras: Extras,
    random: Rng,
    /// The Cluster as it last was, to restore it from.
    last_seen: Cluster,
    /// The ledgers as a backup has them.
    backup: Vec<Arc<Stored>>,
    /// Each kubeconfig that was ever in a Secret of this cluster, with the grant that had it.
    published: Vec<(Option<Arc<str>>, Kubeconfig)>,
    /// Each request to revoke, with the kubeconfigs that it is meant to end.
    requests: Vec<(String, Vec<Kubeconfig>)>,
    /// Whether someone has deleted the latest Cluster, which berth may never learn.
    was_deleted: bool,
    /// The UIDs that the latest cluster has had, since each restore gives it another.
    uids: Vec<Uid>,
    /// Every UID of the clusters that berth has seen being deleted.
    seen_deleted: BTreeSet<Uid>,
    reached: BTreeSet<Milestone>,
    story: Vec<String>,
}

impl Life {
    fn begin(seed: u64, extras: Extras) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut scene = Scene::new(Source::Direct);
        let settings = &mut scene.settings;
        settings.naming = random.choice(Naming::ALL).unwrap();
        settings.makes_node_token = random.bool();
        settings.exports = Export::ALL
            .into_iter()
            .filter(|_export| random.bool())
            .collect();
        settings.agent_token_in = random
            .choice([TokenHome::Secret, TokenHome::ConfigMap])
            .unwrap();
        settings.kubeconfig_ttl = Duration::from_hours(1);
        if random.u8(..4) > 0 {
            settings.levels = [(Level::default(), "token".into())].into();
        }
        if random.bool() {
            settings.agent.installer = Installer::Flux;
        }
        if extras.has_caaph {
            settings.agent.installer = Installer::Caaph;
        }
        if extras.has_tbot_source {
            settings.source = Source::Tbot;
            settings.levels.clear();
        }
        if extras.joins_by_key {
            settings.agent.join = AgentJoin::Kubernetes;
            scene.seen.signing_key = Ok(Some(1));
        }
        if extras.is_from_old_operator {
            // Otherwise berth is first run without `--adopt`, and gets it at its next restart.
            settings.adopt = random.u8(..4) > 0;
            fill_as_old_operator(&mut scene);
        } else if settings.agent.installer != Installer::None {
            scene.seen.agent_releases.found.clear();
        }
        scene.seen.grants.is_in_scope = true;
        scene.open(&[Level::default()]);
        scene.change(|cluster| cluster.revision.uid = "00000000".into());
        scene.set_own_agent();
        scene.ask(GRANTS[0], json!({}));
        let story = vec![format!("seed {seed}: {extras:?}, {:?}", scene.settings)];
        let last_seen = Cluster::clone(scene.seen.subject.cluster().unwrap());
        let mut life = Self {
            scene,
            extras,
            random,
            uids: vec![last_seen.revision.uid.clone()],
            seen_deleted: BTreeSet::new(),
            reached: BTreeSet::new(),
            last_seen,
            backup: Vec::new(),
            published: Vec::new(),
            requests: Vec::new(),
            was_deleted: false,
            story,
        };
        life.note_kubeconfigs();
        life.settle_and_check();
        life
    }

    fn go_on(&mut self) {
        self.scene.now += TimeDelta::seconds(1);
        let event = match self.random.u8(..3) {
            0 if self.scene.seen.subject.cluster().is_some() => self.befall_cluster(),
            0 => self.bring_cluster(),
            1 => self.befall_grant(),
            _ => self.befall_berth(),
        };
        self.story.push(event.to_owned());
        self.settle_and_check();
    }

    /// Changes the Cluster, in berth's scope or not.
    fn change(&mut self, change: impl FnOnce(&mut Cluster)) {
        let mut cluster = Cluster::clone(self.scene.seen.subject.cluster().unwrap());
        change(&mut cluster);
        self.scene.seen.subject = if cluster.is_ignored {
            Subject::OutOfScope(cluster.into())
        } else {
            Subject::InScope(cluster.into())
        };
    }

    fn befall_cluster(&mut self) -> &'static str {
        let now = self.scene.now;
        let choices = if self.extras.may_be_ignored { 11 } else { 9 };
        match self.random.u8(..choices) {
            0 | 1 => {
                let request = self.ask_to_revoke(None);
                self.change(|cluster| cluster.revoke = Some(request));
                "revoke the Cluster"
            }
            2 | 3 => {
                self.change(|cluster| cluster.paused = !cluster.paused);
                "pause or unpause"
            }
            4 => {
                let is_held = self.random.bool();
                self.was_deleted = true;
                self.change(|cluster| {
                    cluster.deleted_at.get_or_insert(now);
                    cluster.finalizers.retain(|name| name != OTHERS_FINALIZER);
                    cluster
                        .finalizers
                        .extend(is_held.then(|| OTHERS_FINALIZER.to_owned()));
                });
                "delete"
            }
            5 => {
                self.change(|cluster| {
                    cluster.moving = true;
                    cluster.deleted_at.get_or_insert(now);
                });
                "move away"
            }
            6 => {
                self.scene.replace(Subject::Gone);
                "lose the Cluster"
            }
            7 => {
                self.scene.replace(Subject::Gone);
                self.scene.seen.other_ledgers.clear();
                self.scene.memory = Memory::default();
                self.bring_cluster();
                "lose the management cluster, and restore it"
            }
            8 => {
                self.change(|cluster| cluster.renew = Some(now.to_string()));
                "renew"
            }
            _ => {
                self.change(|cluster| cluster.is_ignored = !cluster.is_ignored);
                "ignore it, or stop ignoring it"
            }
        }
    }

    /// After a deletion the next Cluster is another cluster. Otherwise it is the same, restored.
    fn bring_cluster(&mut self) -> &'static str {
        let uid = format!("{:08x}", self.story.len());
        let cluster = Cluster {
            deleted_at: None,
            moving: false,
            is_ignored: false,
            paused: self.random.bool(),
            created_at: self.scene.now,
            ..self.last_seen.clone()
        };
        self.scene.seen.subject = Subject::InScope(cluster.into());
        let event = if std::mem::take(&mut self.was_deleted) {
            self.published.clear();
            self.uids.clear();
            // The old operator has removed what berth had not adopted.
            let objects = &mut self.scene.seen.objects;
            objects.retain(|_, stored| stored.is_labelled() || stored.fields.has(Field::Grant));
            self.scene.succeed(&uid);
            self.change(|cluster| cluster.revoke = None);
            "create another Cluster"
        } else {
            self.scene.recreate(&uid);
            if self.last_seen.has_finalizer(adoption::FINALIZER) {
                self.scene.leave_to_old_operator();
            }
            if self.scene.seen.other_ledgers.is_empty() && self.random.bool() {
                self.restore_ledgers();
            }
            "restore the Cluster"
        };
        self.uids.push(uid.into());
        self.scene.set_own_agent();
        event
    }

    fn restore_ledgers(&mut self) {
        self.story.push("restore the ledgers".into());
        for stored in &self.backup {
            let revision = Revision {
                uid: format!("copy at {}", self.scene.now).into(),
                version: 1,
            };
            let copy = Stored {
                revision,
                created_at: self.scene.now,
                ..Stored::clone(stored)
            };
            self.scene.seen.other_ledgers.push(copy.into());
        }
    }

    fn befall_grant(&mut self) -> &'static str {
        let name = self.random.choice(GRANTS).unwrap();
        let Some(role) = self.scene.seen.grants.named(name).map(|grant| grant.role()) else {
            self.scene.ask(name, json!({}));
            return "make a grant";
        };
        match self.random.u8(..5) {
            0 => {
                self.scene.delete_grant(role);
                "delete a grant"
            }
            1 => {
                let is_closed = self.scene.seen.grants.is_closed(&Level::default());
                self.scene
                    .open(&Vec::from_iter(is_closed.then(Level::default)));
                "close or open the level"
            }
            _ => {
                let uid = self.scene.grant(role).revision.uid.clone();
                self.scene.grant(role).revoke = Some(self.ask_to_revoke(Some(uid)));
                "revoke a grant"
            }
        }
    }

    fn befall_berth(&mut self) -> &'static str {
        let scene = &mut self.scene;
        match self.random.u8(..9) {
            0 | 1 => {
                scene.memory = Memory::default();
                scene.settings.adopt = self.extras.is_from_old_operator;
                "restart"
            }
            2 => {
                scene.seen.objects.remove(&Role::Ledger);
                scene.seen.other_ledgers.clear();
                if self.random.bool() {
                    scene.memory = Memory::default();
                }
                "lose the ledgers"
            }
            3 => {
                scene.failing = self
                    .random
                    .choice([Task::Object(Role::Ledger), Task::Revoke]);
                "fail the ledger's writes or the locks"
            }
            4 | 5 => {
                scene.failing = None;
                scene.now += TimeDelta::minutes(1);
                "recover"
            }
            6 => {
                self.backup = Vec::from_iter(scene.seen.objects.get(&Role::Ledger).cloned());
                "back up"
            }
            _ => {
                scene.now += TimeDelta::minutes(self.random.i64(1..40));
                "wait"
            }
        }
    }

    fn ask_to_revoke(&mut self, grant: Option<Arc<str>>) -> String {
        let request = format!("request {}", self.requests.len());
        let meant = self
            .published
            .iter()
            .filter(|(holder, _)| grant.is_none() || *holder == grant);
        self.requests.push((
            request.clone(),
            meant.map(|(_, kubeconfig)| kubeconfig.clone()).collect(),
        ));
        request
    }

    fn settle_and_check(&mut self) {
        self.let_cluster_go();
        // berth must take a deletion for none while the Cluster is paused, moving or ignored.
        if let Some(cluster) = self.scene.seen.subject.served()
            && cluster.deleted_at.is_some()
            && !cluster.paused
            && !cluster.moving
        {
            self.seen_deleted.extend(self.uids.clone());
        }
        let steps = self.scene.settle();
        self.check_deletions(&steps);
        self.note_kubeconfigs();
        if self.let_cluster_go() || self.let_tbot_write() {
            return self.settle_and_check();
        }
        self.note_milestones();
        self.check_confirmations();
        self.check_locks();
    }

    /// Kubernetes removes a deleted Cluster as soon as it has no finalizer. Says whether it did.
    fn let_cluster_go(&mut self) -> bool {
        let Some(cluster) = self.scene.seen.subject.cluster() else {
            return false;
        };
        self.last_seen = Cluster::clone(cluster);
        let goes = cluster.deleted_at.is_some() && cluster.finalizers.is_empty();
        if goes {
            self.scene.replace(Subject::Gone);
        }
        goes
    }

    /// tbot fills an output that its release refers to, and renews it. Says whether it did.
    fn let_tbot_write(&mut self) -> bool {
        let scene = &mut self.scene;
        let Some(output) = scene.seen.objects.get(&Role::TbotOutput) else {
            return false;
        };
        let is_fresh = |held: &Kubeconfig| held.not_after() > scene.now + HOUR / 2;
        let config = scene.reference(Role::TbotConfig);
        if output.kubeconfig().is_some_and(is_fresh)
            || !scene.seen.tbot_releases.any_refers_to(&config)
        {
            return false;
        }
        let seen = &scene.seen;
        let name = seen.names.teleport(&scene.settings.layout, &seen.key);
        let kubeconfig = fixtures::kubeconfig(&name, scene.now + HOUR);
        scene.overwrite(Role::TbotOutput, |fields| {
            fields.with(Field::Kubeconfig, kubeconfig.bytes())
        });
        true
    }

    fn note_kubeconfigs(&mut self) {
        let seen = &self.scene.seen;
        for (role, stored) in &seen.objects {
            let grant = seen.grants.of_role(*role);
            let holder = grant.map(|grant| grant.revision.uid.clone());
            let held = stored.kubeconfig().or(self.lockable_in(stored));
            if let Some(kubeconfig) = held.cloned() {
                self.published.push((holder, kubeconfig));
            }
        }
    }

    fn note_milestones(&mut self) {
        for milestone in MILESTONES {
            if self.is_at(milestone) {
                self.reached.insert(milestone);
            }
        }
    }

    fn is_at(&self, milestone: Milestone) -> bool {
        let scene = &self.scene;
        let object = |role| scene.seen.objects.get(&role);
        let cluster = scene.seen.subject.cluster();
        match milestone {
            Milestone::KubeconfigFromTbot => {
                self.extras.has_tbot_source
                    && !self.extras.is_from_old_operator
                    && scene.state() == Some("ready")
            }
            Milestone::TokenWithoutSecret => object(Role::Ledger)
                .and_then(|stored| stored.ledger())
                .is_some_and(|ledger| ledger.kubernetes_token.is_some()),
            Milestone::ChartProxy => object(Role::HelmChartProxy).is_some(),
            Milestone::IgnoredWithAnAgent => {
                cluster.is_some_and(|cluster| cluster.is_ignored)
                    && object(Role::AgentConfig).is_some()
            }
            Milestone::Adopted => {
                self.extras.is_from_old_operator
                    && scene.state() == Some("ready")
                    && scene.text(Role::NodeToken, Field::JoinToken) == Some(OLD_NODE_TOKEN)
                    && cluster.is_some_and(|cluster| !cluster.has_finalizer(adoption::FINALIZER))
            }
            Milestone::LockableKubeconfigInArgoCd => {
                object(Role::ArgoExport).is_some_and(|stored| self.lockable_in(stored).is_some())
            }
            Milestone::ConfirmedRevocation => {
                scene.seen.recorded_status().observed_revoke.is_some()
            }
            Milestone::UnseenDeletion => {
                self.was_deleted
                    && cluster.is_none()
                    && !self.seen_deleted.contains(&self.last_seen.revision.uid)
            }
        }
    }
}

/// Leaves the Cluster as giantswarm/teleport-operator and its tbot do. berth's watches would miss
/// these objects and berth would read them, but a scene has only what berth sees.
fn fill_as_old_operator(scene: &mut Scene) {
    scene.leave_to_old_operator();
    let name = "mc-prod";
    for (token, roles) in [
        (OLD_NODE_TOKEN, Roles::Node),
        (OLD_AGENT_TOKEN, Roles::Agent("kube".parse().unwrap())),
    ] {
        let registration = Registration {
            roles: Some(roles),
            cluster: Some(name.into()),
            expires_at: Some(scene.now + HOUR * 700),
            management_cluster: None,
            installation: None,
            trust: None,
        };
        let token = Token::try_from(token.to_owned()).unwrap();
        scene.registered.push((token, registration));
    }

    let kubeconfig = fixtures::kubeconfig(name, scene.now + HOUR);
    let secret = Fields::default()
        .with(Field::ManagedBy, names::TBOT)
        .with(Field::Kubeconfig, kubeconfig.bytes());
    let node_token = Fields::default().with(Field::JoinToken, OLD_NODE_TOKEN);
    let values = |values: Value| Fields::default().with(Field::Values, values.to_string());
    let agent = json!({"roles": "kube", "authToken": OLD_AGENT_TOKEN, "kubeClusterName": name});
    for (role, fields) in [
        (Role::Kubeconfig, secret),
        (Role::NodeToken, node_token),
        (Role::AgentConfig, values(agent)),
        (Role::TbotConfig, values(json!({"outputs": {name: "prod"}}))),
    ] {
        let at = role.place(&scene.settings.layout, Naming::Global, &scene.seen.key, "");
        scene.write(&Request::Create(role, at, fields));
    }
}

/// `Revoked` is true only when every certificate that it is meant for is locked or has expired. No
/// locked certificate is published. Nothing that others read is deleted unless a deletion was seen.
#[test]
fn the_promises_hold_through_any_life() {
    let count = std::env::var("BERTH_TEST_LIVES").map_or(LIVES, |text| text.parse().unwrap());
    let drawn = (0..count).map(|seed| (seed, Extras::draw(seed)));
    let hard = HARD_LIVES.map(|seed| (seed, Extras::default()));
    let mut confirmed = 0;
    let mut reached = BTreeSet::new();
    for (seed, extras) in drawn.chain(hard) {
        let mut life = Life::begin(seed, extras);
        for _ in 0..25 {
            life.go_on();
        }
        confirmed += usize::from(life.reached.contains(&Milestone::ConfirmedRevocation));
        reached.append(&mut life.reached);
    }
    assert_eq!(Vec::from_iter(reached), MILESTONES);
    assert!(
        confirmed > 5,
        "only {confirmed} lives had a confirmed revocation"
    );
}
