//! A grant's Secret, from placeholder to expiry.

use chrono::{TimeDelta, Utc};
use serde_json::json;
use testbed::agent::REPLICAS;
use testbed::proxy::{Link, Match};
use testbed::teleport::Method;
use testbed::world::{Snapshot, viewer_binding};

use super::{REVOKE, gets_locked, granted, replacement, start};
use crate::enrolment::{assert_opens, claims, message};

#[tokio::test]
async fn the_secret_is_a_placeholder_before_its_cluster_exists_and_is_filled_in_one_write() {
    let world = crate::world().start().await;
    world.open_levels(&world.tenant, &["default"]).await;
    let berth = world.start_berth().await;
    world.link.set(Link::Refuse);
    let grant = world.grant("ci");
    let record = grant.secret.record().await;
    let created = grant.create(json!({"spec": {"clusterName": "prod"}})).await;

    let placeholder = grant.state("pending").await;
    assert_eq!(
        placeholder["metadata"]["ownerReferences"][0]["uid"],
        created.uid()
    );
    grant.reason("Ready", "ClusterMissing").await;

    world.link.set(Link::Up);
    world.ready_cluster("prod").await;
    let kubeconfig = grant.kubeconfig().await;
    assert_eq!(claims(&kubeconfig).pin.unwrap(), "mc-prod");
    assert_opens(&world, &kubeconfig).await;
    let status = &grant.reason("Ready", "Ready").await["status"];
    assert!(status["kubeconfigExpiresAt"].is_string(), "{status}");
    for revision in record.all().await.iter().flatten() {
        assert_eq!(
            revision.kubeconfig().is_some(),
            revision.state() == Some("ready")
        );
    }
    for stage in ["grant_placeholder", "grant_kubeconfig"] {
        let timings = "berth_stage_duration_seconds_count";
        berth
            .metric(timings, &[("stage", stage)], |count| count == 1.0)
            .await;
    }
    let table = world
        .kubectl(&["get", "kubeconfiggrants", "-n", &world.tenant])
        .await
        .success();
    let row = Vec::from_iter(table.lines().nth(1).unwrap().split_whitespace());
    assert_eq!(row[..5], ["ci", "prod", "default", "True", "Ready"]);
}

#[tokio::test]
async fn the_secret_has_the_name_key_labels_and_lifetime_asked_for_and_is_repaired() {
    let (world, _berth) = start().await;
    world.ready_cluster("prod").await;
    let template = json!({"name": "access", "key": "value", "labels": {"team": "no"}});
    let spec = json!({"clusterName": "prod", "ttl": "15m", "secret": template});
    world.grant("ci").create(json!({"spec": spec})).await;
    let secret = world.secret(&world.tenant, "access");
    let filled = secret
        .until("is ready", |now| now.state() == Some("ready"))
        .await;
    let kubeconfig = filled.data("value").unwrap();
    assert_eq!(
        (filled.label("team"), filled.kubeconfig()),
        (Some("no"), None)
    );
    assert!(claims(&kubeconfig).expires <= Utc::now() + TimeDelta::minutes(15));

    let is_whole = |now: &Snapshot| {
        now.data("value").as_ref() == Some(&kubeconfig) && now.label("team") == Some("no")
    };
    for damage in [
        json!({"stringData": {"value": "junk"}}),
        json!({"metadata": {"labels": {"team": null}}}),
        json!({"metadata": {"labels": {"berth.dev/role": null}}}),
    ] {
        let damaged = secret.patch(damage).await;
        secret
            .until("is repaired", |now| *now != damaged && is_whole(now))
            .await;
    }
    secret.delete().await;
    secret
        .until("is back", |now| now.uid() != filled.uid() && is_whole(now))
        .await;

    let relabel = json!({"spec": {"secret": {"labels": {"team": null, "tier": "1"}}}});
    world.grant("ci").patch(relabel).await;
    secret
        .until("is relabelled", |now| {
            (now.label("team"), now.label("tier")) == (None, Some("1"))
        })
        .await;
}

#[tokio::test]
async fn a_kubeconfig_is_renewed_and_expires_when_it_cannot_be() {
    let (world, _berth) = start().await;
    world.ready_cluster("prod").await;
    let brief = TimeDelta::seconds(6);
    world.teleport.configure(|it| it.max_ttl = brief).unwrap();
    let (grant, first) = granted(&world, "ci", "prod").await;
    let second = replacement(&grant.secret, &first).await;
    assert_ne!(claims(&first).instance, claims(&second).instance);

    world.link.set(Link::Refuse);
    assert_eq!(grant.state("expired").await.kubeconfig(), None);
    grant.reason("Ready", "TeleportUnreachable").await;
    world.link.set(Link::Up);
    grant.state("ready").await;
    assert_eq!(world.teleport.locks().len(), 0);
}

#[tokio::test]
async fn a_level_needs_its_label_and_a_viewer_can_list_but_not_delete() {
    let (world, _berth) = start().await;
    world.bind_viewers(viewer_binding()).await;
    let (namespace, label) = (world.namespace(&world.tenant), "level.berth.dev/viewer");
    namespace.label(label, Some("false")).await;
    let cluster = world.ready_cluster("prod").await;
    let grant = world.grant("ci").ask("prod", "viewer").await;
    grant.state("failed").await;
    assert!(message(&grant.reason("Ready", "LevelClosed").await, "Ready").contains(label));

    namespace.label(label, Some("true")).await;
    let kubeconfig = grant.kubeconfig().await;
    let run = async |args: &[&str]| {
        world
            .kubectl_as(&kubeconfig, &[args, &["-n", &world.tenant]].concat())
            .await
    };
    let config = cluster.agent_config().name;
    assert!(
        run(&["get", "configmaps"])
            .await
            .success()
            .contains(&config)
    );
    for refused in [&["delete", "configmap", &config][..], &["get", "secrets"]] {
        let output = run(refused).await;
        assert!(output.stderr.contains("Forbidden"), "{output:?}");
    }

    cluster.set_paused(true).await;
    namespace.label(label, None).await;
    assert_eq!(grant.state("failed").await.kubeconfig(), None);
    gets_locked(&world, &kubeconfig).await;

    world.open_levels(&world.tenant, &["root"]).await;
    let unknown = world.grant("root").ask("prod", "root").await;
    unknown.reason("Ready", "LevelUnavailable").await;
}

#[tokio::test]
async fn with_the_source_tbot_a_grant_is_a_copy_that_cannot_be_revoked_alone() {
    let world = crate::world().tbot_source().start().await;
    world.open_levels(&world.tenant, &["default"]).await;
    let (tbot, _berth) = (world.start_tbot().await, world.start_berth().await);
    let cluster = world.ready_cluster("prod").await;
    let (grant, first) = granted(&world, "ci", "prod").await;
    assert!(first == cluster.kubeconfig().await, "it is no copy");
    tbot.renew();
    assert_opens(&world, &replacement(&grant.secret, &first).await).await;

    for (object, status) in [(&*grant, &*grant), (&*cluster, &cluster.access())] {
        object.annotate(REVOKE, Some("1")).await;
        let says_so = |now: &Snapshot| now["status"].to_string().contains("RevocationUnsupported");
        let status = status.until("says that it cannot", says_so).await;
        assert_eq!(status["status"]["observedRevoke"], json!(null));
    }

    let timed = world.grant("timed");
    timed
        .create(json!({"spec": {"clusterName": "prod", "ttl": "1h"}}))
        .await;
    assert!(message(&timed.reason("Ready", "GrantInvalid").await, "Ready").contains("spec.ttl"));
    timed.state("failed").await;
}

#[tokio::test]
async fn the_api_server_refuses_a_grant_that_is_not_valid() {
    let world = crate::world().start().await;
    world.grant("old").ask("prod", "default").await;
    let labelled = |key: &str| json!({"secret": {"labels": {key: "cluster"}}});
    for (name, mut spec, cause) in [
        (
            "new",
            json!({"clusterName": "org/prod"}),
            "spec.clusterName",
        ),
        ("new", json!({"level": "Viewer!"}), "spec.level"),
        ("new", json!({"ttl": "9m"}), "10m or more"),
        ("new", json!({"ttl": "soon"}), "spec.ttl"),
        ("new", json!({"secret": {"key": "../x"}}), "spec.secret.key"),
        (
            "new",
            labelled("argocd.argoproj.io/secret-type"),
            "not allowed",
        ),
        ("new", labelled("berth.dev/role"), "not allowed"),
        ("old", json!({"clusterName": "other"}), "cannot be changed"),
        (
            "old",
            json!({"secret": {"name": "other"}}),
            "cannot be changed",
        ),
    ] {
        spec.as_object_mut()
            .unwrap()
            .entry("clusterName")
            .or_insert("prod".into());
        let grant = json!({
            "apiVersion": "berth.dev/v1alpha1", "kind": "KubeconfigGrant",
            "metadata": {"name": name, "namespace": world.tenant}, "spec": spec,
        });
        let params = kube::api::PatchParams::apply("test").force();
        let kind = testbed::world::kubeconfig_grant();
        let api = kube::Api::<kube::api::DynamicObject>::namespaced_with(
            world.client.clone(),
            &world.tenant,
            &kind,
        );
        let refusal = api
            .patch(name, &params, &kube::api::Patch::Apply(&grant))
            .await
            .unwrap_err();
        assert!(refusal.to_string().contains(cause), "{spec}: {refusal}");
    }
}

#[tokio::test]
async fn a_grant_takes_no_secret_that_is_anothers() {
    let (world, _berth) = start().await;
    let cluster = world.ready_cluster("prod").await;
    let (first, _) = granted(&world, "first", "prod").await;
    first.reason("Ready", "Ready").await;
    let theirs = world.secret(&world.tenant, "database");
    theirs
        .create(json!({"stringData": {"password": "theirs"}}))
        .await;
    let mark = world.api.mark();

    let token = cluster.node_token().name;
    for (secret, reason) in [
        ("database", "ObjectConflict"),
        ("first", "ObjectConflict"),
        (&token, "GrantInvalid"),
        ("prod-kubeconfig", "GrantInvalid"),
    ] {
        let grant = world.grant(&format!("wants-{secret}"));
        grant
            .create(json!({"spec": {"clusterName": "prod", "secret": {"name": secret}}}))
            .await;
        grant.reason("Ready", reason).await;
        grant.delete().await;
    }
    world.sentinel().await;
    let written = Match::writes()
        .resource("secrets")
        .when(|it| it.status.is_none_or(|status| status < 300) && !it.name.contains("sentinel"));
    let written = world
        .api
        .requests_since(mark, written.namespace(&world.tenant));
    assert!(written.is_empty(), "{written:#?}");
}

#[tokio::test]
async fn a_cluster_named_after_someone_elses_agent_gives_a_tenant_nothing() {
    let (world, _berth) = start().await;
    let cluster = world.create_cluster("theirs").await;
    cluster.condition("TokensReady").await;
    world.teleport.force_join("mc-theirs", REPLICAS[0]);
    cluster.kubeconfig().await;
    let grant = world.grant("ci").ask("theirs", "default").await;
    grant.reason("Ready", "AgentUnverified").await;
    assert_eq!(grant.state("pending").await.kubeconfig(), None);

    cluster.join().await;
    grant.kubeconfig().await;
}

#[tokio::test]
async fn a_namespace_past_its_limits_holds_no_other_back_and_can_still_revoke() {
    let world = super::bootstrapped(crate::world()).await;
    let limits = ["--max-grants=3", "--max-grant-joins=2"];
    let _berth = super::joining(&world).args(limits).start().await;
    world.ready_cluster("prod").await;
    let (first, kubeconfig) = granted(&world, "a", "prod").await;
    granted(&world, "b", "prod").await;
    for (name, reason) in [("c", "LimitReached"), ("d", "TooManyGrants")] {
        let grant = world.grant(name).ask("prod", "default").await;
        grant.reason("Ready", reason).await;
    }

    let minted = world.teleport.calls_of(Method::GenerateUserCerts).len();
    first.annotate(REVOKE, Some("1")).await;
    gets_locked(&world, &kubeconfig).await;
    first.reason("Ready", "LimitReached").await;
    assert_eq!(first.state("expired").await.kubeconfig(), None);
    assert_eq!(
        world.teleport.calls_of(Method::GenerateUserCerts).len(),
        minted
    );

    let other = world.create_namespace("other").await;
    world.open_levels(&other, &["default"]).await;
    world
        .cluster_in(&other, "stage")
        .create()
        .await
        .join()
        .await;
    world
        .grant_in(&other, "a")
        .ask("stage", "default")
        .await
        .kubeconfig()
        .await;
}

#[tokio::test]
async fn a_secret_of_the_format_files_is_filled_repaired_and_emptied_whole() {
    let (world, berth) = start().await;
    let cluster = world.ready_cluster("prod").await;
    let grant = world.grant("pod");
    let spec = json!({"clusterName": "prod", "secret": {"format": "files"}});
    grant.create(json!({"spec": spec})).await;
    let filled = grant.state("ready").await;
    let keys = Vec::from_iter(filled["data"].as_object().unwrap().keys());
    assert_eq!(keys, ["ca.crt", "kubeconfig.yaml", "tls.crt", "tls.key"]);
    assert_eq!(
        filled.yaml("kubeconfig.yaml")["users"][0]["user"]["client-key"],
        "tls.key"
    );

    let secret = world.secret(&world.tenant, "pod");
    secret.patch(json!({"data": {"tls.crt": null}})).await;
    secret
        .until("is whole again", |now| now["data"] == filled["data"])
        .await;

    let uid = cluster.exists().await.uid().to_owned();
    berth
        .logged(&["issued a kubeconfig", "pod", "instance", "expires", &uid])
        .await;
    berth.logged(&["made a join token", &uid]).await;

    let label = "level.berth.dev/default";
    world.namespace(&world.tenant).label(label, None).await;
    assert!(grant.state("failed").await["data"].is_null());
    berth.logged(&["locked a kubeconfig", &uid]).await;
}
