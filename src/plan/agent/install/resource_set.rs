//! Sends manifests to the workload cluster with a ClusterResourceSet.

use serde_json::{Value, json};

use super::release::with_spec;
use crate::{
    api::{Field, Role, names},
    input::yaml,
    model::{Cluster, Fields},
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

/// A controller of Cluster API that has a watch filter ignores an object without the Cluster's label.
pub fn base_fields(input: &Input, role: Role) -> Fields {
    let filter = input
        .cluster()
        .and_then(|cluster| cluster.watch_filter.as_deref());
    let copied = filter.map(|value| json!({names::WATCH_FILTER_LABEL: value}).to_string());
    input
        .base_fields(role)
        .with_optional(Field::CopiedLabels, copied.as_deref())
}

/// The Secret that holds what a set delivers.
pub fn store(input: &Input, secret: Role, manifest: &Value) -> Part {
    let fields = base_fields(input, secret).with(Field::Manifests, yaml::render(manifest));
    want::present(input, secret, fields)
}

/// The roles are those of the Secret with the manifest, and of the ClusterResourceSet.
pub fn send(input: &Input, [secret, set]: [Role; 2], label: &str) -> Part {
    // Wait for the Secret, since Cluster API skips a missing one and reports success.
    if input.owned(secret).is_none() {
        return Part::pending();
    }
    let spec = json!({
        "clusterSelector": selector(input, label),
        // The default, `ApplyOnce`, would never deliver a change, such as a rotated token.
        "strategy": "Reconcile",
        "resources": [{"kind": "Secret", "name": input.place(secret).name}],
    });
    with_spec(input, set, base_fields(input, set), spec)
}
