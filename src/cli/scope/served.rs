//! Which Clusters an installation serves, and which other instances run beside it.

use std::{collections::HashSet, sync::Arc};

use chrono::Utc;
use k8s_openapi::api::{apps::v1::Deployment, coordination::v1::Lease, core::v1::Namespace};
use kube::core::ApiResource;

use crate::{
    api::names,
    cli::{error::Error, installation::watch_filters},
    controller::Options,
    kubernetes::{Client, Query},
    model::{Cluster, Head},
    plan::Settings,
};

/// Allows for a clock that is ahead of the holder's, and for the gap between two leaders.
const LEASE_SLACK_SECONDS: i64 = 60;

pub struct Scope<'a> {
    pub(super) settings: &'a Settings,
    /// `None` stands for all.
    namespaces: Option<HashSet<Arc<str>>>,
    /// The Lease name of each instance in berth's namespace. `None` if RBAC denies the lists.
    instances: Option<HashSet<String>>,
}

impl<'a> Scope<'a> {
    pub async fn observe(client: &Client, options: &'a Options) -> Result<Self, Error> {
        let mut namespaces = None;
        if let Some(selector) = &options.namespace_selector {
            let selected = Query {
                labels: Some(selector),
                ..Query::metadata()
            };
            let listed: Vec<Head> = client
                .list(&ApiResource::erase::<Namespace>(&()), selected)
                .await?;
            namespaces = Some(
                listed
                    .iter()
                    .map(|namespace| namespace.metadata.key().name)
                    .collect(),
            );
        }
        let instances = match instances(client, &options.settings.layout.namespace).await {
            Err(Error::Kubernetes(error)) if error.is_denied() => None,
            found => Some(found?),
        };
        Ok(Self {
            settings: &options.settings,
            namespaces,
            instances,
        })
    }

    pub fn serves(&self, cluster: &Cluster) -> bool {
        let is_namespace_selected = self
            .namespaces
            .as_ref()
            .is_none_or(|selected| selected.contains(&cluster.key.namespace));
        self.settings.selects(cluster) && is_namespace_selected
    }

    /// Whether an instance with this watch filter runs, or `None` if that is unknown.
    pub(super) fn runs(&self, filter: Option<&str>) -> Option<bool> {
        Some(self.instances.as_ref()?.contains(&names::lease(filter)))
    }
}

/// An instance counts as running if it has a Deployment or holds its Lease.
async fn instances(client: &Client, namespace: &str) -> Result<HashSet<String>, Error> {
    let query = Query {
        namespace: Some(namespace),
        ..Query::default()
    };
    let deployments: Vec<Deployment> = client
        .list(&ApiResource::erase::<Deployment>(&()), query)
        .await?;
    let leases: Vec<Lease> = client
        .list(&ApiResource::erase::<Lease>(&()), query)
        .await?;
    let deployed = deployments
        .iter()
        .flat_map(watch_filters)
        .map(|filter| names::lease(filter.as_deref()));
    let held = leases.into_iter().filter_map(|lease| {
        let spec = lease.spec?;
        spec.holder_identity.filter(|holder| !holder.is_empty())?;
        let end = spec.renew_time?.0.as_second() + i64::from(spec.lease_duration_seconds?);
        (end + LEASE_SLACK_SECONDS > Utc::now().timestamp()).then_some(lease.metadata.name?)
    });
    Ok(deployed.chain(held).collect())
}
