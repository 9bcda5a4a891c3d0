//! Removes the agents of a deleted Cluster from Teleport, and shuts out one that still runs.
//!
//! This follows only a deletion that berth saw, and takes only records with that Cluster's own UID.
//! It waits until the Cluster has gone, so that installers can uninstall through the agent.

use std::time::Duration;

use chrono::SubsecRound;

use super::records::Record;
use crate::{
    api::{Eviction, EvictionState, Ledger},
    model::Time,
    plan::{AgentRecord, Call, Input, Link, Part, Phase, schedule, want},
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

/// Decides on a host whose record seems to have returned. `listed` has every name that Teleport
/// lists it under now.
pub fn verdict(cluster: &str, listed: &[&str]) -> Verdict {
    if listed.iter().any(|name| *name != cluster) {
        Verdict::ServesAnother
    } else if listed.is_empty() {
        Verdict::HasNotReturned
    } else {
        Verdict::Lock
    }
}

/// Whether the Cluster was deleted recently enough for berth to go on trying.
pub(super) fn may_go_on(ledger: &Ledger, now: Time) -> bool {
    ledger
        .deleted_at
        .is_some_and(|at| schedule::after(at, MAX_WAIT) > now)
}

pub(super) fn is_unfinished(ledger: &Ledger, now: Time) -> bool {
    let is_open = |eviction: &Eviction| match eviction.state {
        EvictionState::Deleted => eviction.watched_until > Some(now),
        _ => eviction.is_due(),
    };
    let is_watching = ledger.agents_watched_until.is_none_or(|until| until > now);
    may_go_on(ledger, now) && (is_watching || ledger.evictions.iter().any(is_open))
}

pub(super) fn deadlines(ledger: &Ledger) -> impl Iterator<Item = Time> {
    let of_hosts = ledger
        .evictions
        .iter()
        .filter_map(|eviction| eviction.watched_until);
    let last = ledger.deleted_at.map(|at| schedule::after(at, MAX_WAIT));
    of_hosts.chain(ledger.agents_watched_until).chain(last)
}

/// Evicts the hosts that the stored ledger lists as due.
pub(super) fn call(input: &Input, record: &Record) -> Part {
    let evictions = record.ledger.evictions.iter();
    let unanswered = evictions
        .filter(|eviction| eviction.is_due() && !input.results.evicted.has(&eviction.host));
    let due: Vec<_> = unanswered.cloned().collect();
    if due.is_empty() || input.phase == Phase::Unknown {
        return Part::done();
    }
    want::call_teleport(input, Call::Evict(teleport_name(input, record), due))
}

pub(super) fn advanced(input: &Input, record: &Record, mut ledger: Ledger) -> Ledger {
    if !ledger.is_deleted() || input.phase == Phase::Unknown {
        return ledger;
    }
    let end_of_watch = schedule::after(input.now, WATCH_TIME).trunc_subsecs(0);
    let agents = agents_of(input, record);

    for eviction in &mut ledger.evictions {
        let listed = agents.iter().find(|agent| agent.host == eviction.host);
        if eviction.is_due() {
            if let Some(answer) = input.results.evicted.get(&eviction.host) {
                eviction.state = *answer;
                eviction.watched_until.get_or_insert(end_of_watch);
            }
        } else if let Some(agent) = listed
            && eviction.state == EvictionState::Deleted
            && agent.expires_at != eviction.record_expires_at
        {
            eviction.state = EvictionState::Returned;
            eviction.record_expires_at = agent.expires_at;
        }
    }
    for agent in agents {
        let is_new = ledger
            .evictions
            .iter()
            .all(|eviction| eviction.host != agent.host);
        if is_new && ledger.evictions.len() < MAX_HOSTS {
            ledger.evictions.push(Eviction {
                host: agent.host.clone(),
                state: EvictionState::Listed,
                record_expires_at: agent.expires_at,
                watched_until: None,
            });
        }
    }

    // An agent may be away when its Cluster goes, above all after an outage of Teleport. So berth
    // looks out for it for a whole period in which Teleport can be reached.
    match (&input.seen.teleport.link, ledger.agents_watched_until) {
        (Link::Up(_), None) if ledger.has_issued() => {
            ledger.agents_watched_until = Some(end_of_watch)
        }
        (Link::Up(_), None) => ledger.agents_watched_until = Some(input.now.trunc_subsecs(0)),
        (Link::Down(_), Some(until)) if until > input.now => ledger.agents_watched_until = None,
        _ => {}
    }
    ledger
}

fn teleport_name(input: &Input, record: &Record) -> String {
    record
        .ledger
        .names
        .teleport(&input.settings.layout, &input.seen.key)
}

fn agents_of<'a>(input: &Input<'a>, record: &Record) -> Vec<&'a AgentRecord> {
    let management_cluster = &*input.settings.layout.management_cluster;
    let is_its_agent = |agent: &&AgentRecord| {
        let labels = &agent.labels;
        let uid = labels.uid.as_deref();
        // A tenant can forge a former UID, so that counts only for an agent of its own namespace.
        let has_former_uid = uid.is_some()
            && uid == record.ledger.former_uid.as_deref()
            && labels.namespace.as_deref() == Some(&input.seen.key.namespace);
        (uid == Some(record.cluster_uid()) || has_former_uid)
            && labels.management_cluster.as_deref() == Some(management_cluster)
            && agent.host.len() <= MAX_HOST_BYTES
    };
    let listed = input
        .seen
        .agents_of_deleted
        .get(&teleport_name(input, record));
    listed.into_iter().flatten().filter(is_its_agent).collect()
}
