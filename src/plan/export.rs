//! Copies of the kubeconfig in the places and shapes that Flux and Argo CD read.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::json;

use super::{
    agent,
    observed::Cluster,
    planner::{Finding, Planner},
    settings::Export,
};
use crate::{
    api::{document::Document, field::Field, names::Role},
    credential::kubeconfig::{Kubeconfig, split_server},
};

pub const ROLES: [Role; 2] = [Role::FluxExport, Role::ArgoExport];

pub fn is_wanted(planner: &Planner, cluster: &Cluster, role: Role) -> bool {
    let exports = &planner.settings.exports;
    let allowed = match role {
        Role::FluxExport => exports.contains(&Export::Flux) && planner.seen.namespace_allows_export,
        _ => exports.contains(&Export::Argocd),
    };
    allowed && (!cluster.paused || planner.hold(role).ours().is_some())
}

pub fn plan(planner: &mut Planner, cluster: &Cluster, kubeconfig: Option<&Kubeconfig>) -> Finding {
    // The ledger reserves the name for as long as an export lives, so it must know first.
    let reserved_until = planner
        .hold(Role::Ledger)
        .ours()
        .and_then(|stored| stored.ledger()?.exported_until);
    ROLES.into_iter().fold(Finding::Met, |finding, role| {
        finding.and(
            match kubeconfig.filter(|_| is_wanted(planner, cluster, role)) {
                None => planner.remove(role),
                Some(kubeconfig) if reserved_until < Some(kubeconfig.not_after()) => {
                    Finding::Working
                }
                Some(kubeconfig) => match document(planner, role, kubeconfig) {
                    Some(document) => planner.ensure(role, document),
                    None => planner.remove(role),
                },
            },
        )
    })
}

fn document(planner: &Planner, role: Role, kubeconfig: &Kubeconfig) -> Option<Document> {
    if role == Role::FluxExport {
        return Some(
            agent::read_by_flux(planner, role)
                .with(Field::FluxKubeconfig, kubeconfig.bytes().clone()),
        );
    }
    let connection = kubeconfig.connection().ok()?;
    let mut tls = json!({
        "insecure": false,
        "caData": BASE64_STANDARD.encode(&connection.ca_pem),
        "certData": BASE64_STANDARD.encode(&connection.certificate_pem),
        "keyData": BASE64_STANDARD.encode(&connection.key_pem),
    });
    if let Some(name) = &connection.tls_server_name {
        tls["serverName"] = json!(name);
    }
    // Argo CD tells clusters apart by their URL, so each gets Teleport's path form. The pin still holds.
    let (address, _) = split_server(&connection.server).ok()?;
    let [teleport, cluster] = [kubeconfig.teleport_cluster(), kubeconfig.pinned_to()]
        .map(|name| BASE64_URL_SAFE_NO_PAD.encode(name));
    Some(
        planner
            .marks(role)
            .with(Field::ArgoSecretType, "cluster")
            .with(Field::ArgoName, kubeconfig.pinned_to())
            .with(
                Field::ArgoServer,
                format!("https://{address}/v1/teleport/{teleport}/{cluster}"),
            )
            .with(
                Field::ArgoConfig,
                json!({ "tlsClientConfig": tls }).to_string(),
            ),
    )
}
