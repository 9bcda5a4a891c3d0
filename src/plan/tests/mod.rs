//! A Cluster in a world made of values: steps succeed unless told to fail, and time is a variable.

mod fights;
mod grants;
mod keeping;
mod lifecycle;
mod properties;

pub use std::{collections::BTreeMap, sync::Arc, time::Duration};

pub use chrono::TimeDelta;
use futures::FutureExt;
use serde_json::{from_value, json};

use super::{
    Plan,
    decide::plan,
    pass::{self, End, Environment},
};
pub use super::{core::*, urgent_steps};
pub use crate::{
    api::{
        AgentJoin, AgentLabels, ConditionType, Export, Field, Installer, Key, Layout, Ledger,
        Level, Naming, Problem, Reason, ReleaseKind, Role, Source, Status, names,
    },
    credential::{AgentRoles, BotInstance, Kubeconfig, Registration, Token, fixtures},
    model::{
        Cluster, ClusterObject, Fields, ReleaseObject, ReleaseState, Revision, Time, UserValues,
    },
};

pub const HOUR: TimeDelta = TimeDelta::hours(1);

pub struct Scene {
    pub settings: Settings,
    pub seen: Observed,
    pub memory: Memory,
    pub now: Time,
    /// The tokens that Teleport holds.
    pub registered: Vec<(Token, Registration)>,
    pub minted: u128,
    /// Each bot instance, with the kubeconfig that came from it.
    pub joined: Vec<(BotInstance, Kubeconfig)>,
    pub locks: Vec<BotInstance>,
    /// The steps of the pass that is under way.
    pub taken: Vec<Step>,
    /// What Teleport grants, if the identity lasts as long.
    pub kubeconfig_ttl: TimeDelta,
    /// A request that fails each time.
    pub failing: Option<Task>,
    /// What the API server makes of each write.
    pub admission: fn(Request) -> Request,
}

pub fn refusal() -> Problem {
    Reason::KubernetesError.because("refused")
}

pub fn user_values(text: &str) -> Result<Arc<UserValues>, Problem> {
    let data = BTreeMap::from([("values".into(), text.into())]);
    UserValues::parse(Installer::None, &Key::new("org", "values"), &data).map(Arc::new)
}

impl Scene {
    pub fn new(source: Source) -> Self {
        let now: Time = "2027-01-01T00:00:00Z".parse().unwrap();
        let layout = Layout::example();
        let key = Key::new("org", "prod");
        let object = |at: &Key| {
            json!({"metadata": {
                "namespace": at.namespace, "name": at.name,
                "uid": "uid-1", "resourceVersion": "1", "creationTimestamp": now,
            }, "status": {"controlPlaneReady": true}})
        };
        let cluster: ClusterObject = from_value(object(&key)).unwrap();
        let release = |at| {
            let release: ReleaseObject = from_value(object(&at)).unwrap();
            let found = vec![Arc::new(release.summary(ReleaseKind::HelmRelease))];
            Releases {
                found,
                unlisted: None,
            }
        };
        let seen = Observed {
            agent_releases: release(names::agent_release(&layout, &key)),
            tbot_releases: release(names::tbot_release(&layout)),
            caaph_release: None,
            subject: Subject::InScope(Arc::new(cluster.summary(&[], now))),
            key,
            naming: Naming::Global,
            names: Default::default(),
            installation: None,
            strays: Vec::new(),
            grants: Grants::default(),
            rivals: Vec::new(),
            cluster_api_version: "cluster.x-k8s.io/v1beta2".into(),
            namesakes: Vec::new(),
            secret_clash: None,

            objects: BTreeMap::new(),
            other_ledgers: Vec::new(),
            unlisted: Vec::new(),
            user_values: Ok(None),
            signing_key: Ok(None),
            namespace_allows_export: Ok(true),
            teleport: Teleport {
                identity: Ok(Arc::new(fixtures::identity(now + HOUR * 24 * 365))),
                identities: IdentityHistory::default(),
                levels: Arc::default(),
                link: Link::Up(Arc::new(fixtures::endpoint())),
                server: Some(Arc::new(Server {
                    version: "18.7.6".into(),
                    edition: None,
                })),
                agents: Some(Vec::new()),
                expired_agents: Vec::new(),
            },
            spare_tokens: [0; 2].map(|_| Token::from_entropy([0; 16])),
        };
        let settings = Settings {
            layout,
            proxy_addr: "teleport.example.com:443".into(),
            source,
            token_ttl: Duration::from_secs(9 * 3600),
            makes_node_token: true,
            teleport_version: None,
            agent_token_in: TokenHome::Secret,
            manage_references: true,
            agent: AgentSettings {
                allowed_roles: "kube,app".parse().unwrap(),
                join: AgentJoin::Token,
                installer: Installer::None,
                chart_repo: "https://charts.example.com".into(),
                chart_version: None,
                namespace: "teleport-agent".into(),
                fleet_values: json!({}),
            },
            copy_labels: Vec::new(),
            adopt: false,
            exports: Vec::new(),
            watch_filter: None,
            peers: Vec::new(),
            tbot_restart_after: Duration::from_secs(30),
            probe_interval: Duration::from_secs(365 * 24 * 3600),
            kubeconfig_ttl: Duration::from_hours(24),
            lock_ttl: Duration::from_hours(720),
            naming: Naming::Global,
            levels: BTreeMap::new(),
            limits: GrantLimits {
                grants: 100,
                certificates: 500,
                joins_per_minute: 30,
            },
        };
        Self {
            settings,
            seen,
            memory: Memory::default(),
            now,
            registered: Vec::new(),
            minted: 0,
            joined: Vec::new(),
            locks: Vec::new(),
            taken: Vec::new(),
            kubeconfig_ttl: HOUR,
            failing: None,
            admission: |request| request,
        }
    }

    pub fn ready() -> Self {
        let mut scene = Self::new(Source::Direct);
        scene.set_agent(true);
        scene.settle();
        scene
    }

    pub fn exporting(export: Export) -> Self {
        let mut scene = Self::ready();
        scene.settings.exports = vec![export];
        scene.settle();
        scene
    }

    /// An agent without labels comes or goes.
    pub fn set_agent(&mut self, joined: bool) {
        let record = AgentRecord {
            host: "host".into(),
            labels: Arc::default(),
            expires_at: None,
        };
        self.seen.teleport.agents = Some(Vec::from_iter(joined.then_some(record)));
    }

    pub fn set_user_values(&mut self, text: &str) {
        self.seen.user_values = Ok(Some(1));
        self.learn(Feedback::UserValues(1, user_values(text)));
    }

    pub fn new_identity(&mut self, lifetime: TimeDelta) {
        let (teleport, not_after) = (&mut self.seen.teleport, self.now + lifetime);
        let identity = fixtures::identity(not_after);
        teleport.identities.record(&identity, self.now);
        teleport.identity = Ok(Arc::new(identity));
    }

    pub fn plan(&self) -> Plan {
        plan(self.planner())
    }

    pub fn planner(&self) -> Planner<'_> {
        super::planner(&self.settings, &self.seen, &self.memory, self.now)
    }

    pub fn learn(&mut self, feedback: Feedback) {
        self.memory.apply(feedback, self.now);
    }

    /// As if a step of this task had just failed.
    pub fn fail(&mut self, task: Task, failure: Failure, jitter: f64) {
        let (at, fields) = (self.seen.key.clone(), Fields::default());
        let step = &Step::Request(match task {
            Task::Read(role) => Request::Read(role, at),
            Task::Object(role) => Request::Create(role, at, fields),
            _ => panic!("{task:?} has no stand-in step"),
        });
        let outcome = Err(failure).into();
        self.learn(Feedback::Finished(step, outcome, jitter));
    }

    /// One pass. Returns its steps in order.
    pub fn settle(&mut self) -> Vec<Step> {
        let end = pass::run(self).now_or_never().unwrap();
        let taken = std::mem::take(&mut self.taken);
        assert!(
            matches!(end, End::Settled(_)),
            "the plan does not settle: {taken:#?}"
        );
        taken
    }

    pub fn take(&mut self, step: &Step) {
        let mut outcome = Outcome::default();
        match step {
            Step::Request(_) if self.failing == Some(step.task()) => {
                outcome.failure = Some(Failure::Other(refusal()))
            }

            Step::Request(Request::Read(role, _)) => {
                self.learn(Feedback::ReadUncached(*role, None))
            }
            Step::Request(request) => {
                let admitted = (self.admission)(request.clone()).into();
                simulate::assume(&mut self.seen, &mut self.memory, &admitted, self.now);
            }
            Step::Call(Call::Tbot(_) | Call::Evict(..)) => {
                return simulate::assume(&mut self.seen, &mut self.memory, step, self.now);
            }
            Step::Call(Call::Probe(..)) => {}
            Step::Call(Call::Tokens(calls)) => {
                outcome.registrations = calls.iter().map(|call| self.answer(call)).collect()
            }
            Step::Call(Call::Issue(request)) => {
                let identity = self.seen.teleport.identity.as_ref().unwrap();
                let ttl = self
                    .kubeconfig_ttl
                    .min(TimeDelta::from_std(request.ttl).unwrap());
                let instance = (self.settings.can_lock(&request.level))
                    .then(|| BotInstance(format!("instance-{}", self.joined.len()).into()));
                let not_after = match instance {
                    Some(_) => self.now + ttl,
                    None => identity.not_after().min(self.now + ttl),
                };
                let kubeconfig = fixtures::kubeconfig_valid(&request.cluster, self.now..not_after);
                self.joined
                    .extend(instance.clone().map(|it| (it, kubeconfig.clone())));
                outcome.issued = Some(request.answered(kubeconfig, instance, self.now));
            }
            Step::Call(Call::Revoke(_)) if self.failing == Some(Task::Revoke) => {
                outcome.failure = Some(Failure::Other(refusal()))
            }
            Step::Call(Call::Revoke(due)) => {
                outcome.locked = due.instances.iter().map(|(it, _)| it.clone()).collect();
                self.locks.extend(outcome.locked.clone());
                let calls = due.tokens.iter().cloned().map(TokenCall::Revoke);
                outcome.registrations = calls.map(|call| self.answer(&call)).collect();
            }
        }
        self.learn(Feedback::Finished(step, outcome, 0.0));
    }

    pub fn answer(&mut self, call: &TokenCall) -> (Token, Option<Registration>) {
        let token = match call {
            TokenCall::Create(token, registration) => {
                assert!(
                    self.ledger().holds(token),
                    "a token was created before it was in the ledger"
                );
                self.registered.retain(|(held, _)| held != token);
                self.registered.push((token.clone(), registration.clone()));
                token
            }
            TokenCall::Revoke(token) => {
                self.registered.retain(|(held, _)| held != token);
                token
            }
            TokenCall::LookUp(token) => token,
        };
        (token.clone(), self.registration(token.expose()).cloned())
    }

    pub fn registration(&self, token: &str) -> Option<&Registration> {
        self.registered
            .iter()
            .find(|(held, _)| held.expose() == token)
            .map(|(_, registration)| registration)
    }

    pub fn change(&mut self, change: impl FnOnce(&mut Cluster)) {
        if let Subject::InScope(cluster) = &mut self.seen.subject {
            change(Arc::make_mut(cluster));
        }
    }

    pub fn leave_to_old_operator(&mut self) {
        self.change(|cluster| cluster.finalizers.push(super::adoption::FINALIZER.into()));
    }

    /// Replaces the Cluster with `subject`, to which its ledger does not belong.
    pub fn replace(&mut self, subject: Subject) {
        self.seen
            .other_ledgers
            .extend(self.seen.objects.remove(&Role::Ledger));
        self.seen.subject = subject;
    }

    pub fn recreate(&mut self, uid: &str) {
        let cluster = self.seen.subject.cluster().unwrap();
        let revision = Revision {
            uid: uid.into(),
            version: 1,
        };
        self.replace(Subject::InScope(Arc::new(Cluster {
            revision,
            finalizers: Vec::new(),
            ..(**cluster).clone()
        })));
    }

    /// Someone else's write.
    pub fn overwrite(&mut self, role: Role, edit: impl FnOnce(Fields) -> Fields) {
        if let Some(current) = self.seen.objects.get(&role).cloned() {
            let fields = edit(current.fields.clone());
            let write = Request::Update(role, current, fields);
            simulate::assume(&mut self.seen, &mut self.memory, &write.into(), self.now);
        }
    }

    pub fn text(&self, role: Role, field: Field) -> Option<&str> {
        self.seen.objects.get(&role)?.fields.text(field)
    }

    pub fn state(&self) -> Option<&str> {
        self.text(Role::Kubeconfig, Field::State)
    }

    pub fn node_token(&self) -> String {
        self.text(Role::NodeToken, Field::JoinToken)
            .unwrap()
            .to_owned()
    }

    pub fn ledger(&self) -> &Ledger {
        self.seen.objects[&Role::Ledger].ledger().unwrap()
    }

    pub fn status(&self) -> &Status {
        self.seen.objects[&Role::Access].status().unwrap()
    }

    pub fn health(&self) -> Option<Reason> {
        self.status()
            .condition(ConditionType::Healthy)
            .unwrap()
            .problem()
    }

    pub fn has_credentials(&self, export: Export) -> bool {
        self.seen.objects[&export.role()].fields.holds_key()
    }

    pub fn reason(&self) -> Option<Reason> {
        self.plan().summary.unwrap().reason
    }
}

impl Environment for Scene {
    fn observe(
        &mut self,
        decide: impl FnOnce(&Settings, &Observed, &mut Memory, Time) -> Plan,
    ) -> Option<Plan> {
        self.minted += 2;
        self.seen.spare_tokens =
            [0, 1].map(|offset| Token::from_entropy((self.minted + offset).to_be_bytes()));
        if let Some(cluster) = self.seen.subject.cluster().cloned() {
            self.learn(Feedback::Cluster(&cluster.revision.uid));
        }
        self.seen.grants.ledgers = Vec::from_iter(self.seen.objects.get(&Role::Ledger).cloned());
        let urgent = urgent_steps(self.planner());
        let plan = decide(&self.settings, &self.seen, &mut self.memory, self.now);
        // A step that is taken ahead of its plan is one that the plan has too.
        if !plan.steps.iter().any(Step::is_read) {
            for step in &urgent {
                assert!(plan.steps.contains(step), "{step:?} is not planned");
            }
        }
        Some(plan)
    }

    async fn execute(&mut self, steps: Vec<Step>) {
        steps.iter().for_each(|step| self.take(step));
        self.taken.extend(steps);
    }
}

pub fn outage(scene: &mut Scene) {
    scene.seen.teleport.link = Link::Down(Reason::TeleportUnreachable.because("down"));
}

pub fn recover(scene: &mut Scene) {
    scene.failing = None;
    scene.now += TimeDelta::minutes(10);
    scene.settle();
}

const READ_BY_OTHERS: [Role; 4] = [
    Role::NodeToken,
    Role::AgentConfig,
    Role::AgentToken,
    Role::ArgoExport,
];

pub fn assert_kept(scene: &Scene) {
    for role in READ_BY_OTHERS {
        assert!(scene.seen.objects.contains_key(&role), "{role:?}");
    }
    let references = &scene.seen.agent_releases.found[0].references;
    assert_eq!(references.iter().flatten().count(), 2);
}

pub type Setup = fn(&mut Scene);
