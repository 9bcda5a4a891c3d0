//! A Cluster that is Ready, and of no use or about to be, says so wherever someone would look.

use chrono::{TimeDelta, Utc};
use testbed::proxy::Match;
use testbed::teleport::{Fault, IdentitySpec, Method, Record};
use testbed::world::{Cluster, Snapshot};
use testbed::{World, eventually};
use tonic::Code;

use crate::enrolment::{assert_opens, joined, next_kubeconfig};

const NAMED: &str = "berth_cluster_unhealthy_since_timestamp_seconds";

pub async fn has_health(cluster: &Cluster<'_>, reason: &str) -> Snapshot {
    let holds = |now: &Snapshot| now.condition("Healthy")["reason"] == reason;
    let what = format!("has the health {reason}");
    cluster.access().until(&what, holds).await
}

async fn is_described(world: &World, cluster: &Cluster<'_>, reason: &str) {
    let describe = ["describe", "cluster", &cluster.name, "-n", &world.tenant];
    eventually("an Event on the Cluster", async || {
        world.kubectl(&describe).await.success().contains(reason)
    })
    .await;
}

#[tokio::test]
async fn the_heartbeats_of_replicas_that_differ_put_off_no_probe() {
    let world = crate::world().start().await;
    let _berth = world.berth().args(["--probe-interval=2s"]).start().await;
    let cluster = world.ready_cluster("prod").await;
    let upgraded = Record::default()
        .labelled("berth.dev/cluster-uid", cluster.exists().await.uid())
        .labelled("berth.dev/change", "7");
    world
        .teleport
        .register(&cluster.teleport_name(), "upgraded", upgraded);

    let probes = || world.teleport.calls_of(Method::Kubernetes).len();
    let before = probes();
    eventually("two more probes", async || {
        world.teleport.heartbeat();
        probes() >= before + 2
    })
    .await;
}

#[tokio::test]
async fn a_lost_agent_and_a_failing_probe_are_told_apart_everywhere() {
    let world = crate::world().start().await;
    let berth = world.berth().args(["--probe-interval=1s"]).start().await;
    let (lost, failing) = (
        world.ready_cluster("lost").await,
        world.ready_cluster("failing").await,
    );
    has_health(&lost, "Healthy").await;

    lost.join().await.leave(&world.teleport);
    let broken = Fault::Refuse(Code::Unavailable);
    world
        .teleport
        .inject(Method::Kubernetes, broken, usize::MAX);

    for (cluster, reason) in [(&lost, "AgentLost"), (&failing, "ProbeFailed")] {
        let access = has_health(cluster, reason).await;
        assert_eq!(access.condition("Ready")["status"], "True");
        let get = ["get", "clusteraccess", &cluster.name, "-n", &world.tenant];
        assert!(world.kubectl(&get).await.success().contains(reason));
        is_described(&world, cluster, reason).await;
        let labels = [
            ("cluster_namespace", &*world.tenant),
            ("cluster_name", &cluster.name),
            ("reason", reason),
        ];
        berth.metric(NAMED, &labels, |since| since > 0.0).await;
    }

    world.teleport.clear_faults();
    lost.join().await;
    berth
        .metric("berth_cluster_health", &[("reason", "Healthy")], |count| {
            count == 2.0
        })
        .await;
    assert!(!berth.metrics().await.text.contains(NAMED));
}

#[tokio::test]
async fn a_cluster_that_is_stuck_before_its_first_kubeconfig_has_an_event() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;

    let cluster = world.create_cluster("alpha").await;

    is_described(&world, &cluster, "AgentReleaseMissing").await;
}

#[tokio::test]
async fn a_denied_watch_or_list_is_named_although_the_kubeconfig_still_works() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    let cluster = world.ready_cluster("alpha").await;

    for method in [Method::WatchEvents, Method::ListResources] {
        let denied = Fault::Refuse(Code::PermissionDenied);
        world.teleport.inject(method, denied, usize::MAX);
        world.teleport.cut_streams();
        cluster.reason("BotReady", "TeleportDenied").await;
        has_health(&cluster, "TeleportDenied").await;

        world.teleport.clear_faults();
        has_health(&cluster, "Healthy").await;
    }
}

#[tokio::test]
async fn a_renewal_that_waits_for_teleport_says_so() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    let cluster = world.ready_cluster("alpha").await;

    world.teleport.go_down();
    cluster.annotate("berth.dev/renew", Some("now")).await;

    has_health(&cluster, "TeleportUnreachable").await;
    world.teleport.come_up();
    has_health(&cluster, "Healthy").await;
}

#[tokio::test]
async fn the_expiry_series_outlast_the_expiry_and_a_restart() {
    let world = crate::world().start().await;
    let berth = world.start_berth().await;
    let cluster = world.ready_cluster("alpha").await;
    let brief = IdentitySpec {
        lifetime: TimeDelta::seconds(5),
        ..Default::default()
    };
    world.issue_identity(&brief).await;
    // Asked for again until the brief identity is the one that asks.
    eventually("a kubeconfig as brief", async || {
        let now = Utc::now().to_rfc3339();
        cluster.annotate("berth.dev/renew", Some(&now)).await;
        let secret = cluster.secret().exists().await;
        let expiry = secret.annotation("berth.dev/expires-at").map(str::to_owned);
        expiry < Some((Utc::now() + TimeDelta::minutes(1)).to_rfc3339())
    })
    .await;
    cluster.reason("KubeconfigReady", "KubeconfigExpired").await;
    berth.stop().await;

    let berth = world.start_berth().await;

    let now = Utc::now().timestamp() as f64 + 1.0;
    for kind in ["identity", "kubeconfig"] {
        let name = "berth_next_expiry_timestamp_seconds";
        berth.metric(name, &[("kind", kind)], |at| at < now).await;
    }
}

#[tokio::test]
async fn a_new_user_ca_renews_every_kubeconfig_once() {
    let world = crate::world().start().await;
    let berth = world.start_berth().await;
    let old = world.ready_cluster("old").await;
    let before = old.kubeconfig().await;

    world.teleport.start_user_ca_rotation().unwrap();
    // Its certificate is from the new CA, and so ahead of berth's identity.
    let early = joined(&world, "early").await;
    has_health(&early, "Healthy").await;
    berth.stop().await;
    world.issue_identity(&IdentitySpec::default()).await;
    let _berth = world.start_berth().await;

    let after = next_kubeconfig(&old, &before).await;
    world.sentinel().await;
    assert_eq!(world.teleport.calls_of(Method::GenerateUserCerts).len(), 3);
    world.teleport.finish_ca_rotation().unwrap();
    assert_opens(&world, &after).await;
}

#[tokio::test]
async fn an_event_that_cannot_be_written_is_counted() {
    let world = crate::world().start().await;
    let _refusal = world
        .api
        .inject(Match::writes().resource("events").fail(403));
    let berth = world.start_berth().await;

    world.create_cluster("alpha").await;

    let refused = [("cause", "refused")];
    berth
        .metric("berth_events_dropped_total", &refused, |count| count > 0.0)
        .await;
}

#[tokio::test]
async fn an_outage_of_teleport_shows_on_every_cluster_and_names_none_in_the_metrics() {
    let world = crate::world().start().await;
    let berth = world.start_berth().await;
    let mut clusters = Vec::new();
    for name in ["a", "b", "c", "d", "e"] {
        let cluster = world.ready_cluster(name).await;
        has_health(&cluster, "Healthy").await;
        clusters.push(cluster);
    }

    world.teleport.go_down();
    for cluster in &clusters {
        has_health(cluster, "TeleportUnreachable").await;
    }
    assert_eq!(berth.metrics().await.get(NAMED, &[]), None);

    world.teleport.come_up();
    for cluster in &clusters {
        has_health(cluster, "Healthy").await;
    }
}

#[tokio::test]
async fn the_wide_table_says_why_a_cluster_is_unhealthy() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    let cluster = world.ready_cluster("lost").await;
    cluster.join().await.leave(&world.teleport);
    has_health(&cluster, "AgentLost").await;

    let wide = ["get", "clusteraccess", "-owide", "-n", &world.tenant];
    let table = world.kubectl(&wide).await;
    assert!(
        table
            .success()
            .contains("Teleport no longer lists an agent")
    );
}

#[tokio::test]
async fn the_log_follows_a_release_its_token_and_its_agent_by_the_clusters_uid() {
    let world = crate::world().start().await;
    let berth = world.berth().args(["--install-agent=flux"]).start().await;
    let cluster = world.create_cluster("logged").await;
    let uid = cluster.exists().await.uid().to_owned();
    cluster.boot().await;
    berth.logged(&["made the agent's release", &uid]).await;
    cluster.join().await;
    cluster.kubeconfig().await;

    cluster.delete().await;

    berth.logged(&["revoked a join token", &uid]).await;
    berth.logged(&["evicted the agent", &uid]).await;
}
