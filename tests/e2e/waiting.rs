//! The four kinds of waiting. What is watched is not polled as well.

use serde_json::json;
use testbed::eventually;
use testbed::proxy::Match;
use testbed::teleport::{Fault, Method};
use testbed::world::Berth;

/// Lets a pending Cluster age by `berth`'s own clock, so that any timer has had its turn.
async fn pend_for(berth: &Berth, seconds: f64) {
    const AGE: &str = "berth_oldest_pending_seconds";
    let from = berth.metrics().await.get(AGE, &[]).unwrap();
    berth.metric(AGE, &[], |age| age >= from + seconds).await;
}

/// The number of passes, once those that follow from our own writes are over.
async fn passes_at_rest(berth: &Berth) -> u64 {
    eventually("berth to come to rest", async || {
        let before = berth.passes().await;
        pend_for(berth, 1.0).await;
        (berth.passes().await == before).then_some(before)
    })
    .await
}

#[tokio::test]
async fn a_watched_wait_has_no_timer_and_one_change_makes_one_pass() {
    let world = crate::world().start().await;
    let berth = world.start_berth().await;
    // Namesakes wake each other, and other tests' Clusters are on this API server too.
    let cluster = world.cluster("undisturbed");
    cluster
        .user_values()
        .create(json!({"data": {"values": "{}"}}))
        .await;
    let cluster = cluster.create().await;
    cluster.install_agent().await;
    cluster.reason("Ready", "AgentNotJoined").await;
    let passes = passes_at_rest(&berth).await;

    cluster.patch_status(json!({"phase": "Provisioning"})).await;
    world.teleport.force_join("somebody-elses", "agent");
    pend_for(&berth, 5.0).await;
    assert_eq!(berth.passes().await, passes);

    let without_effect = json!({"data": {"values": "apps: []"}});
    cluster.user_values().patch(without_effect).await;
    eventually("a pass", async || berth.passes().await > passes).await;
    assert_eq!(passes_at_rest(&berth).await, passes + 1);
}

#[tokio::test]
async fn what_cannot_be_watched_is_looked_at_again() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    let refusal = Fault::Refuse(tonic::Code::Unavailable);
    world
        .teleport
        .inject(Method::Kubernetes, refusal, usize::MAX);
    let cluster = world.create_cluster("alpha").await;
    cluster.join().await;
    let unreachable = cluster.reason("Reachable", "ProbeFailed").await;
    assert_eq!(unreachable.condition("Ready")["status"], "True");

    world.teleport.clear_faults();

    cluster.condition("Reachable").await;
}

#[tokio::test]
async fn an_error_is_retried_ever_more_slowly_and_holds_back_no_other_stage() {
    let world = crate::world().start().await;
    let _berth = world.start_berth().await;
    let writes = || Match::writes().name("alpha-teleport-kube-agent-config");
    let outage = world.api.inject(writes().fail(500));
    let cluster = world.create_cluster("alpha").await;
    cluster.install_agent().await;

    cluster.reason("AgentConfigured", "KubernetesError").await;
    cluster.node_token().exists().await;
    let attempts = eventually("a pause of a second between attempts", async || {
        let attempts = world.api.requests(writes());
        let paused = attempts
            .windows(2)
            .any(|two| (two[1].at - two[0].at).as_secs() >= 1);
        paused.then_some(attempts)
    })
    .await;
    assert!(attempts.len() < 20, "{attempts:#?}");

    drop(outage);
    cluster.condition("AgentConfigured").await;
}

#[tokio::test]
async fn a_permanent_failure_is_said_once() {
    let world = crate::world().start().await;
    let berth = world.berth().args(["--resync", "1s"]).start().await;
    let name = "a".repeat(64);
    let cluster = world.create_cluster(&name).await;
    cluster.reason("Ready", "NameTooLong").await;
    eventually("two Events", async || cluster.events().await.len() >= 2).await;

    berth.more_passes(3).await;

    let events = cluster.events().await;
    let kinds = events.iter().map(|it| it["regarding"]["kind"].as_str());
    let mut kinds: Vec<_> = kinds.flatten().collect();
    kinds.sort_unstable();
    assert_eq!(kinds, ["Cluster", "ClusterAccess"], "{events:?}");
    for event in events {
        assert_eq!(event["type"], "Warning");
        assert_eq!(event["reason"], "NameTooLong");
    }
    let logs = berth.logs();
    let warnings = logs
        .lines()
        .filter(|line| line.contains("WARN") && line.contains(&name));
    assert_eq!(warnings.count(), 1);
}
