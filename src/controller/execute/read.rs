//! Reads of what the cache lacks, or must not be trusted for.

use std::sync::Arc;

use chrono::Utc;
use k8s_openapi::api::core::v1::Namespace;
use kube::core::ApiResource;
use tokio::task::spawn_blocking;

use super::executor::Executor;
use crate::{
    api::{Key, Kind, Reason, Role, Uid, kind, names},
    controller::{
        cache::{Update, namespace_key},
        memory::{Failure, Feedback},
        watch::kinds::{Clusters, GrantObjects, Own, SigningKeys},
    },
    kubernetes::ErrorKind,
    model::{ClusterObject, OwnObject, SigningKeyObject, UserValues, UserValuesObject},
    plan::{Confirmation, Versioned},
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
        let found = found.map(|object| object.summary(&settings.copy_labels, Utc::now()));
        let feedback = match found {
            Some(cluster) if settings.watches_cluster(&cluster) => {
                let update = Update {
                    at: key.clone(),
                    version: cluster.revision.version,
                    value: Some(cluster),
                };
                self.apply(&Clusters, update);
                Feedback::Confirmed(Confirmation::Exists, None)
            }
            Some(cluster) => {
                self.evict(&Clusters, key, cluster.revision.version);
                Feedback::Confirmed(Confirmation::Exists, Some(Arc::new(cluster)))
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
        let _permit = self
            .operator
            .limits
            .user_values
            .acquire(&key.namespace)
            .await;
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
