//! Carries out one request to the API server, and files the answer. It decides nothing.

use std::sync::Arc;

use chrono::Utc;
use k8s_openapi::api::core::v1::Namespace;
use kube::core::ApiResource;

use super::{
    Operator,
    cache::namespace_key,
    decode::{ClusterObject, OwnObject, ReleaseObject},
    encode::{self, Owner},
    feeds::{Clusters, Feed, Own, Releases},
    kinds, pass,
    store::{Heard, News},
    watches,
};
use crate::{
    api::{
        field::Field,
        names::{self, Key, Kind, Role},
        reason::Reason,
    },
    kubernetes::{Client, Error, ErrorKind},
    plan::{
        memory::Failure,
        observed::{Release, Stored},
        step::{ReferenceEdit, Request},
        values,
    },
    random,
};

pub struct Executor<'a> {
    pub operator: &'a Operator,
    pub client: &'a Client,
    /// The Cluster whose pass this is, and which therefore needs no waking.
    pub cluster: Option<&'a Key>,
}

/// Returns whether it succeeded.
pub async fn request(operator: &Operator, client: &Client, key: &Key, request: &Request) -> bool {
    let executor = Executor {
        operator,
        client,
        cluster: Some(key),
    };
    let failure = executor.carry_out(key, request).await.err();
    let mut world = operator.world();
    let record = world.record(key);
    match &failure {
        None if pass::fills(request) => {
            if let Some(since) = record.obtainable_since.take() {
                operator
                    .metrics
                    .fill(operator.settings().source.label(), since.elapsed());
            }
            tracing::info!(cluster = %key, "published a kubeconfig");
        }
        None => tracing::debug!(cluster = %key, step = %request, "done"),
        Some(failure) => super::log_failure(
            key,
            request,
            failure,
            record.memory.is_failing(request.task()),
        ),
    }
    let succeeded = failure.is_none();
    record
        .memory
        .settle(request.task(), failure, Utc::now(), random::fraction());
    succeeded
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::NamespaceTerminating => {
                Self::Other(Reason::NamespaceTerminating.because(error))
            }
            _ => Self::Other(Reason::KubernetesError.because(error)),
        }
    }
}

/// Whether the object is not as we thought, so that it is worth reading afresh.
fn is_outdated(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Conflict | ErrorKind::NotFound)
}

fn conflict(error: Error) -> Failure {
    Failure::Conflict(Reason::KubernetesError.because(error))
}

impl Executor<'_> {
    async fn carry_out(&self, key: &Key, request: &Request) -> Result<(), Failure> {
        let client = self.client;
        let clusters = || self.served("Cluster");
        let (role, at, written) = match request {
            Request::Confirm => return self.confirm(key).await,
            Request::Read { role, at } => return self.read(key, *role, at).await,
            Request::ReadUserValues => return self.read_user_values(key).await,
            Request::EditReferences(edit) => return self.edit_references(edit).await,
            Request::SetFinalizers {
                cluster,
                finalizers,
            } => {
                let patch = encode::finalizers(&cluster.revision, finalizers);
                return match client
                    .merge_patch::<ClusterObject>(&*clusters()?, key, &patch)
                    .await
                {
                    Ok(_) if cluster.deleted_at.is_some() && finalizers.is_empty() => {
                        Ok(self.forget(&Clusters, key, cluster.revision.version))
                    }
                    Ok(object) => Ok(self.file(&Clusters, object)),
                    Err(error) if is_outdated(&error) => self
                        .refresh(&Clusters, &*clusters()?, key)
                        .await
                        .and(Err(conflict(error))),
                    Err(error) => Err(error.into()),
                };
            }
            Request::Create { role, at, document } => {
                let (resource, clusters) = (kinds::resource(role.kind()), clusters()?);
                let object =
                    encode::creation(&resource, role.kind(), at, document, &owner(&clusters, key));
                (
                    *role,
                    at,
                    client.create(&resource, at, &object).await.map(Some),
                )
            }
            Request::Update {
                role,
                current,
                document,
            } => {
                let clusters = clusters().ok();
                let owner = clusters.as_ref().map_or(
                    Owner {
                        api_version: "",
                        name: &key.name,
                    },
                    |clusters| owner(clusters, key),
                );
                let patch = encode::update(role.kind(), current, document, &owner);
                (
                    *role,
                    &current.at,
                    client
                        .merge_patch(&kinds::resource(role.kind()), &current.at, &patch)
                        .await
                        .map(Some),
                )
            }
            Request::SetStatus { current, status } => {
                let resource = kinds::resource(Kind::ClusterAccess);
                let written = client
                    .replace_status(
                        &resource,
                        &current.at,
                        &encode::status(&resource, current, status),
                    )
                    .await;
                if written.is_ok() {
                    self.operator.events.announce(current, status);
                }
                (Role::Access, &current.at, written.map(Some))
            }
            Request::Delete { role, current } => (
                *role,
                &current.at,
                self.delete(key, *role, current).await.map(|()| None),
            ),
        };
        match written {
            Ok(object) => Ok(object
                .into_iter()
                .for_each(|object| self.file_own(key, role, object))),
            Err(error) if is_outdated(&error) => {
                self.read(key, role, at).await.and(Err(conflict(error)))
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn delete(&self, key: &Key, role: Role, current: &Stored) -> Result<(), Error> {
        let (at, revision) = (&current.at, &current.revision);
        self.client
            .delete(
                &kinds::resource(role.kind()),
                at,
                &revision.uid,
                &revision.version.to_string(),
            )
            .await?;
        self.forget(&Own(role.kind()), at, revision.version);
        self.operator
            .world()
            .record(key)
            .memory
            .deleted(role, at, Utc::now());
        Ok(())
    }

    async fn read(&self, key: &Key, role: Role, at: &Key) -> Result<(), Failure> {
        let known = self.operator.world().cache.objects(role.kind()).version(at);
        match self.client.get(&kinds::resource(role.kind()), at).await? {
            Some(object) => self.file_own(key, role, object),
            None => {
                self.forget(&Own(role.kind()), at, known);
                self.operator
                    .world()
                    .record(key)
                    .memory
                    .sight(role, None, Utc::now());
            }
        }
        Ok(())
    }

    async fn confirm(&self, key: &Key) -> Result<(), Failure> {
        self.refresh(&Clusters, &*self.served("Cluster")?, key)
            .await?;
        let is_doubtful = {
            let cache = &self.operator.world().cache;
            cache.clusters.get(key).is_some()
                && cache.scope.get(&namespace_key(&key.namespace)).is_none()
        };
        if let Some(selector) = self
            .operator
            .options
            .namespace_selector
            .as_ref()
            .filter(|_| is_doubtful)
            && self
                .client
                .exists_with_labels(
                    &ApiResource::erase::<Namespace>(&()),
                    &key.namespace,
                    selector,
                )
                .await?
        {
            return Err(Failure::Conflict(
                Reason::KubernetesError.because("the watch on namespaces is behind"),
            ));
        }
        self.operator.world().record(key).memory.confirmed = true;
        Ok(())
    }

    async fn read_user_values(&self, key: &Key) -> Result<(), Failure> {
        let at = names::user_values(key);
        let known = self.operator.world().cache.user_values.version(&at);
        let object: Option<OwnObject> = self
            .client
            .get(&kinds::resource(Kind::ConfigMap), &at)
            .await?;
        let text = object
            .as_ref()
            .and_then(|object| object.text(Field::Values))
            .unwrap_or_default();
        let roles = values::agent_roles(text.as_bytes()).map_err(|error| {
            Reason::UserValuesInvalid.because(format_args!(
                "Mend the key `values` of ConfigMap {at}: {error}."
            ))
        });
        self.operator.world().record(key).memory.user_values = Some((known, roles));
        Ok(())
    }

    pub async fn edit_references(&self, edit: &ReferenceEdit) -> Result<(), Failure> {
        let Release {
            kind, at, revision, ..
        } = &*edit.release;
        let (feed, resource) = (Releases(*kind), self.served(&format!("{kind:?}"))?);
        let error = match self
            .client
            .json_patch::<ReleaseObject>(&resource, at, &encode::references(edit))
            .await
        {
            Ok(object) => return Ok(self.file(&feed, object)),
            Err(error) => error,
        };
        // A patch for a list that has changed can fail as invalid before its version is compared.
        self.refresh(&feed, &resource, at).await?;
        let has_changed =
            self.operator.world().cache.releases(*kind).version(at) != revision.version;
        Err(if has_changed || is_outdated(&error) {
            conflict(error)
        } else {
            error.into()
        })
    }

    async fn refresh<F: Feed>(
        &self,
        feed: &F,
        resource: &ApiResource,
        at: &Key,
    ) -> Result<(), Failure> {
        let known = feed.store(&mut self.operator.world().cache).version(at);
        match self.client.get(resource, at).await? {
            Some(object) => self.file(feed, object),
            None => self.forget(feed, at, known),
        }
        Ok(())
    }

    /// An object without our labels has no place in the cache: only its Cluster remembers it.
    fn file_own(&self, key: &Key, role: Role, object: OwnObject) {
        let stored = object.summary(role.kind());
        let (at, version) = (stored.at.clone(), stored.revision.version);
        let layout = &self.operator.settings().layout;
        if names::recognise(layout, role.kind(), &at, &stored.document).is_some() {
            self.hear(
                &Own(role.kind()),
                News {
                    at,
                    version,
                    value: Some(stored),
                },
            );
            self.operator
                .world()
                .record(key)
                .memory
                .sightings
                .remove(&role);
        } else {
            self.forget(&Own(role.kind()), &at, version);
            let mut world = self.operator.world();
            let memory = &mut world.record(key).memory;
            if at == names::place(layout, role, key, memory.uid.as_deref().unwrap_or_default()) {
                memory.sight(role, Some(Arc::new(stored)), Utc::now());
            }
        }
    }

    fn file<F: Feed>(&self, feed: &F, object: F::Object) {
        self.hear(feed, watches::news(feed, self.operator.settings(), object));
    }

    /// Drops an object that is gone, unless the cache has learnt of a version after `version`.
    fn forget<F: Feed>(&self, feed: &F, at: &Key, version: u64) {
        self.hear(
            feed,
            News {
                at: at.clone(),
                version,
                value: None,
            },
        );
    }

    fn hear<F: Feed>(&self, feed: &F, news: News<F::Summary>) {
        let mut world = self.operator.world();
        let mut wakes = watches::file(
            feed,
            self.operator.settings(),
            &mut world,
            news,
            Heard::Answer,
        );
        wakes.retain(|(key, _)| Some(key) != self.cluster);
        self.operator.wake(&world, wakes);
    }

    fn served(&self, kind: &str) -> Result<Arc<ApiResource>, Failure> {
        let missing = || {
            Failure::Other(Reason::KubernetesError.because(format_args!(
                "the API server does not serve the kind {kind}"
            )))
        };
        self.operator
            .world()
            .cache
            .served
            .get(kind)
            .cloned()
            .ok_or_else(missing)
    }
}

fn owner<'a>(clusters: &'a ApiResource, key: &'a Key) -> Owner<'a> {
    Owner {
        api_version: &clusters.api_version,
        name: &key.name,
    }
}
