//! `berth release`.

use serde_json::{Value, json};
use testbed::process::Output;
use testbed::proxy::Match;
use testbed::tbot::Tbot;
use testbed::world::{Cluster, Object, fixture};
use testbed::{Crd, World, eventually};

use super::{assert_mentions, deploy, failure, installed};
use crate::teams::{REVOKE, bootstrapped, gets_locked, joining};

const OURS: &str = "berth.dev/cleanup";
const THEIRS: &str = "teleport.finalizer.giantswarm.io";
const HAND_OVER: &str = "--to-teleport-operator";

/// `release` takes any Cluster that has only our finalizer left, and would take another test's.
async fn private_world() -> World {
    crate::world().private().start().await
}

async fn release(world: &World, args: &[&str]) -> Output {
    world
        .cli()
        .args(args)
        .output(&["release", "-n", &world.operator])
        .await
}

async fn finalizers(cluster: &Cluster<'_>) -> Value {
    cluster.exists().await["metadata"]["finalizers"].clone()
}

async fn names_in(release: Object, list: &str) -> Value {
    let entries = release.exists().await["spec"][list].clone();
    entries
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| entry["name"].clone())
        .collect()
}

/// Checks a Cluster that had a kubeconfig against what the old operator would have made.
async fn assert_handed_over(cluster: &Cluster<'_>, tbot: &Tbot) {
    assert_eq!(finalizers(cluster).await, json!([THEIRS]));
    for object in [
        cluster.agent_token(),
        cluster.access(),
        cluster.ledger().await,
    ] {
        assert_eq!(object.get().await, None);
    }
    for object in [
        cluster.secret(),
        cluster.node_token(),
        cluster.agent_config(),
        cluster.tbot_config(),
    ] {
        let metadata = &object.get().await.unwrap()["metadata"];
        let marks = format!("{}{}", metadata["labels"], metadata["annotations"]);
        assert!(!marks.contains("berth.dev"), "{object} has {marks}");
    }
    let inline = cluster.agent_config().exists().await.yaml("values");
    let agent = cluster.try_join().await.unwrap();
    assert_eq!(inline["teleport-kube-agent"]["authToken"], agent.auth_token);

    let name = cluster.teleport_name();
    assert_eq!(
        cluster.tbot_config().exists().await.yaml("values"),
        json!({"outputs": {&name: cluster.name}})
    );
    tbot.until("has the output", |now| {
        now.outputs.get(&name) == Some(&cluster.name)
    })
    .await;
    let before = cluster.secret().exists().await.kubeconfig();
    tbot.renew();
    cluster
        .secret()
        .until("is renewed by tbot", |now| now.kubeconfig() != before)
        .await;
    assert_eq!(tbot.activity().lasting_crashes(), [""; 0]);
}

#[tokio::test]
async fn it_removes_our_finalizer_once_berth_has_stopped() {
    let world = private_world().await;
    let berth = world.berth().args(["--leader-elect"]).start().await;
    let guarded = json!({"metadata": {"finalizers": ["example.com/other"]}});
    let cluster = world.cluster("a").create_with(guarded).await;
    cluster.join().await;
    let deleted = world.ready_cluster("deleted").await;

    assert_mentions(
        failure(&release(&world, &[]).await, 1),
        &["still running", "Lease"],
    );
    berth.stop().await;
    deleted.delete().await;
    let (mark, tokens) = (world.api.mark(), world.teleport.tokens());
    assert_mentions(
        &release(&world, &["--dry-run"]).await.success(),
        &["would remove the finalizer"],
    );
    assert_eq!(
        finalizers(&cluster).await,
        json!(["example.com/other", OURS])
    );

    assert_eq!(
        release(&world, &[]).await.success(),
        "released 2 Clusters\n"
    );
    assert_eq!(finalizers(&cluster).await, json!(["example.com/other"]));
    deleted.gone().await;
    assert_eq!(
        release(&world, &[]).await.success(),
        "released 0 Clusters\n"
    );
    let writes = world
        .api
        .requests_since(mark, Match::writes().resource("clusters"));
    assert_eq!(writes.len(), 2);
    assert_eq!(world.teleport.tokens(), tokens);
}

#[tokio::test]
async fn it_leaves_nothing_that_says_ready_until_berth_is_back() {
    let world = bootstrapped(crate::world().private()).await;
    world
        .namespace(&world.tenant)
        .label("berth.dev/export", Some("true"))
        .await;
    let start = || joining(&world).args(["--export=flux"]).start();
    let berth = start().await;
    let cluster = world.ready_cluster("a").await;
    cluster.condition("Exported").await;
    let grant = world.grant("ci").ask("a", "viewer").await;
    grant.reason("Ready", "Ready").await;
    let kubeconfigs = async || [cluster.kubeconfig().await, grant.kubeconfig().await];
    let before = kubeconfigs().await;
    berth.stop().await;

    release(&world, &[]).await.success();

    let ready = ["get", "secrets", "-A", "-oname", "-lberth.dev/state=ready"];
    assert_eq!(world.kubectl(&ready).await.success(), "");
    for object in [&cluster.access(), &*grant] {
        let conditions = &object.exists().await["status"]["conditions"];
        for condition in conditions.as_array().unwrap() {
            let expected = if condition["type"] == "Stalled" {
                "True"
            } else {
                "False"
            };
            assert_eq!(condition["status"], expected, "{object} has {condition}");
        }
    }
    for target in ["a", "--grant=ci"] {
        let output = world
            .cli()
            .output(&["wait", target, "-n", &world.tenant])
            .await;
        assert_mentions(failure(&output, 4), &["berth release"]);
    }
    assert_eq!(
        cluster.secret().exists().await.kubeconfig().unwrap(),
        before[0]
    );
    assert_eq!(
        release(&world, &["--dry-run"]).await.success(),
        "would release 0 Clusters\n"
    );

    let _berth = start().await;
    cluster.condition("Ready").await;
    grant.reason("Ready", "Ready").await;
    assert_eq!(kubeconfigs().await, before);
}

#[tokio::test]
async fn a_hand_over_keeps_the_record_of_kubeconfigs_that_still_work() {
    let world = bootstrapped(crate::world().private()).await;
    let berth = joining(&world).start().await;
    let cluster = world.ready_cluster("a").await;
    let grant = world.grant("ci").ask("a", "viewer").await;
    let kubeconfigs = [cluster.kubeconfig().await, grant.kubeconfig().await];
    grant.reason("Ready", "Ready").await;
    berth.stop().await;

    release(&world, &[HAND_OVER]).await.success();
    assert_eq!(finalizers(&cluster).await, json!([THEIRS]));
    assert_eq!(grant.exists().await.condition("Ready")["status"], "False");
    assert_eq!(
        release(&world, &[HAND_OVER]).await.success(),
        "released 0 Clusters\n"
    );

    cluster.annotate(REVOKE, Some("leak")).await;
    let _berth = joining(&world).args(["--adopt"]).start().await;
    for kubeconfig in &kubeconfigs {
        gets_locked(&world, kubeconfig).await;
    }
}

#[tokio::test]
async fn a_cluster_that_someone_else_released_meanwhile_is_not_counted() {
    let world = private_world().await;
    let guarded = json!({"metadata": {"finalizers": [OURS]}});
    let cluster = world.cluster("a").create_with(guarded).await;
    let held = world.api.inject(Match::writes().hold());
    let meanwhile = async {
        eventually("the write", async || held.hits() > 0).await;
        let bare = json!({"metadata": {"finalizers": null}});
        cluster.patch(bare).await;
        drop(held);
    };

    let (output, ()) = tokio::join!(release(&world, &[]), meanwhile);

    assert_eq!(output.success(), "released 0 Clusters\n");
}

#[tokio::test]
async fn other_installations_are_left_alone() {
    let world = private_world().await;
    let mut clusters = Vec::new();
    for colour in ["blue", "green"] {
        let berth = world.berth().args(["--watch-filter", colour]).start().await;
        let labelled = json!({"metadata": {"labels": {"cluster.x-k8s.io/watch-filter": colour}}});
        let cluster = world.cluster(colour).create_with(labelled).await;
        cluster.condition("TokensReady").await;
        berth.stop().await;
        clusters.push(cluster);
    }

    assert_mentions(
        failure(&release(&world, &[]).await, 2),
        &["--watch-filter=blue", "--watch-filter=green"],
    );
    release(&world, &["--watch-filter=blue", HAND_OVER])
        .await
        .success();
    assert_eq!(finalizers(&clusters[0]).await, json!([THEIRS]));
    assert_eq!(finalizers(&clusters[1]).await, json!([OURS]));
    clusters[1].state("pending").await;
}

#[tokio::test]
async fn the_old_operator_can_take_over_and_berth_can_adopt_again() {
    for builder in [crate::world(), crate::world().tbot_source()] {
        let world = builder.private().start().await;
        let (tbot, berth) = (world.start_tbot().await, world.start_berth().await);
        let (cluster, pending) = (world.ready_cluster("a").await, world.cluster("pending"));
        pending.agent_app().create(fixture::app("0.10.0")).await;
        let pending = pending.create().await;
        pending.condition("TokensReady").await;
        pending.condition("AgentConfigured").await;
        berth.stop().await;
        let (tokens, revisions) = (world.teleport.tokens(), cluster.secret().record().await);

        assert_eq!(
            release(&world, &[HAND_OVER]).await.success(),
            "released 2 Clusters\n"
        );
        assert_handed_over(&cluster, &tbot).await;
        assert_eq!(
            names_in(cluster.agent_helm_release(), "valuesFrom").await,
            json!([cluster.agent_config().name])
        );
        assert_eq!(
            names_in(pending.agent_app(), "extraConfigs").await,
            json!([pending.agent_config().name])
        );
        assert!(pending.agent_config().exists().await.yaml("values")["authToken"].is_string());
        // tbot may have made the Secret anew by now, as it does under the old operator.
        assert!(
            pending
                .secret()
                .get()
                .await
                .is_none_or(|secret| secret.state().is_none())
        );

        let _berth = world.berth().args(["--adopt"]).start().await;
        pending.join().await;
        for cluster in [&cluster, &pending] {
            cluster.condition("Ready").await;
            cluster
                .until("is ours again", |now| {
                    now["metadata"]["finalizers"] == json!([OURS])
                })
                .await;
            let is_ours =
                |now: &testbed::world::Snapshot| now.annotation("berth.dev/checksum").is_some();
            cluster
                .secret()
                .until("holds a kubeconfig of berth's", is_ours)
                .await;
        }
        assert_eq!(world.teleport.tokens(), tokens);
        for revision in revisions.all().await {
            assert!(revision.is_some_and(|secret| secret.kubeconfig().is_some()));
        }
    }
}

#[tokio::test]
async fn a_hand_over_that_is_interrupted_at_any_write_is_finished_by_the_next() {
    let world = private_world().await;
    let (tbot, berth) = (world.start_tbot().await, world.start_berth().await);
    let cluster = world.ready_cluster("a").await;
    let rival = world
        .cluster_in(&world.create_namespace("rival").await, "a")
        .create()
        .await;
    rival.reason("Ready", "NameConflict").await;
    berth.stop().await;

    let mut interruptions = 0;
    loop {
        let _fault = world.api.inject(Match::writes().fail(500).after(1));
        if release(&world, &[HAND_OVER]).await.status.success() {
            break;
        }
        interruptions += 1;
        assert!(interruptions < 30, "it makes no progress");
    }
    assert!(interruptions > 3);
    assert_handed_over(&cluster, &tbot).await;
}

#[tokio::test]
async fn a_hand_over_without_tbot_says_that_nothing_will_renew() {
    let world = private_world().await;
    let berth = world.start_berth().await;
    world.ready_cluster("a").await;
    berth.stop().await;

    let _conflict = world
        .api
        .inject(Match::writes().resource("clusters").fail(409).times(1));
    let output = release(&world, &[HAND_OVER]).await;
    assert_mentions(failure(&output, 0), &["warning", "teleport-tbot"]);
}

#[tokio::test]
async fn a_cluster_that_cannot_be_handed_over_holds_back_no_other() {
    let world = private_world().await;
    let (tbot, berth) = (world.start_tbot().await, world.start_berth().await);
    let ready = |name| world.ready_cluster(name);
    let (good, garbled, guarded) = tokio::join!(ready("good"), ready("garbled"), ready("guarded"));
    let paused = world
        .cluster("paused")
        .create_with(json!({"spec": {"paused": true}}))
        .await;
    paused.state("pending").await;
    berth.stop().await;
    garbled
        .agent_config()
        .patch(json!({"data": {"values": "{"}}))
        .await;
    let denial = world
        .api
        .inject(Match::writes().name(&guarded.agent_config().name).fail(403));

    let output = release(&world, &[HAND_OVER]).await;

    assert_mentions(
        failure(&output, 1),
        &["garbled is left out", "guarded is left out", "403"],
    );
    assert_eq!(output.stdout, "released 1 Cluster\n");
    assert_handed_over(&good, &tbot).await;
    assert_eq!(finalizers(&garbled).await, json!([OURS]));
    assert!(guarded.agent_token().get().await.is_some());
    drop(denial);
    garbled
        .agent_config()
        .patch(json!({"data": {"values": "{}"}}))
        .await;
    release(&world, &[HAND_OVER]).await.success();
    assert_handed_over(&guarded, &tbot).await;
}

#[tokio::test]
async fn a_status_that_a_tenant_has_written_does_not_steer_the_hand_over() {
    let world = private_world().await;
    let (tbot, berth) = (world.start_tbot().await, world.start_berth().await);
    let (renamed, moved) = (
        world.ready_cluster("a").await,
        world.ready_cluster("b").await,
    );
    berth.stop().await;
    renamed
        .access()
        .patch_status(json!({"teleportName": "mc-victim"}))
        .await;
    let elsewhere = json!({"kubeconfigSecretRef": {"namespace": world.operator}});
    moved.access().patch_status(elsewhere).await;

    assert_mentions(
        failure(&release(&world, &[HAND_OVER]).await, 1),
        &["/b is left out"],
    );

    assert_handed_over(&renamed, &tbot).await;
    let planted = world.config_map(&world.operator, &moved.tbot_config().name);
    assert_eq!(planted.get().await, None);
}

#[tokio::test]
async fn a_lease_that_looks_old_by_our_clock_is_watched_for_a_renewal() {
    let world = private_world().await;
    let kind = kube::api::ApiResource::erase::<k8s_openapi::api::coordination::v1::Lease>(&());
    let lease = world.object(kind, &world.operator, "berth");
    let renewed = |second: u8, duration: u32| {
        let time = format!("2020-01-01T00:00:{second:02}.000000Z");
        json!({"spec": {
            "holderIdentity": "pod", "leaseDurationSeconds": duration, "renewTime": time,
        }})
    };
    lease.create(renewed(0, 600)).await;

    let releasing = world.cli().spawn(&["release", "-n", &world.operator]);
    releasing.logged(&["watching Lease"]).await;
    lease.patch(renewed(2, 1)).await;
    assert_mentions(failure(&releasing.output().await, 1), &["still running"]);

    release(&world, &[]).await.success();
}

#[tokio::test]
async fn a_deployment_that_holds_no_lease_counts_as_running_until_it_is_scaled_down() {
    let world = private_world().await;
    let deployment = deploy(&world, &[]).await;
    assert_mentions(
        failure(&release(&world, &[]).await, 1),
        &["still running", "Deployment"],
    );
    release(&world, &["--watch-filter=other"]).await.success();

    deployment.patch(json!({"spec": {"replicas": 0}})).await;
    release(&world, &[]).await.success();
}

#[tokio::test]
async fn a_misspelt_namespace_is_pointed_out() {
    let world = crate::world().start().await;
    let berth = world.start_berth().await;
    world.ready_cluster("a").await;
    berth.stop().await;

    let output = world
        .cli()
        .output(&["release", "-n", "brth", "--dry-run"])
        .await;

    assert_mentions(failure(&output, 0), &["nothing is marked", &world.operator]);
}

#[tokio::test]
async fn an_agent_that_berth_installed_stays_installed_and_keeps_its_token() {
    for installer in ["flux", "caaph"] {
        let world = private_world().await;
        for crd in [
            Crd::HelmRepository,
            Crd::HelmChartProxy,
            Crd::ClusterResourceSet,
        ] {
            world.plane.install(crd).await.unwrap();
        }
        let berth = world
            .berth()
            .args(["--install-agent", installer])
            .start()
            .await;
        let (cluster, objects) = installed(&world, "a", installer).await;
        berth.stop().await;
        let labels = cluster.exists().await["metadata"]["labels"].clone();

        release(&world, &[HAND_OVER]).await.success();

        assert_eq!(finalizers(&cluster).await, json!([THEIRS]));
        assert_eq!(cluster.exists().await["metadata"]["labels"], labels);
        for object in objects {
            let is_merged = object.name == cluster.agent_token().name;
            assert_eq!(object.get().await.is_none(), is_merged, "{object}");
        }
        if installer == "flux" {
            cluster.try_join().await.unwrap();
        }
    }
}
