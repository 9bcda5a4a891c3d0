//! What belongs to no living Cluster. When in doubt, it is kept. No I/O.
//!
//! A Cluster that is not here may yet be restored, or may live on under another management cluster.

use std::collections::{BTreeMap, HashSet};

use chrono::{DateTime, Utc};

use super::{
    garbage::{Cause, Garbage},
    inventory::{Inventory, Registry},
    uses::{Uses, is_alive, readable},
};
use crate::{
    api::{Entry, Key, Layout, Ledger, Naming, names},
    cli::output::count,
    credential::{Registration, Token},
    model::Recognised,
    plan::{Phase, Policy, Settings, policy},
};

/// `registry` is `None` if Teleport could not be asked.
pub fn find<'a>(
    inventory: &'a Inventory,
    registry: Option<&Registry>,
    settings: &Settings,
    now: DateTime<Utc>,
) -> Garbage<'a> {
    let layout = &settings.layout;
    let instance = settings.instance();
    let living: HashSet<_> = inventory
        .clusters
        .iter()
        .map(|cluster| &cluster.key)
        .collect();
    let mut absent = BTreeMap::<Key, Vec<Recognised>>::new();
    // These are the ledgers of living Clusters and of other installations, whose tokens are kept.
    let mut others_ledgers = Vec::new();
    for object in &inventory.managed {
        if let Some(found) = object.locate(layout)
            && object.instance() == Some(&instance)
            && !living.contains(&found.cluster)
        {
            absent.entry(found.cluster.clone()).or_default().push(found);
        } else if let Some(ledger) = readable(object) {
            others_ledgers.push((object.at.clone(), ledger));
        }
    }
    let objects = absent.values().flatten();
    let ledgers = Vec::from_iter(objects.filter_map(|found| readable(found.object)));
    let uses = registry.map(|registry| Uses::new(inventory, registry, &ledgers, now));

    let mut garbage = Garbage::default();
    let mut tokens = Vec::new();
    for (cluster, objects) in absent {
        tokens.extend(add_objects(&mut garbage, &cluster, objects, uses.as_ref()));
    }
    if let Some(uses) = &uses {
        tokens.extend(unclaimed(inventory, uses.registry, layout, &others_ledgers));
        tokens.retain(|(_, registration)| is_alive(registration, now));
        add_tokens(&mut garbage, tokens, &others_ledgers, uses);
    }
    add_tbot_outputs(&mut garbage, inventory);
    garbage
}

/// Adds the objects of an absent Cluster that may go, and returns the tokens of its ledgers.
fn add_objects<'a>(
    garbage: &mut Garbage<'a>,
    cluster: &Key,
    objects: Vec<Recognised<'a>>,
    uses: Option<&Uses>,
) -> Vec<(Token, Registration)> {
    let doubt = match uses {
        Some(uses) => uses.of_cluster(cluster, &objects),
        None => Some("Teleport could not be asked whether it lives on".into()),
    };
    let mut tokens = Vec::new();
    let mut kept = 0;
    for found in objects {
        let may_go = if let Some(uses) = uses
            && let Some(ledger) = found.object.claimed_ledger()
        {
            let is_spent = doubt.is_none() && uses.is_spent(&ledger);
            // An adopted token lacks our label, so only its ledger shows that it is ours.
            for entry in ledger.iter().flat_map(recorded_tokens) {
                if is_spent || uses.listed.contains(&entry.token) {
                    tokens.push(registered(entry.clone()));
                }
            }
            is_spent
        } else {
            doubt.is_none() || policy(&Phase::Vanished, found.role) == Policy::Delete
        };
        if may_go {
            garbage.objects.push((found, Cause::ClusterGone));
        } else {
            kept += 1;
        }
    }
    if let Some(doubt) = doubt
        && kept > 0
    {
        let objects = count(kept, "object");
        garbage.kept.push(format!(
            "{objects} of the absent Cluster {cluster}: {doubt}"
        ));
    }
    tokens
}

/// Adds each of the candidates once, unless another ledger claims it or it is in use.
fn add_tokens(
    garbage: &mut Garbage,
    mut candidates: Vec<(Token, Registration)>,
    others_ledgers: &[(Key, Ledger)],
    uses: &Uses,
) {
    let claimed = others_ledgers
        .iter()
        .flat_map(|(_, ledger)| ledger.all_tokens());
    let mut seen: HashSet<_> = claimed.map(|entry| entry.token.clone()).collect();
    candidates.retain(|(token, _)| seen.insert(token.clone()));
    candidates.sort_by_key(|(_, listed)| (listed.cluster.clone(), listed.expires_at));
    for (token, registration) in candidates {
        let name = registration.cluster.as_deref().unwrap_or_default();
        let roles = registration.roles.map_or("unknown".into(), String::from);
        match uses.of_token(&token, name) {
            Some(why) => garbage
                .kept
                .push(format!("a token of {name}, roles {roles}: {why}")),
            None => garbage.tokens.push((token, registration)),
        }
    }
}

fn add_tbot_outputs<'a>(garbage: &mut Garbage<'a>, inventory: &'a Inventory) {
    let mut living = HashSet::new();
    for cluster in &inventory.clusters {
        living.extend(Naming::ALL.map(|naming| naming.stem(&cluster.key).to_string()));
    }
    for secret in &inventory.tbot_outputs {
        // The Secret could also be the old operator's, for a Cluster whose name ends in `.tbot`.
        if let Some(name) = names::cluster_name_of_staging_secret(&secret.at.name)
            && !living.contains(name)
            && !living.contains(&names::staging_output(name))
        {
            garbage.tbot_outputs.push((name, secret));
        }
    }
}

/// The tokens with this installation's label. Those of a Cluster without a ledger are left out,
/// since it may be about to recover them.
fn unclaimed(
    inventory: &Inventory,
    registry: &Registry,
    layout: &Layout,
    ledgers: &[(Key, Ledger)],
) -> Vec<(Token, Registration)> {
    let clusters = &inventory.clusters;
    let tenants: HashSet<_> = clusters
        .iter()
        .map(|cluster| &*cluster.key.namespace)
        .collect();
    // Ledgers in tenants' namespaces are ignored, since a tenant could forge another Cluster's.
    let recorded: HashSet<_> = ledgers
        .iter()
        .filter(|(at, _)| at.namespace == layout.namespace || !tenants.contains(&*at.namespace))
        .filter_map(|(at, _)| names::ledger_uid(at))
        .collect();
    let unrecorded: HashSet<_> = clusters
        .iter()
        .filter(|cluster| !recorded.contains(&*cluster.revision.uid))
        .map(|cluster| &*cluster.key.name)
        .collect();
    let may_be_recovered = |registration: &Registration| {
        let teleport_name = registration.cluster.as_deref().unwrap_or_default();
        names::cluster_of(layout, teleport_name).is_some_and(|(_, name)| {
            names::with_and_without_suffix(name).any(|name| unrecorded.contains(name))
        })
    };
    let unclaimed = registry.tokens.iter().filter(|(_, registration)| {
        registration.installation.as_ref() == Some(&inventory.installation)
            && !may_be_recovered(registration)
    });
    unclaimed.cloned().collect()
}

fn recorded_tokens(ledger: &Ledger) -> impl Iterator<Item = &Entry> {
    ledger.all_tokens().chain(&ledger.revoked_tokens)
}

fn registered(entry: Entry) -> (Token, Registration) {
    let registration = Registration {
        installation: None,
        roles: Some(entry.roles),
        cluster: Some(entry.cluster),
        management_cluster: None,
        expires_at: Some(entry.expires_at),
        trust: None,
    };
    (entry.token, registration)
}
