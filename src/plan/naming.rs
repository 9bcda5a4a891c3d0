//! Which names a Cluster has. It keeps those that it was enrolled with, whatever the flag says now.

use super::{Call, Input, Part, Settings, TbotChange, adoption, want};
use crate::{
    api::{Key, Names, Naming, Role, names},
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
    key: &Key,
    cluster: Option<&Cluster>,
    mut ledgers: impl Iterator<Item = &'a Stored>,
    find: impl Fn(Role, Naming) -> Option<&'a Stored>,
) -> Names {
    let scheme_of_oldest = |role| {
        let found = Naming::ALL
            .into_iter()
            .filter_map(|scheme| Some((find(role, scheme)?, scheme)));
        let (_, scheme) = found.min_by_key(|(object, _)| object.created_at)?;
        Some(scheme)
    };
    let Some(cluster) = cluster else {
        // Take whichever scheme still has objects, so that those of both are cleaned up in turn.
        let left = ROLES.into_iter().find_map(scheme_of_oldest);
        let recorded = || ledgers.find_map(|stored| Some(stored.ledger()?.names.scheme));
        return Names::without_suffix(left.or_else(recorded).unwrap_or(settings.naming));
    };

    let uid = &cluster.revision.uid;
    let own = ledgers
        .filter(|stored| names::ledger_uid(&stored.at) == Some(uid))
        .find_map(Stored::ledger);
    if let Some(ledger) = own {
        return ledger.names.clone();
    }
    let scheme = scheme_of_oldest(Role::Kubeconfig)
        .or_else(|| adoption::naming(settings, cluster))
        .unwrap_or(settings.naming);
    Names::for_new_cluster(&settings.layout, scheme, key, uid)
}

/// Removes what was made under the other naming, before a moved Cluster's tokens showed its names.
pub(super) fn remove_strays(input: &Input) -> Part {
    if input.ledger().is_none() {
        return Part::done();
    }
    let strays = input
        .seen
        .strays
        .iter()
        .filter(|(_, stray)| !stray.terminating);
    Part::all(strays.map(|(role, stray)| {
        let reference = Reference {
            kind: stray.kind,
            name: stray.at.name.clone(),
        };
        // A reference to a ConfigMap that is gone would fail the whole fleet's tbot.
        if input.seen.tbot_releases.any_refers_to(&reference) {
            want::call(input, Call::Tbot(TbotChange::Unrefer(reference)))
        } else {
            want::other(input, *role, stray, None)
        }
    }))
}
