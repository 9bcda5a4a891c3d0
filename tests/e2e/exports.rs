//! `--export flux` and `--export argocd`.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use chrono::TimeDelta;
use serde_json::{Value, json};
use testbed::proxy::{Match, Verb};
use testbed::teleport::Claims;
use testbed::world::{Berth, Cluster, Object, Snapshot};
use testbed::{World, eventually};

const OPT_IN: &str = "berth.dev/export";

struct Site {
    world: World,
    argocd: String,
    berth: Berth,
}

async fn launch(world: &World, argocd: &str) -> Berth {
    let flags = ["--export=flux,argocd", "--argocd-namespace", argocd];
    world.berth().args(flags).start().await
}

impl Site {
    async fn start(world: World) -> Self {
        let argocd = world.create_namespace("argocd").await;
        world
            .namespace(&world.tenant)
            .label(OPT_IN, Some("true"))
            .await;
        let berth = launch(&world, &argocd).await;
        Self {
            world,
            argocd,
            berth,
        }
    }

    fn flux(&self, cluster: &Cluster) -> Object {
        self.world.secret(
            &cluster.namespace,
            &format!("{}-teleport-access", cluster.name),
        )
    }

    fn argo(&self, cluster: &Cluster) -> Object {
        self.world
            .secret(&self.argocd, &format!("berth-{}", cluster.name))
    }

    /// Waits until both exports hold the certificate of this kubeconfig.
    async fn follows(&self, cluster: &Cluster<'_>, kubeconfig: &str) {
        let parsed: Value = serde_saphyr::from_str(kubeconfig).unwrap();
        let certificate = parsed["users"][0]["user"]["client-certificate-data"]
            .as_str()
            .unwrap();
        let holds =
            |key, text| move |now: &Snapshot| now.data(key).is_some_and(|it| it.contains(text));
        self.flux(cluster)
            .until("has the kubeconfig", holds("value", kubeconfig))
            .await;
        self.argo(cluster)
            .until("has the certificate", holds("config", certificate))
            .await;
    }

    async fn is_withdrawn(&self, cluster: &Cluster<'_>) {
        let is_empty = |it: &Snapshot| it.data("value").is_none();
        self.flux(cluster)
            .until("has no kubeconfig", is_empty)
            .await;
        let has_no_key = |it: &Snapshot| !it.data("config").unwrap().contains("keyData");
        self.argo(cluster).until("has no key", has_no_key).await;
    }

    async fn opens(&self, kubeconfig: &str) -> bool {
        self.world
            .kubectl_as(kubeconfig, &["get", "--raw", "/api"])
            .await
            .status
            .success()
    }
}

/// The kubeconfig that amounts to an Argo CD cluster Secret.
fn as_argo_connects(secret: &Snapshot, server: &str) -> String {
    let tls = &secret.yaml("config")["tlsClientConfig"];
    assert_ne!(tls["insecure"], true);
    let cluster = json!({
        "server": server,
        "tls-server-name": tls["serverName"],
        "certificate-authority-data": tls["caData"],
    });
    let user =
        json!({"client-certificate-data": tls["certData"], "client-key-data": tls["keyData"]});
    let kubeconfig = json!({
        "current-context": "argo",
        "contexts": [{"name": "argo", "context": {"cluster": "argo", "user": "argo"}}],
        "clusters": [{"name": "argo", "cluster": cluster}],
        "users": [{"name": "argo", "user": user}],
    });
    kubeconfig.to_string()
}

#[tokio::test]
async fn each_export_opens_its_own_cluster_alone() {
    let site = Site::start(crate::world().start().await).await;
    let (a, b) = (
        site.world.ready_cluster("a").await,
        site.world.ready_cluster("b").await,
    );

    let flux = site.flux(&a).exists().await;
    assert_eq!(flux.label("reconcile.fluxcd.io/watch"), Some("Enabled"));
    assert_eq!(
        flux["metadata"]["ownerReferences"][0]["uid"],
        a.exists().await.uid()
    );
    let kubeconfig = flux.data("value").unwrap();
    assert_eq!(
        Claims::of_kubeconfig(&kubeconfig).unwrap().pin,
        Some(a.teleport_name())
    );
    assert!(site.opens(&kubeconfig).await);

    let (of_a, of_b) = (site.argo(&a).exists().await, site.argo(&b).exists().await);
    assert_eq!(
        of_a.label("argocd.argoproj.io/secret-type"),
        Some("cluster")
    );
    assert_eq!(of_a.data("name"), Some(a.teleport_name()));
    let [to_a, to_b] = [&of_a, &of_b].map(|secret| secret.data("server").unwrap());
    assert!(to_b.ends_with(&BASE64_URL_SAFE_NO_PAD.encode(b.teleport_name())));
    let lists = async |secret, server| {
        let kubeconfig = as_argo_connects(secret, server);
        site.world
            .kubectl_as(&kubeconfig, &["get", "namespaces"])
            .await
            .status
            .success()
    };
    assert!(lists(&of_a, &to_a).await);
    assert!(!lists(&of_a, &to_b).await);
}

#[tokio::test]
async fn exports_appear_filled_follow_renewals_and_go_with_the_cluster() {
    for builder in [crate::world(), crate::world().tbot_source()] {
        let site = Site::start(builder.start().await).await;
        let _tbot = site.world.start_tbot().await;
        let cluster = site.world.cluster("a");
        let revisions = site.argo(&cluster).record().await;
        let cluster = cluster.create().await;
        cluster.condition("TokensReady").await;
        assert_eq!(revisions.all().await, [None]);
        assert_eq!(site.flux(&cluster).get().await, None);

        cluster.join().await;
        let first = cluster.kubeconfig().await;
        site.follows(&cluster, &first).await;
        cluster.condition("Exported").await;
        cluster.annotate("berth.dev/renew", Some("now")).await;
        let is_new = |now: &Snapshot| now.kubeconfig().is_some_and(|now| now != first);
        let renewed = cluster.secret().until("is renewed", is_new).await;
        site.follows(&cluster, &renewed.kubeconfig().unwrap()).await;
        for revision in revisions.all().await.iter().flatten() {
            assert!(revision.yaml("config")["tlsClientConfig"]["keyData"].is_string());
        }

        cluster.delete().await;
        cluster.gone().await;
        assert_eq!(site.flux(&cluster).get().await, None);
        assert_eq!(site.argo(&cluster).get().await, None);
    }
}

#[tokio::test]
async fn a_renewal_is_not_done_while_a_token_or_an_export_is_still_the_old_one() {
    let site = Site::start(crate::world().start().await).await;
    let cluster = site.world.ready_cluster("a").await;
    cluster.condition("Exported").await;

    for holder in [
        cluster.node_token(),
        cluster.agent_token(),
        site.flux(&cluster),
        site.argo(&cluster),
    ] {
        let (old, before) = (holder.exists().await, cluster.kubeconfig().await);
        let write = Match::writes().resource("secrets").name(&holder.name);
        let fault = site.world.api.inject(write.fail(500));
        let is_done = |access: &Snapshot| access["status"]["observedRenew"] == *holder.name;
        (cluster.annotate("berth.dev/renew", Some(&holder.name))).await;
        let is_new = |now: &Snapshot| now.kubeconfig().is_some_and(|now| now != before);
        cluster.secret().until("is renewed", is_new).await;
        let tries = fault.hits() + 2;
        eventually("more tries", async || fault.hits() >= tries).await;
        assert!(!is_done(&cluster.access().exists().await), "{holder}");

        drop(fault);
        cluster
            .access()
            .until("says that it is done", is_done)
            .await;
        assert!(holder.exists().await["data"] != old["data"], "{holder}");
    }
}

#[tokio::test]
async fn at_expiry_an_export_loses_its_credentials_and_nothing_else() {
    let site = Site::start(crate::world().start().await).await;
    let teleport = &site.world.teleport;
    let lasting = |lifetime| {
        teleport
            .configure(|settings| settings.max_ttl = lifetime)
            .unwrap()
    };
    lasting(TimeDelta::seconds(4));
    let cluster = site.world.ready_cluster("a").await;
    let flux = site.flux(&cluster).exists().await;
    site.argo(&cluster).exists().await;
    let theirs =
        json!({"metadata": {"labels": {"env": "prod"}}, "stringData": {"project": "acme"}});
    let argo = site.argo(&cluster).patch(theirs).await;
    let revisions = site.argo(&cluster).record().await;

    teleport.go_down();
    cluster.state("expired").await;
    site.is_withdrawn(&cluster).await;

    lasting(TimeDelta::hours(1));
    teleport.come_up();
    site.follows(&cluster, &cluster.kubeconfig().await).await;
    assert_eq!(site.flux(&cluster).exists().await.uid(), flux.uid());
    for revision in revisions.all().await {
        let revision = revision.expect("the Secret never goes");
        assert_eq!(revision["metadata"]["labels"], argo["metadata"]["labels"]);
        for key in ["name", "server", "project"] {
            assert_eq!(revision.data(key), argo.data(key));
        }
    }
}

#[tokio::test]
async fn exports_work_and_are_renewed_until_a_deleted_cluster_has_gone() {
    for builder in [crate::world(), crate::world().tbot_source()] {
        let mut site = Site::start(builder.start().await).await;
        let tbot = site.world.start_tbot().await;
        let held = json!({"metadata": {"finalizers": ["cluster.cluster.x-k8s.io"]}});
        let cluster = site.world.cluster("a").create_with(held).await;
        cluster.join().await;
        cluster.condition("Exported").await;
        let (flux, argo) = (site.flux(&cluster), site.argo(&cluster));
        let (before, ledger) = (flux.exists().await.data("value"), cluster.ledger().await);

        cluster.delete().await;
        cluster.reason("Ready", "Deleting").await;
        cluster.state("failed").await;
        assert_eq!(site.world.teleport.tokens(), []);
        assert!(!cluster.exists().await.has_finalizer("berth.dev/cleanup"));
        site.berth.kill().await;
        site.berth = launch(&site.world, &site.argocd).await;
        tbot.renew();

        let renewed = flux
            .until("is renewed", |it| it.data("value") != before)
            .await;
        assert!(site.opens(&renewed.data("value").unwrap()).await);
        site.follows(&cluster, &renewed.data("value").unwrap())
            .await;
        cluster.agent_config().get().await.unwrap();

        cluster
            .patch(json!({"metadata": {"finalizers": null}}))
            .await;
        for object in crate::deletion::objects(&cluster)
            .iter()
            .chain([&flux, &argo])
        {
            object.gone().await;
        }
        // It reserves the name while the exported kubeconfig works.
        let ledger = ledger.exists().await.yaml("ledger.json");
        assert!(ledger["unlockableUntil"].is_string());
    }
}

#[tokio::test]
async fn flux_gets_a_kubeconfig_only_while_the_namespace_opts_in() {
    let world = crate::world().start().await;
    let _berth = world.berth().args(["--export=flux"]).start().await;
    let (namespace, cluster) = (
        world.namespace(&world.tenant),
        world.ready_cluster("a").await,
    );
    let export = world.secret(&world.tenant, "a-teleport-access");
    cluster.reason("Exported", "ExportNotAllowed").await;
    assert_eq!(export.get().await, None);

    namespace.label(OPT_IN, Some("true")).await;
    cluster.condition("Exported").await;
    assert!(export.exists().await.data("value").is_some());

    namespace.label(OPT_IN, None).await;
    cluster.reason("Exported", "ExportNotAllowed").await;
    assert_eq!(export.exists().await.data("value"), None);
}

#[tokio::test]
async fn a_strangers_secret_is_kept_and_holds_back_nothing_else() {
    let site = Site::start(crate::world().start().await).await;
    let cluster = site.world.cluster("a");
    let strangers = site
        .flux(&cluster)
        .create(json!({"stringData": {"value": "mine"}}))
        .await;
    let cluster = site.world.ready_cluster("a").await;

    cluster.reason("Exported", "ObjectConflict").await;
    site.argo(&cluster).exists().await;
    cluster.delete().await;
    cluster.gone().await;
    assert_eq!(site.flux(&cluster).get().await, Some(strangers));
}

#[tokio::test]
async fn a_flux_export_stays_while_namespaces_cannot_be_listed() {
    let site = Site::start(crate::world().start().await).await;
    let cluster = site.world.ready_cluster("a").await;
    let before = site.flux(&cluster).exists().await;
    site.berth.stop().await;
    let namespaces = Match::verb(Verb::List).when(|it| it.query.contains("export"));
    let refusal = site.world.api.inject(namespaces.fail(500));

    let _berth = site.world.berth().args(["--export=flux"]).start().await;
    cluster.reason("Exported", "KubernetesError").await;
    drop(refusal);
    cluster.condition("Exported").await;

    assert_eq!(site.flux(&cluster).exists().await.uid(), before.uid());
}
