//! Reports as text: rows of a table, or one Cluster's timeline. No I/O.

use chrono::{DateTime, Utc};

use super::report::Report;
use crate::{
    api::{Condition, ConditionType, Reason, RolloutState, Stage, Truth},
    cli::{
        output::{Format, coloured, continued_table, plain, row, span, table},
        value,
    },
    kubernetes::Query,
};

type Cell = fn(&Report, DateTime<Utc>) -> String;

const NAMESPACE: (&str, Cell) = ("NAMESPACE", |report, _| report.namespace.clone());
const USUAL: &[(&str, Cell)] = &[
    ("NAME", |report, _| report.name.clone()),
    ("READY", |report, _| {
        coloured(if report.ready { "True" } else { "False" }, report.ready).to_string()
    }),
    ("REASON", |report, _| plain(&report.reason)),
    ("KUBECONFIG", |report, now| {
        left(report.status.kubeconfig_expires_at, now)
    }),
    ("TOKENS", |report, now| {
        left(report.status.tokens_expire_at, now)
    }),
    ("AGENT", |report, _| agent(report)),
    ("AGE", |report, now| span(now - report.created_at)),
    ("HEALTH", |report, _| health(report)),
];
const WIDE: &[(&str, Cell)] = &[
    ("TELEPORT-NAME", |report, _| {
        or_dash(report.status.teleport_name.as_deref())
    }),
    ("SECRET", |report, _| secret(report)),
    ("NEXT", |report, _| or_dash(report.next_step.as_deref())),
];

pub struct Table {
    columns: Vec<(&'static str, Cell)>,
    /// Empty until the header has been printed.
    widths: Vec<usize>,
}

impl Table {
    pub fn new(query: Query, format: Format) -> Self {
        let mut columns = Vec::from_iter(query.namespace.is_none().then_some(NAMESPACE));
        columns.extend(USUAL);
        if format == Format::Wide {
            columns.extend(WIDE);
        }
        Self {
            columns,
            widths: Vec::new(),
        }
    }

    pub fn rows(&mut self, reports: &[Report], now: DateTime<Utc>) -> String {
        let columns = || self.columns.iter();
        let header = (self.widths.is_empty() && !reports.is_empty())
            .then(|| columns().map(|&(name, _)| name.into()).collect());
        let rows = reports
            .iter()
            .map(|report| columns().map(|(_, cell)| cell(report, now)).collect());
        continued_table(header.into_iter().chain(rows), &mut self.widths)
    }
}

pub fn timeline(report: &Report, now: DateTime<Utc>) -> String {
    let status = &report.status;
    let summary = table([
        row([
            &"Cluster:",
            &format!("{}/{}", report.namespace, report.name),
        ]),
        row([&"State:", &coloured(&report.reason, report.ready)]),
        row([&"Health:", &health(report)]),
        row([&"Agent:", &agent(report)]),
        row([&"Teleport name:", &or_dash(status.teleport_name.as_deref())]),
        row([&"For people:", &login(report)]),
        row([&"Secret:", &secret(report)]),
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
            &span(at - report.created_at),
        ]),
        None => row([&stage.label(), &coloured("not yet", false)]),
    });
    let header = row([&"STAGE", &"REACHED", &"AFTER CREATION"]);
    let stages = table([header].into_iter().chain(stages));

    let conditions = status.conditions.iter().map(|condition| {
        row([
            &format!("{:?}", condition.kind),
            &coloured(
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

pub fn left(expiry: Option<DateTime<Utc>>, now: DateTime<Utc>) -> String {
    match expiry {
        Some(expiry) if expiry > now => format!("{} left", span(expiry - now)),
        Some(_) => "expired".to_owned(),
        None => "-".to_owned(),
    }
}

fn health(report: &Report) -> String {
    match report.health_reason.as_ref().zip(report.healthy) {
        Some((reason, is_healthy)) => coloured(reason, is_healthy).to_string(),
        None => "-".into(),
    }
}

/// Returns the version that the agent runs, and its place in a rollout or that its release has failed.
fn agent(report: &Report) -> String {
    let agent = report.status.agent.as_ref();
    let version = or_dash(agent.and_then(|agent| agent.version.as_deref()));
    let configured = report.status.condition(ConditionType::AgentConfigured);
    let has_failed = configured.and_then(Condition::problem) == Some(Reason::AgentReleaseFailed);
    match report.rollout() {
        None | Some(RolloutState::Waiting) if has_failed => {
            format!("{version} ({})", coloured("failed", false))
        }
        None => version,
        Some(RolloutState::Waiting) => format!("{version} (waiting)"),
        Some(RolloutState::Updating) => format!("{version} (updating)"),
        Some(RolloutState::Stuck) => format!("{version} ({})", coloured("stuck", false)),
    }
}

/// Readers paste this line into a shell, and a tenant can write the status. So the name is checked.
fn login(report: &Report) -> String {
    match report.status.teleport_name.as_deref().map(value::any_name) {
        Some(Ok(name)) => format!("tsh kube login {name}"),
        _ => "-".into(),
    }
}

fn secret(report: &Report) -> String {
    let secret = report.status.kubeconfig_secret_ref.as_ref();
    or_dash(
        secret
            .map(|secret| format!("{}/{}", secret.namespace, secret.name))
            .as_deref(),
    )
}

fn or_dash(text: Option<&str>) -> String {
    plain(text.unwrap_or("-"))
}
