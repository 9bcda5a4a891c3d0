//! Objects as earlier releases stored them stay Ready under today's, with the same credentials.

mod from_b1f114b;
mod from_fc2e074;
mod ledger_format;

use std::collections::BTreeMap;

use aws_lc_rs::digest::{Context, SHA256};
use chrono::{DateTime, SecondsFormat, Utc};
use kube::api::{ApiResource, GroupVersionKind};
use serde_json::{Value, json};
use testbed::world::{Berth, Object};
use testbed::{World, eventually};

const SERVER_NAME: &str = "kube-teleport-proxy-alpn.teleport.cluster.local";

/// The digest in the released annotations.
fn digest(parts: &[&str]) -> String {
    let mut context = Context::new(&SHA256);
    for part in parts {
        context.update(part.as_bytes());
        context.update(&[0]);
    }
    hex::encode(&context.finish().as_ref()[..12])
}

fn stamp(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::AutoSi, true)
}

/// What stands for each `${NAME}` in a fixture.
struct Variables(BTreeMap<String, String>);

impl Variables {
    fn of(world: &World, argocd: &str) -> Self {
        let mut variables = Self(BTreeMap::new());
        variables.set("TENANT", &world.tenant);
        variables.set("OPERATOR", &world.operator);
        variables.set("OUTPUT", &world.output);
        variables.set("ARGOCD", argocd);
        variables.set("PROXY", world.link.address());
        variables
    }

    fn set(&mut self, name: &str, value: impl ToString) {
        self.0.insert(name.to_uppercase(), value.to_string());
    }

    fn fill(&self, document: &str) -> Value {
        let mut text = document.to_owned();
        for (name, value) in &self.0 {
            text = text.replace(&format!("${{{name}}}"), value);
        }
        serde_saphyr::from_str(&text).unwrap()
    }
}

/// Creates a fixture's objects in order. The UIDs and checksums of each become variables for the
/// later ones.
async fn store(world: &World, fixture: &str, variables: &mut Variables) -> Vec<Object> {
    let mut objects = Vec::new();
    for document in fixture.split("\n---\n") {
        let document = format!("{document}\n");
        note_checksum(&variables.fill(&document), variables);
        let body = variables.fill(&document);
        let object = object_of(world, &body);

        let created = object.create(body.clone()).await;
        match object.kind().kind.as_str() {
            "Cluster" => {
                variables.set("CLUSTER_UID", created.uid());
                variables.set(&format!("{}_UID", object.name), created.uid());
            }
            "KubeconfigGrant" => variables.set(&format!("{}_UID", object.name), created.uid()),
            _ => {}
        }
        if created.label("berth.dev/role") == Some("ledger") {
            variables.set("LEDGER_UID", created.uid());
            let data = &variables.fill(&document)["stringData"];
            object.patch(json!({"stringData": data})).await;
        }
        if !body["status"].is_null() {
            object.patch_status(body["status"].clone()).await;
        }
        objects.push(object);
    }
    objects
}

fn note_checksum(body: &Value, variables: &mut Variables) {
    let Some(kubeconfig) = body["stringData"]["kubeconfig.yaml"].as_str() else {
        return;
    };
    let grant = body["metadata"]["annotations"]["berth.dev/grant"].as_str();
    let cluster = body["metadata"]["labels"]["berth.dev/cluster-name"].as_str();
    let holder = grant.or(cluster).unwrap();
    variables.set("CHECKSUM", digest(&[kubeconfig]));
    variables.set(&format!("{holder}_CHECKSUM"), digest(&[kubeconfig]));
}

fn object_of(world: &World, body: &Value) -> Object {
    let api_version = body["apiVersion"].as_str().unwrap();
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let kind = GroupVersionKind::gvk(group, version, body["kind"].as_str().unwrap());
    let namespace = body["metadata"]["namespace"].as_str().unwrap();
    let name = body["metadata"]["name"].as_str().unwrap();
    world.object(ApiResource::from_gvk(&kind), namespace, name)
}

async fn come_to_rest(world: &World, berth: &Berth) {
    eventually("berth to connect", async || world.teleport.watchers() > 0).await;
    berth.more_passes(4).await;
}
