//! The one argument of a plan, and the questions that every feature asks of it.

use std::{borrow::Cow, sync::Arc};

use super::{Attempts, CallResults, Gathered, LastGood, Objects, Observed, Ownership, Remembered};
use crate::{
    api::{Field, Key, Ledger, Role, Status, names},
    model::{Cluster, Fields, Owner, Reference, Stored, Time},
    plan::{Phase, Policy, Progress, Settings, Task, adoption, phase, policy::policy},
};

pub struct Input<'a> {
    /// The flags, as far as a rollout has brought them to this Cluster.
    pub settings: &'a Settings,
    /// The flags as they were given.
    pub flags: &'a Settings,
    pub seen: &'a Observed,
    pub gathered: &'a Gathered,
    pub results: &'a CallResults,
    pub last_good: &'a LastGood,
    /// The roles of which another operator may have left an object. No watch shows such an object.
    pub inherited: &'static [Role],
    pub attempts: Attempts,
    pub objects: Objects,
    pub now: Time,
    pub phase: Phase,
    /// Until [`Input::known_ledger`] has a ledger, this is only the name that a new Cluster would get.
    pub teleport_name: String,
}

impl<'a> Input<'a> {
    pub fn new(
        flags: &'a Settings,
        settings: &'a Settings,
        seen: &'a Observed,
        remembered: &'a Remembered,
        attempts: Attempts,
        objects: Objects,
        now: Time,
    ) -> Self {
        let mut input = Self {
            flags,
            settings,
            seen,
            gathered: &remembered.gathered,
            results: &remembered.results,
            last_good: &remembered.last_good,
            inherited: adoption::inherited_roles(settings, seen, &remembered.gathered),
            attempts,
            objects,
            now,
            phase: Phase::Unknown,
            teleport_name: seen.names.teleport(&settings.layout, &seen.key),
        };
        input.phase = Phase::of(&input);
        input
    }

    pub fn policy(&self, role: Role) -> Policy {
        let usual = policy(&self.phase, role);
        // The cluster that such an export leads to may still run, whatever becomes of its successor.
        if usual == Policy::Delete && role.is_export() && phase::is_of_vanished_cluster(self, role)
        {
            return policy(&Phase::Vanished, role);
        }
        usual
    }

    pub fn cluster(&self) -> Option<&'a Cluster> {
        self.seen.subject.cluster().map(Arc::as_ref)
    }

    /// The status as it was last written.
    pub fn status(&self) -> &'a Status {
        self.seen.recorded_status()
    }

    pub fn ownership(&self, role: Role) -> &Ownership {
        self.objects.get(&role).unwrap_or(&Ownership::Absent)
    }

    pub fn owned(&self, role: Role) -> Option<&Arc<Stored>> {
        match self.ownership(role) {
            Ownership::Ours(stored) => Some(stored),
            _ => None,
        }
    }

    /// A field of our object of this role.
    pub fn text(&self, role: Role, field: Field) -> Option<&str> {
        self.owned(role)?.fields.text(field)
    }

    /// The object under this role's name, whoever owns it.
    pub fn found(&self, role: Role) -> Option<&'a Arc<Stored>> {
        self.gathered.found(self.seen, role)
    }

    /// Whether the object may exist without our label, since nobody has asked the API server.
    pub fn is_unread(&self, role: Role) -> bool {
        matches!(self.ownership(role), Ownership::Absent) && !self.gathered.uncached.has(&role)
    }

    /// Done once it is known which of these objects exist.
    pub fn reads_of(&self, roles: impl IntoIterator<Item = Role>) -> Progress {
        let unread = roles.into_iter().filter(|role| self.is_unread(*role));
        Progress::all(unread.map(|role| self.progress_of(Task::Read(role))))
    }

    /// Done once it is known which of these objects another operator has left.
    pub fn reads_of_inherited(&self, roles: &[Role]) -> Progress {
        let inherited = roles.iter().filter(|role| self.inherited.contains(role));
        self.reads_of(inherited.copied())
    }

    /// For a task that is unfinished: `Blocked` with its last failure, or else `Pending`.
    pub fn progress_of(&self, task: Task) -> Progress {
        match self.attempts.failures.get(&task) {
            Some(problem) => Progress::Blocked(problem.clone()),
            None => Progress::Pending,
        }
    }

    pub fn is_running(&self, task: Task) -> bool {
        self.attempts.running.contains(&task)
    }

    /// The Cluster's ledger as it is stored. Only what this one records may be published.
    pub fn ledger(&self) -> Option<&Ledger> {
        self.owned(Role::Ledger)?.ledger()
    }

    /// The Cluster's ledger, from memory if its Secret was damaged or deleted.
    pub fn known_ledger(&self) -> Option<&Ledger> {
        self.ledger().or_else(|| self.remembered_ledger())
    }

    pub fn remembered_ledger(&self) -> Option<&'a Ledger> {
        self.cluster()?;
        self.last_good.objects.get(&Role::Ledger)?.ledger()
    }

    /// Whether the kubeconfig Secret of this role has ever had a kubeconfig of this Cluster.
    pub fn was_filled(&self, role: Role) -> bool {
        self.owned(role).is_some_and(|secret| secret.was_filled())
    }

    pub fn place(&self, role: Role) -> Key {
        self.seen.place(&self.settings.layout, role)
    }

    /// What stands for the Cluster in the names of objects outside its namespace.
    pub fn stem(&self) -> Cow<'a, str> {
        self.seen.names.scheme.stem(&self.seen.key)
    }

    /// How a release names our object of this role.
    pub fn reference(&self, role: Role) -> Reference {
        Reference {
            kind: role.kind(),
            name: self.place(role).name,
        }
    }

    /// The labels and annotations that every object of ours starts from.
    pub fn base_fields(&self, role: Role) -> Fields {
        let key = &self.seen.key;
        let uid = self.cluster().map(|cluster| &cluster.revision.uid);
        let name = Some(&*key.name).filter(|name| names::is_label_value(name));
        let mut fields = Fields::default()
            .with_optional(Field::Role, role.label())
            .with_optional(Field::ClusterName, name)
            .with(Field::ClusterNamespace, &*key.namespace)
            .with_optional(Field::ClusterUid, uid.map(Arc::as_ref))
            .with(Field::Cluster, key.to_string());
        fields = self.settings.marked_as_ours(fields);
        if role.is_owned_by_cluster() {
            fields.owner = uid.map(|uid| Owner {
                uid: uid.clone(),
                api_version: self.seen.cluster_api_version.clone(),
            });
        }
        match self.seen.grants.of_role(role) {
            Some(grant) => grant.marks(fields),
            None => fields,
        }
    }

    /// The same, with the label that makes Flux notice a change at once.
    pub fn watched_by_flux(&self, role: Role) -> Fields {
        self.base_fields(role).with(Field::FluxWatch, "Enabled")
    }
}
