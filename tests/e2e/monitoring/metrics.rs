//! The metrics that berth serves are the ones that the manual lists.

use std::collections::{BTreeMap, BTreeSet};

use testbed::proxy::Match;

use super::MANUAL;
use crate::world;

/// The type and the label names of each metric.
type Families<'a> = BTreeMap<&'a str, (&'a str, BTreeSet<&'a str>)>;

fn documented() -> Families<'static> {
    let rows = MANUAL.lines().filter(|line| line.starts_with("| `berth_"));
    rows.map(|row| {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        let labels = cells[3].split('`').skip(1).step_by(2);
        (cells[1].trim_matches('`'), (cells[2], labels.collect()))
    })
    .collect()
}

fn served(scrape: &str) -> Families<'_> {
    let families = scrape
        .split("# TYPE ")
        .filter(|text| text.starts_with("berth_"));
    families
        .map(|family| {
            let (heading, samples) = family.split_once('\n').unwrap();
            let (name, kind) = heading.split_once(' ').unwrap();
            let labels = samples
                .split(['{', ','])
                .filter_map(|pair| Some(pair.split_once("=\"")?.0))
                .filter(|label| *label != "le");
            (name, (kind, labels.collect()))
        })
        .collect()
}

#[tokio::test]
async fn the_manual_lists_every_metric_with_its_type_and_labels() {
    let world = world().start().await;
    let berth = world.start_berth().await;
    let cluster = world.ready_cluster("a").await;
    world
        .grant("ci")
        .ask("a", "default")
        .await
        .reason("Ready", "LevelClosed")
        .await;
    world.ready_cluster("b").await;
    cluster.join().await.leave(&world.teleport);
    let unhealthy = "berth_cluster_unhealthy_since_timestamp_seconds";
    berth.metric(unhealthy, &[], |since| since > 0.0).await;
    world.api.cut_watches(Match::any().resource("secrets"));
    berth
        .metric("berth_watch_restarts_total", &[], |count| count > 0.0)
        .await;
    berth
        .metric("berth_clusters", &[("state", "ready")], |count| {
            count == 2.0
        })
        .await;

    // It has a series only during a rollout, whose own test asks for it.
    let mut documented = documented();
    assert!(documented.remove("berth_agent_stuck").is_some());
    assert_eq!(served(&berth.metrics().await.text), documented);
}

/// `rate` cannot see the first observation of a series that is born with it.
#[tokio::test]
async fn the_timings_of_rare_events_start_at_zero() {
    let world = world().start().await;
    let metrics = world.start_berth().await.metrics().await;
    for stage in ["placeholder", "tokens", "agent_joined", "bot", "kubeconfig"] {
        let count = metrics.get("berth_stage_duration_seconds_count", &[("stage", stage)]);
        assert_eq!(count, Some(0.0), "{stage}");
    }
    let fills = metrics.get("berth_fill_duration_seconds_count", &[("source", "direct")]);
    assert_eq!(fills, Some(0.0));
}
