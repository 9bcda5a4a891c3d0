//! `berth release`: lets go of the fleet, for an uninstall or for the old operator.

mod handover;
mod plan;

use chrono::Utc;
use k8s_openapi::api::coordination::v1::Lease;
use kube::core::ApiResource;

use self::plan::{Fleet, Instance, Successor};
use super::{
    change,
    connection::Connection,
    error::Error,
    fleet::holder,
    objects,
    output::{count, note, plain, print},
    run,
};
use crate::{
    api::names::{self, Key},
    kubernetes::{Client, Query},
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
    #[arg(short, long, env = "BERTH_NAMESPACE", value_parser = run::namespace)]
    namespace: Option<String>,
    /// The --watch-filter that berth ran with [default: that of the only installation]
    #[arg(long, env = "BERTH_WATCH_FILTER", value_name = "VALUE")]
    watch_filter: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> Result<(), Error> {
    let client = args.connection.open().await?;
    let mut fleet = Some(observe(&client, &args).await?);
    let instance = Instance::choose(
        fleet.iter().flat_map(|fleet| &fleet.marked),
        args.namespace.as_deref(),
        args.watch_filter.as_deref(),
    )?;
    let successor = match args.to_teleport_operator {
        true => Successor::TeleportOperator,
        false => Successor::None,
    };
    if !args.dry_run {
        refuse_while_running(&client, &instance).await?;
    }
    // Clusters that an attempt has released are no longer ours in the next.
    let mut released = 0;
    let warnings = change::despite_conflicts(async || {
        let fleet = match fleet.take() {
            Some(fleet) => fleet,
            None => observe(&client, &args).await?,
        };
        let plan = plan::plan(&fleet, &instance, successor)?;
        released = plan.clusters.max(released);
        for phase in &plan.phases {
            if args.dry_run {
                let lines = phase
                    .iter()
                    .map(|change| format!("would {}\n", plain(change)));
                print(lines.collect::<String>())?;
            } else {
                change::apply(&client, phase).await?;
            }
        }
        Ok(plan.warnings)
    })
    .await?;
    for warning in warnings {
        note(format_args!("warning: {warning}"));
    }
    let verb = if args.dry_run {
        "would release"
    } else {
        "released"
    };
    print(format!("{verb} {}\n", count(released, "Cluster")))
}

async fn observe(client: &Client, args: &Args) -> Result<Fleet, Error> {
    let cluster_resource = objects::cluster_resource(client).await?;
    Ok(Fleet {
        clusters: objects::metadata(client, &cluster_resource, Query::default()).await?,
        cluster_resource,
        marked: objects::marked(client).await?,
        releases: match args.to_teleport_operator {
            true => objects::releases(client, Query::default()).await?,
            false => Vec::new(),
        },
    })
}

/// A running operator would undo each change as it is made.
async fn refuse_while_running(client: &Client, instance: &Instance) -> Result<(), Error> {
    let at = Key::new(
        &*instance.namespace,
        names::lease(instance.watch_filter.as_deref()),
    );
    let lease = client.get(&ApiResource::erase::<Lease>(&()), &at).await?;
    match lease.as_ref().and_then(|lease| holder(lease, Utc::now())) {
        Some(holder) => Err(Error::Failed(format!(
            "berth is still running: {holder} holds Lease {at}. Stop every replica, \
             with `helm uninstall` or by scaling the Deployment to 0, and try again"
        ))),
        None => Ok(()),
    }
}
