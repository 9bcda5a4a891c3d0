//! `berth status`: the fleet as a table, or one cluster's timeline.

mod grants;
mod report;
mod text;
mod watch;

use std::collections::HashMap;

use chrono::Utc;

use self::{
    grants::GrantReport,
    report::Report,
    text::{Table, timeline},
};
use super::{
    connection::{Connection, Namespaces},
    error::Error,
    fleet::{no_cluster, no_grant},
    objects,
    output::{Format, Output, note},
    value,
};
use crate::{api::Kind, kubernetes::Query};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Show this Cluster's timeline, its grants, and the next step to take
    #[arg(value_parser = value::any_name, conflicts_with_all = ["all_namespaces", "selector"])]
    name: Option<String>,
    /// Show this KubeconfigGrant
    #[arg(long, value_parser = value::any_name, value_name = "NAME")]
    #[arg(conflicts_with_all = ["name", "all_namespaces", "selector", "watch"])]
    grant: Option<String>,

    /// Show only Clusters whose labels match, as in env=prod,team!=a
    #[arg(short = 'l', long)]
    selector: Option<String>,
    /// Keep running, and show a Cluster again whenever it changes
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    namespaces: Namespaces,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

#[derive(serde::Serialize)]
struct WithGrants<'a> {
    #[serde(flatten)]
    report: &'a Report,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    grants: &'a [GrantReport],
}

pub async fn run(args: Args) -> Result<(), Error> {
    let (client, usual) = args.connection.open_in_namespace().await?;
    if let Some(name) = &args.grant {
        let query = args.namespaces.query(&usual, Some(name));
        let Some(grant) = objects::grants(&client, query).await?.pop() else {
            return Err(Error::Failed(no_grant(query)));
        };
        let now = Utc::now();
        return args.output.print(&GrantReport::new(&grant, now), |report| {
            grants::render(std::slice::from_ref(report), now)
        });
    }
    let of_accesses = args.namespaces.query(&usual, args.name.as_deref());
    let query = Query {
        labels: args.selector.as_deref(),
        ..of_accesses
    };
    let mut table = Table::new(query, args.output.output);
    if args.watch {
        return watch::run(&client, query, args.output, table).await;
    }
    let resource = objects::cluster_resource(&client).await?;
    let (clusters, accesses) = futures::try_join!(
        objects::clusters(&client, &resource, query),
        objects::of_kind(&client, Kind::ClusterAccess, of_accesses)
    )?;
    let accesses: HashMap<_, _> = accesses
        .iter()
        .map(|access| (&access.at, &**access))
        .collect();
    let now = Utc::now();
    let reports: Vec<_> = clusters
        .iter()
        .map(|cluster| Report::new(cluster, accesses.get(&cluster.key).copied(), now))
        .collect();
    match (&args.name, reports.as_slice()) {
        (Some(_), [report]) => {
            let grants = objects::grants_of(&client, &clusters[0].key).await?;
            let grants: Vec<_> = grants
                .iter()
                .map(|grant| GrantReport::new(grant, now))
                .collect();
            let whole = WithGrants {
                report,
                grants: &grants,
            };
            args.output.print(&whole, |_| {
                if args.output.output == Format::Wide {
                    table.rows(&reports, now)
                } else if grants.is_empty() {
                    timeline(report, now)
                } else {
                    format!(
                        "{}\n{}",
                        timeline(report, now),
                        grants::render(&grants, now)
                    )
                }
            })
        }
        (Some(_), _) => Err(Error::Failed(no_cluster(query))),
        (None, reports) => {
            if reports.is_empty() {
                note(no_cluster(query));
            }
            args.output
                .print(reports, |reports| table.rows(reports, now))
        }
    }
}
