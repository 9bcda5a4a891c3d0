//! A real Prometheus scrapes a real run, and answers the dashboard's and the alerts' queries.

use std::net::SocketAddr;

use serde_json::{Value, json};
use testbed::process::{Process, Scratch};
use testbed::teleport::{Fault, Method, Record};
use testbed::{Tool, World, eventually, net};

use super::{dashboard, items, rules};
use crate::world;

struct Prometheus {
    address: SocketAddr,
    _process: Process,
    _directory: Scratch,
}

impl Prometheus {
    async fn scraping(target: SocketAddr) -> Self {
        let (directory, address) = (Scratch::new().unwrap(), net::free_address().unwrap());
        let job = json!({
            "job_name": "berth",
            "scrape_interval": "1s",
            "static_configs": [{"targets": [target]}],
        });
        let config = json!({"scrape_configs": [job]}).to_string();
        directory.write("prometheus.yml", config).unwrap();
        let mut command = Tool::Prometheus.command().await.unwrap();
        command
            .current_dir(directory.path())
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
            .arg(format!("--web.listen-address={address}"));
        Self {
            address,
            _process: Process::spawn(&mut command).unwrap(),
            _directory: directory,
        }
    }

    /// Waits until the query gives a number. NaN, which Grafana does not draw, is none.
    async fn has_data(&self, query: &str) {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let path = format!("/api/v1/query?query={encoded}");
        eventually(&format!("data for {query}"), async || {
            let (_, body) = net::get(self.address, &path)
                .await
                .map_err(|error| error.to_string())?;
            let reply: Value = serde_json::from_str(&body).unwrap_or_default();
            assert_ne!(reply["errorType"], "bad_data", "{query}: {body}");
            let drawn = items(&reply["data"]["result"]).any(|series| series["value"][1] != "NaN");
            drawn.then_some(()).ok_or(body)
        })
        .await;
    }
}

/// Each `berth_…` or `berth_…{…}` in an expression.
fn selectors(expression: &str) -> impl Iterator<Item = &str> {
    expression.match_indices("berth_").map(|(start, _)| {
        let rest = &expression[start..];
        let after_name = rest.trim_start_matches(|c: char| c.is_ascii_lowercase() || c == '_');
        let labels = if after_name.starts_with('{') {
            after_name.find('}').unwrap() + 1
        } else {
            0
        };
        &rest[..rest.len() - after_name.len() + labels]
    })
}

async fn expire_a_grant(world: &World) {
    let (cluster, grant) = (world.create_cluster("lost").await, world.grant("lost"));
    let agent = cluster.join().await;
    cluster.kubeconfig().await;
    world
        .teleport
        .configure(|it| it.max_ttl = chrono::TimeDelta::seconds(3))
        .unwrap();
    grant
        .clone()
        .ask("lost", "default")
        .await
        .kubeconfig()
        .await;
    agent.leave(&world.teleport);
    grant.state("expired").await;
}

#[tokio::test]
async fn every_panel_and_every_alert_finds_data_in_a_real_run() {
    let world = world().start().await;
    let berth = world.start_berth().await;
    let prometheus = Prometheus::scraping(berth.address("metrics").await).await;

    // A fleet with something of everything. Rates need a scrape between two of its Clusters.
    world
        .teleport
        .inject(Method::CreateToken, Fault::LoseReply, 1);
    for (before, name) in ["first", "second"].into_iter().enumerate() {
        let scraped =
            format!("sum(berth_stage_duration_seconds_count{{stage=\"kubeconfig\"}}) == {before}");
        prometheus.has_data(&scraped).await;
        world.ready_cluster(name).await;
    }
    world.create_cluster("pending").await;
    world.open_levels(&world.tenant, &["default"]).await;
    world
        .grant("ci")
        .ask("first", "default")
        .await
        .kubeconfig()
        .await;
    let other = Record::default().labelled("berth.dev/cluster-uid", "another");
    world.teleport.register("mc-second", "intruder", other);
    expire_a_grant(&world).await;
    let rival = world.create_namespace("rival").await;
    world.cluster_in(&rival, "first").create().await;

    let dashboard = dashboard();
    for target in items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"])) {
        let query = target["expr"].as_str().unwrap().replace("$job", "berth");
        let query = query
            .replace("$__rate_interval", "5m")
            .replace("$__range", "6h");
        prometheus.has_data(&query).await;
    }
    let installations = dashboard["templating"]["list"][1]["query"]
        .as_str()
        .unwrap();
    let rules = rules();
    let expressions = rules.iter().map(|rule| rule["expr"].as_str().unwrap());
    for selector in expressions.chain([installations]).flat_map(selectors) {
        // Only a rollout that is stuck has this series, and the test of rollouts waits for it.
        if selector != "berth_agent_stuck" {
            prometheus.has_data(selector).await;
        }
    }
}
