//! `berth status`: the fleet as a table, or one cluster's timeline.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use kube::{ResourceExt, api::DynamicObject};
use serde::Serialize;

use super::{
    connection::{Connection, Namespaces},
    error::Error,
    fleet::{UNSEEN, created_at, is_paused, key_of, no_cluster, status_of},
    objects,
    output::{Output, note, plain, row, span, table, verdict},
    value,
};
use crate::api::{
    access::{ConditionType, Stage, Status, Truth},
    names::IGNORE_LABEL,
    reason::Reason,
};

/// Stands in for the reason of a Cluster that no operator has reported on.
const NO_STATUS: &str = "NoStatus";

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Show this Cluster's timeline, and the next step to take
    #[arg(value_parser = value::any_name, conflicts_with = "all_namespaces")]
    name: Option<String>,
    #[command(flatten)]
    namespaces: Namespaces,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    namespace: String,
    name: String,
    created_at: Option<DateTime<Utc>>,
    ready: bool,
    reason: String,
    next_step: Option<String>,
    status: Status,
}

pub async fn run(args: Args) -> Result<(), Error> {
    let (client, usual) = args.connection.open_in_namespace().await?;
    let query = args.namespaces.query(&usual, args.name.as_deref());
    let (clusters, accesses) = futures::try_join!(
        objects::clusters(&client, query),
        objects::accesses(&client, query)
    )?;
    let accesses: HashMap<_, _> = (accesses.iter())
        .map(|access| (key_of(&access.metadata), access))
        .collect();
    let reports: Vec<_> = (clusters.iter())
        .map(|cluster| Report::new(cluster, accesses.get(&key_of(&cluster.metadata)).copied()))
        .collect();
    let now = Utc::now();
    match (&args.name, reports.as_slice()) {
        (Some(_), [report]) => args.output.print(report, |report| timeline(report, now)),
        (Some(_), _) => Err(Error::Failed(no_cluster(query))),
        (None, []) => {
            note(no_cluster(query));
            args.output.print(&reports, |_| String::new())
        }
        (None, reports) => args.output.print(reports, |reports| {
            fleet(reports, query.namespace.is_none(), now)
        }),
    }
}

impl Report {
    fn new(cluster: &DynamicObject, access: Option<&DynamicObject>) -> Self {
        let status = access.and_then(|access| status_of(&cluster.metadata, access));
        let status = status.unwrap_or_default();
        let is_ignored = cluster.labels().contains_key(IGNORE_LABEL);
        // A ready Cluster may still be unreachable, or its export may be stuck.
        let unmet = (status.conditions.iter())
            .filter(|condition| condition.status != Truth::True)
            .min_by_key(|condition| condition.kind);
        let (reason, next_step) = match status.condition(ConditionType::Ready) {
            // The status of a paused Cluster is not kept up to date.
            _ if is_paused(cluster) => (
                Reason::Paused.to_string(),
                Some("unpause the Cluster".into()),
            ),
            Some(ready) => (
                ready.reason.to_string(),
                unmet.map(|unmet| unmet.message.clone()),
            ),
            None if is_ignored => (
                NO_STATUS.into(),
                Some(format!("remove the label {IGNORE_LABEL}")),
            ),
            None => (NO_STATUS.into(), Some(UNSEEN.to_owned())),
        };
        let key = key_of(&cluster.metadata);
        Self {
            namespace: key.namespace.to_string(),
            name: key.name.to_string(),
            created_at: created_at(&cluster.metadata),
            ready: status.is(ConditionType::Ready),
            reason,
            next_step,
            status,
        }
    }
}

fn fleet(reports: &[Report], with_namespace: bool, now: DateTime<Utc>) -> String {
    let header = [
        "NAMESPACE",
        "NAME",
        "READY",
        "REASON",
        "KUBECONFIG",
        "TOKENS",
        "AGE",
    ];
    let rows = reports.iter().map(|report| {
        row([
            &report.namespace,
            &report.name,
            &verdict(if report.ready { "True" } else { "False" }, report.ready),
            &plain(&report.reason),
            &left(report.status.kubeconfig_expires_at, now),
            &left(report.status.tokens_expire_at, now),
            &report.created_at.map_or("-".into(), |at| span(now - at)),
        ])
    });
    let rows = [header.map(String::from).to_vec()].into_iter().chain(rows);
    table(rows.map(|mut row| row.split_off(usize::from(!with_namespace))))
}

fn timeline(report: &Report, now: DateTime<Utc>) -> String {
    let status = &report.status;
    let secret = (status.kubeconfig_secret_ref.as_ref())
        .map(|secret| format!("{}/{}", secret.namespace, secret.name));
    let summary = table([
        row([
            &"Cluster:",
            &format!("{}/{}", report.namespace, report.name),
        ]),
        row([&"State:", &verdict(&report.reason, report.ready)]),
        row([
            &"Teleport name:",
            &plain(status.teleport_name.as_deref().unwrap_or("-")),
        ]),
        row([&"Secret:", &plain(secret.as_deref().unwrap_or("-"))]),
        row([&"Kubeconfig:", &left(status.kubeconfig_expires_at, now)]),
        row([&"Tokens:", &left(status.tokens_expire_at, now)]),
    ]);

    let reached = |stage| status.stages.iter().find(|time| time.name == stage);
    let mut stages = Stage::ALL.map(|stage| (stage, reached(stage).map(|time| time.reached_at)));
    stages.sort_by_key(|&(_, at)| (at.is_none(), at));
    let stages = stages.map(|(stage, at)| match at {
        Some(at) => row([
            &stage.label(),
            &at.format("%F %TZ"),
            &span(at - report.created_at.unwrap_or(at)),
        ]),
        None => row([&stage.label(), &verdict("not yet", false)]),
    });
    let header = row([&"STAGE", &"REACHED", &"AFTER CREATION"]);
    let stages = table([header].into_iter().chain(stages));

    let conditions = status.conditions.iter().map(|condition| {
        row([
            &format!("{:?}", condition.kind),
            &verdict(
                format!("{:?}", condition.status),
                condition.status == Truth::True,
            ),
            &plain(&condition.reason),
            &span(now - condition.last_transition_time),
        ])
    });
    let header = row([&"CONDITION", &"STATUS", &"REASON", &"FOR"]);
    let conditions = table([header].into_iter().chain(conditions));

    let next_step = plain(report.next_step.as_deref().unwrap_or("nothing to do"));
    format!("{summary}\n{stages}\n{conditions}\nNext: {next_step}\n")
}

fn left(expiry: Option<DateTime<Utc>>, now: DateTime<Utc>) -> String {
    match expiry {
        Some(expiry) if expiry > now => format!("{} left", span(expiry - now)),
        Some(_) => "expired".to_owned(),
        None => "-".to_owned(),
    }
}
