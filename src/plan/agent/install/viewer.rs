//! The binding that lets the level `viewer` read the workload cluster. The agent's chart takes no
//! extra objects, so a ClusterResourceSet delivers it, whichever installer runs the chart.

use serde_json::json;

use super::resource_set;
use crate::{
    api::{Role, VIEWER_GROUP, names::VIEWER_LABEL},
    model::Cluster,
    plan::core::{Planner, Progress},
};

pub fn plan(planner: &mut Planner, cluster: &Cluster) -> Progress {
    if !planner.settings.binds_viewers() {
        return Progress::Done;
    }
    let binding = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": "berth-viewers"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "view"},
        "subjects": [{"apiGroup": "rbac.authorization.k8s.io", "kind": "Group", "name": VIEWER_GROUP}],
    });
    let labelled = match cluster.has_viewer_label {
        true => Progress::Done,
        false => resource_set::label(planner, VIEWER_LABEL),
    };
    labelled.and(resource_set::send(
        planner,
        Role::VIEWER,
        VIEWER_LABEL,
        &[binding],
    ))
}
