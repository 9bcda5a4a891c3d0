//! What `berth status` reports of grants. No I/O.

use chrono::{DateTime, Utc};
use serde::Serialize;

use super::text::left;
use crate::{
    api::{ConditionType, GrantStatus, Level, Reason, Truth},
    cli::output::{coloured, plain, row, table},
    model::Grant,
};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GrantReport {
    name: String,
    cluster: String,
    level: Level,
    secret: String,
    ready: bool,
    reason: String,
    next_step: Option<String>,
    status: GrantStatus,
}

impl GrantReport {
    pub fn new(grant: &Grant, now: DateTime<Utc>) -> Self {
        let status = &grant.status;
        let unmet = status
            .conditions
            .iter()
            .find(|condition| condition.status != Truth::True);
        let has_expired = status.kubeconfig_expires_at.is_some_and(|at| at <= now);
        let ready = status.condition(ConditionType::Ready);
        let (reason, next_step) = match ready {
            None => (
                "NoStatus".into(),
                Some("see that berth runs, and serves this namespace".into()),
            ),
            Some(_) if has_expired => (
                Reason::KubeconfigExpired.to_string(),
                Some("berth has not said so; see that it runs".into()),
            ),
            Some(ready) => (
                ready.reason.to_string(),
                unmet.map(|unmet| unmet.message.clone()),
            ),
        };
        Self {
            name: grant.key.name.to_string(),
            cluster: grant.cluster.name.to_string(),
            level: grant.spec.level.clone(),
            secret: grant.secret.name.to_string(),
            ready: ready.is_some_and(|ready| ready.status == Truth::True) && !has_expired,
            reason,
            next_step,
            status: status.clone(),
        }
    }
}

pub fn render(grants: &[GrantReport], now: DateTime<Utc>) -> String {
    let header = row([
        &"GRANT",
        &"CLUSTER",
        &"LEVEL",
        &"SECRET",
        &"REASON",
        &"KUBECONFIG",
        &"NEXT",
    ]);
    let rows = grants.iter().map(|grant| {
        row([
            &grant.name,
            &plain(&grant.cluster),
            &plain(&grant.level),
            &plain(&grant.secret),
            &coloured(&grant.reason, grant.ready),
            &left(grant.status.kubeconfig_expires_at, now),
            &plain(grant.next_step.as_deref().unwrap_or("-")),
        ])
    });
    table([header].into_iter().chain(rows))
}
