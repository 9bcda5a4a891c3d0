//! The binding that lets the level `viewer` read the workload cluster. The agent's chart takes no
//! extra objects, so a ClusterResourceSet delivers it, whichever installer runs the chart.

use serde_json::json;

use super::{release::relay, resource_set};
use crate::{
    api::{Role, VIEWER_GROUP, names::VIEWER_LABEL},
    model::Cluster,
    plan::{Input, Part},
};

const RBAC: &str = "rbac.authorization.k8s.io";

pub fn plan(input: &Input, cluster: &Cluster) -> Part {
    if !input.settings.binds_viewers() {
        return Part::done();
    }
    let binding = json!({
        "apiVersion": format!("{RBAC}/v1"),
        "kind": "ClusterRoleBinding",
        "metadata": {"name": "berth-viewers"},
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": "view"},
        "subjects": [{"apiGroup": RBAC, "kind": "Group", "name": VIEWER_GROUP}],
    });
    let labelled = if cluster.has_viewer_label {
        Part::done()
    } else {
        resource_set::label(input, cluster, VIEWER_LABEL)
    };
    labelled
        .and(resource_set::store(input, Role::ViewerManifests, &binding))
        .and(resource_set::send(input, Role::VIEWER, VIEWER_LABEL))
        .and(relay(input, &[Role::ViewerResourceSet]))
}
