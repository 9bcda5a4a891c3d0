//! Carries out one request to the API server, and stores the answer. It decides nothing.

use std::sync::Arc;

use chrono::Utc;
use k8s_openapi::api::core::v1::Namespace;
use kube::core::ApiResource;
use serde_json::Value;
use tokio::task::spawn_blocking;

use super::{events, failure};
use crate::{
    api::{Field, GrantStatus, Key, Kind, Reason, Role, Stage, kind, names},
    controller::{
        cache::{Update, Via, namespace_key},
        operator::Operator,
        state::OperatorState,
        watch::{
            self,
            kinds::{Clusters, GrantObjects, Own, SigningKeys, UsersReleases, Watched},
        },
    },
    kubernetes::{Client, Error, ErrorKind, Query},
    model::{
        Cluster, ClusterObject, Fields, Grant, OwnObject, ReferenceEdit, Release, ReleaseObject,
        SigningKeyObject, Stored, UserValues,
        encode::{self, OwnerName},
    },
    plan::core::{AgentSettings, Failure, Feedback, Outcome, Request},
    random,
};

pub struct Executor<'a> {
    pub operator: &'a Operator,
    pub client: &'a Client,
    /// The Cluster being reconciled. Its own writes do not requeue it.
    pub cluster: Option<&'a Key>,
}

/// Returns whether it succeeded.
pub async fn request(operator: &Operator, client: &Client, key: &Key, request: &Request) -> bool {
    let executor = Executor {
        operator,
        client,
        cluster: Some(key),
    };
    let outcome = Outcome::from(executor.carry_out(key, request).await);
    let (step, succeeded) = (&request.clone().into(), outcome.failure.is_none());
    let mut state = operator.state();
    if succeeded {
        time_grant(operator, &state, request);
    }
    let record = state.record(key);
    if succeeded && request.fills() {
        if let Some(since) = record.obtainable_since.take() {
            let source = operator.settings().source;
            operator.metrics.fill(source.label(), since.elapsed());
        }
        tracing::info!(cluster = %key, "published a kubeconfig");
    } else {
        failure::log(key, step, &outcome, &record.memory);
    }
    let jitter = random::fraction();
    (record.memory).apply(Feedback::Finished(step, outcome, jitter), Utc::now());
    succeeded
}

/// Times the first placeholder and the first kubeconfig of a grant, from its creation.
fn time_grant(operator: &Operator, state: &OperatorState, request: &Request) {
    let (stage, at, fields) = match request {
        Request::Create(Role::Grant(_), at, fields) => (Stage::GRANT_PLACEHOLDER, at, fields),
        Request::Update(Role::Grant(_), current, fields)
            if request.fills() && !current.was_filled() =>
        {
            (Stage::GRANT_KUBECONFIG, &current.at, fields)
        }
        _ => return,
    };
    let grant =
        (fields.text(Field::Grant)).and_then(|name| state.cache.grants.get(&at.sibling(name)));
    // A repair is not timed.
    let is_first = |grant: &&Arc<Grant>| match request {
        Request::Create(..) => grant.status.conditions.is_empty(),
        _ => grant.status.kubeconfig_expires_at.is_none(),
    };
    if let Some(grant) = grant.filter(is_first) {
        let took = (Utc::now() - grant.started_at).to_std();
        operator.metrics.stage(stage, took.unwrap_or_default());
    }
}

/// Whether the cached object is out of date, and so is worth reading again.
fn is_outdated(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Conflict | ErrorKind::NotFound)
}

fn conflict(error: Error) -> Failure {
    Failure::Conflict(Reason::KubernetesError.because(error))
}

impl Executor<'_> {
    async fn carry_out(&self, key: &Key, request: &Request) -> Result<(), Failure> {
        match request {
            Request::Confirm => self.confirm(key).await,
            Request::Read(role, at) => self.read(key, *role, at).await,
            Request::ReadUserValues => self.read_user_values(key).await,
            Request::ReadSigningKey => self.read_signing_key(key).await,
            Request::ReadNamesakes => self.read_namesakes(key).await,
            Request::EditReferences(edit) => self.edit_references(edit).await,
            Request::SetFinalizers(cluster, finalizers) => {
                self.set_finalizers(cluster, finalizers).await
            }
            Request::ConfirmGrant(at, uid) => {
                self.reread_grant(at).await?;
                self.operator
                    .learn(key, Feedback::GrantConfirmed(uid.clone()));
                Ok(())
            }
            Request::SetGrantStatus(grant, status) => self.set_grant_status(grant, status).await,
            Request::SetLabel(cluster, label) => {
                let written = self
                    .patch_cluster(cluster, &encode::name_label(cluster, label))
                    .await?;
                self.store(&Clusters, written);
                Ok(())
            }
            Request::Create(role, at, fields) => {
                let resource = self.resource(role.kind())?;
                let object = encode::creation(
                    &resource,
                    role.kind(),
                    at,
                    fields,
                    &self.owner(key, fields)?,
                );
                let written = self.client.create(&resource, at, &object).await;
                self.store_written(key, *role, at, written).await
            }
            Request::Update(role, current, fields) => {
                let (resource, at) = (self.resource(role.kind())?, &current.at);
                let written = if current.is_all_ours && fields.owner.is_none() {
                    let object = encode::replacement(&resource, current, fields);
                    self.client.replace(&resource, at, &object).await
                } else {
                    let mut patch = encode::update(current, fields);
                    if fields.owner != current.fields.owner {
                        let held = self.client.get(&resource, at).await?;
                        encode::change_owner(
                            &mut patch,
                            &held.unwrap_or_default(),
                            fields,
                            &self.owner(key, fields)?,
                        );
                    }
                    self.client.merge_patch(&resource, at, &patch).await
                };
                self.store_written(key, *role, at, written).await
            }
            Request::Recreate(role, current, fields) => {
                self.recreate(key, *role, current, fields).await
            }
            Request::SetStatus(current, status) => {
                let (resource, at) = (Kind::ClusterAccess.resource(), &current.at);
                let object = encode::status(&resource, current, status);
                let written = self.client.replace_status(&resource, at, &object).await;
                self.store_written(key, Role::Access, at, written).await?;
                events::announce(self.operator, current, status);
                Ok(())
            }
            Request::Delete(role, current) => {
                self.delete(key, *role, current).await?;
                self.operator
                    .learn(key, Feedback::Deleted(*role, &current.at));
                Ok(())
            }
        }
    }

    async fn store_written(
        &self,
        key: &Key,
        role: Role,
        at: &Key,
        written: Result<OwnObject, Error>,
    ) -> Result<(), Failure> {
        match written {
            Ok(object) => self.store_own(key, role, object),
            Err(error) => return Err(self.reread(key, role, at, error).await),
        }
        Ok(())
    }

    /// After a conflict, reads the object again, so that the next plan starts from the real one.
    async fn reread(&self, key: &Key, role: Role, at: &Key, error: Error) -> Failure {
        if !is_outdated(&error) {
            return error.into();
        }
        self.read(key, role, at)
            .await
            .err()
            .unwrap_or_else(|| conflict(error))
    }

    async fn delete(&self, key: &Key, role: Role, current: &Stored) -> Result<(), Failure> {
        let (resource, at) = (self.resource(current.kind)?, &current.at);
        let (uid, version) = (&current.revision.uid, current.revision.version);
        if let Err(error) = (self.client.delete(&resource, at, uid, &version.to_string())).await {
            return Err(self.reread(key, role, at, error).await);
        }
        self.apply(&Own(current.kind), Update::gone(at.clone(), version));
        Ok(())
    }

    async fn recreate(
        &self,
        key: &Key,
        role: Role,
        current: &Stored,
        fields: &Fields,
    ) -> Result<(), Failure> {
        let (resource, at) = (self.resource(current.kind)?, &current.at);
        // If `held` is newer than `current`, the delete below fails its precondition.
        let held: Value = self.client.get(&resource, at).await?.unwrap_or_default();
        let object =
            encode::recreation(&resource, &held, current, fields, &self.owner(key, fields)?);
        self.delete(key, role, current).await?;
        let written = self.client.create(&resource, at, &object).await;
        self.store_written(key, role, at, written).await
    }

    async fn set_finalizers(
        &self,
        cluster: &Cluster,
        finalizers: &[String],
    ) -> Result<(), Failure> {
        let patch = encode::finalizers(&cluster.revision, finalizers);
        let written = self.patch_cluster(cluster, &patch).await?;
        if cluster.deleted_at.is_some() && finalizers.is_empty() {
            self.evict(&Clusters, &cluster.key, cluster.revision.version);
        } else {
            self.store(&Clusters, written);
        }
        Ok(())
    }

    async fn set_grant_status(&self, grant: &Grant, status: &GrantStatus) -> Result<(), Failure> {
        let (resource, object) = (kind::GRANT.preferred(), encode::grant_status(grant, status));
        match self
            .client
            .replace_status(&resource, &grant.key, &object)
            .await
        {
            Ok(written) => self.store(&GrantObjects, written),
            Err(error) if is_outdated(&error) => {
                self.reread_grant(&grant.key).await?;
                return Err(conflict(error));
            }
            Err(error) => return Err(error.into()),
        }
        events::announce_grant(self.operator, grant, status);
        Ok(())
    }

    async fn reread_grant(&self, at: &Key) -> Result<(), Failure> {
        let known = self.operator.state().cache.grants.version(at);
        match self.client.get(&kind::GRANT.preferred(), at).await {
            Ok(Some(object)) => self.store(&GrantObjects, object),
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
            // Deleting the CRD deletes every grant.
            Ok(None) | Err(_) => self.evict(&GrantObjects, at, known),
        }
        Ok(())
    }

    async fn patch_cluster(
        &self,
        cluster: &Cluster,
        patch: &Value,
    ) -> Result<ClusterObject, Failure> {
        let (resource, key) = (self.served("Cluster")?, &cluster.key);
        match self.client.merge_patch(&resource, key, patch).await {
            Err(error) if is_outdated(&error) => {
                self.refresh(&Clusters, &resource, key).await?;
                Err(conflict(error))
            }
            written => Ok(written?),
        }
    }

    async fn read(&self, key: &Key, role: Role, at: &Key) -> Result<(), Failure> {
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

    async fn confirm(&self, key: &Key) -> Result<(), Failure> {
        let known = self.operator.state().cache.clusters.version(key);
        let peers = match self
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
                Some(Arc::new(object.summary(&[], Utc::now())))
            }
            Some(object) => {
                self.store(&Clusters, object);
                None
            }
            None => {
                self.evict(&Clusters, key, known);
                None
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
        self.operator.learn(key, Feedback::Confirmed(peers));
        Ok(())
    }

    async fn read_user_values(&self, key: &Key) -> Result<(), Failure> {
        let at = names::user_values(key);
        let _permit = self.operator.user_values_permits.acquire().await;
        let known = self.operator.state().cache.user_values.version(&at);
        let object: Option<OwnObject> = self.client.get(&Kind::ConfigMap.resource(), &at).await?;
        // Parsing a megabyte of YAML on the worker thread would delay placeholders.
        let AgentSettings {
            installer, join, ..
        } = self.operator.settings().agent;
        let data = object.map(|object| object.data).unwrap_or_default();
        let parsing = spawn_blocking(move || UserValues::parse(installer, join, &at, &data));
        let values = parsing
            .await
            .map_err(|error| Failure::Other(Reason::KubernetesError.because(error)))?;
        self.operator
            .learn(key, Feedback::UserValues(known, values.map(Arc::new)));
        Ok(())
    }

    async fn read_namesakes(&self, key: &Key) -> Result<(), Failure> {
        let (settings, secrets) = (self.operator.settings(), Kind::Secret.resource());
        // The API server has checked the name, so it cannot break out of the selector.
        let labels = format!("{}={}", Field::ClusterName.key(), key.name);
        let query = Query {
            namespace: Some(&settings.layout.namespace),
            labels: Some(&labels),
            ..Query::default()
        };
        let found: Vec<OwnObject> = match names::is_label_value(&key.name) {
            true => self.client.list(&secrets, query).await?,
            false => Vec::new(),
        };
        let is_rivals = |it: &Stored| {
            let is_theirs = |(role, cluster)| role == Role::Ledger && cluster != *key;
            settings.is_peer(it.shard()) && it.recognise(&settings.layout).is_some_and(is_theirs)
        };
        let ledgers = Vec::from_iter(
            found
                .into_iter()
                .map(|it| it.summary(Kind::Secret))
                .filter(is_rivals)
                .map(Arc::new),
        );
        let (mut clusters, resource) = (Vec::new(), self.served("Cluster")?);
        for holder in ledgers.iter().filter_map(|it| it.labelled_cluster()) {
            let object: Option<ClusterObject> = self.client.get(&resource, &holder).await?;
            clusters.extend(object.map(|it| Arc::new(it.summary(&[], Utc::now()))));
        }
        self.operator
            .learn(key, Feedback::Namesakes(ledgers, clusters));
        Ok(())
    }

    async fn read_signing_key(&self, key: &Key) -> Result<(), Failure> {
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

    pub async fn edit_references(&self, edit: &ReferenceEdit) -> Result<(), Failure> {
        let Release {
            kind, at, revision, ..
        } = &*edit.release;
        let (watched, resource) = (UsersReleases(*kind), self.served(&format!("{kind:?}"))?);
        let error = match self
            .client
            .json_patch::<ReleaseObject>(&resource, at, &edit.patch())
            .await
        {
            Ok(object) => {
                self.store(&watched, object);
                return Ok(());
            }
            Err(error) => error,
        };
        // A stale patch can fail as invalid and not as a conflict, so compare the versions here.
        self.refresh(&watched, &resource, at).await?;
        let has_changed =
            self.operator.state().cache.releases(*kind).version(at) != revision.version;
        Err(if has_changed || is_outdated(&error) {
            conflict(error)
        } else {
            error.into()
        })
    }

    async fn refresh<F: Watched>(
        &self,
        watched: &F,
        resource: &ApiResource,
        at: &Key,
    ) -> Result<(), Failure> {
        let known = watched.store(&mut self.operator.state().cache).version(at);
        match self.client.get(resource, at).await? {
            Some(object) => self.store(watched, object),
            None => self.evict(watched, at, known),
        }
        Ok(())
    }

    /// An object without our labels, or another shard's, is not watched. So it goes in `Memory`.
    fn store_own(&self, key: &Key, role: Role, object: OwnObject) {
        let stored = object.summary(role.kind());
        let (at, version) = (stored.at.clone(), stored.revision.version);
        let settings = self.operator.settings();
        if stored.recognise(&settings.layout).is_some() && !settings.is_peer(stored.shard()) {
            let value = Some(stored);
            self.apply(&Own(role.kind()), Update { at, version, value });
            self.operator.learn(key, Feedback::Cached(role));
        } else {
            self.evict(&Own(role.kind()), &at, version);
            let mut state = self.operator.state();
            let own = state.record(key).memory.uid().map(|uid| names::ledger(uid));
            if role != Role::Ledger || own.as_deref() == Some(&at.name) {
                state.learn(key, Feedback::ReadUncached(role, Some(Arc::new(stored))));
            }
        }
    }

    fn store<F: Watched>(&self, watched: &F, object: F::Object) {
        self.apply(
            watched,
            watch::update(watched, self.operator.settings(), object),
        );
    }

    /// Drops an object that is gone, unless the cache has learnt of a version after `version`.
    fn evict<F: Watched>(&self, watched: &F, at: &Key, version: u64) {
        self.apply(watched, Update::gone(at.clone(), version));
    }

    fn apply<F: Watched>(&self, watched: &F, update: Update<F::Summary>) {
        let mut state = self.operator.state();
        let settings = self.operator.settings();
        let mut wakes = watch::apply(watched, settings, &mut state, update, Via::Answer);
        wakes.retain(|(key, _)| Some(key) != self.cluster);
        self.operator.wake(&state, wakes);
    }

    fn resource(&self, kind: Kind) -> Result<Arc<ApiResource>, Failure> {
        match kind.is_installer_kind() {
            true => self.served(&format!("{kind:?}")),
            false => Ok(Arc::new(kind.resource())),
        }
    }

    fn served(&self, kind: &str) -> Result<Arc<ApiResource>, Failure> {
        let missing = || {
            Failure::Other(Reason::KubernetesError.because(format_args!(
                "the API server does not serve the kind {kind}"
            )))
        };
        let served = self.operator.state().cache.served.get(kind).cloned();
        served.ok_or_else(missing)
    }

    fn owner(&self, key: &Key, fields: &Fields) -> Result<OwnerName, Failure> {
        if let Some(grant) = fields.text(Field::Grant) {
            return Ok(OwnerName {
                resource: kind::GRANT.preferred().into(),
                name: grant.into(),
            });
        }
        Ok(OwnerName {
            resource: self.served("Cluster")?,
            name: key.name.clone(),
        })
    }
}
