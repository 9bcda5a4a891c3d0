//! What no living Cluster owns.

use serde_json::json;
use testbed::proxy::Match;
use testbed::teleport::Token;

use super::{assert_exist, gc, let_pass, vanish};
use crate::cli::{assert_mentions, failure, installed, json_of};

const INSTALLATION: &str = "berth.dev/installation";

fn token(name: &str, cluster: &str, management_cluster: &str) -> Token {
    Token::new(name, &["Node"])
        .labelled("cluster", cluster)
        .labelled("berth.dev/management-cluster", management_cluster)
}

#[tokio::test]
async fn it_lists_orphans_and_removes_them_only_with_yes() {
    let world = crate::world().tbot_source().start().await;
    let (tbot, berth) = (world.start_tbot().await, world.start_berth().await);
    let (kept, gone) = (
        world.ready_cluster("gc-kept").await,
        world.ready_cluster("gc-gone").await,
    );
    berth.stop().await;
    drop(tbot);
    let objects = [
        gone.secret(),
        gone.ledger().await,
        gone.access(),
        gone.agent_config(),
        gone.tbot_config(),
        gone.staging(),
    ];
    vanish(&world, &gone).await;
    let (tokens, mark) = (world.teleport.tokens(), world.api.mark());

    let listed = json_of(&gc(&world, &["-ojson"]).await.success());
    let listed = listed.as_array().unwrap();
    assert!(
        listed
            .iter()
            .all(|line| line["cluster"].as_str().unwrap().ends_with("gc-gone"))
    );
    assert_eq!(
        listed.iter().filter(|line| line["kind"] == "Token").count(),
        2
    );
    assert_eq!(listed.len(), 2 + objects.len());
    assert_eq!(world.teleport.tokens(), tokens);
    assert!(world.api.requests_since(mark, Match::writes()).is_empty());

    assert_mentions(
        &gc(&world, &["--yes"]).await.success(),
        &[&gone.secret().name, "roles node"],
    );
    for object in objects {
        assert_eq!(object.get().await, None);
    }
    assert_eq!(
        world.teleport.tokens(),
        world.teleport.tokens_of(&kept.teleport_name())
    );
    assert_eq!(world.teleport.tokens().len(), 2);
    let references = &world.tbot_helm_release().exists().await["spec"]["valuesFrom"];
    assert_eq!(references.as_array().unwrap().len(), 1);
    assert_eq!(references[0]["name"], kept.tbot_config().name);
    assert_eq!(gc(&world, &[]).await.success(), "");
}

#[tokio::test]
async fn what_may_be_someone_elses_is_kept() {
    let world = crate::world().start().await;
    let filtered = json!({"metadata": {"labels": {"cluster.x-k8s.io/watch-filter": "blue"}}});
    let blue = world.berth().args(["--watch-filter=blue"]).start().await;
    let theirs = world.cluster("gc-theirs").create_with(filtered).await;
    theirs.condition("TokensReady").await;
    blue.stop().await;
    vanish(&world, &theirs).await;

    let restored = world.create_cluster("gc-no-ledger").await;
    let made_by_berth = world.teleport.tokens().remove(0);
    let ours = made_by_berth.label(INSTALLATION).unwrap();
    for token in [
        token("secret-of-no-ledger", "mc-gc-no-ledger", "mc").labelled(INSTALLATION, ours),
        token("secret-of-another-installation", "mc-gc-lost", "mc").labelled(INSTALLATION, "other"),
        token("secret-of-another-fleet", "mc-gc-lost", "other"),
        Token::new("secret-of-the-old-operator", &["Node"]).labelled("cluster", "mc-gc-lost"),
        token("secret-of-nobody", "mc-gc-lost", "mc").labelled(INSTALLATION, ours),
    ] {
        world.teleport.insert_token(token);
    }
    let by_tbot =
        json!({"metadata": {"labels": {"app.kubernetes.io/managed-by": "teleport-tbot"}}});
    let (lost, strangers) = (
        world.cluster("gc-lost"),
        world.cluster("gc-stranger").staging(),
    );
    for secret in [lost.staging(), lost.secret(), restored.staging()] {
        secret.create(by_tbot.clone()).await;
    }
    strangers.create(json!({})).await;
    let mut tokens = world.teleport.tokens();

    let listed = json_of(&gc(&world, &["--yes", "-ojson"]).await.success());
    assert_eq!(listed.as_array().unwrap().len(), 2, "{listed}");
    tokens.retain(|token| token.name != "secret-of-nobody");
    assert_eq!(world.teleport.tokens(), tokens);
    assert_eq!(lost.staging().get().await, None);
    for object in [
        theirs.secret(),
        lost.secret(),
        restored.staging(),
        strangers,
    ] {
        assert!(object.get().await.is_some(), "{object}");
    }

    gc(&world, &["--yes", "--watch-filter=blue"])
        .await
        .success();
    assert_eq!(theirs.secret().get().await, None);
    assert_eq!(world.teleport.tokens_of(&theirs.teleport_name()), []);
}

#[tokio::test]
async fn a_namesake_does_not_save_the_tokens_of_a_ledger_that_is_removed() {
    let world = crate::world().start().await;
    let berth = world.start_berth().await;
    let gone = world.ready_cluster("gc-namesake").await;
    berth.stop().await;
    let ledger = gone.ledger().await;
    vanish(&world, &gone).await;
    let elsewhere = world.create_namespace("elsewhere").await;
    world.cluster_in(&elsewhere, "gc-namesake").create().await;

    gc(&world, &["--yes"]).await.success();

    assert_eq!(
        (ledger.get().await, world.teleport.tokens().len()),
        (None, 0)
    );
}

#[tokio::test]
async fn a_ledger_outlives_gc_while_it_reserves_a_name() {
    let world = crate::world().start().await;
    let argocd = world.create_namespace("argocd").await;
    let flags = ["--export=argocd", "--argocd-namespace", &argocd];
    let berth = world.berth().args(flags).start().await;
    let cluster = world.create_cluster("gc-exported").await;
    let agent = cluster.join().await;
    cluster.condition("Exported").await;
    let ledger = cluster.ledger().await;
    cluster.delete().await;
    cluster.gone().await;
    berth.stop().await;

    gc(&world, &["--yes"]).await.success();
    assert!(ledger.get().await.is_some(), "its kubeconfig works");

    let_pass(&ledger, &["unlockableUntil"]).await;
    gc(&world, &["--yes"]).await.success();
    assert!(ledger.get().await.is_some(), "its agent may return");

    agent.leave(&world.teleport);
    let mut evicted = ledger.exists().await.yaml("ledger.json");
    evicted["evictions"] = json!([]);
    ledger
        .patch(json!({"stringData": {"ledger.json": evicted.to_string()}}))
        .await;
    let_pass(&ledger, &["agentsWatchedUntil"]).await;
    gc(&world, &["--yes"]).await.success();
    assert_eq!(ledger.get().await, None);
}

#[tokio::test]
async fn without_teleport_the_ledger_stays_for_a_later_run() {
    let world = crate::world().start().await;
    let berth = world.start_berth().await;
    let cluster = world.ready_cluster("gc-offline").await;
    berth.stop().await;
    let ledger = cluster.ledger().await;
    vanish(&world, &cluster).await;

    world.teleport.go_down();
    assert_mentions(
        failure(&gc(&world, &["--yes"]).await, 1),
        &["tokens and ledgers were left out"],
    );
    assert_eq!(cluster.secret().get().await, None);
    assert!(ledger.get().await.is_some());

    world.teleport.come_up();
    gc(&world, &["--yes"]).await.success();
    assert_eq!(
        (ledger.get().await, world.teleport.tokens()),
        (None, vec![])
    );
}

#[tokio::test]
async fn a_reference_that_cannot_be_taken_out_keeps_its_object_and_no_other() {
    let world = crate::world().start().await;
    let berth = world.start_berth().await;
    let cluster = world.ready_cluster("gc-guarded").await;
    berth.stop().await;
    vanish(&world, &cluster).await;
    let _denial = world
        .api
        .inject(Match::writes().resource("helmreleases").fail(403));

    assert_mentions(
        failure(&gc(&world, &["--yes"]).await, 1),
        &["helmreleases", "403"],
    );

    assert!(cluster.agent_config().get().await.is_some());
    assert_eq!(cluster.secret().get().await, None);
}

#[tokio::test]
async fn a_tenants_deployment_and_ledger_do_not_get_others_tokens_revoked() {
    let world = crate::world().start().await;
    let victim = world.create_cluster("gc-victim").await;
    world
        .teleport
        .insert_token(token("secret-of-the-victim", "mc-gc-victim", "mc"));
    let ledger = format!("berth-tokens-{}", victim.exists().await.uid());
    let imitation = json!({
        "metadata": {"labels": {"berth.dev/role": "ledger"}},
        "stringData": {"ledger.json": json!({"version": 1, "state": "active", "tokens": []}).to_string()},
    });
    world.secret(&world.tenant, &ledger).create(imitation).await;
    gc(&world, &["--yes"]).await.success();

    let proxy = world.link.address();
    let args = format!(
        "run --namespace={} --management-cluster=other --proxy-addr={proxy}",
        world.operator
    );
    let container = json!({"name": "a", "image": "a", "args": args.split(' ').collect::<Vec<_>>()});
    let (labels, name) = (json!({"app": "a"}), &world.tenant);
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    let kind = kube::api::ApiResource::erase::<k8s_openapi::api::apps::v1::Deployment>(&());
    let deployment = json!({"spec": {"selector": {"matchLabels": labels}, "template": template}});
    world
        .object(kind, &world.tenant, name)
        .create(deployment)
        .await;
    let output = world
        .cli()
        .output(&["gc", "--yes", "--deployment", name])
        .await;

    assert_mentions(failure(&output, 2), &["claims to be the berth of"]);
    assert_eq!(world.teleport.tokens().len(), 1);
}

#[tokio::test]
async fn without_a_deployment_or_flags_the_settings_come_from_berths_objects() {
    let world = crate::world().start().await;
    let berth = world.start_berth().await;
    let kept = world.ready_cluster("gc-uninstalled").await;
    let gone = world.ready_cluster("gc-uninstalled-gone").await;
    berth.stop().await;
    vanish(&world, &gone).await;

    let launch = world
        .cli()
        .env("SSL_CERT_FILE", world.teleport.web_ca_file());
    let output = launch.output(&["gc", "--yes", "-n", &world.operator]).await;

    let proxy = format!("--proxy-addr={}", world.link.address());
    assert_mentions(failure(&output, 0), &["--management-cluster=mc", &proxy]);
    assert_eq!(gone.secret().get().await, None);
    assert!(kept.secret().get().await.is_some());
    assert_eq!(world.teleport.tokens().len(), 2);
    assert_eq!(world.teleport.tokens_of(&gone.teleport_name()), []);
}

#[tokio::test]
async fn what_an_installer_was_given_goes_with_its_cluster() {
    for installer in ["flux", "caaph"] {
        let world = crate::world().start().await;
        let berth = world
            .berth()
            .args(["--install-agent", installer])
            .start()
            .await;
        let (cluster, objects) = installed(&world, "gc-installed", installer).await;
        berth.stop().await;
        assert_eq!(gc(&world, &["--yes"]).await.success(), "");

        vanish(&world, &cluster).await;
        if installer == "caaph" {
            let manifests = &objects[0];
            assert_mentions(
                failure(&gc(&world, &["--yes"]).await, 0),
                &[&format!("{manifests} holds")],
            );
            assert_exist(&objects, true).await;
            manifests.delete().await;
        }
        gc(&world, &["--yes"]).await.success();

        assert_exist(&objects, false).await;
        assert_eq!(world.teleport.tokens(), []);
    }
}
