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
    let is_at_home = |object: &&Listed| {
        object.claims(Role::Ledger)
            && Instance::of(object).is_some_and(|it| it.namespace == *object.at.namespace)
    };
    let instance = Instance::choose(managed.iter().filter(is_at_home), namespace, watch_filter)?;
    let ours =
        || (managed.iter()).filter(|object| Instance::of(object).as_ref() == Some(&instance));
    let ledgers: Vec<_> = ours().filter(is_at_home).collect();
    if ledgers.is_empty() {
        return Ok(Flags::new());
    }
    let mut found = vec![("namespace", instance.namespace.clone())];
    found.extend(instance.watch_filter.clone().map(|it| ("watch-filter", it)));
    found.extend(
        ledgers
            .iter()
            .filter_map(|it| management_cluster(it))
            .flatten(),
    );

    let is_recorded = |secret: &&Listed| {
        let uid = secret.fields.text(Field::ClusterUid);
        uid.is_some() && ledgers.iter().any(|it| names::ledger_uid(&it.at) == uid)
    };
    let kubeconfigs = ours().filter(|secret| {
        let is_tenants = secret
            .labelled_cluster()
            .is_none_or(|it| it.namespace == secret.at.namespace);
        secret.claims(Role::Kubeconfig) && !is_tenants
    });
    let newest =
        (kubeconfigs.filter(is_recorded)).max_by_key(|secret| secret.fields.text(Field::IssuedAt));
    found.extend(newest.map(|secret| ("output-namespace", secret.at.namespace.to_string())));
    found.extend(newest.and_then(proxy).map(|it| ("proxy-addr", it)));
    Ok(found
        .into_iter()
        .map(|(flag, value)| (flag, vec![value]))
        .collect())
}

/// A Teleport name begins with the management cluster's, except for that cluster itself.
fn management_cluster(ledger: &Listed) -> Option<Vec<(&'static str, String)>> {
    let (cluster, mut ledger) = (ledger.labelled_cluster()?, ledger.claimed_ledger()?.ok()?);
    let in_teleport = ledger.tokens.pop()?.cluster;
    let separator = match ledger.names.scheme {
        Naming::Global => "-".into(),
        Naming::Namespaced => format!(".{}.", cluster.namespace),
    };
    Some(match in_teleport.strip_suffix(&*cluster.name)? {
        "" => vec![
            (
                "management-cluster-namespace",
                cluster.namespace.to_string(),
            ),
            ("management-cluster", in_teleport),
        ],
        prefix => vec![(
            "management-cluster",
            prefix.strip_suffix(&separator)?.into(),
        )],
    })
}

/// The server is the proxy's own address only with TLS routing, which `tls-server-name` indicates.
fn proxy(secret: &Listed) -> Option<String> {
    let connection = secret.kubeconfig()?.connection().ok()?;
    connection.tls_server_name.as_ref()?;
    Some(split_server(&connection.server).ok()?.0.to_string())
}
