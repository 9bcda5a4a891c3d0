//! Reads of what the cache lacks, or must not be trusted for.

use std::sync::Arc;

use chrono::Utc;
use k8s_openapi::api::core::v1::Namespace;
use kube::core::ApiResource;
use tokio::task::spawn_blocking;

use super::executor::Executor;
use crate::{
    api::{Field, Key, Kind, Reason, Role, kind, names},
    controller::{
        cache::namespace_key,
        watch::kinds::{Clusters, GrantObjects, Own, SigningKeys},
    },
    kubernetes::{ErrorKind, Query},
    model::{ClusterObject, OwnObject, SigningKeyObject, UserValues},
    plan::core::{AgentSettings, Confirmation, Failure, Feedback, WithPeers},
};

impl Executor<'_> {
    pub(super) async fn read(&self, key: &Key, role: Role, at: &Key) -> Result<(), Failure> {
        let known = self.operator.state().cache.objects(role.kind()).version(at);
        match self.client.get(&*self.resource(role.kind())?, at).await? {
            Some(object) => self.store_own(key, role, object),
            None => {
                self.evict(&Own(role.kind()), at, known);
                self.operator.learn(key, Feedback::ReadUncached(role, None));
            }
        }
        Ok(())
    }

    pub(super) async fn confirm(&self, key: &Key) -> Result<(), Failure> {
        let known = self.operator.state().cache.clusters.version(key);
        let answer = match self
            .client
            .get::<ClusterObject>(&*self.served("Cluster")?, key)
            .await?
        {
            Some(object)
                if self
                    .operator
                    .settings()
                    .is_peer(object.metadata.label(names::WATCH_FILTER_LABEL)) =>
            {
                self.evict(&Clusters, key, object.metadata.resource_version);
                Confirmation::Peers(Arc::new(object.summary(&[], Utc::now())))
            }
            Some(object) => {
                self.store(&Clusters, object);
                Confirmation::Watched
            }
            None => {
                self.evict(&Clusters, key, known);
                Confirmation::Absent
            }
        };
        let is_doubtful = {
            let cache = &self.operator.state().cache;
            cache.clusters.get(key).is_some()
                && cache.scope.get(&namespace_key(&key.namespace)).is_none()
        };
        let (client, namespaces) = (self.client, ApiResource::erase::<Namespace>(&()));
        if let (true, Some(selector)) = (is_doubtful, &self.operator.options.namespace_selector)
            && (client.exists_with_labels(&namespaces, &key.namespace, selector)).await?
        {
            return Err(Failure::Conflict(
                Reason::KubernetesError.because("the watch on namespaces is behind"),
            ));
        }
        self.operator.learn(key, Feedback::Confirmed(answer));
        Ok(())
    }

    pub(super) async fn read_user_values(&self, key: &Key) -> Result<(), Failure> {
        let at = names::user_values(key);
        let _permit = self.operator.user_values_permits.acquire().await;
        let known = self.operator.state().cache.user_values.version(&at);
        let object: Option<OwnObject> = self.client.get(&Kind::ConfigMap.resource(), &at).await?;
        // Parsing a megabyte of YAML on the worker thread would delay placeholders.
        let AgentSettings { installer, .. } = self.operator.settings().agent;
        let data = object.map(|object| object.data).unwrap_or_default();
        let parsing = spawn_blocking(move || UserValues::parse(installer, &at, &data));
        let values = parsing
            .await
            .map_err(|error| Failure::Other(Reason::KubernetesError.because(error)))?;
        self.operator
            .learn(key, Feedback::UserValues(known, values.map(Arc::new)));
        Ok(())
    }

    pub(super) async fn read_namesakes(&self, key: &Key) -> Result<(), Failure> {
        let (settings, secrets) = (self.operator.settings(), Kind::Secret.resource());
        // The API server has checked both names, so neither can break out of the selector.
        let mut labels = format!("{}={}", Field::ClusterName.key(), key.name);
        if !self
            .operator
            .state()
            .cache
            .naming(settings, key)
            .is_global()
        {
            labels = format!(
                "{labels},{}={}",
                Field::ClusterNamespace.key(),
                key.namespace
            );
        }
        let query = Query {
            namespace: Some(&settings.layout.namespace),
            labels: Some(&labels),
            ..Query::default()
        };
        let found: Vec<OwnObject> = match names::is_label_value(&key.name) {
            true => self.client.list(&secrets, query).await?,
            false => Vec::new(),
        };
        let (mut with_peers, resource) = (WithPeers::default(), self.served("Cluster")?);
        for stored in found.into_iter().map(|it| it.summary(Kind::Secret)) {
            match stored.recognise(&settings.layout) {
                _ if !settings.is_peer(stored.shard()) => {}
                Some((Role::Ledger, holder)) if holder == *key => {
                    with_peers.predecessors.push(Arc::new(stored));
                }
                Some((Role::Ledger, holder)) => {
                    let object: Option<ClusterObject> = self.client.get(&resource, &holder).await?;
                    let cluster = object.map(|it| Arc::new(it.summary(&[], Utc::now())));
                    with_peers.clusters.extend(cluster);
                    with_peers.ledgers.push(Arc::new(stored));
                }
                _ => {}
            }
        }
        self.operator.learn(key, Feedback::Namesakes(with_peers));
        Ok(())
    }

    pub(super) async fn read_signing_key(&self, key: &Key) -> Result<(), Failure> {
        let at = names::signing_key(key);
        let known = self.operator.state().cache.signing_keys.version(&at);
        match self
            .client
            .get::<SigningKeyObject>(&Kind::Secret.resource(), &at)
            .await?
        {
            Some(object) => self
                .operator
                .learn(key, Feedback::SigningKey(known, object.jwks(&at))),
            None => self.evict(&SigningKeys, &at, known),
        }
        Ok(())
    }

    pub(super) async fn reread_grant(&self, at: &Key) -> Result<(), Failure> {
        let known = self.operator.state().cache.grants.version(at);
        match self.client.get(&kind::GRANT.preferred(), at).await {
            Ok(Some(object)) => self.store(&GrantObjects, object),
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
            // Deleting the CRD deletes every grant.
            Ok(None) | Err(_) => self.evict(&GrantObjects, at, known),
        }
        Ok(())
    }
}
