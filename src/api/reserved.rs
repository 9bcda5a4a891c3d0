//! The names of Secrets that belong to a Cluster, and that a grant may therefore not take.

use super::{
    kind::Kind,
    names::{Key, Layout, Naming},
    role::Role,
};

/// What Cluster API and its providers put after a Cluster's name to name their Secrets.
const ENDINGS_OF_PROVIDERS: [&str; 16] = [
    "-kubeconfig",
    "-user-kubeconfig",
    "-admin-kubeconfig",
    "-kubeconfig-user",
    "-kubeconfig-aso",
    "-aso-secret",
    "-ca",
    "-cca",
    "-sa",
    "-etcd",
    "-peer-etcd",
    "-proxy",
    "-apiserver-etcd-client",
    "-token",
    "-talos",
    "-talosconfig",
];

/// The Clusters that would need a Secret of this name, whether or not they exist.
pub fn clusters_that_need<'a>(
    layout: &Layout,
    secret: &'a Key,
) -> impl Iterator<Item = Key> + use<'a> {
    let nameless = secret.sibling("");
    let of_berth: Vec<_> = Role::ALL
        .into_iter()
        .filter(|role| role.kind() == Kind::Secret && role.is_beside_cluster())
        .map(|role| role.place(layout, Naming::Global, &nameless, "").name)
        .collect();
    let for_berth = of_berth
        .into_iter()
        .filter_map(|ending| secret.name.strip_suffix(&*ending));
    let for_providers = ENDINGS_OF_PROVIDERS
        .into_iter()
        .filter_map(|ending| secret.name.strip_suffix(ending));
    for_providers
        .chain(for_berth)
        .map(|name| secret.sibling(name))
}
