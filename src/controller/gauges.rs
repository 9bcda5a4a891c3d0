//! The fleet's gauges, counted at each scrape.

use super::world::World;
use crate::{
    api::{
        names::State,
        reason::{READY, Reason},
    },
    plan::{Standing, Time},
    telemetry::Fleet,
};

pub fn fleet(world: &World, now: Time) -> Fleet {
    let standings = || world.records.values().filter_map(|record| record.standing);
    let mut fleet = Fleet::default();
    for Standing { state, reason, .. } in standings() {
        let reason = reason.map_or_else(|| READY.to_owned(), |reason| reason.to_string());
        *fleet.clusters.entry((state.label(), reason)).or_default() += 1;
    }
    let pending = standings().filter(|standing| {
        standing.state == State::Pending && standing.reason != Some(Reason::Paused)
    });
    let oldest = pending.map(|standing| standing.since).min();
    fleet.oldest_pending = oldest
        .and_then(|since| (now - since).to_std().ok())
        .unwrap_or_default();
    let expiries = [
        (
            "kubeconfig",
            standings()
                .filter_map(|standing| standing.kubeconfig_expires_at)
                .min(),
        ),
        (
            "token",
            standings()
                .filter_map(|standing| standing.tokens_expire_at)
                .min(),
        ),
        (
            "identity",
            world
                .teleport
                .identity()
                .ok()
                .map(|identity| identity.not_after()),
        ),
    ];
    fleet.next_expiry = expiries
        .into_iter()
        .filter_map(|(kind, expiry)| Some((kind, expiry?)))
        .collect();
    fleet
}
