//! A Cluster, its status and its kubeconfig Secret, each read once.

use super::progress::Seen;
use crate::{
    api::{Key, Kind, Status, names},
    cli::{error::Error, objects},
    kubernetes::{Client, Query},
    model::{Cluster, Listed},
};

pub struct Reading {
    cluster: Option<Cluster>,
    status: Option<Status>,
    secret: Option<Listed>,
}

impl Reading {
    pub async fn take(client: &Client, key: &Key) -> Result<Self, Error> {
        let resource = objects::cluster_resource(client).await?;
        let cluster = objects::clusters(client, &resource, Query::only(key))
            .await?
            .pop();
        let access = objects::one(client, Kind::ClusterAccess, key).await?;
        let status = cluster
            .as_ref()
            .zip(access)
            .and_then(|(cluster, access)| access.status_for(cluster).cloned());
        let secret = match status.as_ref().and_then(secret_of) {
            Some(at) => objects::one(client, Kind::Secret, &at).await?,
            None => None,
        };
        Ok(Self {
            cluster,
            status,
            secret,
        })
    }

    pub fn seen(&self) -> Seen<'_> {
        Seen {
            cluster: self.cluster.as_ref(),
            status: self.status.as_ref(),
            secret: self.secret.as_deref(),
        }
    }
}

/// Validates the namespace, since tenants can write the status and it ends up in a request's path.
pub fn secret_of(status: &Status) -> Option<Key> {
    let secret = status.kubeconfig_secret_ref.as_ref()?;
    names::is_dns_label(&secret.namespace).then(|| Key::new(&*secret.namespace, &*secret.name))
}
