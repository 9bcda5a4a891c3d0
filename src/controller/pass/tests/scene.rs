//! One Cluster with all that berth can see of it, and the things that a test does to it.

use serde_json::{from_value, json};

use super::*;
use crate::model::{ClusterObject, ReleaseObject, UserValuesObject};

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
    let object = UserValuesObject {
        data,
        ..UserValuesObject::default()
    };
    UserValues::parse(Installer::None, &Key::new("org", "values"), &object).map(Arc::new)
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
            names: Names::default(),
            installation: None,
            agents_of_deleted: BTreeMap::new(),
            locked: Vec::new(),
            etcd_restored_at: None,
            has_rollout_turn: false,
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
            argocd_project: Ok(None),
            namespace_allows_export: Ok(true),
            teleport: Teleport {
                identity: Ok(Arc::new(fixtures::identity(now + HOUR * 24 * 365))),
                identities: IdentityHistory::default(),
                levels: Arc::default(),
                is_proxy_down: false,
                link: Link::Up(Arc::new(fixtures::endpoint())),
                server: Some(Arc::new(Server {
                    version: "18.7.6".into(),
                    agent_version: "18.7.6".into(),
                    edition: None,
                })),
                agents: Some(Vec::new()),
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
                chart_source: None,
                chart_secret: None,
                chart_version: None,
                rollout: "10%".parse().unwrap(),
                namespace: "teleport-agent".into(),
                fleet_values: json!({}),
            },
            copy_labels: Vec::new(),
            adopt: false,
            exports: Vec::new(),
            watch_filter: None,
            shard: None,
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

    /// An agent without labels comes or goes. It can come only once it has a token.
    pub fn set_agent(&mut self, joined: bool) {
        if joined && !self.seen.objects.contains_key(&Role::Ledger) {
            self.settle();
        }
        let record = AgentRecord {
            host: "host".into(),
            labels: Arc::default(),
            expires_at: None,
        };
        self.seen.teleport.agents = Some(Vec::from_iter(joined.then_some(record)));
    }

    pub fn set_user_values(&mut self, text: &str) {
        self.seen.user_values = Ok(Some(1));
        self.memory
            .be_about(&self.seen.subject.cluster().unwrap().revision.uid);
        self.learn(Feedback::UserValues(Versioned {
            version: 1,
            value: user_values(text),
        }));
    }

    pub fn new_identity(&mut self, lifetime: TimeDelta) {
        let teleport = &mut self.seen.teleport;
        let not_after = self.now + lifetime;
        let identity = fixtures::identity(not_after);
        teleport.identities.record(&identity, self.now);
        teleport.identity = Ok(Arc::new(identity));
    }

    pub fn learn(&mut self, feedback: Feedback) {
        self.memory.apply(feedback, self.now);
    }

    pub fn reference(&self, role: Role) -> crate::model::Reference {
        let name = self.seen.place(&self.settings.layout, role).name;
        crate::model::Reference {
            kind: role.kind(),
            name,
        }
    }

    /// As if a step of this task had just failed.
    pub fn fail(&mut self, task: Task, failure: Failure, jitter: f64) {
        let at = self.seen.key.clone();
        let fields = Fields::default();
        let step = &Step::Request(match task {
            Task::Read(role) => Request::Read(role, at),
            Task::Object(role) => Request::Create(role, at, fields),
            _ => panic!("{task:?} has no stand-in step"),
        });
        let outcome = Err(failure).into();
        self.learn(Feedback::Finished(step, outcome, jitter));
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
        self.change(|cluster| cluster.finalizers.push(adoption::FINALIZER.into()));
    }

    /// Replaces the Cluster with `subject`, to which its ledger does not belong.
    pub fn replace(&mut self, subject: Subject) {
        self.seen
            .other_ledgers
            .extend(self.seen.objects.remove(&Role::Ledger));
        self.seen.subject = subject;
    }

    /// A restore gives the Cluster another UID, and strips the owners from its objects.
    pub fn recreate(&mut self, uid: &str) {
        for stored in self.seen.objects.values_mut() {
            Arc::make_mut(stored).fields.owner = None;
        }
        self.succeed(uid);
    }

    /// Another Cluster of this name comes before Kubernetes has collected what the last one left.
    pub fn succeed(&mut self, uid: &str) {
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

    /// A new Cluster of the same global name in another namespace, beside the ledgers left here.
    pub fn namesake(&self) -> Self {
        let mut newcomer = Self::new(Source::Direct);
        newcomer.seen.key.namespace = "other".into();
        newcomer.change(|cluster| {
            cluster.key.namespace = "other".into();
            cluster.revision.uid = "uid-2".into();
        });
        newcomer.seen.other_ledgers = self.seen.other_ledgers.clone();
        newcomer
    }

    /// Someone else's write.
    pub fn overwrite(&mut self, role: Role, edit: impl FnOnce(Fields) -> Fields) {
        if let Some(current) = self.seen.objects.get(&role).cloned() {
            let fields = edit(current.fields.clone());
            let write = Request::Update(role, current, fields);
            self.write(&write);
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
