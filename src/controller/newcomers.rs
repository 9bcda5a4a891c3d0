//! Gives the Clusters that were created just before the start their placeholders, ahead of the lists.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use chrono::Utc;
use futures::future::join_all;
use kube::core::ApiResource;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{
    cache::routine,
    execute::Executor,
    operator::Operator,
    watch::kinds::{Clusters, Watched, source},
};
use crate::{api::Key, kubernetes::watch::Recent, model::ClusterObject};

/// After this long without an event, the replay counts as over.
const QUIET: Duration = Duration::from_millis(3);
/// The longest that the first lists are held back.
const MAX_DELAY: Duration = Duration::from_millis(300);

/// Cancels `may_list` once those that a replay of recent events finds have their placeholders.
pub async fn place(operator: Arc<Operator>, may_list: CancellationToken) -> Infallible {
    let is_listed = || operator.until(|state| state.cache.knows_clusters());
    let patience = async {
        sleep(MAX_DELAY).await;
        may_list.cancel();
        std::future::pending().await
    };
    tokio::select! {
        _ = replay(&operator, &may_list) => {}
        () = is_listed() => {}
        () = patience => {}
    }
    may_list.cancel();
    // The list of Clusters brings whatever the replay missed, and need not wait for the other lists.
    is_listed().await;
    wake(&operator).await;
    std::future::pending().await
}

/// Returns only if the watch fails.
async fn replay(operator: &Operator, may_list: &CancellationToken) -> Option<Infallible> {
    let settings = operator.settings();
    let mut recent = Recent::open(&operator.client, source(&Clusters, settings)).await?;
    // The placeholder's owner reference names this version, which no list has told yet.
    let resource = Arc::new(recent.resource.clone());
    (operator.state().cache.served).insert(resource.kind.clone(), resource);
    let mut is_new = HashMap::<Key, bool>::new();
    loop {
        let wait = match may_list.is_cancelled() && is_new.is_empty() {
            true => Duration::MAX,
            false => QUIET,
        };
        if let Ok(event) = timeout(wait, recent.next::<ClusterObject>()).await {
            if let Some(cluster) = event?.and_then(|it| Clusters.summarise(settings, it)) {
                is_new.insert(cluster.key.clone(), cluster.is_newcomer(Utc::now()));
            }
            continue;
        }
        operator.until(|state| state.cache.scope.is_known()).await;
        is_new.retain(|key, is_new| *is_new && operator.state().cache.is_in_scope(&key.namespace));
        if !is_new.is_empty() {
            join_all(
                is_new
                    .keys()
                    .map(|key| read(operator, &recent.resource, key)),
            )
            .await;
            wake(operator).await;
            is_new.clear();
        }
        if !may_list.is_cancelled() {
            operator.queue.placed().await;
            may_list.cancel();
        }
    }
}

/// An event of the replay may be out of date, so it is not what gets stored.
async fn read(operator: &Operator, resource: &ApiResource, key: &Key) {
    let executor = Executor {
        operator,
        client: &operator.client,
        cluster: Some(key),
    };
    if operator.state().cache.clusters.get(key).is_none() {
        // After a failure the list brings it.
        let _ = executor.refresh(&Clusters, resource, key).await;
    }
}

async fn wake(operator: &Operator) {
    operator.leadership.until(true).await;
    let state = operator.state();
    operator.wake(&state, routine(state.cache.newcomers(Utc::now())));
}
