//! `berth status --watch`: every Cluster once, then each again whenever its report changes.

use std::{
    collections::{BTreeSet, HashMap},
    io,
};

use chrono::Utc;

use super::{
    report::{Filter, Report},
    text::Table,
};
use crate::{
    api::Key,
    cli::{
        error::Error,
        fleet::no_cluster,
        objects,
        output::{Format, Output, note, print_while_read},
        reflector::{Clusters, OwnObjects},
    },
    kubernetes::{Client, Query},
};

pub async fn run(
    client: &Client,
    query: Query<'_>,
    output: Output,
    mut table: Table,
    filter: Filter,
) -> Result<(), Error> {
    // A ClusterAccess does not carry its Cluster's labels.
    let unselected = Query {
        labels: None,
        ..query
    };
    let mut clusters =
        Clusters::watch(client, &*objects::cluster_resource(client).await?, query).await?;
    let mut accesses = OwnObjects::accesses(client, unselected).await?;
    let mut changed: Vec<Key> = clusters.keys().cloned().collect();
    if changed.is_empty() {
        note(format_args!("{} yet", no_cluster(query)));
    }
    let mut shown = HashMap::new();
    loop {
        let mut updated = Vec::new();
        let now = Utc::now();
        for key in BTreeSet::from_iter(changed) {
            let Some(cluster) = clusters.get(&key) else {
                match (shown.remove(&key), query.labels) {
                    (None, _) => {}
                    (Some(_), None) => note(format_args!("{key} is gone")),
                    (Some(_), Some(_)) => note(format_args!("{key} is gone, or no longer matches")),
                }
                continue;
            };
            let report = Report::new(cluster, accesses.get(&key), now);
            let is_listed = filter.admits(&report);
            let earlier = if is_listed {
                shown.insert(key, report.clone())
            } else {
                shown.remove(&key)
            };
            // A Cluster that has recovered is shown once more, so that the reader learns of it.
            if earlier.map_or(is_listed, |earlier| earlier != report) {
                updated.push(report);
            }
        }
        let document = |report| output.render(report, |_| String::new());
        let text: String = match output.output {
            Format::Text | Format::Wide => table.rows(&updated, now),
            Format::Json => updated.iter().map(document).collect::<io::Result<_>>()?,
            Format::Yaml => updated
                .iter()
                .map(|report| document(report).map(|text| format!("---\n{text}")))
                .collect::<io::Result<_>>()?,
        };
        if print_while_read(text)?.is_break() {
            return Ok(());
        }
        changed = tokio::select! {
            changed = clusters.changed() => changed,
            changed = accesses.changed() => changed,
        }?;
    }
}
