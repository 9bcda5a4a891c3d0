//! `berth gc`: lists what berth has left behind, in Kubernetes and in Teleport, and removes it.

mod agents;
mod garbage;
mod inventory;
mod living;
mod orphans;
mod remove;
mod uses;

use chrono::Utc;

use self::{
    garbage::{Garbage, render},
    inventory::{Inventory, Registry},
    remove::remove,
};
use super::{
    change,
    connection::Connection,
    error::Error,
    fleet::key_of,
    installation::{Installation, Overrides},
    output::{Output, count, note},
    scope::Scope,
};
use crate::{api::Key, kubernetes::Client, teleport};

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
    let asked = if args.out_of_scope {
        Ok(None)
    } else {
        ask_teleport(&client, &installation).await.map(Some)
    };
    let answer = asked.as_ref().ok().and_then(Option::as_ref);
    let teleport = answer.map(|(teleport, _)| teleport);
    let registry = answer.map(|(_, registry)| registry);
    let settings = &installation.options.settings;

    let mut listed = None;
    change::retry_on_conflict(async || {
        let inventory = Inventory::read(&client, &settings.layout).await?;
        // Read after the Clusters, or a Cluster in a new namespace would seem out of scope.
        let scope = Scope::observe(&client, &installation.options).await?;
        let garbage = if args.out_of_scope {
            living::out_of_scope(&inventory, &scope, settings, Utc::now())
        } else {
            orphans_and_old_places(&inventory, registry, &scope, &installation)
        };
        if listed.is_none() {
            let lines = garbage.lines();
            args.output.print(&*lines, render)?;
            for kept in &garbage.kept {
                note(format_args!("keeping {kept}"));
            }
            listed = Some(lines.len());
        }
        if args.yes {
            remove(&client, teleport, &garbage, &inventory.releases).await?;
        }
        Ok(())
    })
    .await?;
    let noun = if args.out_of_scope {
        "leftover"
    } else {
        "orphan"
    };
    let found = listed.unwrap_or_default();
    if found == 0 {
        note(format!("found no {noun}s"));
    } else if args.yes {
        note(format!("removed {}", count(found, noun)));
    } else {
        note(format!("found {}; add --yes to remove", count(found, noun)));
    }
    let unasked = |error| Error::Failed(format!("tokens and ledgers were left out: {error}"));
    asked.map(drop).map_err(unasked)
}

fn orphans_and_old_places<'a>(
    inventory: &'a Inventory,
    registry: Option<&Registry>,
    scope: &Scope,
    installation: &Installation,
) -> Garbage<'a> {
    let settings = &installation.options.settings;
    let now = Utc::now();
    let mut garbage = orphans::find(inventory, registry, settings, now);
    living::add_old_places(&mut garbage, inventory, scope, installation);
    if let Some(registry) = registry {
        let agents = agents::kept(inventory, registry, &settings.layout, now);
        garbage.kept.extend(agents);
    }
    garbage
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
