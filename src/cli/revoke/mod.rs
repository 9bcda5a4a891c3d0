//! `berth revoke`: has kubeconfigs locked and issued again, and proves both by real requests.

mod follow;
mod subjects;
mod verdict;

use std::{
    collections::HashMap,
    io::{self, IsTerminal},
    time::Duration,
};

use chrono::{SecondsFormat, TimeDelta, Utc};
use futures::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressFinish};
use tokio::time::Instant;

use self::subjects::{Scope, Subject};
use super::{
    change::{self, CONCURRENCY},
    connection::{Connection, Namespaces},
    error::Error,
    output::{count, note, print, span},
    target::Target,
    value,
};
use crate::{
    api::retry::{GRANT_JOINS_PER_MINUTE, JOINS_PER_MINUTE},
    input::duration,
};

/// What the default timeout allows beyond the time of reissuing.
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

    /// Every Cluster of the namespace, or with -A of the fleet, those that have gone included
    #[arg(long, group = "subject")]
    all: bool,

    /// Do not ask
    #[arg(short, long)]
    yes: bool,

    /// Stop waiting after this long. The request stands [default: the time of reissuing, and 5m]
    #[arg(long, value_parser = duration::parse, value_name = "DURATION")]
    timeout: Option<Duration>,

    #[command(flatten)]
    namespaces: Namespaces,

    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> Result<(), Error> {
    let (client, usual) = args.connection.open_in_namespace().await?;
    let query = (args.namespaces).query(&usual, args.name.as_deref().or(args.grant.as_deref()));
    let scope = args
        .grant
        .as_ref()
        .map_or(Scope::Clusters, |_| Scope::Grant);
    let mut subjects = subjects::find(&client, scope, query).await?;

    let kubeconfigs: usize = subjects.iter().map(|it| it.kubeconfigs.len()).sum();
    let reissuing = time_to_reissue(&subjects);
    note(summary(&subjects, scope, kubeconfigs, reissuing));
    if !args.yes {
        confirm()?;
    }

    let request = Utc::now().to_rfc3339_opts(SecondsFormat::Micros, true);
    let changes = Vec::from_iter(subjects.iter().map(|it| it.annotation(&request)));
    let unasked = change::apply(&client, &changes).await;
    subjects.retain(|subject| unasked.iter().all(|it| it.at != *subject.annotated()));

    let deadline = Instant::now() + args.timeout.unwrap_or(reissuing + SLACK);
    let mut failures = Vec::new();
    // Every lock is confirmed first, since a fleet's new kubeconfigs can take an hour.
    let locked = async |it: &Subject| follow::locked(&client, it, &request, deadline).await;
    let subjects = each(subjects, locked, &mut failures).await?;
    let reissued = async |it: &Subject| follow::reissued(&client, it, deadline).await;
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
    let steps = stream::iter(subjects).map(async |it| (step(&it).await, it));
    let (mut results, mut passed) = (
        std::pin::pin!(steps.buffer_unordered(CONCURRENCY)),
        Vec::new(),
    );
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

/// By the fleet's pace, or by the usual limit of the namespace that has the most grants.
fn time_to_reissue(subjects: &[Subject]) -> Duration {
    let holders = || {
        subjects
            .iter()
            .flat_map(|it| &it.kubeconfigs)
            .map(|it| &it.holder)
    };
    let mut grants = HashMap::<_, usize>::new();
    for grant in holders().filter(|it| matches!(it, Target::Grant(_))) {
        *grants.entry(&grant.key().namespace).or_default() += 1;
    }
    let most = grants.into_values().max().unwrap_or_default();
    let for_grants = Duration::from_mins((most.saturating_sub(1) / GRANT_JOINS_PER_MINUTE) as u64);
    for_grants.max(Duration::from_mins(holders().count() as u64) / JOINS_PER_MINUTE as u32)
}

fn summary(subjects: &[Subject], scope: Scope, kubeconfigs: usize, reissuing: Duration) -> String {
    let whose = match subjects {
        [only] => only.to_string(),
        several => count(several.len(), "Cluster"),
    };
    let tokens = match scope {
        Scope::Clusters => {
            ", and replaces the join tokens at once: a machine that is booting with one cannot join"
        }
        Scope::Grant => "",
    };
    format!(
        "This locks every kubeconfig of {whose}{tokens}. Reissuing {} takes about {}.",
        count(kubeconfigs, "kubeconfig"),
        span(TimeDelta::from_std(reissuing).unwrap_or_default()),
    )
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
    let agrees = matches!(answer.trim().to_ascii_lowercase().as_str(), "y" | "yes");
    (agrees.then_some(())).ok_or_else(|| Error::Failed("nothing was revoked".into()))
}
