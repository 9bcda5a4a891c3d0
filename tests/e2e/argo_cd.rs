//! Argo CD goes on deploying through its export after an interruption or a repair.

use chrono::TimeDelta;
use serde_json::json;
use testbed::argocd::{ArgoCd, FOLDER, REFRESH};
use testbed::proxy::Match;
use testbed::world::{Berth, Cluster, Object, Snapshot};
use testbed::{World, eventually};

const SHOP: &str = "shop";

struct Site {
    argo: ArgoCd,
    namespace: String,
    world: World,
}

impl Site {
    async fn start() -> Self {
        let world = crate::world().defaults().start().await;
        let namespace = world.create_namespace("argocd").await;
        let argo = ArgoCd::start(&world, &namespace).await;
        argo.commit(&["kept", "dropped"]).await;
        Self {
            argo,
            namespace,
            world,
        }
    }

    async fn start_berth(&self) -> Berth {
        let flags = ["--export=argocd", "--argocd-namespace", &self.namespace];
        self.world.berth().args(flags).start().await
    }

    fn export(&self, cluster: &Cluster) -> Object {
        let name = format!("berth-{}", cluster.stem());
        self.world.secret(&self.namespace, &name)
    }

    async fn create_application(&self, cluster: &Cluster<'_>, project: &str) {
        let server = self.export(cluster).exists().await.data("server");
        let spec = json!({
            "project": project,
            "source": {"repoURL": self.argo.repository_url(), "path": FOLDER},
            "destination": {"server": server, "namespace": SHOP},
            "syncPolicy": {
                "automated": {"prune": true, "selfHeal": true},
                "syncOptions": ["CreateNamespace=true"],
            },
        });
        let application = self.argo.application(SHOP);
        application.create(json!({"spec": spec})).await;
    }

    async fn deploy(&self, cluster: &Cluster<'_>) {
        self.create_application(cluster, "default").await;
        self.argo.deployed(SHOP, "kept").exists().await;
        self.argo.deployed(SHOP, "dropped").exists().await;
        self.argo.starts_watching().await;
    }

    async fn refresh(&self) {
        let application = self.argo.application(SHOP);
        application.annotate(REFRESH, Some("normal")).await;
    }

    /// Argo CD can prune only what it watches. Its next poll would come too late for this test.
    async fn heals_and_prunes(&self) {
        self.argo.commit(&["kept"]).await;
        let dropped = self.argo.deployed(SHOP, "dropped");
        eventually("Argo CD to prune", async || {
            self.refresh().await;
            dropped.get().await.is_none()
        })
        .await;

        let kept = self.argo.deployed(SHOP, "kept");
        kept.patch(json!({"data": {"from": "a person"}})).await;
        // Argo CD notices only a change that comes after its watch has begun.
        let mut touches = 0;
        eventually("Argo CD to heal the change", async || {
            touches += 1;
            let now = kept.annotate("touches", Some(&touches.to_string())).await;
            now["data"]["from"] == "git"
        })
        .await;
    }
}

fn has_key(export: &Snapshot) -> bool {
    export.yaml("config")["tlsClientConfig"]["keyData"].is_string()
}

#[tokio::test]
async fn it_heals_and_prunes_again_after_the_agent_was_away() {
    let site = Site::start().await;
    let _berth = site.start_berth().await;
    let cluster = site.world.create_cluster("a").await;
    let agent = cluster.join().await;
    site.deploy(&cluster).await;
    let config = site.export(&cluster).exists().await.data("config");

    agent.leave(&site.world.teleport);
    site.argo.loses_its_watches().await;
    cluster.join().await;

    site.heals_and_prunes().await;
    assert!(site.export(&cluster).exists().await.data("config") == config);
}

#[tokio::test]
async fn it_is_told_to_look_again_when_the_agent_returned_while_berth_was_busy() {
    let world = crate::world().defaults().start().await;
    let flags = ["--export=argocd", "--argocd-namespace", &world.output];
    let _berth = world.berth().args(flags).start().await;
    let cluster = world.create_cluster("a").await;
    let agent = cluster.join().await;
    cluster.condition("Exported").await;
    cluster.condition("Reachable").await;
    let export = world.secret(&world.output, &format!("berth-{}", cluster.stem()));

    // The Cluster's pass waits for this write, and so sees nothing of what follows.
    let repair = Match::writes().name(&cluster.agent_config().name);
    let held = world.api.inject(repair.hold());
    let damage = json!({"data": {"values": "damaged: true"}});
    cluster.agent_config().patch(damage).await;
    eventually("berth to begin its repair", async || held.hits() > 0).await;
    agent.leave(&world.teleport);
    agent.join(&world.teleport).unwrap();
    // Teleport's events come in order.
    world.ready_cluster("b").await;
    drop(held);

    let asks = |now: &Snapshot| now.annotation(REFRESH).is_some();
    export.until("asks for a new look", asks).await;
}

#[tokio::test]
async fn it_heals_and_prunes_again_after_the_credentials_expired() {
    let site = Site::start().await;
    let _berth = site.start_berth().await;
    let cluster = site.world.ready_cluster("a").await;
    site.deploy(&cluster).await;
    let export = site.export(&cluster);
    let teleport = &site.world.teleport;
    let issue_for = |lifetime| {
        let configured = teleport.configure(|settings| settings.max_ttl = lifetime);
        configured.unwrap();
    };

    let lasting = export.exists().await.data("config");
    issue_for(TimeDelta::seconds(4));
    cluster.annotate("berth.dev/renew", Some("now")).await;
    let is_renewed = |now: &Snapshot| now.data("config") != lasting;
    export.until("is renewed", is_renewed).await;
    teleport.go_down();
    export.until("has no key", |now| !has_key(now)).await;

    issue_for(TimeDelta::hours(1));
    teleport.come_up();
    let asks = |now: &Snapshot| has_key(now) && now.annotation(REFRESH).is_some();
    export.until("asks for a new look", asks).await;
    site.heals_and_prunes().await;
}

#[tokio::test]
async fn a_project_still_deploys_after_the_export_was_deleted_while_berth_was_down() {
    let site = Site::start().await;
    let berth = site.start_berth().await;
    let cluster = site.world.ready_cluster("a").await;
    let export = site.export(&cluster);
    site.argo.create_project("acme", json!([])).await;
    site.create_application(&cluster, "acme").await;
    let is_refused = |now: &Snapshot| !now.condition("InvalidSpecError").is_null();
    let application = site.argo.application(SHOP);
    application.until("is refused", is_refused).await;

    let theirs = json!({"stringData": {"project": "acme", "shard": "0"}});
    export.patch(theirs).await;
    let is_recorded = |now: &Snapshot| now.yaml("ledger.json")["argocd"].is_object();
    cluster
        .ledger()
        .await
        .until("records it", is_recorded)
        .await;
    berth.stop().await;
    export.delete().await;
    let revisions = export.record().await;
    let _berth = site.start_berth().await;

    export.exists().await;
    for revision in revisions.all().await.iter().flatten() {
        assert_eq!(revision.data("project").as_deref(), Some("acme"));
        assert_eq!(revision.data("shard").as_deref(), Some("0"));
    }
    // Argo CD learns of the Secret by another watch than of the request.
    let deployed = site.argo.deployed(SHOP, "kept");
    eventually("the project to deploy", async || {
        site.refresh().await;
        deployed.get().await
    })
    .await;
}
