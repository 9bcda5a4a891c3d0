//! Infers an installation's flags from its objects, once its Deployment is gone. No I/O.

use std::collections::BTreeMap;

use super::{error::Error, instance::Instance};
use crate::{
    api::{Field, Naming, Role, names},
    credential::split_server,
    model::Listed,
};

/// Values as they were written, by flag. `berth run`'s own parser gives them meaning and defaults.
pub type Flags = BTreeMap<&'static str, Vec<String>>;

/// Trusts only ledgers in their installation's own namespace, since tenants can write the rest.
pub fn flags(
    managed: &[Listed],
    namespace: Option<&str>,
    watch_filter: Option<&str>,
) -> Result<Flags, Error> {
    let is_ledger_at_home = |object: &&Listed| {
        object.claims(Role::Ledger)
            && Instance::of(object).is_some_and(|home| home.namespace == *object.at.namespace)
    };
    let trusted = managed.iter().filter(is_ledger_at_home);
    let instance = Instance::choose(trusted, namespace, watch_filter)?;
    let ours: Vec<&Listed> = managed
        .iter()
        .filter(|object| Instance::of(object).as_ref() == Some(&instance))
        .collect();
    let ledgers: Vec<&Listed> = ours.iter().copied().filter(is_ledger_at_home).collect();
    if ledgers.is_empty() {
        return Ok(Flags::new());
    }

    let mut found = vec![("namespace", instance.namespace.clone())];
    if let Some(filter) = &instance.watch_filter {
        let is_shard = ledgers.iter().any(|ledger| ledger.fields.has(Field::Shard));
        let flag = if is_shard { "shard" } else { "watch-filter" };
        found.push((flag, filter.clone()));
    }
    for ledger in &ledgers {
        found.extend(management_cluster(ledger).unwrap_or_default());
    }
    if let Some(secret) = newest_kubeconfig(&ours, &ledgers) {
        found.push(("output-namespace", secret.at.namespace.to_string()));
        found.extend(proxy(secret).map(|address| ("proxy-addr", address)));
    }
    Ok(found
        .into_iter()
        .map(|(flag, value)| (flag, vec![value]))
        .collect())
}

/// Passes over a Secret in its Cluster's own namespace, which a tenant may have written.
fn newest_kubeconfig<'a>(ours: &[&'a Listed], ledgers: &[&Listed]) -> Option<&'a Listed> {
    let is_trusted = |secret: &&Listed| {
        let is_elsewhere = secret
            .labelled_cluster()
            .is_some_and(|cluster| cluster.namespace != secret.at.namespace);
        let has_ledger = secret.fields.text(Field::ClusterUid).is_some_and(|uid| {
            let mut uids = ledgers.iter().map(|ledger| names::ledger_uid(&ledger.at));
            uids.any(|recorded| recorded == Some(uid))
        });
        secret.claims(Role::Kubeconfig) && is_elsewhere && has_ledger
    };
    let kubeconfigs = ours.iter().copied().filter(is_trusted);
    kubeconfigs.max_by_key(|secret| secret.fields.text(Field::IssuedAt))
}

/// A name in Teleport begins with the management cluster's, except for that cluster itself.
fn management_cluster(secret: &Listed) -> Option<Vec<(&'static str, String)>> {
    let cluster = secret.labelled_cluster()?;
    let ledger = secret.ledger()?;
    let mut in_teleport = ledger.all_tokens().last()?.cluster.as_str();
    if let Some(suffix) = &ledger.names.suffix {
        in_teleport = in_teleport.strip_suffix(&format!("-{suffix}"))?;
    }
    let prefix = in_teleport.strip_suffix(&*cluster.name)?;
    if prefix.is_empty() {
        return Some(vec![
            (
                "management-cluster-namespace",
                cluster.namespace.to_string(),
            ),
            ("management-cluster", in_teleport.into()),
        ]);
    }
    let separator = match ledger.names.scheme {
        Naming::Global => "-".into(),
        Naming::Namespaced => format!(".{}.", cluster.namespace),
    };
    let name = prefix.strip_suffix(&separator)?;
    Some(vec![("management-cluster", name.into())])
}

/// The server is the proxy's own address only with TLS routing, which `tls-server-name` indicates.
fn proxy(secret: &Listed) -> Option<String> {
    let connection = secret.kubeconfig()?.connection().ok()?;
    connection.tls_server_name.as_ref()?;
    Some(split_server(&connection.server).ok()?.0.to_string())
}
