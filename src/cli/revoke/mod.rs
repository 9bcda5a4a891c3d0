//! `berth revoke`: has kubeconfigs locked and issued again, and proves both by real requests.

mod follow;
mod outlook;
mod subjects;
mod verdict;

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use chrono::{SecondsFormat, Utc};
use futures::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressFinish};
use tokio::time::Instant;

use self::subjects::{Scope, Subject};
use super::{
    change::{self, CONCURRENCY},
    connection::{Connection, Namespaces},
    error::Error,
    output::{note, print},
    value,
};
use crate::input::duration;

/// What the default timeout allows beyond the time of locking and reissuing.
const SLACK: Duration = Duration::from_mins(5);

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("subject").required(true))]
pub struct Args {
    /// A Cluster: its own kubeconfig, those of its grants, and its join tokens
    #[arg(value_parser = value::any_name, group = "subject", conflicts_with = "all_namespaces")]
    name: Option<String>,

    /// One KubeconfigGrant
    #[arg(long, value_parser = value::any_name, value_name = "NAME")]
    #[arg(group = "subject", conflicts_with = "all_namespaces")]
    grant: Option<String>,

    /// Every Cluster of the namespace, or with -A of the fleet, including those that have gone
    #[arg(long, group = "subject")]
    all: bool,

    /// Do not ask
    #[arg(short, long)]
    yes: bool,

    /// Stop waiting after this long. berth still carries the request out
    /// [default: 5m more than locking and reissuing should take]
    #[arg(long, value_parser = duration::parse, value_name = "DURATION")]
    timeout: Option<Duration>,

    #[command(flatten)]
    namespaces: Namespaces,

    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> Result<(), Error> {
    let (client, usual) = args.connection.open_in_namespace().await?;
    let name = args.name.as_deref().or(args.grant.as_deref());
    let query = args.namespaces.query(&usual, name);
    let scope = match args.grant {
        Some(_) => Scope::Grant,
        None => Scope::Clusters,
    };
    let mut subjects = subjects::find(&client, scope, query).await?;

    for line in outlook::describe(&subjects, scope) {
        note(line);
    }
    if !args.yes {
        confirm()?;
    }

    let request = Utc::now().to_rfc3339_opts(SecondsFormat::Micros, true);
    let changes: Vec<_> = subjects
        .iter()
        .map(|subject| subject.annotation(&request))
        .collect();
    let unasked = change::apply(&client, &changes).await;
    let refused = change::places(&unasked);
    subjects.retain(|subject| !refused.contains(subject.annotated()));

    let usual_timeout = outlook::time_to_finish(&subjects) + SLACK;
    let deadline = Instant::now() + args.timeout.unwrap_or(usual_timeout);
    let mut failures = Vec::new();
    // Every lock is confirmed first, since a fleet's new kubeconfigs can take an hour.
    let locked =
        async |subject: &Subject| follow::locked(&client, subject, &request, deadline).await;
    let subjects = each(subjects, locked, &mut failures).await?;
    let reissued = async |subject: &Subject| follow::reissued(&client, subject, deadline).await;
    each(subjects, reissued, &mut failures).await?;

    change::report_failures(unasked)?;
    // A lock that cannot be had matters more than one that is late.
    failures.sort_by_key(Error::exit_code);
    let last = failures.pop();
    for failure in failures {
        note(format_args!("error: {failure}"));
    }
    last.map_or(Ok(()), Err)
}

/// Prints each subject's lines as they come, and returns the subjects that passed.
async fn each(
    subjects: Vec<Subject>,
    step: impl AsyncFn(&Subject) -> Result<Vec<String>, Error>,
    failures: &mut Vec<Error>,
) -> Result<Vec<Subject>, Error> {
    let bar = ProgressBar::new(subjects.len() as u64).with_finish(ProgressFinish::AndClear);
    let steps = stream::iter(subjects).map(async |subject| (step(&subject).await, subject));
    let mut results = std::pin::pin!(steps.buffer_unordered(CONCURRENCY));
    let mut passed = Vec::new();
    while let Some((result, subject)) = results.next().await {
        match result {
            Ok(lines) => {
                let text: String = lines.iter().map(|line| format!("{line}\n")).collect();
                bar.suspend(|| print(text))?;
                passed.push(subject);
            }
            Err(failure) => failures.push(failure),
        }
        bar.inc(1);
    }
    Ok(passed)
}

fn confirm() -> Result<(), Error> {
    if !io::stdin().is_terminal() {
        return Err(Error::Usage(
            "there is no terminal to ask on; add --yes".into(),
        ));
    }
    note("Revoke? [y/N]");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    match answer.trim().to_ascii_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Error::Failed("nothing was revoked".into())),
    }
}
