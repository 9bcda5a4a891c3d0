//! `berth renew`: asks for new tokens and a new kubeconfig, and waits until they are there.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use chrono::{SecondsFormat, Utc};
use indicatif::{ProgressBar, ProgressFinish};
use serde_json::json;
use tokio::time::timeout;

use super::{
    change,
    connection::{Connection, Namespaces},
    error::Error,
    fleet::{Inactive, UNSEEN, explain, fatal, no_cluster},
    objects,
    output::{count, note, print},
    reflector::OwnObjects,
    value,
};
use crate::{
    api::{ConditionType, Key, Reason, Status, Truth, names::RENEW_ANNOTATION},
    input::duration,
    model::{Action, Change, Cluster},
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The Cluster
    #[arg(value_parser = value::any_name, required_unless_present = "all")]
    #[arg(conflicts_with_all = ["all", "all_namespaces"])]
    name: Option<String>,
    /// Renew every Cluster in the namespace, or with -A in all of them
    #[arg(long)]
    all: bool,
    /// Stop waiting after this long. berth still carries the request out
    #[arg(long, default_value = "5m", value_parser = duration::parse, value_name = "DURATION")]
    timeout: Duration,
    #[command(flatten)]
    namespaces: Namespaces,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Debug, PartialEq, Eq)]
enum Outcome {
    Renewed,
    /// With the reason why the Cluster has no kubeconfig to renew.
    OnlyTokens(String),
    Pending(String),
    Refused(String),
}

pub async fn run(args: Args) -> Result<(), Error> {
    let (client, usual) = args.connection.open_in_namespace().await?;
    let query = args.namespaces.query(&usual, args.name.as_deref());
    let cluster_resource = objects::cluster_resource(&client).await?;
    let clusters = objects::clusters(&client, &cluster_resource, query).await?;
    if clusters.is_empty() {
        return Err(Error::Failed(no_cluster(query)));
    }
    let mut accesses = OwnObjects::accesses(&client, query).await?;

    let mut served = Vec::new();
    let mut causes = BTreeSet::new();
    for cluster in clusters {
        match not_served(&cluster, status(&accesses, &cluster)) {
            Some(cause) => {
                causes.insert(cause);
            }
            None => served.push(cluster),
        }
    }
    let total = served.len();
    let (paused, active): (Vec<_>, Vec<_>) = served.into_iter().partition(|cluster| cluster.paused);
    let mut refused = paused.len();
    if total == 0 {
        let causes = Vec::from_iter(causes).join("; or ");
        return Err(Error::Failed(format!(
            "there is nothing to renew: {causes}"
        )));
    }
    for cluster in paused {
        note(format_args!(
            "{} cannot be renewed: it is paused",
            cluster.key
        ));
    }
    let mut pending: BTreeMap<Key, Cluster> = active
        .into_iter()
        .map(|cluster| (cluster.key.clone(), cluster))
        .collect();

    let request = Utc::now().to_rfc3339_opts(SecondsFormat::Micros, true);
    let ask = |cluster: &Cluster| {
        // The UID is the only precondition, since Cluster API writes to a Cluster all the time.
        let patch = json!({"metadata": {
            "uid": cluster.revision.uid,
            "annotations": {RENEW_ANNOTATION: request},
        }});
        Change::new(
            &cluster_resource,
            &cluster.key,
            "annotate",
            Action::Patch(patch.into()),
        )
    };
    let unasked = change::apply(&client, &pending.values().map(ask).collect::<Vec<_>>()).await;
    for cluster in &unasked {
        pending.remove(&cluster.at);
    }

    let bar = ProgressBar::new(pending.len() as u64).with_finish(ProgressFinish::AndClear);
    let follow = async {
        let mut changed: Vec<Key> = pending.keys().cloned().collect();
        loop {
            for key in changed {
                let Some(cluster) = pending.get(&key) else {
                    continue;
                };
                match outcome(status(&accesses, cluster), &request) {
                    Outcome::Pending(_) => continue,
                    Outcome::Renewed => bar.suspend(|| print(format!("{key} renewed\n")))?,
                    Outcome::OnlyTokens(why) => bar.suspend(|| {
                        note(format_args!(
                            "{key} has new tokens, and no kubeconfig: {why}"
                        ));
                        print(format!("{key} renewed\n"))
                    })?,
                    Outcome::Refused(why) => {
                        refused += 1;
                        bar.suspend(|| note(format_args!("{key} cannot be renewed: {why}")));
                    }
                }
                pending.remove(&key);
                bar.inc(1);
            }
            if pending.is_empty() {
                return Ok::<_, Error>(());
            }
            changed = accesses.changed().await?;
        }
    };
    timeout(args.timeout, follow).await.unwrap_or(Ok(()))?;
    drop(bar);

    for (key, cluster) in &pending {
        if let Outcome::Pending(why) = outcome(status(&accesses, cluster), &request) {
            note(format_args!("{key} is not renewed yet: {why}"));
        }
    }
    change::report_failures(unasked)?;
    let total = count(total, "Cluster");
    match (pending.len(), refused) {
        (0, 0) => Ok(()),
        (0, _) => Err(Error::Permanent(format!(
            "could not renew {refused} of {total}"
        ))),
        (left, _) => Err(Error::TimedOut(format!(
            "timed out on {left} of {total}; the request stands"
        ))),
    }
}

fn status<'a>(accesses: &'a OwnObjects, cluster: &Cluster) -> Option<&'a Status> {
    accesses.get(&cluster.key)?.status_for(cluster)
}

/// Why a Cluster has nothing to renew. `--all` skips such a Cluster.
fn not_served(cluster: &Cluster, status: Option<&Status>) -> Option<&'static str> {
    let health = status.and_then(|status| status.condition(ConditionType::Healthy)?.problem());
    match (Inactive::of(cluster), status) {
        (None, _) if health == Some(Reason::OutOfScope) => {
            Some("it is outside --watch-filter or --namespace-selector, or berth was uninstalled")
        }
        (Some(Inactive::Paused) | None, Some(_)) => None,
        (Some(inactive), _) => Some(inactive.cause()),
        (None, None) => Some(UNSEEN),
    }
}

fn outcome(status: Option<&Status>, request: &str) -> Outcome {
    let Some(status) = status else {
        return Outcome::Refused("it is gone".into());
    };
    if status.observed_renew.as_deref() == Some(request) {
        return match status.condition(ConditionType::Ready) {
            Some(ready) if !status.is(ConditionType::KubeconfigReady) => {
                Outcome::OnlyTokens(explain(ready))
            }
            _ => Outcome::Renewed,
        };
    }
    if let Some(condition) = fatal(status, ConditionType::Ready) {
        return Outcome::Refused(explain(condition));
    }
    // While the old credentials are valid, a failing call shows only in `Healthy`.
    let healthy = status.condition(ConditionType::Healthy);
    let stuck = healthy
        .into_iter()
        .chain(&status.conditions)
        .find(|condition| {
            let is_unrelated = matches!(
                condition.kind,
                ConditionType::Reachable | ConditionType::Revoked
            ) || matches!(
                condition.problem(),
                Some(Reason::ProbeFailed | Reason::ExportNotAllowed)
            );
            condition.status != Truth::True && !is_unrelated
        });
    let unexplained = "its status gives no cause; see berth's log, or run `berth check`";
    Outcome::Pending(stuck.map_or(unexplained.into(), explain))
}
