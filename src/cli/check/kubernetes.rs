//! The checks of the management cluster: the Deployment, CRDs, namespaces and RBAC.

use futures::future::try_join_all;
use k8s_openapi::api::{
    authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SubjectAccessReview},
    core::v1::Namespace,
};
use kube::core::ApiResource;
use serde_json::json;

use super::{Site, commands, crds, deployments, finding::Finding, rights};
use crate::{
    api::{Export, Installer, Key, Source, names},
    cli::{error::Error, objects},
    kubernetes::{self, Client, Query},
    model::Head,
};

/// The fix for a check that could not be made.
pub const AS_ADMINISTRATOR: &str =
    "run `berth check` as an administrator of the management cluster";

pub async fn check(site: &Site<'_>) -> Vec<Finding> {
    let settings = &site.installation.options.settings;
    let mut results = vec![
        ("crds", crds::check(site).await),
        ("namespaces", namespaces(site).await),
        ("rbac", rbac(site).await),
    ];
    if settings.source == Source::Tbot {
        results.push(("shared-tbot", shared_tbot(site).await));
    }
    if settings.agent.installer != Installer::None {
        results.push(("installer", installer(site).await));
    }
    let mut findings = deployments::check(site);
    for (check, result) in results {
        let untested = |error| Finding::failed(check, error, AS_ADMINISTRATOR);
        findings.push(result.unwrap_or_else(untested));
    }
    findings
}

async fn installer(site: &Site<'_>) -> Result<Finding, Error> {
    const CHECK: &str = "installer";
    let settings = &site.installation.options.settings;
    let required = settings
        .kinds()
        .filter(|kind| kind.is_installer_kind() && settings.requires(*kind));
    let mut served = Vec::new();
    for kind in required {
        let name = kind.resource().kind;
        let Some(resource) = kind.discovery().resolve(site.client).await? else {
            let detail = format!("{name} is not served");
            return Ok(Finding::failed(CHECK, detail, kind.absence().message));
        };
        served.push(format!("{name} {}", resource.version));
    }
    Ok(Finding::ok(
        CHECK,
        format!("{} are served", served.join(" and ")),
    ))
}

async fn namespaces(site: &Site<'_>) -> Result<Finding, Error> {
    const CHECK: &str = "namespaces";
    let settings = &site.installation.options.settings;
    let layout = &settings.layout;
    let mut needed = vec![&layout.namespace, &layout.output_namespace];
    if settings.exports.contains(&Export::Argocd) {
        needed.push(&layout.argocd_namespace);
    }
    let resource = ApiResource::erase::<Namespace>(&());
    for name in needed {
        let named = Query {
            name: Some(name),
            ..Query::default()
        };
        if site.client.list::<Head>(&resource, named).await?.is_empty() {
            let finding = Finding::failed(CHECK, format!("{name} does not exist"), "create it");
            return Ok(finding.with_command(commands::create_namespace(site, name)));
        }
    }
    let detail = format!("kubeconfigs go to {}", layout.output_namespace);
    Ok(Finding::ok(CHECK, detail))
}

async fn shared_tbot(site: &Site<'_>) -> Result<Finding, Error> {
    const CHECK: &str = "shared-tbot";
    let at = names::tbot_release(&site.installation.options.settings.layout);
    if objects::releases(site.client, Query::only(&at))
        .await?
        .is_empty()
    {
        let detail = format!("there is no HelmRelease or App {at}");
        let fix = "install it, or use --credentials direct";
        return Ok(Finding::failed(CHECK, detail, fix));
    }
    Ok(Finding::ok(CHECK, format!("{at} is installed")))
}

async fn rbac(site: &Site<'_>) -> Result<Finding, Error> {
    const CHECK: &str = "rbac";
    let needed = rights::needed(&site.installation.options);
    let account = site.installation.service_account();
    let reviews = needed
        .iter()
        .map(|right| is_allowed(site.client, account.as_ref(), right));
    let allowed = try_join_all(reviews).await?;
    let denied: Vec<String> = needed
        .iter()
        .zip(allowed)
        .filter(|(_, is_allowed)| !is_allowed)
        .map(|(right, _)| rights::describe(right))
        .collect();
    let who = match account {
        Some(account) => format!("ServiceAccount {account}"),
        None => "the current user".into(),
    };
    if denied.is_empty() {
        let detail = format!("{who} has all {} rights that berth needs", needed.len());
        return Ok(Finding::ok(CHECK, detail));
    }
    let detail = format!("{who} may not {}", denied.join(", "));
    let fix = "grant these rights, or restore the roles of berth's chart";
    Ok(Finding::failed(CHECK, detail, fix).with_command(commands::restore_roles(site)))
}

async fn is_allowed(
    client: &Client,
    account: Option<&Key>,
    right: &ResourceAttributes,
) -> Result<bool, kubernetes::Error> {
    let mut spec = json!({"resourceAttributes": right});
    let kind = match account {
        Some(Key { namespace, name }) => {
            spec["user"] = json!(format!("system:serviceaccount:{namespace}:{name}"));
            spec["groups"] = json!([
                "system:authenticated",
                "system:serviceaccounts",
                format!("system:serviceaccounts:{namespace}"),
            ]);
            ApiResource::erase::<SubjectAccessReview>(&())
        }
        None => ApiResource::erase::<SelfSubjectAccessReview>(&()),
    };
    let review = json!({"apiVersion": kind.api_version, "kind": kind.kind, "spec": spec});
    client.is_allowed(&kind, &review).await
}
