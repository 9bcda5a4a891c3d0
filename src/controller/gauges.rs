//! The fleet's gauges, counted at each scrape.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use chrono::TimeDelta;

use super::{operator::Operator, outage, rollout, state::OperatorState};
use crate::{
    api::{ConditionType, HEALTHY, Key, Kind, READY, Reason, RolloutState, State, TeleportVersion},
    model::Time,
    plan::{
        Settings,
        rollout::is_halted,
        status::{Summary, Unhealthy},
    },
    telemetry::{Agents, Fleet, UnhealthyCluster},
};

/// The most Clusters that have a series of their own at one time.
const MAX_NAMED: usize = 200;
const USUAL_BOOT: TimeDelta = TimeDelta::minutes(15);
/// Lets a resync of the whole fleet finish, so that one log line covers it.
const SCOPE_REPORT_DELAY: Duration = Duration::from_secs(1);

/// Allocates little and loops once, because placeholders wait for the state's lock meanwhile.
pub fn fleet(operator: &Operator, now: Time) -> Fleet {
    let state = &*operator.state();
    let settings = operator.settings();
    let mut counts = HashMap::new();
    let mut health = HashMap::new();
    let mut unhealthy = Vec::new();
    let mut pending_since = None;
    let mut kubeconfig = None;
    let mut expired = None;
    let mut token = None;
    let mut versions = HashMap::new();
    // An outage has one alert of its own, and none for each Cluster.
    let is_outage = outage::is_cut_off(state);
    for (key, summary) in summaries(state) {
        let reason = summary.unhealthy.map(|problem| problem.reason);
        *health.entry(reason).or_default() += 1;
        if !summary.is_out_of_scope() {
            *counts.entry((summary.state, summary.reason)).or_default() += 1;
        }
        if let Some(problem) = summary.unhealthy
            && needs_own_series(summary.state, &problem, now)
            && !(is_outage && problem.reason == Reason::TeleportUnreachable)
        {
            unhealthy.push((key, summary.state, problem));
        }
        let is_left_alone = matches!(reason, Some(Reason::Paused | Reason::OutOfScope));
        if summary.state == State::Pending && !is_left_alone {
            pending_since = earlier(pending_since, Some(summary.since));
        }
        kubeconfig = earlier(kubeconfig, summary.kubeconfig_expires_at);
        expired = earlier(expired, summary.kubeconfig_expired_at);
        token = earlier(token, summary.tokens_expire_at);
        if let Some(version) = summary.agent_version {
            *versions.entry(version).or_default() += 1;
        }
    }
    let expiries = [
        // An expired kubeconfig would hide the next expiry, so it counts only if no other is left.
        ("kubeconfig", kubeconfig.or(expired)),
        ("token", token),
        ("identity", state.teleport.identity_expiry),
    ];
    Fleet {
        agents: agents(state, settings, versions),
        grants: grants(state, settings),
        pending_locks: pending_locks(state, settings, now),
        waiting_joins: operator.joins.waiting(),
        clusters: counts
            .into_iter()
            .map(|((state, reason), count)| ((state.label(), label(reason, READY)), count))
            .collect(),
        out_of_scope: health.get(&Some(Reason::OutOfScope)).copied().unwrap_or(0),
        health: health
            .into_iter()
            .map(|(reason, count)| (label(reason, HEALTHY), count))
            .collect(),
        unnamed: unhealthy.len().saturating_sub(MAX_NAMED),
        unhealthy: to_name(unhealthy),
        oldest_pending: pending_since
            .and_then(|since| (now - since).to_std().ok())
            .unwrap_or_default(),
        next_expiry: expiries
            .into_iter()
            .filter_map(|(kind, expiry)| Some((kind, expiry?)))
            .collect(),
    }
}

fn agents(
    state: &OperatorState,
    settings: &Settings,
    versions: HashMap<TeleportVersion, u64>,
) -> Agents {
    let server = state.teleport.server.as_ref();
    let server = server.and_then(|server| TeleportVersion::parse(&server.version));
    let mut agents = Agents::default();
    for (version, count) in versions {
        if server.is_some_and(|server| version.major < server.major) {
            agents.outdated += count;
        }
        agents.versions.push((version.to_string(), count));
    }

    let fleet = rollout::standings(state);
    agents.is_halted = is_halted(settings.agent.rollout, &fleet);
    for (key, standing) in fleet {
        match standing.state() {
            Some(RolloutState::Waiting) => agents.waiting += 1,
            Some(RolloutState::Updating) => agents.updating += 1,
            Some(RolloutState::Stuck) => {
                agents.stuck.push((key.namespace.clone(), key.name.clone()))
            }
            None => {}
        }
    }
    agents.stuck.sort_unstable();
    agents.stuck.truncate(MAX_NAMED);
    agents
}

fn pending_locks(state: &OperatorState, settings: &Settings, now: Time) -> usize {
    let mut pending = 0;
    for (_, ledger) in state.cache.index.ledgers() {
        let certificates = ledger.certificates().iter();
        let waiting = certificates
            .filter(|certificate| certificate.awaits_lock(now))
            .count();
        if waiting > 0 && !settings.is_managed_by_another_instance(ledger) {
            pending += waiting;
        }
    }
    pending
}

/// Counts the grants that this instance serves. One that has no Secret counts as failed.
fn grants(state: &OperatorState, settings: &Settings) -> HashMap<(&'static str, String), u64> {
    let mut counts = HashMap::new();
    for (_, grant) in state.cache.grants.iter() {
        let secret = state.cache.objects(Kind::Secret).get(&grant.secret);
        let secret = secret.filter(|secret| grant.owns(secret));
        let is_ours = match secret {
            Some(secret) => !settings.is_managed_by_another_instance(secret),
            None => state.cache.is_in_scope(&grant.key.namespace),
        };
        if is_ours && let Some(ready) = grant.status.condition(ConditionType::Ready) {
            let is_held = |state: &State| secret.is_some_and(|secret| secret.is_in_state(*state));
            let held = State::ALL
                .into_iter()
                .find(is_held)
                .unwrap_or(State::Failed);
            let labels = (held.label(), label(ready.problem(), READY));
            *counts.entry(labels).or_default() += 1;
        }
    }
    counts
}

/// Logs how many Clusters are out of scope, whenever that changes.
pub async fn report_scope(operator: Arc<Operator>) -> Infallible {
    let mut reported = 0;
    loop {
        operator.scope_changed.notified().await;
        tokio::time::sleep(SCOPE_REPORT_DELAY).await;
        let outside = |(_, summary): &(_, Summary)| summary.is_out_of_scope();
        let count = summaries(&operator.state()).filter(outside).count();
        if count != reported && count > 0 {
            tracing::warn!(
                count,
                "enrolled Clusters are out of scope, and are not renewed; \
                 correct --watch-filter or --namespace-selector, or run `berth gc --out-of-scope`"
            );
        }
        reported = count;
    }
}

/// Booting Clusters get no series of their own, or short-lived series would fill Prometheus.
fn needs_own_series(state: State, unhealthy: &Unhealthy, now: Time) -> bool {
    match unhealthy.reason {
        Reason::Paused | Reason::Deleting | Reason::OutOfScope => false,
        _ => state != State::Pending || now - unhealthy.since > USUAL_BOOT,
    }
}

fn summaries(state: &OperatorState) -> impl Iterator<Item = (&Key, Summary)> {
    state
        .records
        .iter()
        .filter_map(|(key, record)| Some((key, record.summary?)))
}

/// Picks round-robin by namespace, so that one team's outage does not crowd out other teams.
fn to_name(mut clusters: Vec<(&Key, State, Unhealthy)>) -> Vec<UnhealthyCluster> {
    clusters.sort_unstable_by_key(|(key, _, problem)| (&key.namespace, problem.since, &key.name));
    let namespaces = clusters.chunk_by(|one, other| one.0.namespace == other.0.namespace);
    let mut turns: Vec<_> = namespaces
        .flat_map(|clusters| clusters.iter().enumerate())
        .collect();
    turns.sort_by_key(|(turn, (_, _, problem))| (*turn, problem.since));
    turns
        .into_iter()
        .take(MAX_NAMED)
        .map(|(_, (key, state, problem))| UnhealthyCluster {
            namespace: key.namespace.clone(),
            name: key.name.clone(),
            state: state.label(),
            reason: problem.reason.to_string(),
            since: problem.since,
        })
        .collect()
}

fn earlier(one: Option<Time>, other: Option<Time>) -> Option<Time> {
    one.into_iter().chain(other).min()
}

fn label(reason: Option<Reason>, otherwise: &str) -> String {
    reason.map_or_else(|| otherwise.to_owned(), |reason| reason.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_with_many_broken_clusters_leaves_room_for_the_next() {
        let many = (0..3 * MAX_NAMED).map(|number| Key::new("many", number.to_string()));
        let keys: Vec<_> = many.chain([Key::new("one", "latest")]).collect();
        let broken = keys.iter().zip(0..).map(|(key, seconds)| {
            let since = Time::UNIX_EPOCH + TimeDelta::seconds(seconds);
            let reason = Reason::AgentLost;
            (key, State::Ready, Unhealthy { reason, since })
        });

        let named = to_name(broken.collect());

        assert_eq!(named.len(), MAX_NAMED);
        assert_eq!([&*named[0].name, &*named[1].name], ["0", "latest"]);
    }
}
