//! What `gc` may remove from a Cluster that exists. It never uninstalls the agent. No I/O.

use std::collections::{HashMap, HashSet};

use chrono::{DateTime, Utc};

use super::{
    garbage::{Cause, Garbage},
    inventory::Inventory,
};
use crate::{
    api::{Key, LedgerError, Role},
    cli::{
        installation::Installation,
        scope::{Exclusion, Scope},
    },
    model::{Maker, Place, Recognised, Reference, Release},
    plan::{Phase, Policy, Settings, ledger, policy},
};

/// Adds the objects of served Clusters that are still where earlier settings put them.
pub fn add_old_places<'a>(
    garbage: &mut Garbage<'a>,
    inventory: &'a Inventory,
    scope: &Scope,
    installation: &Installation,
) {
    let settings = &installation.options.settings;
    let served: HashSet<_> = (inventory.clusters.iter().filter(|it| scope.serves(it)))
        .map(|it| it.key.clone())
        .collect();
    let (current, former): (Vec<_>, Vec<_>) = (inventory.managed.iter())
        .filter(|it| {
            it.instance()
                .is_some_and(|instance| settings.is_own_instance(instance))
        })
        .filter_map(|it| it.locate(&settings.layout))
        .filter(|it| served.contains(&it.cluster))
        .partition(|it| it.place == Place::Current);
    let created = |it: &Recognised| it.object.created_at;
    let successors: HashMap<_, _> = (current.iter())
        .map(|it| ((&it.cluster, it.role), created(it)))
        .collect();
    // Without the Deployment's flags, a forgotten flag makes a current object look outdated.
    let is_sure = installation.deployment.is_some();
    let readers = Readers::new(inventory, settings);
    for it in former {
        let is_replaced = match successors.get(&(&it.cluster, it.role)) {
            Some(successor) => is_sure || *successor >= created(&it),
            None => is_sure && !it.role.is_beside_cluster() && !settings.uses(it.role),
        };
        let unreplaced =
            || "it is not where these settings put it, but nothing newer is there".into();
        match readers.of(&it).or_else(|| (!is_replaced).then(unreplaced)) {
            Some(why) => garbage.kept.push(format!("{}: {why}", it.object)),
            None => garbage.objects.push((it, Cause::OldPlace)),
        }
    }
}

/// What the Clusters that no instance serves still have.
pub fn out_of_scope<'a>(
    inventory: &'a Inventory,
    scope: &Scope,
    settings: &Settings,
    now: DateTime<Utc>,
) -> Garbage<'a> {
    let (mut garbage, readers) = (Garbage::default(), Readers::new(inventory, settings));
    for unserved in scope.unserved(&inventory.clusters, &inventory.managed) {
        let cause = match unserved.exclusion {
            Exclusion::Ignored => Cause::Ignored,
            Exclusion::OutOfScope | Exclusion::NoInstance(_) => Cause::OutOfScope,
        };
        for it in unserved.objects {
            // What others read may lose its credentials, but it must stay while its Cluster runs.
            if policy(&Phase::Ignored, it.role) == Policy::Withdraw
                && !matches!(it.role, Role::Grant(_))
            {
                if it.object.fields.holds_key() {
                    garbage.credentials.push((it, cause));
                }
                continue;
            }
            match readers.of(&it).or_else(|| why_ledger_stays(&it, now)) {
                Some(why) => garbage.kept.push(format!("{}: {why}", it.object)),
                None => garbage.objects.push((it, cause)),
            }
        }
        if unserved.cluster.is_enrolled() {
            garbage.finalizers.push((unserved.cluster, cause));
        }
    }
    garbage
}

fn why_ledger_stays(it: &Recognised, now: DateTime<Utc>) -> Option<String> {
    match it.object.claimed_ledger()? {
        Err(LedgerError::Damaged) => None,
        Err(newer) => Some(newer.to_string()),
        Ok(recorded) => ledger::need(&recorded, now).map(|need| need.to_string()),
    }
}

/// The releases that `gc` may not edit, and that would fail if their values were deleted.
struct Readers<'a> {
    releases: HashMap<&'a Key, &'a Release>,
    /// The Clusters that have a HelmChartProxy of ours.
    with_caaph: HashSet<Key>,
}

impl<'a> Readers<'a> {
    fn new(inventory: &'a Inventory, settings: &Settings) -> Self {
        let releases = (inventory.releases.iter().map(|(_, release)| &**release))
            .filter(|it| it.maker == Maker::Berth || !settings.manage_references);
        let proxies = (inventory.managed.iter()).filter(|it| it.claims(Role::HelmChartProxy));
        Self {
            releases: releases.map(|it| (&it.at, it)).collect(),
            with_caaph: proxies.filter_map(|it| it.labelled_cluster()).collect(),
        }
    }

    /// Why the object has to stay.
    fn of(&self, it: &Recognised) -> Option<String> {
        let at = it.object.at.clone();
        let release = match it.role {
            Role::HelmRelease | Role::HelmChartProxy => {
                return Some("deleting it would uninstall the agent".into());
            }
            Role::JoinManifests | Role::ResourceSet if self.with_caaph.contains(&it.cluster) => {
                return Some("it takes the token to the agent that CAAPH installed".into());
            }
            Role::HelmRepository => self.releases.get(&at).filter(|it| it.maker == Maker::Berth),
            Role::AgentConfig | Role::AgentToken | Role::AgentDefaults => {
                let reference = Reference {
                    kind: it.object.kind,
                    name: at.name,
                };
                (self.releases.get(&it.object.release()?)).filter(|it| it.refers_to(&reference))
            }
            _ => None,
        };
        release.map(|release| format!("{release} reads it"))
    }
}
