//! A Teleport resource, as `tctl` or Teleport's Kubernetes operator reads it. No I/O.

use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// For `tctl create`
    #[default]
    Tctl,
    /// For Teleport's Kubernetes operator, so that the resources can live in Git
    Operator,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Role,
    Bot,
    Token,
}

pub struct Resource {
    pub kind: Kind,
    pub name: String,
    pub spec: Value,
}

impl Format {
    pub fn document(self, resource: &Resource) -> Value {
        match self {
            Self::Tctl => for_tctl(resource),
            Self::Operator => for_operator(resource),
        }
    }
}

fn for_tctl(Resource { kind, name, spec }: &Resource) -> Value {
    let (kind, version) = match kind {
        Kind::Role => ("role", "v7"),
        Kind::Bot => ("bot", "v1"),
        Kind::Token => ("token", "v2"),
    };
    json!({"kind": kind, "version": version, "metadata": {"name": name}, "spec": spec})
}

fn for_operator(Resource { kind, name, spec }: &Resource) -> Value {
    let (kind, version) = match kind {
        Kind::Role => ("TeleportRoleV7", "v1"),
        Kind::Bot => ("TeleportBotV1", "v1"),
        Kind::Token => ("TeleportProvisionToken", "v2"),
    };
    json!({
        "apiVersion": format!("resources.teleport.dev/{version}"),
        "kind": kind,
        // Without this annotation, a prune by mistake would stop every kubeconfig of the fleet.
        "metadata": {"name": name, "annotations": {"teleport.dev/keep": "true"}},
        "spec": spec,
    })
}
