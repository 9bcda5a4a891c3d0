//! The fleet's gauges, counted at each scrape.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use chrono::TimeDelta;

use super::{operator::Operator, state::OperatorState};
use crate::{
    api::{ConditionType, HEALTHY, Key, Kind, READY, Reason, State},
    model::Time,
    plan::{
        Settings,
        status::{Summary, Unhealthy},
    },
    telemetry::{Fleet, UnhealthyCluster},
};

/// The most Clusters that have a series of their own at one time.
const MAX_NAMED: usize = 200;
const USUAL_BOOT: TimeDelta = TimeDelta::minutes(15);
/// Lets a resync of the whole fleet finish, so that one log line covers it.
const SCOPE_REPORT_DELAY: Duration = Duration::from_secs(1);

/// Allocates little and loops once, because placeholders wait for the state's lock meanwhile.
pub fn fleet(operator: &Operator, now: Time) -> Fleet {
    let (state, settings) = (&*operator.state(), operator.settings());
    let (mut counts, mut health, mut unhealthy) = (HashMap::new(), HashMap::new(), Vec::new());
    let (mut pending_since, mut kubeconfig, mut expired, mut token) = (None, None, None, None);
    for (key, summary) in summaries(state) {
        let reason = summary.unhealthy.map(|it| it.reason);
        *health.entry(reason).or_default() += 1;
        if !summary.is_out_of_scope() {
            *counts.entry((summary.state, summary.reason)).or_default() += 1;
        }
        let reported = summary
            .unhealthy
            .filter(|it| needs_own_series(summary.state, it, now));
        unhealthy.extend(reported.map(|it| (key, summary.state, it)));
        if summary.state == State::Pending
            && !matches!(reason, Some(Reason::Paused | Reason::OutOfScope))
        {
            pending_since = earlier(pending_since, Some(summary.since));
        }
        kubeconfig = earlier(kubeconfig, summary.kubeconfig_expires_at);
        expired = earlier(expired, summary.kubeconfig_expired_at);
        token = earlier(token, summary.tokens_expire_at);
    }
    let expiries = [
        // An expired kubeconfig would hide the next expiry, so it counts only if no other is left.
        ("kubeconfig", kubeconfig.or(expired)),
        ("token", token),
        ("identity", state.teleport.identity_expiry),
    ];
    let ledgers = state.cache.ledgers().map(|(_, it)| it);
    let certificates = (ledgers.filter(|it| {
        !it.certificates().is_empty() && !settings.is_managed_by_another_instance(it)
    }))
    .flat_map(|it| it.certificates());
    Fleet {
        grants: grants(state, settings),
        pending_locks: certificates.filter(|it| it.awaits_lock(now)).count(),
        waiting_joins: operator.joins.waiting(),
        clusters: counts
            .into_iter()
            .map(|((state, reason), count)| ((state.label(), label(reason, READY)), count))
            .collect(),
        out_of_scope: health.get(&Some(Reason::OutOfScope)).copied().unwrap_or(0),
        health: (health.into_iter())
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

/// Of the grants that this instance serves. One that could not have its Secret counts as failed.
fn grants(state: &OperatorState, settings: &Settings) -> HashMap<(&'static str, String), u64> {
    let mut counts = HashMap::new();
    for (_, grant) in state.cache.grants.iter() {
        let secret =
            (state.cache.objects(Kind::Secret).get(&grant.secret)).filter(|it| grant.owns(it));
        let is_ours = secret.map_or_else(
            || state.cache.is_in_scope(&grant.key.namespace),
            |it| !settings.is_managed_by_another_instance(it),
        );
        if let Some(ready) = grant
            .status
            .condition(ConditionType::Ready)
            .filter(|_| is_ours)
        {
            let held =
                secret.and_then(|it| State::ALL.into_iter().find(|&state| it.is_in_state(state)));
            *counts
                .entry((
                    held.unwrap_or(State::Failed).label(),
                    label(ready.problem(), READY),
                ))
                .or_default() += 1;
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
                "enrolled Clusters are out of scope, and are not renewed; correct --watch-filter or --namespace-selector, or run `berth gc --out-of-scope`"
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
    (state.records.iter()).filter_map(|(key, record)| Some((key, record.summary?)))
}

/// Picks round-robin by namespace, so that one team's outage does not crowd out other teams.
fn to_name(mut clusters: Vec<(&Key, State, Unhealthy)>) -> Vec<UnhealthyCluster> {
    clusters.sort_unstable_by_key(|(key, _, it)| (&key.namespace, it.since, &key.name));
    let namespaces = clusters.chunk_by(|one, other| one.0.namespace == other.0.namespace);
    let mut turns: Vec<_> = namespaces.flat_map(|it| it.iter().enumerate()).collect();
    turns.sort_by_key(|(turn, (_, _, it))| (*turn, it.since));
    (turns.into_iter().take(MAX_NAMED))
        .map(|(_, (key, state, it))| UnhealthyCluster {
            namespace: key.namespace.clone(),
            name: key.name.clone(),
            state: state.label(),
            reason: it.reason.to_string(),
            since: it.since,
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
