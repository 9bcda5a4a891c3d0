//! `berth wait`: blocks until the kubeconfig of a Cluster or a grant is usable.

mod failure;
pub(super) mod grant;
pub(super) mod progress;
pub(super) mod reading;

use std::{collections::BTreeSet, time::Duration};

use chrono::{TimeDelta, Utc};
use indicatif::ProgressBar;
use kube::core::ApiResource;
use tokio::time::{Instant, sleep, timeout};

use self::{
    failure::StandingFailure,
    progress::{Progress, Seen},
    reading::Reading,
};
use super::{
    connection::Connection,
    credential::kubeconfig_with_plugin,
    error::Error,
    objects,
    output::{note, plain, print, span},
    reflector::{Clusters, Grants, OwnObjects, SecretWatch},
    target::{self, Target},
};
use crate::{
    api::{ConditionType, Key, Stage, Status, retry},
    credential::Kubeconfig,
    input::duration,
    kubernetes::{Client, Query},
    random,
};

const SPINNER_TICK: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(2);

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: target::Args,

    /// Give up after this long. With 0, look only once
    #[arg(long, default_value = "30m", value_parser = duration::parse, value_name = "DURATION")]
    timeout: Duration,
    /// Write the kubeconfig, and nothing else, to stdout
    #[arg(long)]
    print: bool,
    /// Print a kubeconfig that holds no credential, and calls `berth credential` for the current one
    #[arg(long, requires = "print")]
    exec: bool,
    /// Also wait until a request through Teleport has succeeded
    #[arg(long, conflicts_with = "grant")]
    reachable: bool,
    /// Also wait until the kubeconfig works and is being renewed
    #[arg(long, conflicts_with = "grant")]
    healthy: bool,

    #[command(flatten)]
    connection: Connection,
}

/// The progress shown on stderr so far.
struct Display {
    started: Instant,
    spinner: ProgressBar,
    passed: BTreeSet<Stage>,
    waiting_for: String,
}

pub async fn run(args: Args) -> Result<(), Error> {
    let (client, usual) = args.connection.open_in_namespace().await?;
    let mut target = args.target.target(&usual);
    let mut goals = vec![ConditionType::Ready];
    goals.extend(args.reachable.then_some(ConditionType::Reachable));
    goals.extend(args.healthy.then_some(ConditionType::Healthy));
    let mut display = Display::new();
    let waiting = async {
        loop {
            let attempt = match args.timeout {
                Duration::ZERO => look_once(&client, &target, &goals, &mut display).await?,
                _ => follow_with_retries(&client, &target, &goals, &mut display).await,
            };
            match attempt {
                // A grant has no conditions for the other goals.
                Err(error) if goals.len() == 1 => match target.instead(&client, error).await {
                    Ok(grant) => target = grant,
                    Err(error) => return Some(Err(error)),
                },
                outcome => return Some(outcome),
            }
        }
    };
    let outcome = match args.timeout {
        Duration::ZERO => waiting.await,
        limit => timeout(limit, waiting).await.ok().flatten(),
    };
    display.spinner.finish_and_clear();
    let (secret, kubeconfig) = outcome.ok_or_else(|| {
        Error::TimedOut(format!(
            "{target} timed out after {}, waiting for {}",
            display.elapsed(),
            display.waiting_for
        ))
    })??;
    if args.exec {
        return print(kubeconfig_with_plugin(
            &kubeconfig,
            &secret,
            &args.connection,
        )?);
    }
    if args.print {
        return print(kubeconfig.bytes());
    }
    let left = span(kubeconfig.not_after() - Utc::now());
    print(format!(
        "{} is ready: Secret {} is valid for {left}\n",
        target.key(),
        plain(secret)
    ))
}

/// `None` if there is more to wait for.
async fn look_once(
    client: &Client,
    target: &Target,
    goals: &[ConditionType],
    display: &mut Display,
) -> Option<Result<(Key, Kubeconfig), Error>> {
    let progress = match target {
        Target::Grant(key) => grant::look(client, key).await,
        Target::Cluster(key) => Reading::take(client, key)
            .await
            .map(|reading| progress::judge(reading.seen(), goals, Utc::now())),
    };
    match progress {
        Ok(progress) => display.progress(target, progress),
        Err(error) => Some(Err(error)),
    }
}

/// Once the API server has answered, retries every request error but a denial.
async fn follow_with_retries(
    client: &Client,
    target: &Target,
    goals: &[ConditionType],
    display: &mut Display,
) -> Result<(Key, Kubeconfig), Error> {
    let cluster_resource = objects::cluster_resource(client).await?;
    let mut failures = 0u32;
    loop {
        let followed = match target {
            Target::Cluster(_) => follow(client, &cluster_resource, target, goals, display).await,
            Target::Grant(_) => follow_grant(client, target, display).await,
        };
        match followed {
            Err(Error::Kubernetes(error)) if !error.is_denied() => {
                display.waiting(format!("the API server: {error}"));
                failures = failures.saturating_add(1);
                sleep(retry::backoff(failures, MAX_PAUSE, random::fraction())).await;
            }
            outcome => return outcome,
        }
    }
}

async fn follow(
    client: &Client,
    cluster_resource: &ApiResource,
    target: &Target,
    goals: &[ConditionType],
    display: &mut Display,
) -> Result<(Key, Kubeconfig), Error> {
    let key = target.key();
    let mut clusters = Clusters::watch(client, cluster_resource, Query::only(key)).await?;
    let mut accesses = OwnObjects::accesses(client, Query::only(key)).await?;
    // Only the status says where the Secret is.
    let mut secrets = SecretWatch::default();
    let mut failure = StandingFailure::default();
    loop {
        let cluster = clusters.get(key);
        let status = cluster
            .zip(accesses.get(key))
            .and_then(|(cluster, access)| access.status_for(cluster));
        let secret = secrets
            .at(client, status.and_then(reading::secret_of))
            .await?;
        display.stages(status);

        let seen = Seen {
            cluster,
            status,
            secret,
        };
        let mut progress = progress::judge(seen, goals, Utc::now());
        if matches!(progress, Progress::Done { .. }) {
            // The watch may lag, so check that the Cluster has not been replaced.
            let living = objects::clusters(client, cluster_resource, Query::only(key)).await?;
            progress = progress::judge(
                Seen {
                    cluster: living.first(),
                    ..seen
                },
                goals,
                Utc::now(),
            );
        }
        if let Some(outcome) = display.progress(target, failure.hold_back(progress)) {
            return outcome;
        }
        tokio::select! {
            why = failure.confirmed() => return Err(permanent(target, &why)),
            changed = clusters.changed() => changed,
            changed = accesses.changed() => changed,
            changed = secrets.changed() => changed,
        }?;
    }
}

async fn follow_grant(
    client: &Client,
    target: &Target,
    display: &mut Display,
) -> Result<(Key, Kubeconfig), Error> {
    let mut grants = Grants::watch(client, target.key()).await?;
    let mut secrets = SecretWatch::default();
    let mut failure = StandingFailure::default();
    loop {
        let grant = grants.get(target.key());
        let secret = secrets
            .at(client, grant.map(|grant| grant.secret.clone()))
            .await?;
        let progress = grant::confirm(client, grant, secret).await?;
        if let Some(outcome) = display.progress(target, failure.hold_back(progress)) {
            return outcome;
        }
        tokio::select! {
            why = failure.confirmed() => return Err(permanent(target, &why)),
            changed = grants.changed() => changed,
            changed = secrets.changed() => changed,
        }?;
    }
}

fn permanent(target: &Target, why: &str) -> Error {
    Error::Permanent(format!("{target}: {why}"))
}

impl Display {
    fn new() -> Self {
        // The spinner is hidden unless stderr is a terminal.
        let spinner = ProgressBar::new_spinner();
        if !spinner.is_hidden() {
            spinner.enable_steady_tick(SPINNER_TICK);
        }
        Self {
            started: Instant::now(),
            spinner,
            passed: BTreeSet::new(),
            waiting_for: "the API server".into(),
        }
    }

    fn progress(
        &mut self,
        target: &Target,
        progress: Progress,
    ) -> Option<Result<(Key, Kubeconfig), Error>> {
        match progress {
            Progress::Waiting(what) => {
                self.waiting(what);
                None
            }
            Progress::Failed(why) => Some(Err(permanent(target, &why))),
            Progress::Done { secret, kubeconfig } => Some(Ok((secret, kubeconfig))),
        }
    }

    fn stages(&mut self, status: Option<&Status>) {
        let Some(status) = status else {
            return self.passed.clear();
        };
        let mut reached = status.stages.clone();
        reached.sort_by_key(|stage| (stage.reached_at, stage.name));
        for stage in reached {
            if self.passed.insert(stage.name) {
                self.say(format_args!("passed {}", stage.name.label()));
            }
        }
    }

    fn waiting(&mut self, what: String) {
        if what != self.waiting_for {
            let line = format!("waiting for {what}");
            if self.spinner.is_hidden() {
                self.say(line);
            } else {
                self.spinner.set_message(plain(line));
            }
            self.waiting_for = what;
        }
    }

    fn say(&self, line: impl std::fmt::Display) {
        self.spinner
            .suspend(|| note(format_args!("{:>7}  {line}", self.elapsed())));
    }

    fn elapsed(&self) -> String {
        span(TimeDelta::from_std(self.started.elapsed()).unwrap_or_default())
    }
}
