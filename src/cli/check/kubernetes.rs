//! The checks of the management cluster: the Deployment, CRDs, namespaces and RBAC.

use futures::future::try_join_all;
use k8s_openapi::api::{
    apps::v1::Deployment,
    authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SubjectAccessReview},
    core::v1::Namespace,
};
use kube::core::ApiResource;
use serde_json::json;

use super::{finding::Finding, rights};
use crate::{
    api::{Installer, Key, Kind, Role, Source, kind, names},
    cli::{error::Error, fleet::key_of, installation::Installation, objects},
    kubernetes::{self, Client, Query},
    model::Head,
    plan::core::Settings,
};

const APPLY_CRDS: &str = "run `berth crds | kubectl apply --server-side -f -`";

/// What was found; or what is wrong and how to fix it. The outer error is a check that could not run.
type Checked = Result<Result<String, (String, String)>, Error>;

pub async fn check(client: &Client, installation: &Installation) -> Vec<Finding> {
    let settings = &installation.options.settings;
    let mut results = vec![
        ("crds", crds(client).await),
        ("namespaces", namespaces(client, settings).await),
        ("rbac", rbac(client, installation).await),
    ];
    if settings.source == Source::Tbot {
        results.push(("shared-tbot", shared_tbot(client, settings).await));
    }
    if settings.agent.installer != Installer::None {
        results.push(("installer", installer(client, settings).await));
    }
    let untested = "run `berth check` as an administrator of the management cluster";
    let findings = results.into_iter().map(|(check, result)| match result {
        Ok(Ok(detail)) => Finding::ok(check, detail),
        Ok(Err((detail, fix))) => Finding::failed(check, detail, fix),
        Err(error) => Finding::failed(check, error, untested),
    });
    let first = deployment(installation.deployment.as_ref());
    ([first]
        .into_iter()
        .chain(findings)
        .chain(grants(client).await))
    .collect()
}

/// Helm installs no new CRD in an upgrade, and berth works without this one.
async fn grants(client: &Client) -> Option<Finding> {
    matches!(kind::GRANT.resolve(client).await, Ok(None)).then(|| {
        Finding::warning(
            "grants",
            "KubeconfigGrant is not served, so the CRDs are older than berth",
            APPLY_CRDS,
        )
    })
}

async fn installer(client: &Client, settings: &Settings) -> Checked {
    let mut served = Vec::new();
    for kind in settings
        .kinds()
        .filter(|it| it.is_installer_kind() && settings.requires(*it))
    {
        let Some(resource) = kind.discovery().resolve(client).await? else {
            return failed(format!("{kind:?} is not served"), kind.absence().message);
        };
        served.push(format!("{kind:?} {}", resource.version));
    }
    Ok(Ok(format!("{} are served", served.join(" and "))))
}

fn failed(detail: impl Into<String>, fix: impl Into<String>) -> Checked {
    Ok(Err((detail.into(), fix.into())))
}

fn deployment(deployment: Option<&Deployment>) -> Finding {
    const CHECK: &str = "deployment";
    let Some(deployment) = deployment else {
        let fix = "install the chart, or name the Deployment with -n and --deployment";
        return Finding::warning(
            CHECK,
            "none was found, so the settings are those of the flags",
            fix,
        );
    };
    let at = key_of(&deployment.metadata);
    match deployment
        .status
        .as_ref()
        .and_then(|status| status.available_replicas)
    {
        Some(available @ 1..) => Finding::ok(CHECK, format!("{at} has {available} available")),
        _ => Finding::failed(
            CHECK,
            format!("{at} has no replica available"),
            format!("see why with `kubectl -n {} describe pods`", at.namespace),
        ),
    }
}

async fn crds(client: &Client) -> Checked {
    let Some(clusters) = kind::CLUSTER.resolve(client).await? else {
        let fix = "install Cluster API, or choose the management cluster with --context";
        return failed("Cluster is not served", fix);
    };
    let Some(access) = Kind::ClusterAccess.discovery().resolve(client).await? else {
        return failed("ClusterAccess is not served", APPLY_CRDS);
    };
    let (clusters, access) = (clusters.version, access.version);
    Ok(Ok(format!(
        "Cluster {clusters} and ClusterAccess {access} are served"
    )))
}

async fn namespaces(client: &Client, settings: &Settings) -> Checked {
    let (layout, namespaces) = (&settings.layout, ApiResource::erase::<Namespace>(&()));
    let mut needed = vec![&layout.namespace, &layout.output_namespace];
    needed.extend((settings.uses(Role::ArgoExport)).then_some(&layout.argocd_namespace));
    for name in needed {
        let named = Query {
            name: Some(name),
            ..Query::default()
        };
        if client.list::<Head>(&namespaces, named).await?.is_empty() {
            let fix = format!("run `kubectl create namespace {name}`");
            return failed(format!("{name} does not exist"), fix);
        }
    }
    Ok(Ok(format!("kubeconfigs go to {}", layout.output_namespace)))
}

async fn shared_tbot(client: &Client, settings: &Settings) -> Checked {
    let at = names::tbot_release(&settings.layout);
    let releases = objects::releases(client, Query::only(&at)).await?;
    if releases.is_empty() {
        let fix = "install it, or use --credentials direct";
        return failed(format!("there is no HelmRelease or App {at}"), fix);
    }
    Ok(Ok(format!("{at} is installed")))
}

async fn rbac(client: &Client, installation: &Installation) -> Checked {
    let needed = rights::needed(
        &installation.options,
        kind::GRANT.resolve(client).await?.is_some(),
    );
    let account = installation.service_account();
    let reviews = needed
        .iter()
        .map(|right| is_allowed(client, account.as_ref(), right));
    let allowed = try_join_all(reviews).await?;
    let denied = needed.iter().zip(allowed).filter(|(_, allowed)| !allowed);
    let denied: Vec<_> = denied.map(|(right, _)| rights::describe(right)).collect();
    let who = account.map_or("the current user".into(), |account| {
        format!("ServiceAccount {account}")
    });
    if !denied.is_empty() {
        let fix = "grant these; `helm upgrade` restores the chart's roles";
        return failed(format!("{who} may not {}", denied.join(", ")), fix);
    }
    let count = needed.len();
    Ok(Ok(format!("{who} has all {count} rights that berth needs")))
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
