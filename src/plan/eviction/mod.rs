//! Removes the agents of a deleted Cluster from Teleport, and shuts out one that still runs.
//!
//! Only after a deletion that berth saw, and only records that carry that Cluster's own UID.

#[cfg(test)]
mod tests;

use std::time::Duration;

use super::core::{AgentRecord, Call, Link, Planner, schedule};
use crate::{
    api::{Eviction, EvictionState, Ledger, names},
    model::Stored,
};

/// A running agent announces itself again well within this time.
const WATCH_TIME: Duration = Duration::from_mins(20);
/// How long a ledger stays for a Teleport that is down or fails. `berth gc` lists what is left.
const MAX_WAIT: Duration = Duration::from_hours(7 * 24);
/// A tenant's agent can register any number of hosts, and the ledger must fit in its Secret.
const MAX_HOSTS: usize = 100;
const MAX_HOST_BYTES: usize = 128;

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Lock,
    /// The cache was behind.
    HasNotReturned,
    /// A lock would stop that other cluster's agent too.
    ServesAnother,
}

/// For a host whose record seems to have returned. `listed` has every name that Teleport lists it under now.
pub fn verdict(cluster: &str, listed: &[&str]) -> Verdict {
    match listed {
        _ if listed.iter().any(|it| *it != cluster) => Verdict::ServesAnother,
        [] => Verdict::HasNotReturned,
        _ => Verdict::Lock,
    }
}

/// Whether the ledger must stay for its Cluster's agents.
pub(super) fn is_unfinished(planner: &mut Planner, stored: &Stored, ledger: &Ledger) -> bool {
    let Some(deleted_at) = ledger.deleted_at else {
        return false;
    };
    let (teleport, evictions) = (&planner.seen.teleport, next(planner, stored, ledger));
    let is_unknown = teleport.outage().is_some() || !matches!(teleport.link, Link::Up(_));
    let is_open = |it: &Eviction| match (it.state, it.watched_until) {
        (EvictionState::Deleted, Some(until)) => !planner.wait_until(until).is_done(),
        _ => it.is_due(),
    };
    (is_unknown || evictions.iter().any(is_open))
        && !(planner.wait_until(schedule::after(deleted_at, MAX_WAIT))).is_done()
}

/// Brings the ledger's evictions up to date, and makes the calls for those that it has stored.
pub(super) fn advance(planner: &mut Planner, stored: &Stored, ledger: &mut Ledger) {
    // Not before the Cluster has gone, so that installers can uninstall through the agent.
    let is_there = planner
        .cluster()
        .is_some_and(|it| names::ledger_uid(&stored.at) == Some(&it.revision.uid));
    if ledger.deleted_at.is_none() || is_there {
        return;
    }
    let unanswered = (ledger.evictions.iter())
        .filter(|it| it.is_due() && planner.memory.evicted(&it.host).is_none());
    let due = Vec::from_iter(unanswered.cloned());
    if !due.is_empty() && ledger.names == planner.seen.names {
        planner.call_teleport(Call::Evict(planner.teleport_name.clone(), due));
    }
    ledger.evictions = next(planner, stored, ledger);
}

fn next(planner: &Planner, stored: &Stored, ledger: &Ledger) -> Vec<Eviction> {
    // A successor with other names is not shown this Cluster's agents.
    if ledger.names != planner.seen.names {
        return Vec::new();
    }
    let mut evictions = ledger.evictions.clone();
    for eviction in &mut evictions {
        let record = records(planner, stored).find(|it| it.host == eviction.host);
        match (planner.memory.evicted(&eviction.host), record) {
            (Some(answer), _) if eviction.is_due() => {
                eviction.state = answer;
                eviction
                    .watched_until
                    .get_or_insert(schedule::after(planner.now, WATCH_TIME));
            }
            (_, Some(record))
                if eviction.state == EvictionState::Deleted
                    && record.expires_at != eviction.record_expires_at =>
            {
                (eviction.state, eviction.record_expires_at) =
                    (EvictionState::Returned, record.expires_at);
            }
            _ => {}
        }
    }
    for record in records(planner, stored) {
        if evictions.len() < MAX_HOSTS && evictions.iter().all(|it| it.host != record.host) {
            evictions.push(Eviction {
                host: record.host.clone(),
                state: EvictionState::Listed,
                record_expires_at: record.expires_at,
                watched_until: None,
            });
        }
    }
    evictions
}

/// Expired ones too, which some of Teleport's backends list for two more days.
fn records<'a>(
    planner: &Planner<'a>,
    ledger: &'a Stored,
) -> impl Iterator<Item = &'a AgentRecord> + use<'a> {
    let (teleport, ours) = (
        &planner.seen.teleport,
        &*planner.settings.layout.management_cluster,
    );
    (teleport
        .agents
        .iter()
        .flatten()
        .chain(&teleport.expired_agents))
    .filter(move |it| {
        it.labels
            .uid
            .as_deref()
            .is_some_and(|uid| Some(uid) == names::ledger_uid(&ledger.at))
            && it.labels.management_cluster.as_deref() == Some(ours)
            && it.host.len() <= MAX_HOST_BYTES
    })
}
