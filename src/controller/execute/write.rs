//! Writes. After a conflict each reads its object again, so that the next plan starts from the real one.

use serde_json::Value;

use super::{events, executor::Executor};
use crate::{
    api::{Field, GrantStatus, Key, Kind, Reason, Role, Status, kind},
    controller::{
        cache::Update,
        memory::Failure,
        watch::kinds::{Clusters, GrantObjects, Own, UsersReleases},
    },
    kubernetes::{Error, ErrorKind},
    model::{
        Cluster, ClusterObject, Fields, Grant, OwnObject, ReferenceEdit, Release, ReleaseObject,
        Stored,
        encode::{self, OwnerName},
    },
};

impl Executor<'_> {
    pub(super) async fn create(
        &self,
        key: &Key,
        role: Role,
        at: &Key,
        fields: &Fields,
    ) -> Result<(), Failure> {
        let resource = self.resource(role.kind())?;
        let object = encode::creation(
            &resource,
            role.kind(),
            at,
            fields,
            &self.owner(key, fields)?,
        );
        let written = self.client.create(&resource, at, &object).await;
        self.store_written(key, role, at, written).await
    }

    pub(super) async fn update(
        &self,
        key: &Key,
        role: Role,
        current: &Stored,
        fields: &Fields,
    ) -> Result<(), Failure> {
        if current.must_be_recreated_for(fields) {
            return self.recreate(key, role, current, fields).await;
        }
        let resource = self.resource(role.kind())?;
        let at = &current.at;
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
        self.store_written(key, role, at, written).await
    }

    pub(super) async fn set_status(
        &self,
        key: &Key,
        current: &Stored,
        status: &Status,
    ) -> Result<(), Failure> {
        let resource = Kind::ClusterAccess.resource();
        let at = &current.at;
        let object = encode::status(&resource, current, status);
        let written = self.client.replace_status(&resource, at, &object).await;
        self.store_written(key, Role::Access, at, written).await?;
        events::announce(self.operator, current, status);
        Ok(())
    }

    pub(super) async fn set_label(&self, cluster: &Cluster, label: &str) -> Result<(), Failure> {
        let written = self
            .patch_cluster(cluster, &encode::name_label(cluster, label))
            .await?;
        self.store(&Clusters, written);
        Ok(())
    }

    async fn store_written(
        &self,
        key: &Key,
        role: Role,
        at: &Key,
        written: Result<OwnObject, Error>,
    ) -> Result<(), Failure> {
        match written {
            Ok(object) => self.store_own(key, role, object.summary(role.kind())),
            Err(error) => return Err(self.reread(key, role, at, error).await),
        }
        Ok(())
    }

    async fn reread(&self, key: &Key, role: Role, at: &Key, error: Error) -> Failure {
        if !is_outdated(&error) {
            return error.into();
        }
        self.read(key, role, at)
            .await
            .err()
            .unwrap_or_else(|| conflict(error))
    }

    pub(super) async fn delete(
        &self,
        key: &Key,
        role: Role,
        current: &Stored,
    ) -> Result<(), Failure> {
        let resource = self.resource(current.kind)?;
        let at = &current.at;
        let uid = &current.revision.uid;
        let version = current.revision.version;
        if let Err(error) = self
            .client
            .delete(&resource, at, uid, &version.to_string())
            .await
        {
            return Err(self.reread(key, role, at, error).await);
        }
        self.apply(&Own(current.kind), Update::gone(at.clone(), version));
        Ok(())
    }

    /// Deletes an immutable object and creates it again at once, with all that others put on it.
    async fn recreate(
        &self,
        key: &Key,
        role: Role,
        current: &Stored,
        fields: &Fields,
    ) -> Result<(), Failure> {
        if current.terminating {
            let message = format!(
                "{current} is immutable, and a finalizer keeps it from being replaced. \
                 Remove that finalizer."
            );
            return Err(Failure::Other(Reason::ObjectConflict.because(message)));
        }
        let resource = self.resource(current.kind)?;
        let at = &current.at;
        // If `held` is newer than `current`, the delete below fails its precondition.
        let held: Value = self.client.get(&resource, at).await?.unwrap_or_default();
        let object =
            encode::recreation(&resource, &held, current, fields, &self.owner(key, fields)?);
        self.delete(key, role, current).await?;
        let written = self.client.create(&resource, at, &object).await;
        self.store_written(key, role, at, written).await
    }

    pub(super) async fn set_finalizers(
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

    pub(super) async fn set_grant_status(
        &self,
        grant: &Grant,
        status: &GrantStatus,
    ) -> Result<(), Failure> {
        let resource = kind::GRANT.preferred();
        let object = encode::grant_status(grant, status);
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

    async fn patch_cluster(
        &self,
        cluster: &Cluster,
        patch: &Value,
    ) -> Result<ClusterObject, Failure> {
        let resource = self.served("Cluster")?;
        let key = &cluster.key;
        match self.client.merge_patch(&resource, key, patch).await {
            Err(error) if is_outdated(&error) => {
                self.refresh(&Clusters, &resource, key).await?;
                Err(conflict(error))
            }
            written => Ok(written?),
        }
    }

    pub async fn edit_references(&self, edit: &ReferenceEdit) -> Result<(), Failure> {
        let Release {
            kind, at, revision, ..
        } = &*edit.release;
        let watched = UsersReleases(*kind);
        let resource = self.served(kind.name())?;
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

/// Whether the cached object is out of date, and so is worth reading again.
fn is_outdated(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Conflict | ErrorKind::NotFound)
}

fn conflict(error: Error) -> Failure {
    Failure::Conflict(Reason::KubernetesError.because(error))
}
