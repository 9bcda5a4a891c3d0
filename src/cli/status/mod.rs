//! `berth status`: the fleet as a table, or one cluster's timeline.

mod grants;
mod report;
mod rollout;
mod text;
mod watch;

use std::collections::HashMap;

use chrono::{DateTime, Utc};

use self::{
    grants::GrantReport,
    report::{Filter, Report},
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
use crate::{
    api::Key,
    kubernetes::{Client, Query},
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Show this Cluster's timeline, its grants, and the next step to take. With -A, show each
    /// Cluster of this name
    #[arg(value_parser = value::any_name, conflicts_with_all = ["selector", "unhealthy"])]
    name: Option<String>,
    /// Show this KubeconfigGrant
    #[arg(long, value_parser = value::any_name, value_name = "NAME")]
    #[arg(conflicts_with_all = ["name", "all_namespaces", "selector", "unhealthy", "watch"])]
    grant: Option<String>,

    /// Show only Clusters whose labels match, as in env=prod,team!=a
    #[arg(short = 'l', long)]
    selector: Option<String>,
    /// Show only Clusters that are not known to be healthy
    #[arg(long)]
    unhealthy: bool,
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
struct WithGrants {
    #[serde(flatten)]
    report: Report,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    grants: Vec<GrantReport>,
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
    let query = Query {
        labels: args.selector.as_deref(),
        ..args.namespaces.query(&usual, args.name.as_deref())
    };
    let filter = if args.unhealthy {
        Filter::Unhealthy
    } else {
        Filter::All
    };
    let output = args.output;
    let mut table = Table::new(query, output.output);
    if args.watch {
        return watch::run(&client, query, output, table, filter).await;
    }
    let mut reports = reports(&client, query).await?;
    let now = Utc::now();
    if query.name.is_some() && reports.is_empty() {
        return Err(Error::Failed(no_cluster(query)));
    }
    if query.name.is_some() && output.output != Format::Wide {
        let mut details = Vec::new();
        for report in reports {
            details.push(WithGrants::read(&client, report, now).await?);
        }
        return match (query.namespace, details.as_slice()) {
            (Some(_), [only]) => output.print(only, |only| only.text(now)),
            (_, all) => output.print(all, |all| {
                let texts: Vec<_> = all.iter().map(|one| one.text(now)).collect();
                texts.join("\n")
            }),
        };
    }
    let trouble = rollout::trouble(&reports, query);
    let total = reports.len();
    reports.retain(|report| filter.admits(report));
    if total == 0 {
        note(no_cluster(query));
    } else if reports.is_empty() {
        note("every Cluster is healthy");
    }
    output.print_list(&reports, |reports| table.rows(reports, now))?;
    // This comes last, so that a long table does not push it off the screen.
    if let Some(trouble) = trouble {
        note(trouble);
    }
    Ok(())
}

async fn reports(client: &Client, query: Query<'_>) -> Result<Vec<Report>, Error> {
    // A ClusterAccess does not carry its Cluster's labels.
    let unselected = Query {
        labels: None,
        ..query
    };
    let clusters = async {
        let resource = objects::cluster_resource(client).await?;
        objects::clusters(client, &resource, query).await
    };
    let (clusters, accesses) = futures::try_join!(clusters, objects::accesses(client, unselected))?;
    let mut accesses: HashMap<_, _> = accesses
        .into_iter()
        .map(|access| (access.at.clone(), access))
        .collect();
    let now = Utc::now();
    // Each ClusterAccess is dropped once its report exists, so that no status is held twice.
    let reports = clusters
        .into_iter()
        .map(|cluster| Report::new(&cluster, accesses.remove(&cluster.key).as_ref(), now));
    Ok(reports.collect())
}

impl WithGrants {
    async fn read(client: &Client, report: Report, now: DateTime<Utc>) -> Result<Self, Error> {
        let cluster = Key::new(&*report.namespace, &*report.name);
        let grants = objects::grants_of(client, &cluster).await?;
        let grants = grants
            .iter()
            .map(|grant| GrantReport::new(grant, now))
            .collect();
        Ok(Self { report, grants })
    }

    fn text(&self, now: DateTime<Utc>) -> String {
        let timeline = timeline(&self.report, now);
        if self.grants.is_empty() {
            return timeline;
        }
        format!("{timeline}\n{}", grants::render(&self.grants, now))
    }
}
