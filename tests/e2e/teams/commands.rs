//! `berth revoke`, `berth wait --grant`, and `berth check` with berth's own join.

use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use kube::api::ApiResource;
use serde_json::json;
use testbed::process::Output;
use testbed::proxy::{Link, Match};
use testbed::teleport::Right;
use testbed::world::{JOIN_TOKEN, Snapshot};
use testbed::{World, eventually};

use super::{REVOKE, bootstrapped, gets_locked, granted, is_locked, joining, start};
use crate::backup::delete_for_move;
use crate::cli::{assert_mentions, check::failed, failure, register_agent};

async fn revoke(world: &World, args: &[&str]) -> Output {
    let launch = world.cli().args(args).args(["--namespace", &world.tenant]);
    launch.output(&["revoke"]).await
}

#[tokio::test]
async fn revoke_asks_first_and_proves_the_result_for_a_grant_and_a_cluster() {
    let (world, _berth) = start().await;
    let own = world.ready_cluster("prod").await.kubeconfig().await;
    let (grant, first) = granted(&world, "ci", "prod").await;
    grant.reason("Ready", "Ready").await;

    let unasked = revoke(&world, &["prod"]).await;
    assert_mentions(
        failure(&unasked, 2),
        &["2 locks", "2 kubeconfigs takes up to", "--yes"],
    );
    assert_mentions(
        failure(&revoke(&world, &["--grant=typo", "-y"]).await, 1),
        &["no KubeconfigGrant typo"],
    );
    assert_eq!(world.teleport.locks().len(), 0);

    let proofs = ["the old kubeconfig is refused", "the new kubeconfig works"];
    assert_mentions(
        &revoke(&world, &["--grant=ci", "--yes"]).await.success(),
        &proofs,
    );
    assert!(is_locked(&world, &first) && !is_locked(&world, &own));

    let second = grant.kubeconfig().await;
    grant.reason("Ready", "Ready").await;
    let report = revoke(&world, &["prod", "--yes"]).await.success();
    assert_eq!(
        proofs.map(|proof| report.matches(proof).count()),
        [2, 2],
        "{report}"
    );
    assert!(is_locked(&world, &second) && is_locked(&world, &own));
}

#[tokio::test]
async fn revoke_all_reaches_paused_ignored_and_moved_clusters_and_with_a_the_whole_fleet() {
    // `-A` would take other tests' Clusters.
    let world = bootstrapped(crate::world().private()).await;
    let _berth = joining(&world).start().await;
    let elsewhere = world.create_namespace("elsewhere").await;
    let far = world.cluster_in(&elsewhere, "far").create().await;
    far.join().await;
    far.condition("Reachable").await;
    let far = far.kubeconfig().await;
    let mut kubeconfigs = Vec::new();
    for name in ["paused", "ignored", "moved"] {
        kubeconfigs.push(world.ready_cluster(name).await.kubeconfig().await);
    }
    world.cluster("paused").set_paused(true).await;
    world
        .cluster("ignored")
        .label("berth.dev/ignore", Some("true"))
        .await;
    delete_for_move(&world.cluster("moved")).await;
    for name in ["ignored", "moved"] {
        world.cluster(name).secret().gone().await;
    }

    revoke(&world, &["--all", "--yes"]).await.success();
    assert!(
        kubeconfigs
            .iter()
            .all(|kubeconfig| is_locked(&world, kubeconfig))
    );
    assert!(!is_locked(&world, &far));

    world
        .cli()
        .output(&["revoke", "--all", "-A", "--yes"])
        .await
        .success();
    assert!(is_locked(&world, &far));
}

#[tokio::test]
async fn revoke_never_reports_success_for_what_still_works() {
    let world = bootstrapped(crate::world()).await;
    let berth = world.start_berth().await;
    let cluster = world.ready_cluster("prod").await;
    let command = "tctl lock --user=bot-berth\n";
    let tokens = world.teleport.tokens();
    let unasked = revoke(&world, &["prod"]).await;
    assert_mentions(failure(&unasked, 2), &["cannot lock", command, "0 locks"]);
    assert_eq!(world.teleport.tokens(), tokens);

    let refusal = revoke(&world, &["prod", "--yes"]).await;
    assert_mentions(failure(&refusal, 4), &["tbot", "--join-token"]);
    assert!(refusal.stderr.ends_with(command), "{refusal:?}");

    berth.stop().await;
    let from_tbot = cluster.kubeconfig().await;
    let _berth = joining(&world).start().await;
    super::replacement(&cluster.secret(), &from_tbot).await;
    let refusal = revoke(&world, &["prod", "--yes"]).await;
    assert_mentions(
        failure(&refusal, 4),
        &["cannot lock", "came from tbot", "works until 20"],
    );

    let (grant, kubeconfig) = granted(&world, "ci", "prod").await;
    world.link.set(Link::Refuse);
    let late = revoke(&world, &["--grant=ci", "--yes", "--timeout=1s"]).await;
    assert_mentions(failure(&late, 3), &["the request stands"]);
    grant.reason("Revoked", "TeleportUnreachable").await;
    world.link.set(Link::Up);
    gets_locked(&world, &kubeconfig).await;
}

#[tokio::test]
async fn every_command_works_with_a_name_that_has_a_suffix() {
    let world = crate::world().defaults().start().await;
    let _berth = world.start_berth().await;
    let cluster = world.ready_cluster("prod").await;
    let name = cluster.enrolled_name().await;
    let berth = async |line: &[&str]| {
        let launch = world.cli().args(["-n", &world.tenant]);
        launch.output(line).await.success()
    };

    let first = berth(&["wait", "prod", "--print"]).await;
    assert_eq!(berth(&["kubeconfig", "prod"]).await, first);
    assert_mentions(&berth(&["status", "prod"]).await, &[&name]);
    berth(&["renew", "prod"]).await;
    let report = world.berth().output(&["check"]).await.success();
    assert_mentions(&report, &[&format!("{name}, and opened it")]);

    // The first kubeconfig is no longer published, but it still works.
    let revoked = revoke(&world, &["prod", "--yes"]).await;
    assert_mentions(failure(&revoked, 0), &["2 locks"]);
    assert!(is_locked(&world, &first));

    let launch = world
        .cli()
        .env("SSL_CERT_FILE", world.teleport.web_ca_file());
    let collected = launch.output(&["gc", "-n", &world.operator]).await;
    assert_mentions(
        &collected.stderr,
        &["objects show --management-cluster=mc "],
    );
}

#[tokio::test]
async fn revoke_ends_when_the_cluster_is_deleted_meanwhile_and_the_locks_exist() {
    let world = bootstrapped(crate::world()).await;
    let berth = joining(&world).start().await;
    let cluster = world.ready_cluster("prod").await;
    let own = cluster.kubeconfig().await;
    let (_grant, of_grant) = granted(&world, "ci", "prod").await;
    berth.stop().await;

    let revoking = world
        .cli()
        .spawn(&["revoke", "prod", "--yes", "-n", &world.tenant]);
    let is_asked = |now: &Snapshot| now.annotation(REVOKE).is_some();
    cluster.until("is to be revoked", is_asked).await;
    cluster.delete().await;
    let _berth = joining(&world).start().await;

    assert_mentions(
        &revoking.output().await.success(),
        &[
            "is revoked",
            "the old kubeconfig is refused",
            "no new kubeconfig",
        ],
    );
    assert!(is_locked(&world, &own) && is_locked(&world, &of_grant));
}

#[tokio::test]
async fn revoke_fails_at_once_when_berth_does_not_know_what_it_issued() {
    let (world, berth) = start().await;
    let cluster = world.ready_cluster("prod").await;
    let (grant, _) = granted(&world, "ci", "prod").await;
    berth.stop().await;
    let unknown = json!({"conditions": [{
        "type": "Revoked", "status": "False", "reason": "HistoryUnknown",
        "message": "The record was lost.", "lastTransitionTime": "2027-01-01T00:00:00Z",
    }]});
    cluster.access().patch_status(unknown.clone()).await;
    grant.patch_status(unknown).await;

    for subject in ["prod", "--grant=ci"] {
        let output = revoke(&world, &[subject, "--yes"]).await;
        assert_mentions(
            failure(&output, 4),
            &["HistoryUnknown: The record was lost."],
        );
    }
}

#[tokio::test]
async fn revoke_promises_no_lock_to_someone_who_may_not_read_the_ledgers() {
    let world = crate::world().start().await;
    let _berth = world.berth().endpoint(world.plane.admin()).start().await;
    world.ready_cluster("prod").await;
    let _denied = world.api.inject(Match::any().resource("secrets").fail(403));

    let output = revoke(&world, &["prod", "--yes"]).await;

    assert_mentions(
        failure(&output, 4),
        &[
            "unless berth's identity comes from tbot",
            "tctl lock --user=bot-",
        ],
    );
}

#[tokio::test]
async fn a_job_waits_for_its_grant_with_rights_to_that_grant_and_its_secret_alone() {
    let (world, _berth) = start().await;
    let rbac = "rbac.authorization.k8s.io";
    let only = |group: &str, resource: &str| {
        json!({
            "apiGroups": [group], "resources": [resource], "resourceNames": ["ci"],
            "verbs": ["get", "list", "watch"],
        })
    };
    let rules = json!({"rules": [only("", "secrets"), only("berth.dev", "kubeconfiggrants")]});
    let binding = json!({
        "roleRef": {"apiGroup": rbac, "kind": "Role", "name": "job"},
        "subjects": [{"kind": "ServiceAccount", "name": "job"}],
    });
    for (kind, body) in [
        (ApiResource::erase::<ServiceAccount>(&()), json!({})),
        (ApiResource::erase::<Role>(&()), rules),
        (ApiResource::erase::<RoleBinding>(&()), binding),
    ] {
        world.object(kind, &world.tenant, "job").create(body).await;
    }
    let token = world.plane.service_account_token(&world.tenant, "job");
    let endpoint = world.plane.admin().with_token(&token.await.unwrap());
    let job = |line: &[&str]| {
        let launch = world.cli().endpoint(endpoint.clone());
        launch.args(["-n", &world.tenant]).spawn(line)
    };
    eventually("the Role to take effect", async || {
        let look = job(&["wait", "--grant=ci", "--timeout=0"]);
        look.output().await.status.code() == Some(3)
    })
    .await;

    let waiting = job(&["wait", "--grant=ci", "--print"]);
    waiting.logged(&["the grant to be created"]).await;
    let grant = world.grant("ci").ask("prod", "viewer").await;
    waiting.logged(&["ClusterMissing"]).await;
    world.ready_cluster("prod").await;

    let printed = waiting.output().await.success();
    assert_eq!(printed, grant.kubeconfig().await);
    assert_eq!(
        job(&["kubeconfig", "--grant=ci"]).output().await.success(),
        printed
    );
    assert_mentions(
        failure(&job(&["wait", "--grant=other"]).output().await, 1),
        &["403"],
    );
}

#[tokio::test]
async fn check_tries_the_join_the_lock_and_each_level() {
    let world = bootstrapped(crate::world()).await;
    register_agent(&world, "mc-a");
    let check = async || failed(&joining(&world).output(&["check", "-ojson"]).await);
    assert_eq!(check().await, [""; 0]);

    let broken = world.teleport.configure(|settings| {
        settings
            .roles
            .get_mut(JOIN_TOKEN)
            .unwrap()
            .retain(|right| *right != Right::CreateLocks);
        settings.bot_tokens.remove(&format!("{JOIN_TOKEN}-viewer"));
        settings
            .roles
            .get_mut(&format!("{JOIN_TOKEN}-default"))
            .unwrap()
            .retain(|right| *right != Right::EnterClusters);
    });
    broken.unwrap();
    assert_eq!(check().await, ["lock", "evict", "level", "level"]);

    world
        .teleport
        .configure(|settings| settings.bot_tokens.clear())
        .unwrap();
    assert_eq!(check().await, ["join"]);
}
