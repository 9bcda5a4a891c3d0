//! What `berth status` says of a fleet-wide change to the agents. No I/O.

use super::report::Report;
use crate::{api::RolloutState, kubernetes::Query};

/// Returns a sentence that names the stuck Clusters, if there are any.
pub fn trouble(reports: &[Report], query: Query) -> Option<String> {
    let in_state = |state| {
        reports
            .iter()
            .filter(move |report| report.rollout() == Some(state))
    };
    let stuck: Vec<_> = in_state(RolloutState::Stuck)
        .map(|report| format!("{}/{}", report.namespace, report.name))
        .collect();
    if stuck.is_empty() {
        return None;
    }
    let sentence = format!(
        "the agents of these Clusters have not come back after a fleet-wide change: {}",
        stuck.join(", ")
    );
    // A part of the fleet does not show whether the change goes on elsewhere.
    let is_whole_fleet =
        query.namespace.is_none() && query.name.is_none() && query.labels.is_none();
    let waiting = in_state(RolloutState::Waiting).count();
    if is_whole_fleet && waiting > 0 && in_state(RolloutState::Updating).count() == 0 {
        return Some(format!(
            "rollout halted, with {waiting} waiting; {sentence}"
        ));
    }
    Some(sentence)
}
