//! Finds the Clusters that were created just before the start, without waiting for the list of all.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use chrono::Utc;
use futures::future::join_all;
use kube::core::ApiResource;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::kinds::{Clusters, Watched, apply, source, update};
use crate::{
    api::Key,
    controller::{
        cache::{Via, routine},
        operator::Operator,
    },
    kubernetes::watch::Recent,
    model::ClusterObject,
};

/// After this long without an event, the replay counts as over.
const QUIET: Duration = Duration::from_millis(3);
/// The longest that the first lists are held back.
const MAX_DELAY: Duration = Duration::from_millis(300);

/// Cancels `may_list` once they have their placeholders. Whatever it misses, the list brings.
pub async fn find(operator: Arc<Operator>, may_list: CancellationToken) -> Infallible {
    let patience = async {
        sleep(MAX_DELAY).await;
        may_list.cancel();
        operator.until(|state| state.cache.knows_clusters()).await;
    };
    tokio::select! {
        _ = replay(&operator, &may_list) => may_list.cancel(),
        () = patience => {}
    }
    std::future::pending().await
}

async fn replay(operator: &Operator, may_list: &CancellationToken) -> Option<()> {
    let settings = operator.settings();
    let mut recent = Recent::open(&operator.client, source(&Clusters, settings)).await?;
    let mut is_new = HashMap::<Key, bool>::new();
    while !operator.state().cache.knows_clusters() {
        let wait = if may_list.is_cancelled() && is_new.is_empty() {
            MAX_DELAY
        } else {
            QUIET
        };
        if let Ok(event) = timeout(wait, recent.next::<ClusterObject>()).await {
            if let Some(cluster) = event?.and_then(|it| Clusters.summarise(settings, it)) {
                is_new.insert(cluster.key.clone(), cluster.is_newcomer(Utc::now()));
            }
            continue;
        }
        operator.until(|state| state.cache.scope.is_known()).await;
        is_new.retain(|key, is_new| *is_new && operator.state().cache.is_in_scope(&key.namespace));
        let found = Vec::from_iter(std::mem::take(&mut is_new).into_keys());
        if !found.is_empty() {
            join_all(
                found
                    .iter()
                    .map(|key| read(operator, &recent.resource, key)),
            )
            .await;
            operator.leadership.until(true).await;
            let mut wakes = routine(found);
            let state = operator.state();
            wakes.retain(|wake| state.is_all_new(std::slice::from_ref(wake)));
            operator.wake(&state, wakes);
        }
        if !may_list.is_cancelled() {
            while operator.queue.is_placing() {
                sleep(QUIET).await;
            }
            may_list.cancel();
        }
    }
    Some(())
}

/// An event of the replay may be out of date, so it is not what gets stored.
async fn read(operator: &Operator, resource: &ApiResource, key: &Key) {
    let is_cached = operator.state().cache.clusters.get(key).is_some();
    if !is_cached && let Ok(Some(object)) = operator.client.get(resource, key).await {
        let settings = operator.settings();
        apply(
            &Clusters,
            settings,
            &mut operator.state(),
            update(&Clusters, settings, object),
            Via::Answer,
        );
    }
}
