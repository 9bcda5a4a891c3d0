//! The fleet's gauges, counted at each scrape.

use std::collections::HashMap;

use super::world::World;
use crate::{
    api::{
        names::State,
        reason::{READY, Reason},
    },
    plan::Time,
    telemetry::Fleet,
};

/// One pass that allocates next to nothing, because placeholders wait for the lock meanwhile.
pub fn fleet(world: &World, now: Time) -> Fleet {
    let mut counts = HashMap::new();
    let (mut pending_since, mut kubeconfig, mut token) = (None, None, None);
    for standing in world.records.values().filter_map(|record| record.standing) {
        *counts.entry((standing.state, standing.reason)).or_default() += 1;
        if standing.state == State::Pending && standing.reason != Some(Reason::Paused) {
            pending_since = earlier(pending_since, Some(standing.since));
        }
        kubeconfig = earlier(kubeconfig, standing.kubeconfig_expires_at);
        token = earlier(token, standing.tokens_expire_at);
    }
    let identity = world.teleport.identity().ok().map(|it| it.not_after());
    let expiries = [
        ("kubeconfig", kubeconfig),
        ("token", token),
        ("identity", identity),
    ];
    Fleet {
        clusters: counts
            .into_iter()
            .map(|((state, reason), count)| ((state.label(), label(reason)), count))
            .collect(),
        oldest_pending: pending_since
            .and_then(|since| (now - since).to_std().ok())
            .unwrap_or_default(),
        next_expiry: expiries
            .into_iter()
            .filter_map(|(kind, expiry)| Some((kind, expiry?)))
            .collect(),
    }
}

fn earlier(one: Option<Time>, other: Option<Time>) -> Option<Time> {
    one.into_iter().chain(other).min()
}

fn label(reason: Option<Reason>) -> String {
    reason.map_or_else(|| READY.to_owned(), |reason| reason.to_string())
}
