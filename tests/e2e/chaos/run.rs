//! Takes the steps. One that does not apply, such as deleting what is not there, does nothing.

use std::time::Duration;

use chrono::TimeDelta;
use serde_json::{Value, json};
use testbed::agent::{Agent, REPLICAS};
use testbed::installers::{Issuer, Projection};
use testbed::proxy::{Injected, Link, Match, Verb};
use testbed::tbot::Tbot;
use testbed::teleport::{CLUSTER_NAME, Identity, IdentitySpec, KeyKind};
use testbed::world::{Berth, Cluster, Object, teleport_name};
use testbed::{Crd, World, eventually};

use super::adoption::Adoption;
use super::audit::Audit;
use super::grants::Grants;
use super::modes::{self, AgentJoin, Modes, Source};
use super::step::{ADOPTED, ApiFault, Change, Damage, SLOTS, Step, TeleportFault};
use crate::backup::{delete_for_move, save, token_holders};
use crate::deletion::objects;
use crate::enrolment::stop_agent;
use crate::teams::REVOKE;

/// Short, so that what hangs is given up within a round.
const TIMEOUTS: [&str; 4] = [
    "--watch-timeout=10s",
    "--request-timeout=5s",
    "--teleport-timeout=5s",
    "--tbot-restart-after=5s",
];
/// More would make berth revoke a living Cluster's oldest tokens, as it should.
const MAX_RENEWALS: u32 = 5;
const RENEW: &str = "berth.dev/renew";
/// The default of `--agent-namespace`.
const AGENT_NAMESPACE: &str = "teleport-agent";

pub struct Run<'w> {
    pub world: &'w World,
    pub modes: Modes,
    pub clusters: Vec<Cluster<'w>>,
    pub audit: Audit<'w>,
    pub tbot: Option<Tbot>,
    pub grants: Option<Grants<'w>>,
    /// Until it has been checked.
    pub adoption: Option<Adoption<'w>>,
    /// The last good identity.
    pub identity: Identity,
    berth: Option<Berth>,
    rules: Vec<Injected>,
    identity_lapsed: bool,
    output_flawed: bool,
    selector_mistyped: bool,
}

impl<'w> Run<'w> {
    pub async fn start(world: &'w World, modes: Modes) -> Self {
        let rival = world.create_namespace("rival").await;
        for namespace in [&world.tenant, &rival] {
            let namespace = world.namespace(namespace);
            namespace.label("berth.dev/export", Some("true")).await;
        }
        let cluster =
            |(namespace, name)| world.cluster_in(&format!("{}-{namespace}", world.id), name);
        let clusters = Vec::from(SLOTS.map(cluster));
        let tbot = if modes.source == Source::Tbot || modes.adopts {
            Some(world.start_tbot().await)
        } else {
            None
        };
        let mut audit = Audit::start(world, &clusters).await;
        let mut adoption = None;
        if let Some(tbot) = &tbot
            && modes.adopts
        {
            let prepared = Adoption::prepare(world, tbot, &clusters[ADOPTED].name).await;
            audit.born(&prepared.cluster, prepared.cluster.exists().await.uid());
            audit.adopted(&prepared.cluster);
            adoption = Some(prepared);
        }
        for cluster in &clusters {
            if !modes.installs(&cluster.name) {
                cluster.install_agent().await;
            }
            if modes.agent_join == AgentJoin::Kubernetes {
                let key = Issuer::shared(KeyKind::Ecdsa).await.secret(&cluster.name);
                cluster.signing_key().create(key).await;
            }
        }
        if modes.identity == modes::Identity::OwnJoin {
            world.bootstrap().await;
        }
        let grants = if modes.has_grants {
            Some(Grants::start(world, modes, &clusters).await)
        } else {
            None
        };
        let mut run = Self {
            grants,
            world,
            modes,
            audit,
            adoption,
            clusters,
            tbot,
            identity: world.issue_identity(&IdentitySpec::default()).await,
            berth: None,
            rules: Vec::new(),
            identity_lapsed: false,
            output_flawed: false,
            selector_mistyped: false,
        };
        run.start_berth();
        run
    }

    pub async fn take(&mut self, step: Step) {
        if let Some(berth) = &self.berth {
            assert_eq!(berth.process.exit_status(), None, "berth ended by itself");
        }
        match step {
            Step::Cluster(slot, change) => self.change(self.clusters[slot].clone(), change).await,
            Step::Grant(slot, change) => self.grants.as_mut().unwrap().change(slot, change).await,
            Step::Api(fault) => self.break_api(fault).await,
            Step::Teleport(fault) => self.break_teleport(fault).await,
            Step::Crash => {
                self.kill_berth().await;
                self.start_berth();
            }
            Step::Halt => self.kill_berth().await,
            Step::MistypeSelector => {
                self.kill_berth().await;
                self.selector_mistyped = true;
                self.start_berth();
            }
            Step::Heal => self.heal().await,
            Step::Pass(milliseconds) => pass(milliseconds).await,
        }
    }

    fn start_berth(&mut self) {
        let mut flags = self.modes.flags(self.world);
        if self.selector_mistyped {
            flags.push("--namespace-selector=tennant=true".into());
        }
        let launch = self.world.berth().args(TIMEOUTS).args(flags);
        self.berth.get_or_insert_with(|| launch.spawn(&["run"]));
    }

    async fn kill_berth(&mut self) {
        if let Some(berth) = self.berth.take() {
            berth.kill().await;
        }
    }

    async fn heal(&mut self) {
        let World { teleport, link, .. } = self.world;
        self.rules.clear();
        link.set(Link::Up);
        teleport.come_up();
        teleport.clear_faults();
        self.delay_teleport(Duration::ZERO);
        if std::mem::take(&mut self.identity_lapsed) {
            self.identity = self.world.issue_identity(&IdentitySpec::default()).await;
        }
        if std::mem::take(&mut self.output_flawed) {
            self.tbot.iter().for_each(Tbot::renew);
        }
        if std::mem::take(&mut self.selector_mistyped) {
            self.kill_berth().await;
        }
        self.start_berth();
    }

    async fn change(&mut self, cluster: Cluster<'w>, change: Change) {
        let teleport = &self.world.teleport;
        let teleport_name = self.name_in_teleport(&cluster).await;
        match change {
            Change::Create => self.create(&cluster).await,
            Change::Delete => self.delete(&cluster).await,
            Change::Recreate => {
                self.delete(&cluster).await;
                let moment = Duration::from_millis(100);
                if tokio::time::timeout(moment, cluster.gone()).await.is_ok() {
                    self.create(&cluster).await;
                }
            }
            Change::ForceDelete => {
                self.delete(&cluster).await;
                self.strip_finalizer(&cluster).await;
            }
            Change::MoveAway => self.move_away(&cluster).await,
            Change::LoseAndRestore(gap) => self.lose_and_restore(&cluster, gap).await,
            Change::Revoke => self.revoke(&cluster).await,
            Change::Pause(paused) => {
                cluster
                    .patch_if_present(json!({"spec": {"paused": paused}}))
                    .await;
            }
            Change::Ignore(ignored) => {
                let labels = json!({"berth.dev/ignore": ignored.then_some("true")});
                cluster
                    .patch_if_present(json!({"metadata": {"labels": labels}}))
                    .await;
                if ignored {
                    self.audit.excuse(&cluster);
                }
            }
            // Grants, and the roles of berth's own join, are only for agents with berth's labels.
            Change::Join if self.needs_labels() && self.join(&cluster).await.is_ok() => {}
            Change::Join => teleport.force_join(&teleport_name, REPLICAS[0]),
            Change::Leave => stop_agent(self.world, &teleport_name),
            Change::Renew => renew(&cluster).await,
            Change::RevokeToken => {
                let mut tokens = teleport.tokens_of(&teleport_name).into_iter();
                if let Some(token) = tokens.find(|token| !Audit::is_strangers_token(token)) {
                    teleport.delete_token(&token.name);
                    // berth learns of it from a list, which it takes whenever it connects.
                    teleport.cut_streams();
                }
            }
            Change::StripFinalizer => self.strip_finalizer(&cluster).await,
            Change::DropReferences => {
                let release = cluster.agent_helm_release();
                release
                    .patch_if_present(json!({"spec": {"valuesFrom": null}}))
                    .await;
            }
            Change::Sync => {
                let release = cluster.agent_helm_release();
                release
                    .patch_if_present(json!({"spec": {"valuesFrom": []}}))
                    .await;
            }
            Change::Flap => {
                for _ in 0..20 {
                    teleport.leave(&teleport_name, REPLICAS[0]);
                    pass(5).await;
                    teleport.force_join(&teleport_name, REPLICAS[0]);
                }
            }
            Change::Damage(index, damage) => self.damage(&objects(&cluster)[index], damage).await,
            Change::DamageLedger(damage) => {
                if let Some(ledger) = self.audit.ledger(&cluster) {
                    self.damage(&ledger, damage).await;
                    self.audit.lost_ledger(&cluster);
                }
            }
        }
    }

    fn needs_labels(&self) -> bool {
        self.modes.has_grants || self.modes.identity == modes::Identity::OwnJoin
    }

    /// The name that berth last reported, since a Cluster may have kept a predecessor's suffix.
    pub async fn name_in_teleport(&self, cluster: &Cluster<'_>) -> String {
        let access = cluster.access().get().await;
        let reported = access
            .as_ref()
            .and_then(|access| access["status"]["teleportName"].as_str());
        match reported {
            Some(name) => name.to_owned(),
            None => teleport_name(&cluster.name),
        }
    }

    /// What the kubelet would mount for an agent that joins with no secret.
    async fn account_token(&self, cluster: &Cluster<'_>) -> Option<String> {
        if self.modes.agent_join == AgentJoin::Token {
            return None;
        }
        let namespace = if self.modes.installs(&cluster.name) {
            AGENT_NAMESPACE
        } else {
            &cluster.namespace
        };
        let projection = Projection {
            namespace: namespace.into(),
            account: "teleport-kube-agent".into(),
            audience: Some(CLUSTER_NAME.into()),
            lifetime_seconds: 600,
        };
        let issuer = Issuer::shared(KeyKind::Ecdsa).await;
        Some(issuer.token(&projection).await.unwrap())
    }

    /// Starts an agent with the values that are there now, and stops every other of its name. Its
    /// host is the UID in those values, since berth may lock the host of a deleted Cluster.
    pub async fn join(&self, cluster: &Cluster<'_>) -> Result<(), String> {
        let World {
            client, teleport, ..
        } = self.world;
        let failed = |error| format!("the agent of {} cannot join: {error:#}", cluster.name);
        let release = cluster.agent_helm_release().name;
        let mut agent = Agent::install(client, &cluster.namespace, &release)
            .await
            .map_err(failed)?;
        agent.jwt = self.account_token(cluster).await;
        let name = &agent.kube_cluster_name;
        let Some(host) = agent.labels.get("berth.dev/cluster-uid") else {
            return Err(format!("{} has the old operator's values", cluster.name));
        };
        agent
            .join_as(teleport, std::slice::from_ref(host))
            .map_err(failed)?;
        for other in teleport.hosts(name) {
            if other != *host {
                teleport.leave(name, &other);
            }
        }
        Ok(())
    }

    async fn create(&mut self, cluster: &Cluster<'w>) {
        if cluster.get().await.is_none() {
            let created = Object::create(cluster, json!({"spec": {"paused": false}})).await;
            self.audit.born(cluster, created.uid());
            self.boot(cluster).await;
        }
    }

    /// berth makes a release only once the control plane is up.
    async fn boot(&self, cluster: &Cluster<'w>) {
        if self.modes.installs(&cluster.name) {
            cluster.boot().await;
        }
    }

    /// A restore keeps the annotations and finalizers, and strips the owners from what it brings.
    async fn lose_and_restore(&mut self, cluster: &Cluster<'w>, gap: Duration) {
        if !is_living(cluster).await {
            return;
        }
        cluster.set_paused(true).await;
        let lost = cluster.exists().await;
        let backup = save(cluster).await;
        cluster.force_delete().await;
        cluster.gone().await;
        // The claim on the name is the last thing that berth takes away.
        let noticed = eventually("berth to notice the loss", async || {
            let secret = cluster.secret().get().await;
            secret.is_none_or(|secret| secret.label("berth.dev/cluster-uid") != Some(lost.uid()))
        });
        tokio::time::timeout(gap, noticed).await.unwrap_or_default();
        cluster.access().delete_if_present().await;
        for holder in token_holders(cluster) {
            if !self.audit.is_strangers(&holder) {
                let orphan = json!({"metadata": {"ownerReferences": null}});
                holder.patch_if_present(orphan).await;
            }
        }
        let restored = Object::create(cluster, backup).await;
        self.audit.restored(cluster, restored.uid());
        self.boot(cluster).await;
    }

    async fn revoke(&mut self, cluster: &Cluster<'w>) {
        if is_living(cluster).await {
            let request = self.audit.ask_to_revoke(cluster).await;
            cluster.annotate(REVOKE, Some(&request)).await;
        }
    }

    async fn delete(&mut self, cluster: &Cluster<'w>) {
        self.audit.deleted(cluster);
        let deleted = cluster.delete_if_present().await;
        if deleted.is_some_and(|last| !last.has_finalizer("berth.dev/cleanup")) {
            self.audit.excuse(cluster);
        }
    }

    async fn strip_finalizer(&mut self, cluster: &Cluster<'w>) {
        let strip = json!({"metadata": {"finalizers": null}});
        cluster.patch_if_present(strip).await;
        self.audit.excuse(cluster);
    }

    async fn move_away(&mut self, cluster: &Cluster<'w>) {
        if is_living(cluster).await {
            cluster.set_paused(true).await;
            delete_for_move(cluster).await;
            self.audit.excuse(cluster);
        }
    }

    async fn damage(&mut self, object: &Object, damage: Damage) {
        if self.audit.is_strangers(object) {
            return;
        }
        let patch = match damage {
            Damage::Delete => return drop(object.delete_if_present().await),
            Damage::Unlabel => json!({"metadata": {"labels": {"berth.dev/role": null}}}),
            // Whoever writes or freezes tbot's keys takes them from tbot, which is not berth's to mend.
            Damage::Overwrite | Damage::MakeImmutable if object.name.contains(".tbot") => return,
            Damage::MakeImmutable => json!({"immutable": true}),
            Damage::Overwrite => {
                let Some(current) = object.get().await.filter(|now| now["immutable"] != true)
                else {
                    return;
                };
                let keys = current["data"].as_object().into_iter().flatten();
                json!({"data": Value::from_iter(keys.map(|(key, _)| (key.clone(), "anVuaw==")))})
            }
        };
        if let Some(damaged) = object.patch_if_present(patch).await {
            self.audit.damaged(&damaged);
        }
    }

    async fn break_api(&mut self, fault: ApiFault) {
        let World { api, plane, .. } = self.world;
        let watches = |resource| Match::verb(Verb::Watch).resource(resource);
        let rule = match fault {
            ApiFault::FailWrites(status) => Match::writes().fail(status).share(0.4),
            ApiFault::LoseReplies => Match::writes().lose_reply().share(0.4),
            ApiFault::Hang => Match::any().hang().times(1),
            ApiFault::Deny(verb) => Match::verb(verb).fail(403),
            ApiFault::HoldWatches(resource) => watches(resource).hold(),
            ApiFault::SilenceWatches(resource) => return api.silence_watches(watches(resource)),
            ApiFault::CutWatches => return api.cut_watches(Match::any()),
            ApiFault::Restart => return plane.restart_api_server().await.unwrap(),
            ApiFault::Compact => return plane.compact().await.unwrap(),
            ApiFault::ReinstallCrd => {
                plane.uninstall(Crd::App).await.unwrap();
                return plane.install(Crd::App).await.unwrap();
            }
        };
        self.rules.push(api.inject(rule));
    }

    async fn break_teleport(&mut self, fault: TeleportFault) {
        let World { teleport, link, .. } = self.world;
        match fault {
            TeleportFault::Down => teleport.go_down(),
            TeleportFault::Slow => self.delay_teleport(Duration::from_millis(300)),
            TeleportFault::CutStreams => teleport.cut_streams(),
            TeleportFault::Link(state) => link.set(state),
            TeleportFault::Call(method, fault) => teleport.inject(method, fault, 3),
            TeleportFault::RotateAuthorities => {
                teleport.start_ca_rotation().unwrap();
                teleport.finish_ca_rotation().unwrap();
                (self.identity_lapsed, self.output_flawed) = (true, true);
            }
            TeleportFault::LapseIdentity => {
                let lapsed = IdentitySpec {
                    lifetime: TimeDelta::hours(-1),
                    ..Default::default()
                };
                self.world.issue_identity(&lapsed).await;
                self.identity_lapsed = true;
            }
            TeleportFault::FlawedOutput(flaw) => {
                self.tbot.iter().for_each(|tbot| tbot.renew_with(flaw));
                self.output_flawed = true;
            }
        }
    }

    fn delay_teleport(&self, delay: Duration) {
        let teleport = &self.world.teleport;
        teleport
            .configure(|settings| settings.delay = delay)
            .unwrap();
    }
}

async fn is_living(cluster: &Cluster<'_>) -> bool {
    let current = cluster.get().await;
    current.is_some_and(|current| current["metadata"]["deletionTimestamp"].is_null())
}

/// Waits for nothing: it only varies where in berth's work the next step strikes.
async fn pass(milliseconds: u64) {
    tokio::time::sleep(Duration::from_millis(milliseconds)).await;
}

async fn renew(cluster: &Cluster<'_>) {
    let Some(current) = cluster.get().await else {
        return;
    };
    let renewals: u32 = current
        .annotation(RENEW)
        .map_or(0, |text| text.parse().unwrap());
    let annotations = json!({RENEW: (renewals + 1).min(MAX_RENEWALS).to_string()});
    cluster
        .patch_if_present(json!({"metadata": {"annotations": annotations}}))
        .await;
}
