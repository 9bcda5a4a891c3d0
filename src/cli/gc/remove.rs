//! Removes what `gc` found, in an order that is safe to interrupt.

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt, stream};

use super::garbage::{Cause, Garbage};
use crate::{
    api::{Key, Role, names},
    cli::{change, error::Error, objects},
    kubernetes::Client,
    model::{Change, Edits, ListedReleases, Maker, Recognised, ReleaseState},
    teleport,
};

/// Revokes tokens before it deletes their ledger, and removes references before their targets.
pub async fn remove(
    client: &Client,
    teleport: Option<&teleport::Client>,
    garbage: &Garbage<'_>,
    releases: &ListedReleases,
) -> Result<(), Error> {
    if let Some(teleport) = teleport {
        stream::iter(&garbage.tokens)
            .map(|(token, _)| teleport.delete_token(token))
            .buffer_unordered(change::CONCURRENCY)
            .try_collect::<()>()
            .await?;
    }
    let mut refused = change::apply(client, &reference_edits(garbage, releases)).await;

    // These Clusters keep their finalizer and ledger, so that `berth check` still warns of them.
    // The deletions of these then conflict, and are made by the next attempt.
    refused.extend(change::apply(client, &suspensions(garbage)).await);
    let failed = change::places(&refused);
    let mut unfinished = HashSet::new();
    let mut ledgers = Vec::new();
    let mut unreferenced = Vec::new();
    for (found, cause) in &garbage.objects {
        let release = found.object.release();
        if found.role == Role::Ledger && *cause != Cause::ClusterGone {
            ledgers.push(found);
        } else if failed.contains(&found.object.at)
            || release.is_some_and(|release| failed.contains(&release))
        {
            unfinished.insert(found.cluster.clone());
        } else {
            unreferenced.push(found);
        }
    }
    refused.extend(change::apply(client, &deletions(garbage, &unreferenced)).await);
    let failed = change::places(&refused);
    for found in unreferenced {
        if failed.contains(&found.object.at) {
            unfinished.insert(found.cluster.clone());
        }
    }

    let unreleased = remove_finalizers(client, garbage, &unfinished).await?;
    unfinished.extend(unreleased.iter().map(|change| change.at.clone()));
    refused.extend(unreleased);

    ledgers.retain(|ledger| !unfinished.contains(&ledger.cluster));
    let last = ledgers.iter().map(|ledger| ledger.object.deletion());
    refused.extend(change::apply(client, &Vec::from_iter(last)).await);
    change::conflict_or_report(refused)
}

/// berth's own releases keep their references, or Helm would upgrade the agent with no values.
fn reference_edits(garbage: &Garbage, releases: &ListedReleases) -> Vec<Change> {
    let mut users_releases = releases.clone();
    users_releases.retain(|(_, release)| release.maker == Maker::User);
    let mut edits = Edits::new(&users_releases);
    for (found, _) in &garbage.objects {
        edits.remove(found.object);
    }
    edits.changes()
}

/// A Cluster that has gone from here may run elsewhere, so Flux must not uninstall its agent.
fn suspensions(garbage: &Garbage) -> Vec<Change> {
    garbage
        .objects
        .iter()
        .filter(|(found, cause)| found.role == Role::HelmRelease && *cause == Cause::ClusterGone)
        .filter(|(found, _)| found.object.release_state() != Some(&ReleaseState::Suspended))
        .map(|(found, _)| found.object.suspension())
        .collect()
}

fn deletions(garbage: &Garbage, objects: &[&Recognised]) -> Vec<Change> {
    let mut changes = Vec::from_iter(objects.iter().map(|found| found.object.deletion()));
    for (_, secret) in &garbage.tbot_outputs {
        changes.push(secret.deletion());
    }
    for (export, _) in &garbage.credentials {
        changes.push(export.object.withdrawal());
    }
    changes
}

async fn remove_finalizers(
    client: &Client,
    garbage: &Garbage<'_>,
    unfinished: &HashSet<Key>,
) -> Result<Vec<change::Refused>, Error> {
    let resource = objects::cluster_resource(client).await?;
    let mut changes = Vec::new();
    for (cluster, _) in &garbage.finalizers {
        if !unfinished.contains(&cluster.key) {
            let kept = cluster.finalizers_without(names::FINALIZER);
            changes.push(Change::finalizers(
                &resource,
                cluster,
                "remove the finalizer of",
                &kept,
            ));
        }
    }
    Ok(change::apply(client, &changes).await)
}
