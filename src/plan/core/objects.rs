//! Steps that bring one object to what it should be: ensure, remove and read.

use std::sync::Arc;

use super::{
    ownership::Ownership,
    planner::{Planner, Refusal},
    progress::Progress,
    schedule,
    step::Request,
};
use crate::{
    api::{Field, Key, Problem, Reason, Role, Section, names, retry},
    model::{Fields, Owner, Stored},
};

impl Planner<'_> {
    pub fn set_finalizers(&mut self, finalizers: Vec<String>) -> Progress {
        match self
            .seen
            .subject
            .cluster()
            .filter(|cluster| cluster.finalizers != finalizers)
        {
            Some(cluster) => self.attempt(Request::SetFinalizers(cluster.clone(), finalizers)),
            None => Progress::Done,
        }
    }

    /// The labels and annotations that every object of ours starts from.
    pub fn base_fields(&self, role: Role) -> Fields {
        let key = &self.seen.key;
        let uid = self.cluster().map(|cluster| &cluster.revision.uid);
        let mut fields = Fields::default()
            .with_optional(Field::Role, role.label())
            .with_optional(
                Field::ClusterName,
                Some(&*key.name).filter(|name| names::is_label_value(name)),
            )
            .with(Field::ClusterNamespace, &*key.namespace)
            .with_optional(Field::ClusterUid, uid.map(|uid| &**uid))
            .with(Field::Cluster, key.to_string())
            .with(Field::Instance, self.settings.instance())
            .with_optional(Field::Shard, self.settings.shard());
        fields.owner = uid.filter(|_| role.is_beside_cluster()).map(|uid| Owner {
            uid: uid.clone(),
            api_version: self.seen.cluster_api_version.clone(),
        });
        match self.seen.grants.of_role(role) {
            Some(grant) => grant.marks(fields),
            None => fields,
        }
    }

    /// The same, with the label that makes Flux notice a change at once.
    pub fn watched_by_flux(&self, role: Role) -> Fields {
        self.base_fields(role).with(Field::FluxWatch, "Enabled")
    }

    pub fn ensure_values(&mut self, role: Role, values: String) -> Progress {
        self.ensure(role, self.watched_by_flux(role).with(Field::Values, values))
    }

    /// Makes the object of this role hold `fields`, if it is ours to write.
    pub fn ensure(&mut self, role: Role, fields: Fields) -> Progress {
        match self.ownership(role) {
            Ownership::Absent
                if role.is_beside_cluster() && self.memory.is_namespace_terminating() =>
            {
                Reason::NamespaceTerminating
                    .because("The Cluster's namespace is being deleted.")
                    .into()
            }
            Ownership::Absent => self.attempt(Request::Create(role, self.place(role), fields)),
            Ownership::Ours(current) => match fields.with_equivalent_yaml(&current.fields) {
                fields if fields == current.fields => Progress::Done,
                fields => self.rewrite(role, current, fields),
            },
            Ownership::Namesake(other) => self.conflict(role, &other),
            Ownership::Foreign(Refusal { reason, advice }) => {
                if !self.seen.objects.contains_key(&role) {
                    self.poll(role);
                }
                let (kind, at) = (role.kind(), self.place(role));
                reason
                    .because(format_args!("{kind:?} {at} {advice}."))
                    .into()
            }
            Ownership::Unknown(problem) => problem.clone().into(),
        }
    }

    /// Updates an object of ours, or recreates it if it is immutable.
    pub fn rewrite(&mut self, role: Role, stored: &Arc<Stored>, fields: Fields) -> Progress {
        let is_data = |(field, _): (Field, _)| field.section() == Section::Data;
        let is_frozen = stored.immutable && fields.changes(&stored.fields).any(is_data);
        let current = stored.clone();
        match is_frozen {
            true if stored.terminating => Reason::ObjectConflict
                .because(format_args!(
                    "{stored} is immutable, and a finalizer keeps it from being replaced. Remove that finalizer."
                ))
                .into(),
            true => self.attempt(Request::Recreate(role, current, fields)),
            false => self.attempt(Request::Update(role, current, fields)),
        }
    }

    /// Deletes the object of this role, if it is ours.
    pub fn remove(&mut self, role: Role) -> Progress {
        let Ownership::Ours(current) = self.ownership(role) else {
            return Progress::Done;
        };
        if !current.terminating {
            return self.attempt(Request::Delete(role, current.clone()));
        }
        // Someone's finalizer keeps the object, so at least its data is removed.
        let fields = current.fields.clone().without_data();
        if fields == current.fields || current.immutable {
            return Progress::Done;
        }
        let fields = if role.has_state() {
            fields.withdrawn()
        } else {
            fields
        };
        self.attempt(Request::Update(role, current.clone(), fields))
    }

    /// Reads an object that the cache lacks, once, since it may exist without our label.
    pub fn read_uncached(&mut self, role: Role) -> Progress {
        if matches!(self.ownership(role), Ownership::Absent) && self.memory.uncached(role).is_none()
        {
            self.attempt(Request::Read(role, self.place(role)))
        } else {
            Progress::Done
        }
    }

    /// Reads an object at growing intervals, since no watch shows one without our label.
    pub fn poll(&mut self, role: Role) {
        let next = (self.memory.uncached(role))
            .map(|last| schedule::after(last.at, retry::look_again(last.count)));
        if next.is_none_or(|next| self.wait_until(next).is_done()) {
            self.attempt(Request::Read(role, self.place(role)));
        }
    }

    fn conflict(&mut self, role: Role, holder: &Key) -> Progress {
        // The watch misses another shard's object, and one whose owner's labels need restoring.
        let uncached = self.memory.uncached(role).and_then(|it| it.object.clone());
        if let Some(current) = uncached.filter(|_| !self.seen.objects.contains_key(&role)) {
            let fields = current
                .fields
                .clone()
                .with_optional(Field::Role, role.label())
                .with(Field::ClusterName, &*holder.name)
                .with(Field::ClusterNamespace, &*holder.namespace);
            match self.settings.is_peer(current.shard()) {
                true => self.poll(role),
                false => drop(self.attempt(Request::Update(role, current, fields))),
            }
        }
        let cause = format!(
            "{:?} {} belongs to the Cluster of this name in namespace {}",
            role.kind(),
            self.place(role),
            holder.namespace
        );
        self.name_taken(&holder.namespace, &cause).into()
    }

    /// The conflict is only temporary if the Cluster that holds the name is being deleted.
    pub fn name_taken(&self, namespace: &str, cause: &str) -> Problem {
        match (self.seen.namesakes.iter()).any(|it| *it.key.namespace == *namespace && it.deleted_at.is_none()) {
            true => Reason::NameConflict.because(format_args!("{cause}. Rename one of the two.")),
            false => Reason::NameReserved.because(format_args!(
                "{cause}. That Cluster is being deleted or has gone, and the name is free once it has been cleaned up after."
            )),
        }
    }
}
