//! `berth gc`: lists what berth has left behind, in Kubernetes and in Teleport, and removes it.

mod agents;
mod garbage;
mod inventory;
mod living;
mod orphans;

use std::collections::HashSet;

use chrono::Utc;
use futures::{StreamExt, TryStreamExt, stream};

use self::{
    garbage::{Cause, Garbage, render},
    inventory::{Inventory, Registry},
};
use super::{
    change,
    connection::Connection,
    error::Error,
    fleet::key_of,
    installation::{Installation, Overrides},
    objects,
    output::{Output, count, note},
    scope::Scope,
};
use crate::{
    api::{Key, Role, names},
    kubernetes::Client,
    model::{Change, Edits, ListedReleases, Maker},
    teleport,
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Revoke and delete what is listed
    #[arg(long)]
    yes: bool,
    /// In place of orphans, list what ignored and out-of-scope Clusters still have. Revokes nothing
    #[arg(long)]
    out_of_scope: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    installation: Overrides,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> Result<(), Error> {
    let client = args.connection.open().await?;
    let installation = Installation::find_or_recover(&client, args.installation).await?;
    if let Some(deployment) = &installation.deployment {
        check_namespace(&key_of(&deployment.metadata), &installation, args.yes)?;
    }
    let asked = match args.out_of_scope {
        true => Ok(None),
        false => ask_teleport(&client, &installation).await.map(Some),
    };
    let answer = asked.as_ref().ok().and_then(Option::as_ref);
    let (teleport, registry) = (answer.map(|it| &it.0), answer.map(|it| &it.1));
    let settings = &installation.options.settings;

    let mut listed = None;
    change::retry_on_conflict(async || {
        let inventory = Inventory::read(&client, &settings.layout).await?;
        // Read after the Clusters, or a Cluster in a new namespace would seem out of scope.
        let scope = Scope::observe(&client, &installation.options).await?;
        let garbage = if args.out_of_scope {
            living::out_of_scope(&inventory, &scope, settings, Utc::now())
        } else {
            let mut garbage = orphans::find(&inventory, registry, settings, Utc::now());
            living::add_old_places(&mut garbage, &inventory, &scope, &installation);
            garbage.kept.extend(
                registry
                    .into_iter()
                    .flat_map(|it| agents::kept(&inventory, it, &settings.layout, Utc::now())),
            );
            garbage
        };
        if listed.is_none() {
            let lines = garbage.lines();
            args.output.print(&*lines, render)?;
            for kept in &garbage.kept {
                note(format_args!("keeping {kept}"));
            }
            listed = Some(lines.len());
        }
        match args.yes {
            true => remove(&client, teleport, &garbage, &inventory.releases).await,
            false => Ok(()),
        }
    })
    .await?;
    let noun = if args.out_of_scope {
        "leftover"
    } else {
        "orphan"
    };
    note(match (listed.unwrap_or_default(), args.yes) {
        (0, _) => format!("found no {noun}s"),
        (found, true) => format!("removed {}", count(found, noun)),
        (found, false) => format!("found {}; add --yes to remove", count(found, noun)),
    });
    let unasked = |error| Error::Failed(format!("tokens and ledgers were left out: {error}"));
    asked.map(drop).map_err(unasked)
}

/// Anyone can name a Deployment `berth`, so its settings are trusted only for its own namespace.
fn check_namespace(
    deployment: &Key,
    installation: &Installation,
    removes: bool,
) -> Result<(), Error> {
    let namespace = &installation.options.settings.layout.namespace;
    if removes && deployment.namespace != *namespace {
        return Err(Error::Usage(format!(
            "Deployment {deployment} claims to be the berth of namespace {namespace}; \
             to remove orphans, give -n {namespace} and the settings as flags"
        )));
    }
    note(format_args!(
        "using the settings of Deployment {deployment}"
    ));
    Ok(())
}

async fn ask_teleport(
    client: &Client,
    installation: &Installation,
) -> Result<(teleport::Client, Registry), Error> {
    let teleport = installation.teleport(installation.identity(client).await?)?;
    let registry = Registry::read(&teleport).await?;
    Ok((teleport, registry))
}

/// Revokes tokens before it deletes their ledger, and removes references before their targets.
async fn remove(
    client: &Client,
    teleport: Option<&teleport::Client>,
    garbage: &Garbage<'_>,
    releases: &ListedReleases,
) -> Result<(), Error> {
    if let Some(teleport) = teleport {
        let revoking = stream::iter(&garbage.tokens).map(|(token, _)| teleport.delete_token(token));
        revoking
            .buffer_unordered(change::CONCURRENCY)
            .try_collect::<()>()
            .await?;
    }
    // Our own releases keep their references, or Helm would upgrade the agent with no values.
    let mut users = releases.clone();
    users.retain(|(_, release)| release.maker == Maker::User);
    let mut references = Edits::new(&users);
    for (it, _) in &garbage.objects {
        references.remove(it.object);
    }
    let mut refused = change::apply(client, &references.changes()).await;

    let (last, objects): (Vec<_>, Vec<_>) = (garbage.objects.iter())
        .partition(|(it, cause)| it.role == Role::Ledger && *cause != Cause::ClusterGone);
    let is_named = |release| refused.iter().any(|edit| edit.at == release);
    let (named, free): (Vec<_>, Vec<_>) = (objects.into_iter().map(|(it, _)| it))
        .partition(|it| it.object.release().is_some_and(is_named));
    let outputs = (garbage.tbot_outputs.iter()).map(|(_, secret)| secret.deletion());
    let deletions: Vec<_> = free
        .iter()
        .map(|it| it.object.deletion())
        .chain(outputs)
        .chain(
            garbage
                .credentials
                .iter()
                .map(|(export, _)| export.object.withdrawal()),
        )
        .collect();
    refused.extend(change::apply(client, &deletions).await);

    // The finalizer and the ledger go last, so that `berth check` warns while anything is left.
    let stuck = (free.iter()).filter(|it| refused.iter().any(|change| change.at == it.object.at));
    let mut unfinished: HashSet<_> = named
        .iter()
        .chain(stuck)
        .map(|it| it.cluster.clone())
        .collect();
    let cluster_resource = objects::cluster_resource(client).await?;
    let finalizers = (garbage.finalizers.iter())
        .filter(|(cluster, _)| !unfinished.contains(&cluster.key))
        .map(|(cluster, _)| {
            let kept = cluster.finalizers_without(names::FINALIZER);
            Change::finalizers(&cluster_resource, cluster, "remove the finalizer of", &kept)
        });
    let unreleased = change::apply(client, &Vec::from_iter(finalizers)).await;
    unfinished.extend(unreleased.iter().map(|change| change.at.clone()));
    refused.extend(unreleased);
    let ledgers = (last
        .iter()
        .filter(|(it, _)| !unfinished.contains(&it.cluster)))
    .map(|(it, _)| it.object.deletion());
    refused.extend(change::apply(client, &Vec::from_iter(ledgers)).await);
    change::conflict_or_report(refused)
}
