//! Objects saved and made again, as `clusterctl move` and backup tools do it.

use serde_json::{Value, json};
use testbed::world::{Cluster, Object};

/// What a tenant's namespace holds of berth's, in the order in which `clusterctl` would create it.
pub fn token_holders(cluster: &Cluster) -> [Object; 3] {
    [
        cluster.node_token(),
        cluster.agent_token(),
        cluster.agent_config(),
    ]
}

/// A body that creates the object anew: no UID, no status and no owners.
pub async fn save(object: &Object) -> Value {
    let mut body = Value::clone(&*object.exists().await);
    let kept = ["labels", "annotations", "finalizers", "managedFields"];
    let metadata = body["metadata"].as_object_mut().unwrap();
    metadata.retain(|key, _| kept.contains(&key.as_str()));
    body.as_object_mut().unwrap().remove("status");
    body
}

/// How `clusterctl move` removes an object from the source. Its patch replaces all annotations.
pub async fn delete_for_move(object: &Object) {
    let current = object.exists().await;
    let mut annotations = json!({"clusterctl.cluster.x-k8s.io/delete-for-move": ""});
    let others = current["metadata"]["annotations"].as_object();
    for key in others.into_iter().flat_map(|others| others.keys()) {
        annotations[key] = Value::Null;
    }
    object
        .patch(json!({"metadata": {"annotations": annotations}}))
        .await;
    object.force_delete().await;
}
