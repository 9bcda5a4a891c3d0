//! Random lives of a Cluster and its grants, under random combinations of the modes.

use fastrand::Rng;
use serde_json::json;

use super::*;
use crate::model::Stored;

const LIVES: u64 = 100;
/// These lose a ledger at moments that the first hundred do not reach.
const HARD_LIVES: [u64; 3] = [116, 323, 455];
const GRANTS: [&str; 2] = ["a", "b"];
const OTHERS_FINALIZER: &str = "cluster.cluster.x-k8s.io";

struct Life {
    scene: Scene,
    random: Rng,
    /// The Cluster as it last was, to restore it from.
    last_seen: Cluster,
    /// The ledgers as a backup has them.
    backup: Vec<Arc<Stored>>,
    /// Each kubeconfig that was ever in a Secret of this cluster, with the grant that had it.
    published: Vec<(Option<Arc<str>>, Kubeconfig)>,
    /// Each request to revoke, with the kubeconfigs that it is meant to end.
    requests: Vec<(String, Vec<Kubeconfig>)>,
    /// Whether berth can have seen a deletion of the Cluster that the objects were made for.
    was_deleted: bool,
    story: Vec<String>,
}

impl Life {
    fn begin(seed: u64) -> Self {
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
            scene.seen.agent_releases.found.clear();
        }
        scene.seen.grants.is_in_scope = true;
        scene.open(&[Level::default()]);
        scene.change(|cluster| cluster.revision.uid = "00000000".into());
        scene.set_own_agent();
        scene.ask(GRANTS[0], json!({}));
        let story = vec![format!("seed {seed}: {:?}", scene.settings)];
        let last_seen = Cluster::clone(scene.seen.subject.cluster().unwrap());
        let mut life = Self {
            scene,
            random,
            last_seen,
            backup: Vec::new(),
            published: Vec::new(),
            requests: Vec::new(),
            was_deleted: false,
            story,
        };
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

    fn befall_cluster(&mut self) -> &'static str {
        let now = self.scene.now;
        match self.random.u8(..9) {
            0 | 1 => {
                let request = self.ask_to_revoke(None);
                self.scene.change(|cluster| cluster.revoke = Some(request));
                "revoke the Cluster"
            }
            2 | 3 => {
                self.scene
                    .change(|cluster| cluster.paused = !cluster.paused);
                "pause or unpause"
            }
            4 => {
                let is_held = self.random.bool();
                self.was_deleted = true;
                self.scene.change(|cluster| {
                    cluster.deleted_at.get_or_insert(now);
                    cluster.finalizers.retain(|name| name != OTHERS_FINALIZER);
                    cluster
                        .finalizers
                        .extend(is_held.then(|| OTHERS_FINALIZER.to_owned()));
                });
                "delete"
            }
            5 => {
                self.scene.change(|cluster| {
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
            _ => {
                self.scene
                    .change(|cluster| cluster.renew = Some(now.to_string()));
                "renew"
            }
        }
    }

    /// After a deletion the next Cluster is another cluster. Otherwise it is the same one, restored.
    fn bring_cluster(&mut self) -> &'static str {
        let uid = format!("{:08x}", self.story.len());
        let cluster = Cluster {
            deleted_at: None,
            moving: false,
            paused: self.random.bool(),
            created_at: self.scene.now,
            ..self.last_seen.clone()
        };
        self.scene.seen.subject = Subject::InScope(cluster.into());
        let event = if std::mem::take(&mut self.was_deleted) {
            self.published.clear();
            self.scene.succeed(&uid);
            self.scene.change(|cluster| cluster.revoke = None);
            "create another Cluster"
        } else {
            self.scene.recreate(&uid);
            if self.scene.seen.other_ledgers.is_empty() && self.random.bool() {
                self.restore_ledgers();
            }
            "restore the Cluster"
        };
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
        let steps = self.scene.settle();
        self.check_deletions(&steps);
        if let Some(cluster) = self.scene.seen.subject.cluster() {
            self.last_seen = Cluster::clone(cluster);
            if cluster.deleted_at.is_some() && cluster.finalizers.is_empty() {
                self.scene.replace(Subject::Gone);
                return self.settle_and_check();
            }
        }
        for (role, stored) in &self.scene.seen.objects {
            let holder = self
                .scene
                .seen
                .grants
                .of_role(*role)
                .map(|grant| grant.revision.uid.clone());
            self.published.extend(
                stored
                    .kubeconfig()
                    .map(|kubeconfig| (holder, kubeconfig.clone())),
            );
        }
        self.check_confirmations();
        self.check_locks();
    }

    fn check_deletions(&self, steps: &[Step]) {
        let is_read_by_others =
            |role: Role| !matches!(role, Role::Kubeconfig | Role::Access | Role::Ledger);
        for step in steps {
            let takes_away = match step.request() {
                Some(Request::Delete(role, _)) => is_read_by_others(*role),
                Some(Request::EditReferences(edit)) => !edit.remove.is_empty(),
                _ => false,
            };
            assert!(
                self.was_deleted || !takes_away,
                "{step} without a deletion: {:#?}",
                self.story
            );
        }
    }

    fn check_confirmations(&self) {
        let seen = &self.scene.seen;
        let of_grants = seen
            .grants
            .iter()
            .map(|grant| &grant.status.observed_revoke);
        for confirmed in of_grants
            .chain([&seen.recorded_status().observed_revoke])
            .flatten()
        {
            let (_, meant) = self
                .requests
                .iter()
                .find(|(request, _)| request == confirmed)
                .unwrap();
            let works = |kubeconfig: &Kubeconfig| {
                kubeconfig.not_after() > self.scene.now && !self.is_locked(kubeconfig.bytes())
            };
            assert!(
                !meant.iter().any(works),
                "{confirmed} is confirmed too early: {:#?}",
                self.story
            );
        }
    }

    fn check_locks(&self) {
        for (role, stored) in &self.scene.seen.objects {
            let held = stored
                .fields
                .get(Field::Kubeconfig)
                .or(stored.fields.get(Field::FluxKubeconfig));
            assert!(
                !held.is_some_and(|bytes| self.is_locked(bytes)),
                "{role:?} is locked: {:#?}",
                self.story
            );
        }
    }

    fn is_locked(&self, kubeconfig: &[u8]) -> bool {
        let mut joined = self.scene.joined.iter();
        joined.any(|(instance, issued)| {
            **issued.bytes() == *kubeconfig && self.scene.locks.contains(instance)
        })
    }
}

/// `Revoked` is true only when every certificate that it is meant for is locked or has expired. No
/// locked certificate is published. Nothing that others read is deleted unless a deletion was seen.
#[test]
fn the_promises_hold_through_any_life() {
    let mut confirmed = 0;
    for seed in (0..LIVES).chain(HARD_LIVES) {
        let mut life = Life::begin(seed);
        for _ in 0..25 {
            life.go_on();
        }
        confirmed += usize::from(life.scene.seen.recorded_status().observed_revoke.is_some());
    }
    assert!(
        confirmed > 5,
        "only {confirmed} lives ended with a confirmed revocation"
    );
}
