//! Which names a Cluster has. It keeps those that it was enrolled with, whatever the flag says now.

use super::{
    adoption,
    core::{Call, Planner, Request, Settings, TbotChange},
};
use crate::{
    api::{Key, Naming, Role, names},
    model::{Cluster, Reference, Stored},
};

/// The objects whose names depend on the naming. The first is the claim on the name.
pub const ROLES: [Role; 4] = [
    Role::Kubeconfig,
    Role::ArgoExport,
    Role::TbotConfig,
    Role::TbotOutput,
];

/// `ledgers` and `find` give only what was made for `key`. Nothing that a tenant writes is used.
pub fn choose<'a>(
    settings: &Settings,
    cluster: Option<&Cluster>,
    mut ledgers: impl Iterator<Item = &'a Stored>,
    find: impl Fn(Role, Naming) -> Option<&'a Stored>,
) -> Naming {
    let of_oldest = |role| {
        let found =
            (Naming::ALL.into_iter()).filter_map(|it| Some((find(role, it)?.created_at, it)));
        found
            .min_by_key(|(created_at, _)| *created_at)
            .map(|(_, naming)| naming)
    };
    let Some(cluster) = cluster else {
        // Whichever still has objects, so that those of both are cleaned up in turn.
        let left = ROLES.into_iter().find_map(of_oldest);
        let recorded = || ledgers.find_map(|it| Some(it.ledger()?.names.scheme));
        return left.or_else(recorded).unwrap_or(settings.naming);
    };
    let is_its_own = |at: &Key| names::ledger_uid(at) == Some(&cluster.revision.uid);
    let own = ledgers
        .find(|it| is_its_own(&it.at))
        .and_then(Stored::ledger);
    (own.map(|ledger| ledger.names.scheme))
        .or_else(|| of_oldest(Role::Kubeconfig))
        .or_else(|| adoption::naming(settings, cluster))
        .unwrap_or(settings.naming)
}

/// Removes what was made under the other naming, before a moved Cluster's tokens showed its names.
pub fn remove_strays(planner: &mut Planner) {
    let seen = planner.seen;
    if planner.ledger().is_none() {
        return;
    }
    for (role, stray) in seen.strays.iter().filter(|(_, it)| !it.terminating) {
        let reference = Reference {
            kind: stray.kind,
            name: stray.at.name.clone(),
        };
        // A reference to a ConfigMap that is gone would fail the whole fleet's tbot.
        match (seen.tbot_releases.found.iter()).any(|it| it.refers_to(&reference)) {
            true => planner.attempt(Call::Tbot(TbotChange::Unrefer(reference))),
            false => planner.attempt(Request::Delete(*role, stray.clone())),
        };
    }
}
