//! Reads of what the cache lacks, or must not be trusted for.

use std::sync::Arc;

use chrono::Utc;
use k8s_openapi::api::core::v1::Namespace;
use kube::core::ApiResource;
use tokio::task::spawn_blocking;

use super::executor::Executor;
use crate::{
    api::{Field, Key, Kind, Reason, Role, Uid, kind, names},
    controller::{
        cache::namespace_key,
        memory::{Failure, Feedback},
        watch::kinds::{Clusters, GrantObjects, Own, SigningKeys},
    },
    kubernetes::{ErrorKind, Query},
    model::{ClusterObject, OwnObject, SigningKeyObject, UserValues, UserValuesObject},
    plan::{Confirmation, InOtherShards, Versioned},
};

impl Executor<'_> {
    pub(super) async fn read(&self, key: &Key, role: Role, at: &Key) -> Result<(), Failure> {
        let known = self.operator.state().cache.objects(role.kind()).version(at);
        match self
            .client
            .get::<OwnObject>(&*self.resource(role.kind())?, at)
            .await?
        {
            Some(object) => self.store_own(key, role, object.summary(role.kind())),
            None => {
                self.evict(&Own(role.kind()), at, known);
                self.learn_uncached(key, role, at, None);
            }
        }
        Ok(())
    }

    pub(super) async fn confirm(&self, key: &Key) -> Result<(), Failure> {
        let settings = self.operator.settings();
        let known = self.operator.state().cache.clusters.version(key);
        let found: Option<ClusterObject> = self.client.get(&*self.served("Cluster")?, key).await?;
        let feedback = match found {
            Some(object) if settings.is_peer(object.metadata.label(Field::Shard.key())) => {
                self.evict(&Clusters, key, object.metadata.resource_version);
                Feedback::Confirmed(
                    Confirmation::Exists,
                    Some(Arc::new(object.summary(&[], Utc::now()))),
                )
            }
            Some(object) => {
                self.store(&Clusters, object);
                Feedback::Confirmed(Confirmation::Exists, None)
            }
            None => {
                self.evict(&Clusters, key, known);
                Feedback::Confirmed(Confirmation::Absent, None)
            }
        };
        self.confirm_scope(key).await?;
        self.operator.learn(key, feedback);
        Ok(())
    }

    /// Fails if the Cluster only seems to be out of scope, because the watch on namespaces is behind.
    async fn confirm_scope(&self, key: &Key) -> Result<(), Failure> {
        let Some(selector) = &self.operator.options.namespace_selector else {
            return Ok(());
        };
        let seems_out_of_scope = {
            let cache = &self.operator.state().cache;
            cache.clusters.get(key).is_some()
                && cache.scope.get(&namespace_key(&key.namespace)).is_none()
        };
        let namespaces = ApiResource::erase::<Namespace>(&());
        if seems_out_of_scope
            && self
                .client
                .exists_with_labels(&namespaces, &key.namespace, selector)
                .await?
        {
            let problem = Reason::KubernetesError.because("the watch on namespaces is behind");
            return Err(Failure::Conflict(problem));
        }
        Ok(())
    }

    pub(super) async fn read_user_values(&self, key: &Key) -> Result<(), Failure> {
        let at = names::user_values(key);
        let _permit = self.operator.user_values_permits.acquire().await;
        let version = self.operator.state().cache.user_values.version(&at);
        let object: Option<UserValuesObject> =
            self.client.get(&Kind::ConfigMap.resource(), &at).await?;

        // Parsing a megabyte of YAML on the worker thread would delay placeholders.
        let installer = self.operator.settings().agent.installer;
        let object = object.unwrap_or_default();
        let parsing = spawn_blocking(move || UserValues::parse(installer, &at, &object));
        let parsed = parsing
            .await
            .map_err(|error| Failure::Other(Reason::KubernetesError.because(error)))?;
        let value = parsed.map(Arc::new);
        self.operator
            .learn(key, Feedback::UserValues(Versioned { version, value }));
        Ok(())
    }

    pub(super) async fn read_namesakes(&self, key: &Key) -> Result<(), Failure> {
        let settings = self.operator.settings();
        let clusters = self.served("Cluster")?;
        let mut found = InOtherShards::default();
        for object in self.secrets_of_name(key).await? {
            let stored = object.summary(Kind::Secret);
            let Some((Role::Ledger, holder)) = stored.recognise(&settings.layout) else {
                continue;
            };
            if !settings.is_peer(stored.shard()) {
                continue;
            }
            if holder == *key {
                found.predecessors.push(Arc::new(stored));
            } else {
                let cluster: Option<ClusterObject> = self.client.get(&clusters, &holder).await?;
                found
                    .clusters
                    .extend(cluster.map(|cluster| Arc::new(cluster.summary(&[], Utc::now()))));
                found.ledgers.push(Arc::new(stored));
            }
        }
        self.operator.learn(key, Feedback::Namesakes(found));
        Ok(())
    }

    /// The Secrets in berth's namespace that were made for a Cluster which competes for this one's names.
    async fn secrets_of_name(&self, key: &Key) -> Result<Vec<OwnObject>, Failure> {
        if !names::is_label_value(&key.name) {
            return Ok(Vec::new());
        }
        let settings = self.operator.settings();
        // The API server has checked both names, so neither can break out of the selector.
        let mut labels = format!("{}={}", Field::ClusterName.key(), key.name);
        let names = self.operator.state().cache.names(settings, key, None);
        if !names.scheme.is_global() {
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
        Ok(self.client.list(&Kind::Secret.resource(), query).await?)
    }

    pub(super) async fn read_signing_key(&self, key: &Key) -> Result<(), Failure> {
        let at = names::signing_key(key);
        let version = self.operator.state().cache.signing_keys.version(&at);
        let found: Option<SigningKeyObject> =
            self.client.get(&Kind::Secret.resource(), &at).await?;
        match found {
            Some(object) => {
                let value = object.jwks(key);
                self.operator
                    .learn(key, Feedback::SigningKey(Versioned { version, value }));
            }
            None => self.evict(&SigningKeys, &at, version),
        }
        Ok(())
    }

    pub(super) async fn confirm_grant(
        &self,
        key: &Key,
        at: &Key,
        uid: &Uid,
    ) -> Result<(), Failure> {
        self.reread_grant(at).await?;
        self.operator
            .learn(key, Feedback::GrantConfirmed(uid.clone()));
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
