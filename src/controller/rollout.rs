//! Hands out the turns of a rollout. They are worked out afresh from the Clusters' ledgers and from
//! Teleport's records, so a restart or a new leader goes on where the last one stopped.

use std::{convert::Infallible, sync::Arc, time::Duration};

use super::{cache::routine, operator::Operator, state::OperatorState};
use crate::{
    api::Key,
    plan::{
        Settings,
        rollout::{self, Standing},
    },
};

/// Each look goes over the whole fleet, so the changes of this span share one.
const PAUSE: Duration = Duration::from_millis(100);

pub async fn serve(operator: Arc<Operator>) -> Infallible {
    loop {
        operator.rollout_changed.notified().await;
        tokio::time::sleep(PAUSE).await;
        give_turns(&operator);
    }
}

fn give_turns(operator: &Operator) {
    let settings = operator.settings();
    let mut state = operator.state();
    let mut fleet = standings(&state);
    if !fleet.iter().any(|(_, standing)| standing.wants_turn()) {
        return;
    }
    // Any Cluster that has had no pass in this term may turn out to hold a place.
    if !is_all_planned(&state, settings) {
        return operator.rollout_changed.notify_one();
    }
    fleet.sort_unstable_by_key(|(key, _)| *key);
    let next = rollout::next_turns(settings.agent.rollout, &fleet);
    let next: Vec<Key> = next.into_iter().map(|&key| key.clone()).collect();
    for key in &next {
        state.record(key).has_rollout_turn = true;
    }
    operator.wake(&state, routine(next));
}

pub fn standings(state: &OperatorState) -> Vec<(&Key, Standing)> {
    let mut fleet = Vec::new();
    for (key, record) in &state.records {
        if record.has_rollout_turn {
            fleet.push((key, Standing::Updating));
        } else if let Some(standing) = record.summary.and_then(|summary| summary.rollout) {
            fleet.push((key, standing));
        }
    }
    fleet
}

fn is_all_planned(state: &OperatorState, settings: &Settings) -> bool {
    state.cache.clusters.iter().all(|(key, cluster)| {
        let is_planned = state
            .records
            .get(key)
            .is_some_and(|record| record.summary.is_some());
        let is_live = cluster.is_enrolled() && cluster.deleted_at.is_none();
        is_planned || !is_live || !state.serves(settings, cluster)
    })
}
