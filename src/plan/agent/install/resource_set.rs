//! Sends manifests to the workload cluster with a ClusterResourceSet.

use serde_json::{Value, json};

use super::release::with_spec;
use crate::{
    api::{Field, Role},
    input::yaml,
    model::Cluster,
    plan::{Desired, Input, Part, Task, want},
};

/// Labels the Cluster for [`selector`]. The value is its name, which unlike its UID outlasts a move
/// and a restore.
pub fn label(input: &Input, cluster: &Cluster, label: &'static str) -> Part {
    // The finalizer goes first, since two writes to one revision of the Cluster would conflict.
    if !cluster.is_enrolled() {
        return Part::pending();
    }
    want::unmet(input, Task::Labels, Desired::Label(label))
}

pub fn selector(input: &Input, label: &str) -> Value {
    json!({"matchLabels": {label: input.seen.key.name}})
}

/// The roles are those of the Secret with the manifests, and of the ClusterResourceSet.
pub fn send(input: &Input, [secret, set]: [Role; 2], label: &str, manifests: &[Value]) -> Part {
    let documents: Vec<_> = manifests.iter().map(yaml::render).collect();
    let fields = input
        .base_fields(secret)
        .with(Field::Manifests, documents.join("---\n"));
    let written = want::present(input, secret, fields);
    // Wait for the Secret, since Cluster API skips a missing one and reports success.
    if input.owned(secret).is_none() {
        return written;
    }
    let spec = json!({
        "clusterSelector": selector(input, label),
        // The default, `ApplyOnce`, would never deliver a change, such as a rotated token.
        "strategy": "Reconcile",
        "resources": [{"kind": "Secret", "name": input.place(secret).name}],
    });
    written.and(with_spec(input, set, input.base_fields(set), spec))
}
