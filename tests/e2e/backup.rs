//! Objects saved and made again, as `clusterctl move` and backup tools do it.

use serde_json::{Value, json};
use testbed::World;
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

/// Objects as a backup holds them.
pub struct Saved(Vec<(Object, Value)>);

impl Saved {
    /// Saves those of the objects that exist.
    pub async fn take(objects: impl IntoIterator<Item = Object>) -> Self {
        let mut saved = Vec::new();
        for object in objects {
            if object.get().await.is_some() {
                let body = save(&object).await;
                saved.push((object, body));
            }
        }
        assert!(!saved.is_empty(), "there is nothing to save");
        Self(saved)
    }

    pub async fn restore(&self) {
        for (object, body) in &self.0 {
            object.create(body.clone()).await;
        }
    }
}

/// Takes the Cluster away, and with it what the garbage collector would. berth must be stopped, or
/// it would see the deletion.
pub async fn vanish(cluster: &Cluster<'_>) {
    cluster.force_delete().await;
    cluster.gone().await;
    for owned in token_holders(cluster).iter().chain([&cluster.access()]) {
        owned.delete_if_present().await;
    }
}

/// The backup of a Cluster whose management cluster was lost. Each part is restored on its own.
pub struct Lost<'w> {
    pub tokens: Saved,
    pub ledger: Saved,
    cluster: Cluster<'w>,
    body: Value,
}

impl<'w> Lost<'w> {
    /// Saves the Cluster with berth's objects, and then loses them all. berth must be stopped.
    pub async fn take(cluster: &Cluster<'w>) -> Self {
        let ledger = cluster.ledger().await;
        let lost = Self {
            tokens: Saved::take(token_holders(cluster)).await,
            ledger: Saved::take([ledger.clone()]).await,
            cluster: cluster.clone(),
            body: save(cluster).await,
        };
        vanish(cluster).await;
        ledger.delete().await;
        cluster.secret().delete().await;
        lost
    }

    pub async fn restore_cluster(&self) {
        self.cluster.clone().create_with(self.body.clone()).await;
    }

    pub async fn restore_cluster_paused(&self) {
        let mut body = self.body.clone();
        body["spec"]["paused"] = true.into();
        self.cluster.clone().create_with(body).await;
    }
}

/// Moves a Cluster as `clusterctl` does, to a twin of its world. The ledger stays behind.
pub async fn move_to<'t>(old: &Cluster<'_>, source: &World, target: &'t World) -> Cluster<'t> {
    old.set_paused(true).await;
    source.sentinel().await;

    let new = target.cluster_in(&old.namespace, &old.name);
    let new = new.create_with(save(old).await).await;
    for (from, to) in token_holders(old).iter().zip(token_holders(&new)) {
        if from.get().await.is_some() {
            to.create(save(from).await).await;
            delete_for_move(from).await;
        }
    }
    delete_for_move(old).await;
    old.gone().await;

    new.install_agent().await;
    new.set_paused(false).await;
    new
}
