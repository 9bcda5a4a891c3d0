//! Sends manifests to the workload cluster with a ClusterResourceSet.

use serde_json::{Value, json};

use super::release::ensure_spec;
use crate::{
    api::{Field, Role},
    input::yaml,
    plan::core::{Planner, Progress, Request},
};

/// Labels the Cluster for [`selector`]. The value is its name, which unlike its UID outlasts a move
/// and a restore.
pub fn label(planner: &mut Planner, label: &'static str) -> Progress {
    match planner.seen.subject.cluster() {
        // The finalizer goes first, since two writes to one revision of the Cluster would conflict.
        Some(cluster) if cluster.is_enrolled() => {
            planner.attempt(Request::SetLabel(cluster.clone(), label))
        }
        _ => Progress::Pending,
    }
}

pub fn selector(planner: &Planner, label: &str) -> Value {
    json!({"matchLabels": {label: planner.seen.key.name}})
}

/// The roles are those of the Secret with the manifests, and of the ClusterResourceSet.
pub fn send(
    planner: &mut Planner,
    [secret, set]: [Role; 2],
    label: &str,
    manifests: &[Value],
) -> Progress {
    let manifests = Vec::from_iter(manifests.iter().map(yaml::render)).join("---\n");
    let fields = planner
        .base_fields(secret)
        .with(Field::Manifests, manifests);
    let written = planner.ensure(secret, fields);
    // Wait for the Secret, since Cluster API skips a missing one and reports success.
    if planner.owned(secret).is_none() {
        return written;
    }
    let spec = json!({
        "clusterSelector": selector(planner, label),
        // The default, `ApplyOnce`, would never deliver a change, such as a rotated token.
        "strategy": "Reconcile",
        "resources": [{"kind": "Secret", "name": planner.place(secret).name}],
    });
    written.and(ensure_spec(planner, set, planner.base_fields(set), spec))
}
