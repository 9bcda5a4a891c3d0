//! The chart's RBAC is enough for everyone that it names, and gives them no more.

use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use kube::Api;
use kube::api::{ApiResource, Patch, PatchParams, PostParams};
use serde_json::{Value, json};
use testbed::proxy::Match;
use testbed::world::{Berth, Builder, Cluster, Names, WORLD_LABEL, fixture};
use testbed::{Crd, Endpoint, World, chart, eventually, tbot};

use super::Helm;
use crate::enrolment::agent_token;

/// A world whose Clusters have the chart's names. Its ServiceAccount is left to the chart.
pub fn world() -> Builder {
    crate::world().names(Names::Namespaced)
}

/// Installs the chart, and gives Teleport what `berth bootstrap` prints.
pub async fn install(world: &World, values: Value) {
    chart::install(world, &values).await.unwrap();
    world.bootstrap().await;
}

pub struct Account(pub Endpoint);

impl Account {
    /// Its requests go through the world's recording proxy.
    pub async fn of(world: &World, namespace: &str, name: &str) -> Self {
        let token = world.plane.service_account_token(namespace, name).await;
        Self(world.api.endpoint().with_token(&token.unwrap()))
    }

    /// `resource` is written as kubectl takes it: `secrets`, `deployments.apps/name`.
    pub async fn may(&self, verb: &str, resource: &str, namespace: &str) -> bool {
        let (resource, name) = resource.split_once('/').unwrap_or((resource, ""));
        let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
        let review = json!({"spec": {"resourceAttributes": {
            "verb": verb, "group": group, "resource": resource, "name": name, "namespace": namespace,
        }}});
        let review: SelfSubjectAccessReview = serde_json::from_value(review).unwrap();
        let reviews = Api::all(self.0.client().unwrap());
        let answer = reviews.create(&PostParams::default(), &review).await;
        answer.unwrap().status.unwrap().allowed
    }

    /// A new binding takes a moment to reach the authorizer.
    pub async fn comes_to(&self, verb: &str, resource: &str, namespace: &str) {
        let what = format!("the right to {verb} {resource}");
        eventually(&what, async || self.may(verb, resource, namespace).await).await;
    }
}

/// Starts berth as the chart's Deployment would, once its rights have reached the authorizer.
pub async fn start_berth(world: &World) -> (Berth, Account) {
    let account = Account::of(world, &world.operator, "berth").await;
    account.comes_to("list", "secrets", "").await;
    account
        .comes_to("get", "leases.coordination.k8s.io", &world.operator)
        .await;
    let deployment = chart::deployment(world, "berth").exists().await;
    let berth = chart::start_pod(world, &deployment, &world.api.endpoint()).await;
    (berth, account)
}

/// Two Clusters, with an agent from Flux and from an App, up to a filled Secret.
async fn enrol(world: &World) -> [Cluster<'_>; 2] {
    let clusters = [world.cluster("flux"), world.cluster("app")];
    clusters[1].agent_app().create(fixture::app("0.11.0")).await;
    for cluster in &clusters {
        cluster.clone().create().await.join().await;
        cluster.condition("Ready").await;
    }
    clusters
}

async fn renew_and_delete(world: &World, cluster: &Cluster<'_>) {
    cluster.condition("Reachable").await;
    let token = agent_token(cluster).await;
    cluster.annotate("berth.dev/renew", Some("now")).await;
    eventually("a new token", async || agent_token(cluster).await != token).await;
    eventually("an Event", async || !cluster.events().await.is_empty()).await;

    cluster.delete().await;
    cluster.gone().await;
    cluster.secret().gone().await;
    assert!(
        world
            .teleport
            .tokens_of(&cluster.teleport_name())
            .is_empty()
    );
}

async fn stops_with_no_call_forbidden(world: &World, berth: Berth) {
    // `berth check` has a list of the rights needed, which the chart must satisfy too.
    let admin = world.cli().endpoint(world.plane.admin());
    let admin = admin.env("SSL_CERT_FILE", world.teleport.web_ca_file());
    admin
        .output(&["check", "--namespace", &world.operator])
        .await
        .success();

    assert!(berth.stop().await.success());
    let forbidden = Match::any().when(|request| request.status == Some(403));
    let forbidden = world.api.requests(forbidden);
    assert!(forbidden.is_empty(), "{forbidden:#?}");
}

#[tokio::test]
async fn the_default_rights_cover_a_clusters_whole_life() {
    // By default berth serves every namespace, so it cannot share an API server.
    let world = world().private().start().await;
    install(&world, json!({})).await;
    let (berth, account) = start_berth(&world).await;

    for cluster in enrol(&world).await {
        renew_and_delete(&world, &cluster).await;
    }
    stops_with_no_call_forbidden(&world, berth).await;

    for (verb, resource, namespace) in [
        ("patch", "namespaces", ""),
        ("patch", "deployments.apps/teleport-tbot", &world.output),
        ("update", "leases.coordination.k8s.io", "kube-system"),
        ("delete", "clusters.cluster.x-k8s.io", &world.tenant),
    ] {
        assert!(
            !account.may(verb, resource, namespace).await,
            "{verb} {resource}"
        );
    }
}

#[tokio::test]
async fn the_rights_with_every_feature_on_cover_a_clusters_whole_life() {
    let world = world().start().await;
    let argocd = world.create_namespace("argocd").await;
    world
        .namespace(&world.tenant)
        .label("berth.dev/export", Some("true"))
        .await;
    let values = json!({
        "namespaceSelector": format!("{WORLD_LABEL}={}", world.id),
        "credentials": {"source": "tbot", "tbotRestartAfter": "1s"},
        "export": {"to": ["flux", "argocd"], "argocdNamespace": argocd},
        "adopt": true,
        "identity": {"secretName": "identity-output"},
        "agent": {"nodeToken": true},
    });
    install(&world, values).await;
    let release = world.tbot_helm_release();
    release.create(fixture::helm_release("1.0.0")).await;
    let deployment = world.tbot_deployment();
    let unrestarted = deployment.create(tbot::deployment()).await;
    let (berth, _) = start_berth(&world).await;

    // tbot starts late, so that berth has to restart it.
    let late_tbot = async {
        deployment
            .until("is restarted", |now| now["spec"] != unrestarted["spec"])
            .await;
        chart::report_available(&deployment).await;
        world.start_tbot().await
    };
    let (clusters, _tbot) = tokio::join!(enrol(&world), late_tbot);
    for cluster in clusters {
        let exports = [
            world.secret(&world.tenant, &format!("{}-teleport-access", cluster.name)),
            world.secret(&argocd, &format!("berth-{}", cluster.stem())),
        ];
        for export in &exports {
            export.exists().await;
        }
        renew_and_delete(&world, &cluster).await;
        for export in &exports {
            export.gone().await;
        }
    }
    stops_with_no_call_forbidden(&world, berth).await;
}

#[tokio::test]
async fn the_rights_with_an_installer_cover_a_releases_whole_life() {
    for (installer, kind) in [("flux", Crd::HelmRelease), ("caaph", Crd::HelmChartProxy)] {
        let world = world().start().await;
        let values = json!({
            "namespaceSelector": format!("{WORLD_LABEL}={}", world.id),
            "agent": {"install": installer, "manageReferences": false},
        });
        install(&world, values).await;
        let (berth, _) = start_berth(&world).await;

        let cluster = world.create_cluster("a").await;
        let status = json!({"initialization": {"controlPlaneInitialized": true}});
        cluster.patch_status(status).await;
        let release = world.object(kind.resource(), &world.tenant, "a-teleport-kube-agent");
        release.exists().await;
        cluster.delete().await;
        cluster.gone().await;
        release.gone().await;
        stops_with_no_call_forbidden(&world, berth).await;
    }
}

#[tokio::test]
async fn after_an_uninstall_release_frees_the_clusters_and_keeps_their_kubeconfigs() {
    // `release` would take another test's Cluster that has only our finalizer left.
    let world = world().private().start().await;
    let selector = format!("{WORLD_LABEL}={}", world.id);
    install(&world, json!({"namespaceSelector": selector})).await;
    let (berth, _) = start_berth(&world).await;
    let cluster = world.ready_cluster("a").await;
    let kubeconfig = cluster.kubeconfig().await;

    // No controller here stops pods.
    berth.stop().await;
    let namespace = format!("--namespace={}", world.operator);
    let helm = Helm::against(&world.plane.kubeconfig());
    helm.run(&["uninstall", "berth", &namespace])
        .await
        .success();
    assert!(cluster.exists().await.has_finalizer("berth.dev/cleanup"));
    world.cli().output(&["release", &namespace]).await.success();

    assert!(cluster.secret().exists().await.kubeconfig() == Some(kubeconfig));
    cluster.delete().await;
    cluster.gone().await;
}

#[tokio::test]
async fn without_managed_references_only_the_shared_tbot_may_be_patched() {
    let world = world().start().await;
    let values = json!({"agent": {"manageReferences": false}, "credentials": {"source": "tbot"}});
    install(&world, values).await;
    let berth = Account::of(&world, &world.operator, "berth").await;
    berth.comes_to("list", "secrets", "").await;

    for kind in [
        "helmreleases.helm.toolkit.fluxcd.io",
        "apps.application.giantswarm.io",
        "deployments.apps",
    ] {
        let (tbot, other) = (format!("{kind}/{}", tbot::NAME), format!("{kind}/other"));
        berth.comes_to("patch", &tbot, &world.output).await;
        assert!(!berth.may("patch", &tbot, &world.tenant).await, "{kind}");
        assert!(!berth.may("patch", &other, &world.output).await, "{kind}");
    }
}

#[tokio::test]
async fn the_charts_tbot_can_write_the_identity_and_no_other_secret() {
    let world = world().start().await;
    world.identity_secret().delete().await;
    install(&world, json!({"identity": {"tbot": {"enabled": true}}})).await;
    let tbot = Account::of(&world, &world.operator, "berth-tbot").await;
    tbot.comes_to("get", "secrets/identity-output", &world.operator)
        .await;

    let secrets = Api::<Secret>::namespaced(tbot.0.client().unwrap(), &world.operator);
    let apply = async |name| {
        let empty =
            Patch::Apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}}));
        secrets
            .patch(name, &PatchParams::apply("tbot"), &empty)
            .await
    };
    apply("identity-output").await.unwrap();
    let refusal = apply("other").await.unwrap_err();
    assert!(refusal.to_string().contains("forbidden"), "{refusal}");
    assert!(!tbot.may("list", "secrets", &world.operator).await);
}

#[tokio::test]
async fn a_reader_can_wait_for_a_kubeconfig_but_not_read_the_identity_or_tokens() {
    let world = world().start().await;
    let ci = world.create_namespace("ci").await;
    let account = world.object(ApiResource::erase::<ServiceAccount>(&()), &ci, "e2e");
    account.create(json!({})).await;
    let subject = json!({"kind": "ServiceAccount", "name": "e2e", "namespace": ci});
    install(&world, json!({"readers": [subject]})).await;
    let reader = Account::of(&world, &ci, "e2e").await;
    reader.comes_to("watch", "secrets", &world.output).await;
    reader
        .comes_to("watch", "clusteraccesses.berth.dev", "")
        .await;

    let _berth = world.start_berth().await;
    let launch = world.cli().endpoint(reader.0.clone());
    let waiting = launch.spawn(&["wait", "a", "--print", "--namespace", &world.tenant]);
    let kubeconfig = world.ready_cluster("a").await.kubeconfig().await;
    assert_eq!(waiting.output().await.success().trim(), kubeconfig.trim());

    let ready = r"--for=jsonpath={.metadata.labels.berth\.dev/state}=ready";
    let secret = format!("secret/{}", world.cluster("a").secret().name);
    let wait = ["wait", &secret, ready, "--namespace", &world.output];
    world
        .kubectl_as(&reader.0.kubeconfig(), &wait)
        .await
        .success();

    assert!(!reader.may("get", "secrets", &world.operator).await);
    assert!(!reader.may("get", "secrets", &world.tenant).await);
    assert!(!reader.may("patch", "secrets", &world.output).await);
}
