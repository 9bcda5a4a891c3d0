//! What must hold at every moment of a run, checked against a record of all that happened.

use std::collections::{HashMap, HashSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{DateTime, Utc};
use rcgen::{KeyPair, PublicKeyData};
use serde_json::{Value, json};
use testbed::World;
use testbed::proxy::Match;
use testbed::teleport::{Claims, Deleter, Token};
use testbed::world::{
    Cluster, MANAGEMENT_CLUSTER, Names, Object, Revisions, Snapshot, teleport_name,
};

use super::grants::filled;
use super::revocation::Revocation;
use super::step::TAKEN;

const LEDGER_PREFIX: &str = "berth-tokens-";
const CLUSTER_UID: &str = "berth.dev/cluster-uid";
const STRANGERS_TOKEN: &str = "a-strangers-token";

/// One Cluster, from its creation on.
#[derive(Debug, Default)]
struct Life {
    /// The UID of the next Cluster of this namespace and name.
    successor: Option<String>,
    deleted_at: Option<DateTime<Utc>>,
    /// It moved, vanished, was ignored or lost its ledger, so its tokens may be left to expire.
    excused: bool,
    /// It is its predecessor's cluster, from a backup.
    is_restored: bool,
    is_adopted: bool,
    has_lost_ledger: bool,
    /// When it was first asked to revoke, since the last request was checked and taken off.
    revoked_at: Option<DateTime<Utc>>,
    revocation: Option<Revocation>,
}

pub struct Audit<'w> {
    world: &'w World,
    /// By UID.
    lives: HashMap<String, Life>,
    /// The UID of the latest Cluster of each namespace and name.
    latest: HashMap<String, String>,
    /// For each token, the UIDs of the Clusters in whose ledgers berth put it, oldest first.
    holders: HashMap<String, Vec<String>>,
    requests_read: usize,
    deletions_checked: usize,
    revocations_asked: usize,
    /// Each kubeconfig Secret, with its Cluster's stem.
    secrets: Vec<(String, Revisions)>,
    exports: Vec<Revisions>,
    releases: Vec<Revisions>,
    /// The revisions that the run itself made, and those that are checked already.
    exempt: HashSet<String>,
    strangers: Vec<(Object, Snapshot)>,
}

impl<'w> Audit<'w> {
    pub async fn start(world: &'w World, clusters: &[Cluster<'w>]) -> Self {
        let token = Token::new(STRANGERS_TOKEN, &["Node"]).labelled("cluster", "mc-alpha");
        world.teleport.insert_token(token);
        let (taken, mut strangers) = (world.cluster(TAKEN), Vec::new());
        for object in [taken.secret(), taken.node_token(), taken.agent_config()] {
            let created = object.create(json!({"data": {"theirs": "b3du"}})).await;
            strangers.push((object, created));
        }
        let mut secrets = Vec::new();
        let mut exports = Vec::new();
        let mut releases = Vec::new();
        for cluster in clusters.iter().filter(|cluster| cluster.name != TAKEN) {
            secrets.push((cluster.stem(), cluster.secret().record().await));
            exports.push(export(world, cluster).record().await);
            releases.push(cluster.agent_helm_release().record().await);
        }
        Self {
            world,
            lives: HashMap::new(),
            latest: HashMap::new(),
            holders: HashMap::new(),
            requests_read: 0,
            deletions_checked: 0,
            revocations_asked: 0,
            releases,
            secrets,
            exports,
            exempt: HashSet::new(),
            strangers,
        }
    }

    pub fn is_strangers_token(token: &Token) -> bool {
        token.name == STRANGERS_TOKEN
    }

    pub fn is_strangers(&self, object: &Object) -> bool {
        self.strangers
            .iter()
            .any(|(theirs, _)| theirs.name == object.name)
    }

    pub fn born(&mut self, cluster: &Object, uid: &str) {
        if let Some(life) = self.life(cluster) {
            life.successor = Some(uid.into());
        }
        self.latest.insert(cluster.to_string(), uid.into());
        self.lives.insert(uid.into(), Life::default());
    }

    /// The request to revoke comes along, as an annotation.
    pub fn restored(&mut self, cluster: &Object, uid: &str) {
        let lost = self.life(cluster).unwrap();
        lost.excused = true;
        let mut revocation = lost.revocation.take();
        if let Some(revocation) = &mut revocation {
            revocation.own_tokens.clear();
        }
        let restored = Life {
            is_restored: true,
            has_lost_ledger: lost.has_lost_ledger,
            revoked_at: lost.revoked_at,
            revocation,
            ..Life::default()
        };
        self.born(cluster, uid);
        self.lives.insert(uid.into(), restored);
    }

    pub fn adopted(&mut self, cluster: &Object) {
        self.life(cluster).unwrap().is_adopted = true;
    }

    pub fn lost_ledger(&mut self, cluster: &Object) {
        let life = self.life(cluster).unwrap();
        life.excused = true;
        life.has_lost_ledger = true;
    }

    pub fn has_lost_ledger(&self, cluster: &Object) -> bool {
        self.latest_life(cluster).has_lost_ledger
    }

    /// Whether berth can have reason to think that its ledger lacks a kubeconfig. What an earlier
    /// Cluster of this name has left behind is such a reason.
    pub fn may_have_unknown_history(&self, cluster: &Object) -> bool {
        let uid = &self.latest[&cluster.to_string()];
        let mut lives = self.lives.values();
        let life = &self.lives[uid];
        life.is_adopted
            || life.has_lost_ledger
            || lives.any(|earlier| earlier.successor.as_ref() == Some(uid))
    }

    /// Notes what a revocation of this Cluster must end, and returns the value to ask with.
    pub async fn ask_to_revoke(&mut self, cluster: &Object) -> String {
        self.read_ledgers();
        let uid = &self.latest[&cluster.to_string()];
        let is_this_cluster = |first: &str| self.with_restores(first).any(|later| later == uid);
        let mut kubeconfigs = Vec::new();
        for (_, revisions) in &self.secrets {
            kubeconfigs.extend(filled(revisions).await);
        }
        kubeconfigs.retain(|secret| secret.label(CLUSTER_UID).is_some_and(is_this_cluster));
        let tokens_of = |is_meant: &dyn Fn(&str) -> bool| {
            let all = self.holders.iter();
            let held = all.filter(|(_, holders)| holders.iter().any(|holder| is_meant(holder)));
            Vec::from_iter(held.map(|(token, _)| token.clone()))
        };
        let request = format!("request-{}", self.revocations_asked);
        let revocation = Revocation {
            request: request.clone(),
            kubeconfigs,
            tokens: tokens_of(&is_this_cluster),
            own_tokens: tokens_of(&|holder| holder == uid),
        };

        self.revocations_asked += 1;
        let life = self.life(cluster).unwrap();
        life.revoked_at.get_or_insert_with(Utc::now);
        life.revocation = Some(revocation);
        request
    }

    /// The request that the latest Cluster of this name carries.
    pub fn revocation(&self, cluster: &Object) -> Option<&Revocation> {
        self.latest_life(cluster).revocation.as_ref()
    }

    /// From now on, nothing of this Cluster's may be revoked without a new request.
    pub fn close_revocation(&mut self, cluster: &Object) {
        let life = self.life(cluster).unwrap();
        life.revoked_at = None;
        life.revocation = None;
    }

    /// Whether the Cluster that this object was made for is being revoked, or a successor is.
    pub fn is_being_revoked(&self, object: &Snapshot) -> bool {
        self.with_successors(object.label(CLUSTER_UID).unwrap())
            .any(|life| life.revoked_at.is_some())
    }

    pub fn deleted(&mut self, cluster: &Object) {
        if let Some(life) = self.life(cluster) {
            life.deleted_at.get_or_insert_with(Utc::now);
        }
    }

    pub fn excuse(&mut self, cluster: &Object) {
        if let Some(life) = self.life(cluster) {
            life.excused = true;
        }
    }

    pub fn damaged(&mut self, revision: &Snapshot) {
        self.exempt.insert(revision.version().into());
    }

    /// The ledger of the latest Cluster of this name, which may be gone.
    pub fn ledger(&self, cluster: &Object) -> Option<Object> {
        let name = format!("{LEDGER_PREFIX}{}", self.latest.get(&cluster.to_string())?);
        Some(self.world.secret(&self.world.operator, &name))
    }

    /// Whether the Cluster that this object was made for is excused.
    pub fn excuses(&self, object: &Snapshot) -> bool {
        self.lives[object.label(CLUSTER_UID).unwrap()].excused
    }

    /// Whether the Cluster that this object was made for was deleted, or one that took its place.
    pub fn has_ended(&self, object: &Snapshot) -> bool {
        self.with_successors(object.label(CLUSTER_UID).unwrap())
            .any(|life| life.deleted_at.is_some())
    }

    fn with_successors(&self, uid: &str) -> impl Iterator<Item = &Life> {
        let next = |life: &&Life| self.lives.get(life.successor.as_ref()?);
        std::iter::successors(Some(&self.lives[uid]), next)
    }

    /// This UID, and those that restores have given the same cluster since.
    fn with_restores<'a>(&'a self, uid: &'a str) -> impl Iterator<Item = &'a str> {
        std::iter::successors(Some(uid), |uid| {
            let next = self.lives[*uid].successor.as_deref()?;
            self.lives[next].is_restored.then_some(next)
        })
    }

    /// When the cluster was deleted, under this UID or after a restore.
    fn deleted_at(&self, uid: &str) -> Option<DateTime<Utc>> {
        self.with_restores(uid)
            .find_map(|uid| self.lives[uid].deleted_at)
    }

    fn latest_life(&self, cluster: &Object) -> &Life {
        &self.lives[&self.latest[&cluster.to_string()]]
    }

    fn life(&mut self, cluster: &Object) -> Option<&mut Life> {
        self.lives.get_mut(self.latest.get(&cluster.to_string())?)
    }

    pub async fn check(&mut self) {
        self.check_kubeconfigs().await;
        self.check_revocations();
        self.check_exports().await;
        self.check_releases().await;
        for (object, created) in &self.strangers {
            assert_eq!(object.get().await.as_ref(), Some(created));
        }
        assert!(self.world.teleport.token(STRANGERS_TOKEN).is_some());
    }

    async fn check_kubeconfigs(&mut self) {
        for (stem, revisions) in &self.secrets {
            for secret in revisions.all().await.iter().flatten() {
                let is_old_operators = secret.label(CLUSTER_UID).is_none()
                    && secret.label("app.kubernetes.io/managed-by").is_some();
                if is_old_operators || !self.exempt.insert(secret.version().into()) {
                    continue;
                }
                let kubeconfig = secret.kubeconfig();
                assert_eq!(
                    kubeconfig.is_some(),
                    secret.state() == Some("ready"),
                    "{secret:?}"
                );
                let is_valid = |kubeconfig: String| {
                    is_valid_for(&kubeconfig, &self.rightful_names(stem, secret))
                };
                assert!(kubeconfig.is_none_or(is_valid), "{secret:?}");
            }
        }
    }

    /// The names in Teleport that the Cluster of this Secret may have. It has a predecessor's suffix
    /// only if that left its tokens behind, which one that berth saw being deleted does not.
    fn rightful_names(&self, stem: &str, secret: &Snapshot) -> Vec<String> {
        if self.world.names() == Names::Global {
            return vec![teleport_name(stem)];
        }
        let heir_to = |uid: &&str| {
            let mut lives = self.lives.iter();
            let (earlier, life) = lives.find(|(_, life)| life.successor.as_deref() == Some(uid))?;
            life.excused.then_some(earlier.as_str())
        };
        std::iter::successors(secret.label(CLUSTER_UID), heir_to)
            .map(|uid| format!("{MANAGEMENT_CLUSTER}.{stem}-{}", &uid[..8]))
            .collect()
    }

    /// An export vanishes only after its Cluster was deleted.
    async fn check_exports(&self) {
        for revisions in &self.exports {
            for pair in revisions.all().await.windows(2) {
                if let [Some(last), None] = pair {
                    let deleted_at = self.deleted_at(last.label(CLUSTER_UID).unwrap());
                    assert!(deleted_at.is_some(), "{last:?} went");
                }
            }
        }
    }

    /// So does an agent's release, since Flux would uninstall the agent.
    async fn check_releases(&self) {
        for revisions in &self.releases {
            for pair in revisions.all().await.windows(2) {
                if let [Some(last), None] = pair {
                    assert!(self.has_ended(last), "{last:?} went");
                }
            }
        }
    }

    /// berth revokes a token only once the last Cluster that held it is deleted, or asks for it.
    fn check_revocations(&mut self) {
        let deletions = self.world.teleport.deletions();
        self.read_ledgers();
        let from = std::mem::replace(&mut self.deletions_checked, deletions.len());
        for deletion in deletions[from..]
            .iter()
            .filter(|deletion| matches!(deletion.by, Deleter::User(_)))
            // A token that is no secret keeps its name, so each renewal deletes it first.
            .filter(|deletion| deletion.token.trust.is_none())
        {
            let holders = &self.holders[&deletion.token.name];
            let last = holders.last().unwrap();
            let requests = self
                .with_successors(last)
                .filter_map(|life| life.revoked_at);
            let mut causes = requests.chain(self.deleted_at(last));
            assert!(
                causes.any(|at| at <= deletion.at),
                "{deletion:?} of {holders:?}, the last of which is {:?}",
                self.lives[last]
            );
        }
    }

    /// The tokens in Teleport that are in none of `ledgers`, and that nothing excuses.
    pub fn leaked(&mut self, ledgers: &[Snapshot]) -> Vec<(Token, Vec<String>)> {
        let mut tokens = self.world.teleport.tokens();
        self.read_ledgers();
        let owned: HashSet<_> = ledgers
            .iter()
            .flat_map(|ledger| tokens_in(ledger))
            .collect();
        tokens.retain(|token| !Self::is_strangers_token(token) && !owned.contains(&token.name));
        let unexcused = |token: Token| {
            let holders = self.holders.get(&token.name).cloned().unwrap_or_default();
            let excused = holders.iter().any(|uid| self.lives[uid].excused);
            (!excused).then_some((token, holders))
        };
        tokens.into_iter().filter_map(unexcused).collect()
    }

    /// From berth's requests, since a watch could miss a revision.
    fn read_ledgers(&mut self) {
        let from = std::mem::replace(&mut self.requests_read, self.world.api.mark());
        for write in self.world.api.requests_since(from, Match::writes()) {
            let Some(uid) = write.name.strip_prefix(LEDGER_PREFIX) else {
                continue;
            };
            for token in tokens_in(&write.json()) {
                let holders = self.holders.entry(token).or_default();
                if !holders.iter().any(|holder| holder == uid) {
                    holders.push(uid.into());
                }
            }
        }
    }
}

pub fn export(world: &World, cluster: &Cluster<'_>) -> Object {
    world.secret(&world.output, &format!("berth-{}", cluster.stem()))
}

pub fn decoded(base64: &Value) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(base64.as_str()?).ok()?).ok()
}

fn tokens_in(secret: &Value) -> Vec<String> {
    let text = decoded(&secret["data"]["ledger.json"]).unwrap_or_default();
    let ledger: Value = serde_json::from_str(&text).unwrap_or_default();
    let secret_tokens = ledger["tokens"].as_array().into_iter().flatten();
    let entries = secret_tokens.chain(ledger.get("kubernetesToken"));
    entries
        .map(|entry| entry["token"].as_str().unwrap().into())
        .collect()
}

/// Judged without berth's own parser.
fn is_valid_for(kubeconfig: &str, names: &[String]) -> bool {
    let judge = || {
        let claims = Claims::of_kubeconfig(kubeconfig).ok()?;
        let config: Value = serde_saphyr::from_str(kubeconfig).ok()?;
        let user = &config["users"][0]["user"];
        let key = KeyPair::from_pem(&decoded(&user["client-key-data"])?).ok()?;
        let certificate = decoded(&user["client-certificate-data"])?;
        let (_, pem) = x509_parser::pem::parse_x509_pem(certificate.as_bytes()).ok()?;
        let key_matches = pem.parse_x509().ok()?.public_key().raw == key.subject_public_key_info();
        Some(key_matches && names.contains(&claims.pin?) && claims.expires > Utc::now())
    };
    judge() == Some(true)
}
