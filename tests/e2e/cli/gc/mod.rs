//! `berth gc`. It looks at Clusters in every namespace, so each test has names of its own.

mod in_use;
mod old_places;
mod orphans;
mod out_of_scope;

use serde_json::json;
use testbed::World;
use testbed::agent::REPLICAS;
use testbed::process::Output;
use testbed::world::{Cluster, Object};

use super::json_of;

async fn gc(world: &World, args: &[&str]) -> Output {
    let tokens = world.teleport.tokens();
    let output = world.berth().args(args).output(&["gc"]).await;
    let printed = format!("{}{}", output.stdout, output.stderr);
    assert!(
        tokens.iter().all(|token| !printed.contains(&token.name)),
        "{printed}"
    );
    output
}

/// Moves these times of the ledger into the past.
async fn let_pass(ledger: &Object, times: &[&str]) {
    let mut content = ledger.exists().await.yaml("ledger.json");
    for time in times {
        content[time] = "2020-01-01T00:00:00Z".into();
    }
    ledger
        .patch(json!({"stringData": {"ledger.json": content.to_string()}}))
        .await;
}

/// It goes unseen by berth, with its token Secrets and its agent, and its kubeconfig expires.
async fn vanish(world: &World, cluster: &Cluster<'_>) {
    let_pass(&cluster.ledger().await, &["unlockableUntil"]).await;
    cluster.force_delete().await;
    cluster.gone().await;
    cluster.node_token().delete().await;
    cluster.agent_token().delete().await;
    stop_agent(world, cluster);
}

fn stop_agent(world: &World, cluster: &Cluster) {
    for host in REPLICAS {
        world.teleport.leave(&cluster.teleport_name(), host);
    }
}

/// The lines of `-ojson` as sorted `Kind namespace/name`, or `Token` alone.
#[track_caller]
fn listed(output: Output) -> Vec<String> {
    let lines = json_of(&output.success());
    let mut names: Vec<_> = (lines.as_array().unwrap().iter())
        .map(|it| {
            ["kind", "name"]
                .map(|key| it[key].as_str().unwrap_or_default())
                .join(" ")
        })
        .map(|name| name.trim_end().to_owned())
        .collect();
    names.sort();
    names
}

fn names(objects: &[Object]) -> Vec<String> {
    let mut names: Vec<_> = objects.iter().map(Object::to_string).collect();
    names.sort();
    names
}

async fn assert_exist(objects: &[Object], exist: bool) {
    for object in objects {
        assert_eq!(object.get().await.is_some(), exist, "{object}");
    }
}
