//! `berth release`: lets go of the Clusters, for an uninstall or for the old operator.

mod handover;
mod plan;
mod running;
mod withdraw;

use std::collections::BTreeSet;

use chrono::Utc;

use self::plan::{Fleet, LeftOut, Plan, Successor};
use super::{
    change,
    connection::Connection,
    error::Error,
    instance::Instance,
    objects,
    output::{count, note, plain, print},
    value,
};
use crate::{
    api::{Field, GRANT_ROLE, Key, Kind},
    kubernetes::{Client, ErrorKind, Query},
    model::Grant,
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Leave everything as giantswarm/teleport-operator expects it
    #[arg(long)]
    to_teleport_operator: bool,
    /// Print the changes, and make none
    #[arg(long)]
    dry_run: bool,
    /// The namespace that berth ran in [default: that of the only installation]
    #[arg(short, long, env = "BERTH_NAMESPACE", value_parser = value::namespace)]
    namespace: Option<String>,
    /// The --watch-filter that berth ran with [default: that of the only installation]
    #[arg(long, env = "BERTH_WATCH_FILTER", value_name = "VALUE")]
    watch_filter: Option<String>,
    /// The shard whose Clusters to release
    #[arg(long, env = "BERTH_SHARD", value_name = "NAME")]
    shard: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> Result<(), Error> {
    let client = args.connection.open().await?;
    let mut fleet = Some(observe(&client, &args).await?);
    let instance = Instance::choose(
        fleet.iter().flat_map(|fleet| &fleet.managed),
        args.namespace.as_deref(),
        args.shard.as_deref().or(args.watch_filter.as_deref()),
    )?;
    let successor = if args.to_teleport_operator {
        Successor::TeleportOperator
    } else {
        Successor::None
    };
    if !args.dry_run {
        running::refuse_while_running(&client, &instance).await?;
    }
    let mut progress = Progress::default();
    let outcome = change::retry_on_conflict(async || {
        loop {
            let fleet = match fleet.take() {
                Some(fleet) => fleet,
                None => observe(&client, &args).await?,
            };
            let left_out = &mut progress.left_out;
            let plan = plan::plan(&fleet, &instance, successor, left_out, Utc::now());
            if args.dry_run {
                progress.released.extend(plan.clusters);
                let changes = plan.phases.iter().flatten();
                let lines = changes.map(|change| format!("would {}\n", plain(change)));
                print(lines.collect::<String>())?;
            } else if progress.carry_out(&client, &plan).await? == Attempt::CutShort {
                continue;
            }
            return Ok(plan.warnings);
        }
    })
    .await;
    for (cluster, why) in &progress.left_out {
        note(format_args!("error: Cluster {cluster} is left out: {why}"));
        progress.released.remove(cluster);
    }
    for warning in outcome? {
        note(format_args!("warning: {warning}"));
    }
    let verb = if args.dry_run {
        "would release"
    } else {
        "released"
    };
    print(format!(
        "{verb} {}\n",
        count(progress.released.len(), "Cluster")
    ))?;
    match progress.left_out.len() {
        0 => Ok(()),
        left => Err(Error::Failed(format!(
            "left out {}; mend the cause and run this again",
            count(left, "Cluster")
        ))),
    }
}

/// This is kept from one plan to the next, since a new plan leaves out the released Clusters.
#[derive(Default)]
struct Progress {
    released: BTreeSet<Key>,
    left_out: LeftOut,
}

#[derive(PartialEq)]
enum Attempt {
    Complete,
    /// A Cluster has just been left out, so the remaining changes need a new plan.
    CutShort,
}

impl Progress {
    async fn carry_out(&mut self, client: &Client, plan: &Plan) -> Result<Attempt, Error> {
        for (index, phase) in plan.phases.iter().enumerate() {
            let mut refused = change::apply(client, phase).await;
            if index == plan.releasing {
                let kept: BTreeSet<_> = refused.iter().map(|change| &change.at).collect();
                let released = plan.clusters.iter().filter(|key| !kept.contains(key));
                self.released.extend(released.cloned());
            }
            if refused.is_empty() {
                continue;
            }
            refused.retain(|change| match plan.owners.get(&change.at) {
                Some(cluster) if !change.is_conflict() => {
                    self.left_out
                        .insert(cluster.clone(), change.error.to_string());
                    false
                }
                _ => true,
            });
            return change::conflict_or_report(refused).map(|()| Attempt::CutShort);
        }
        Ok(Attempt::Complete)
    }
}

async fn observe(client: &Client, args: &Args) -> Result<Fleet, Error> {
    let cluster_resource = objects::cluster_resource(client).await?;
    let releases = if args.to_teleport_operator {
        objects::releases(client, Query::default()).await?
    } else {
        Vec::new()
    };
    let selector = format!("{}={GRANT_ROLE}", Field::Role.key());
    let of_grants = Query {
        labels: Some(&selector),
        ..Query::metadata()
    };
    Ok(Fleet {
        clusters: objects::clusters(client, &cluster_resource, Query::metadata()).await?,
        cluster_resource,
        managed: objects::managed(client, Query::default()).await?,
        grants: grants(client).await?,
        grant_secrets: objects::of_kind(client, Kind::Secret, of_grants).await?,
        releases,
    })
}

/// Whoever deleted berth's CRDs first still has to get the finalizers off the Clusters.
async fn grants(client: &Client) -> Result<Vec<Grant>, Error> {
    match objects::grants(client, Query::default()).await {
        Err(Error::Kubernetes(error)) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        result => result,
    }
}
