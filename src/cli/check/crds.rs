//! The check that the CRDs are installed, and that berth's own are those of this release.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResourceExt, ResourceExt, core::ApiResource};
use serde_json::{Value, json};

use super::{Site, commands, finding::Finding, kubernetes::AS_ADMINISTRATOR};
use crate::{
    api::{ClusterAccess, Kind, KubeconfigGrant, kind},
    cli::error::Error,
    kubernetes::Query,
};

const CHECK: &str = "crds";
const VERSION: &str = env!("CARGO_PKG_VERSION");

pub async fn check(site: &Site<'_>) -> Result<Finding, Error> {
    let Some(clusters) = kind::CLUSTER.resolve(site.client).await? else {
        let fix = "install Cluster API, or choose the management cluster with --context";
        return Ok(Finding::failed(CHECK, "Cluster is not served", fix));
    };
    let mut faults = Vec::new();
    let mut are_compared = true;
    for (ours, discovery) in [
        (ClusterAccess::crd(), Kind::ClusterAccess.discovery()),
        (KubeconfigGrant::crd(), kind::GRANT),
    ] {
        let kind = &ours.spec.names.kind;
        if discovery.resolve(site.client).await?.is_none() {
            faults.push(format!("{kind} is not served"));
            continue;
        }
        match is_current(site, &ours).await {
            Ok(true) => {}
            Ok(false) => faults.push(format!("the CRD of {kind} is not that of berth {VERSION}")),
            Err(error) if error.is_denied() => are_compared = false,
            Err(error) => return Err(error),
        }
    }
    if !faults.is_empty() {
        let fix = "Helm upgrades no CRD, so apply them with the `berth` of the operator's version";
        let finding = Finding::failed(CHECK, faults.join(", and "), fix);
        return Ok(finding.with_command(commands::apply_crds(site)));
    }
    if !are_compared {
        let detail = "berth's kinds are served, but you may not read their CRDs";
        return Ok(Finding::warning(CHECK, detail, AS_ADMINISTRATOR));
    }
    let detail = format!(
        "Cluster {} is served, and berth's CRDs are those of {VERSION}",
        clusters.version
    );
    Ok(Finding::ok(CHECK, detail))
}

async fn is_current(site: &Site<'_>, ours: &CustomResourceDefinition) -> Result<bool, Error> {
    let name = ours.name_any();
    let named = Query {
        name: Some(&name),
        ..Query::default()
    };
    let resource = ApiResource::erase::<CustomResourceDefinition>(&());
    let installed: Vec<CustomResourceDefinition> = site.client.list(&resource, named).await?;
    let versions = |crd: &CustomResourceDefinition| json!(crd.spec.versions);
    Ok(installed
        .iter()
        .any(|installed| includes(&versions(installed), &versions(ours))))
}

/// Whether `installed` has all that `ours` has. It may have more, since the API server adds
/// defaults and a later release adds fields. Descriptions change no behaviour.
fn includes(installed: &Value, ours: &Value) -> bool {
    match ours {
        Value::Object(fields) => fields.iter().all(|(key, value)| {
            (key == "description" && value.is_string()) || includes(&installed[key], value)
        }),
        Value::Array(items) => items.iter().all(|item| {
            let mut candidates = installed.as_array().into_iter().flatten();
            candidates.any(|candidate| includes(candidate, item))
        }),
        scalar => installed == scalar,
    }
}
