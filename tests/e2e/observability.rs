//! Metrics, probes, logs and a clean stop.

use chrono::DateTime;
use serde_json::Value;
use testbed::proxy::{Link, Match};

const STAGES: [&str; 5] = ["placeholder", "tokens", "agent_joined", "bot", "kubeconfig"];

#[tokio::test]
async fn metrics_follow_the_fleet_without_naming_a_cluster() {
    let world = crate::world().start().await;
    let berth = world.start_berth().await;
    let ready = world.ready_cluster("alpha").await;
    let pending = world.create_cluster("bravo").await;

    for state in ["ready", "pending"] {
        berth
            .metric("berth_clusters", &[("state", state)], |n| n == 1.0)
            .await;
    }
    berth
        .metric("berth_oldest_pending_seconds", &[], |age| age > 0.0)
        .await;
    let metrics = berth.metrics().await;
    for (histogram, label) in [
        ("berth_reconcile_duration_seconds", ("result", "waiting")),
        ("berth_fill_duration_seconds", ("source", "direct")),
        ("berth_queue_wait_seconds", ("lane", "placeholder")),
        ("berth_kube_request_duration_seconds", ("code", "201")),
        (
            "berth_teleport_request_duration_seconds",
            ("method", "GenerateUserCerts"),
        ),
    ] {
        assert!(
            metrics.count(histogram, &[label]) > 0,
            "{histogram} {label:?}"
        );
    }
    for (gauge, labels) in [
        ("berth_leader", &[][..]),
        (
            "berth_build_info",
            &[("version", env!("CARGO_PKG_VERSION"))],
        ),
        ("berth_watch_up", &[("kind", "clusters")]),
    ] {
        assert_eq!(metrics.get(gauge, labels), Some(1.0), "{gauge}");
    }
    assert!(metrics.get("process_resident_memory_bytes", &[]) > Some(0.0));
    let secret = ready.state("ready").await;
    let expiry = DateTime::parse_from_rfc3339(secret.annotation("berth.dev/expires-at").unwrap());
    assert_eq!(
        metrics.get(
            "berth_next_expiry_timestamp_seconds",
            &[("kind", "kubeconfig")]
        ),
        Some(expiry.unwrap().timestamp() as f64)
    );
    assert!(!metrics.text.contains("alpha") && !metrics.text.contains(&world.tenant));

    pending.delete().await;
    berth.metric("berth_clusters", &[], |n| n == 1.0).await;
}

#[tokio::test]
async fn each_stage_is_timed_once_and_not_again_after_a_restart() {
    let world = crate::world().start().await;
    for expected in [1, 0] {
        let berth = world.berth().args(["--resync", "1s"]).start().await;
        if expected == 1 {
            world.ready_cluster("alpha").await;
        }
        berth.more_passes(2).await;

        let metrics = berth.metrics().await;
        for stage in STAGES {
            let count = metrics.count("berth_stage_duration_seconds", &[("stage", stage)]);
            assert_eq!(count, expected, "{stage}");
        }
    }
}

#[tokio::test]
async fn readiness_waits_for_the_caches_and_not_for_teleport() {
    let world = crate::world().start().await;
    world.link.set(Link::BlackHole);
    let cold = world.api.inject(Match::any().resource("secrets").hold());
    let berth = world.berth().spawn(&["run"]);
    berth
        .metric("berth_watch_up", &[("kind", "clusters")], |up| up == 1.0)
        .await;

    assert_eq!(berth.probe("/healthz").await, 200);
    assert_eq!(berth.probe("/readyz").await, 503);

    drop(cold);
    berth.ready().await;
}

#[tokio::test]
async fn json_logs_are_one_object_to_a_line() {
    let world = crate::world().start().await;
    let berth = world.berth().args(["--log-format", "json"]).start().await;
    world.ready_cluster("alpha").await;
    berth.logged(&["alpha"]).await;
    berth.stop().await;

    for line in berth.logs().lines() {
        let entry: Value = serde_json::from_str(line).expect(line);
        assert!(
            entry["level"].is_string() && entry["timestamp"].is_string(),
            "{line}"
        );
    }
}

#[tokio::test]
async fn sigterm_stops_it_cleanly_even_while_a_request_hangs() {
    let world = crate::world().start().await;
    let berth = world.start_berth().await;
    let hung = world
        .api
        .inject(Match::writes().resource("configmaps").hang());
    world.create_cluster("alpha").await;
    testbed::eventually("a request to hang", async || hung.hits() > 0).await;

    assert!(berth.stop().await.success());

    let logs = berth.logs();
    assert!(
        !logs.contains("ERROR") && !logs.contains("panicked"),
        "{logs}"
    );
    assert!(!logs.contains('\x1b'), "colour is for terminals");
}
