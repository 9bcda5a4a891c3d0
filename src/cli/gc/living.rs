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
    let served: HashSet<_> = inventory
        .clusters
        .iter()
        .filter(|cluster| scope.serves(cluster))
        .map(|cluster| &cluster.key)
        .collect();
    let (current, former): (Vec<_>, Vec<_>) = inventory
        .managed
        .iter()
        .filter(|object| {
            object
                .instance()
                .is_some_and(|maker| settings.is_own_instance(maker))
        })
        .filter_map(|object| object.locate(&settings.layout))
        .filter(|found| served.contains(&found.cluster))
        .partition(|found| found.place == Place::Current);
    let successors: HashMap<_, _> = current
        .iter()
        .map(|found| ((&found.cluster, found.role), found.object.created_at))
        .collect();
    // Without the Deployment's flags, a forgotten flag makes a current object look outdated.
    let is_sure = installation.deployment.is_some();
    let readers = Readers::new(inventory, settings);
    for found in former {
        let is_replaced = match successors.get(&(&found.cluster, found.role)) {
            Some(successor) => is_sure || *successor >= found.object.created_at,
            None => is_sure && !found.role.is_beside_cluster() && !settings.uses(found.role),
        };
        if let Some(why) = readers.of(&found) {
            garbage.kept.push(format!("{}: {why}", found.object));
        } else if is_replaced {
            garbage.objects.push((found, Cause::OldPlace));
        } else {
            garbage.kept.push(format!(
                "{}: it is not where these settings put it, but nothing newer is there",
                found.object
            ));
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
    let mut garbage = Garbage::default();
    let readers = Readers::new(inventory, settings);
    for unserved in scope.unserved(&inventory.clusters, &inventory.managed) {
        let cause = match unserved.exclusion {
            Exclusion::Ignored => Cause::Ignored,
            Exclusion::OutOfScope | Exclusion::NoInstance(_) => Cause::OutOfScope,
        };
        for found in unserved.objects {
            // What others read may lose its credentials, but it must stay while its Cluster runs.
            if policy(&Phase::Ignored, found.role) == Policy::Withdraw
                && !matches!(found.role, Role::Grant(_))
            {
                if found.object.fields.holds_key() {
                    garbage.credentials.push((found, cause));
                }
                continue;
            }
            match readers.of(&found).or_else(|| why_ledger_stays(&found, now)) {
                Some(why) => garbage.kept.push(format!("{}: {why}", found.object)),
                None => garbage.objects.push((found, cause)),
            }
        }
        if unserved.cluster.is_enrolled() {
            garbage.finalizers.push((unserved.cluster, cause));
        }
    }
    garbage
}

fn why_ledger_stays(found: &Recognised, now: DateTime<Utc>) -> Option<String> {
    match found.object.claimed_ledger()? {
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
        let releases = inventory
            .releases
            .iter()
            .map(|(_, release)| (&release.at, &**release))
            .filter(|(_, release)| release.maker == Maker::Berth || !settings.manage_references)
            .collect();
        let with_caaph = inventory
            .managed
            .iter()
            .filter(|object| object.claims(Role::HelmChartProxy))
            .filter_map(|proxy| proxy.labelled_cluster())
            .collect();
        Self {
            releases,
            with_caaph,
        }
    }

    /// Why the object has to stay.
    fn of(&self, found: &Recognised) -> Option<String> {
        let at = found.object.at.clone();
        let release = match found.role {
            Role::HelmRelease | Role::HelmChartProxy => {
                return Some("deleting it would uninstall the agent".into());
            }
            Role::JoinManifests | Role::ResourceSet if self.with_caaph.contains(&found.cluster) => {
                return Some("it takes the token to the agent that CAAPH installed".into());
            }
            Role::HelmRepository => self
                .releases
                .get(&at)
                .filter(|release| release.maker == Maker::Berth),
            Role::AgentConfig | Role::AgentToken | Role::AgentDefaults => {
                let reference = Reference {
                    kind: found.object.kind,
                    name: at.name,
                };
                let reader = self.releases.get(&found.object.release()?);
                reader.filter(|release| release.refers_to(&reference))
            }
            _ => None,
        };
        release.map(|release| format!("{release} reads it"))
    }
}
