//! The lists that commands read. All come from the API server, never from a cache.

use std::sync::Arc;

use chrono::Utc;
use kube::core::ApiResource;

use super::error::Error;
use crate::{
    api::{Field, Installer, Key, Kind, ReleaseKind, kind},
    kubernetes::{self, Client, ErrorKind, Query},
    model::{
        Cluster, ClusterObject, Grant, GrantObject, Listed, ListedReleases, OwnObject,
        ReleaseObject, Stored, WholeObject,
    },
};

pub async fn cluster_resource(client: &Client) -> Result<Arc<ApiResource>, Error> {
    let absent = "Cluster API is not installed; is the context that of the management cluster?";
    let resource = kind::CLUSTER.resolve(client).await?;
    resource.map(Arc::new).ok_or(Error::Failed(absent.into()))
}

pub async fn clusters(
    client: &Client,
    resource: &ApiResource,
    query: Query<'_>,
) -> Result<Vec<Cluster>, Error> {
    let summarise = |object: ClusterObject| object.summary(&[], Utc::now());
    Ok(client.list_summaries(resource, query, summarise).await?)
}

/// Keeps less of each ClusterAccess than [`of_kind`] does, for commands that only read them.
pub async fn accesses(client: &Client, query: Query<'_>) -> Result<Vec<Stored>, Error> {
    let kind = Kind::ClusterAccess;
    let summarise = |object: OwnObject| object.summary(kind);
    match client
        .list_summaries(&kind.resource(), query, summarise)
        .await
    {
        // The CRD may be gone after an uninstall.
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        listed => Ok(listed?),
    }
}

/// `resource` is the version of `kind` that the server has.
pub async fn list(
    client: &Client,
    kind: Kind,
    resource: ApiResource,
    query: Query<'_>,
) -> Result<Vec<Listed>, kubernetes::Error> {
    let resource = Arc::new(resource);
    let summarise = |object: WholeObject| object.summary(kind, &resource);
    match client.list_summaries(&resource, query, summarise).await {
        // The CRD may be gone after an uninstall.
        Err(error) if kind == Kind::ClusterAccess && error.kind() == ErrorKind::NotFound => {
            Ok(Vec::new())
        }
        listed => listed,
    }
}

pub async fn of_kind(client: &Client, kind: Kind, query: Query<'_>) -> Result<Vec<Listed>, Error> {
    Ok(list(client, kind, kind.resource(), query).await?)
}

/// The objects of every installation, apart from those of [`installers_objects`].
pub async fn managed(client: &Client, query: Query<'_>) -> Result<Vec<Listed>, Error> {
    let labelled = Query {
        labels: Some(Field::Role.key()),
        ..query
    };
    let (mut managed, config_maps, accesses) = futures::try_join!(
        of_kind(client, Kind::Secret, labelled),
        of_kind(client, Kind::ConfigMap, labelled),
        of_kind(client, Kind::ClusterAccess, query),
    )?;
    managed.extend(config_maps);
    managed.extend(accesses);
    // A grant's Secret is the grant's, and outlasts its Cluster.
    managed.retain(|object| !object.is_grants());
    Ok(managed)
}

pub async fn grants(client: &Client, query: Query<'_>) -> Result<Vec<Grant>, Error> {
    let objects: Vec<GrantObject> = client.list(&kind::GRANT.preferred(), query).await?;
    let now = Utc::now();
    Ok(objects
        .into_iter()
        .map(|grant| grant.summary(now))
        .collect())
}

/// The grants that name this Cluster, as far as the user may see them.
pub async fn grants_of(client: &Client, cluster: &Key) -> Result<Vec<Grant>, Error> {
    let query = Query {
        namespace: Some(&cluster.namespace),
        ..Query::default()
    };
    let mut grants = or_empty_if_denied(grants(client, query).await)?;
    grants.retain(|grant| grant.cluster == *cluster);
    Ok(grants)
}

pub async fn one(client: &Client, kind: Kind, at: &Key) -> Result<Option<Listed>, Error> {
    Ok(of_kind(client, kind, Query::only(at)).await?.pop())
}

pub fn or_empty_if_denied<T: Default>(result: Result<T, Error>) -> Result<T, Error> {
    match result {
        Err(error) if error.is_denied() => Ok(T::default()),
        result => result,
    }
}

/// berth's Flux and CAAPH objects. A denied list is an error only if `managed` shows their use.
pub async fn installers_objects(client: &Client, managed: &[Listed]) -> Result<Vec<Listed>, Error> {
    let labelled = Query {
        labels: Some(Field::Role.key()),
        ..Query::default()
    };
    let mut found = Vec::new();
    for installer in Installer::ALL {
        let is_used = installer
            .roles()
            .iter()
            .any(|&role| managed.iter().any(|object| object.claims(role)));
        for kind in installer.kinds() {
            let Some(resource) = kind.discovery().resolve(client).await? else {
                continue;
            };
            match list(client, kind, resource, labelled).await {
                Err(error) if error.is_denied() && !is_used => {}
                listed => found.extend(listed?),
            }
        }
    }
    Ok(found)
}

pub async fn releases(client: &Client, query: Query<'_>) -> Result<ListedReleases, Error> {
    let mut releases = Vec::new();
    for kind in [ReleaseKind::HelmRelease, ReleaseKind::App] {
        if let Some(resource) = kind.discovery().resolve(client).await?.map(Arc::new) {
            let summarise = |object: ReleaseObject| (resource.clone(), object.summary(kind).into());
            releases.extend(client.list_summaries(&resource, query, summarise).await?);
        }
    }
    Ok(releases)
}
