//! Who owns an object that has one of our names.

use std::sync::Arc;

use super::{
    observed::Subject,
    planner::{Planner, Refusal},
};
use crate::{
    api::{Field, Key, Ledger, Problem, Role},
    model::Stored,
};

#[derive(Clone, Debug)]
pub enum Ownership<'a> {
    Absent,
    /// Made by us for this Cluster, or to be taken over.
    Ours(&'a Arc<Stored>),
    /// Made by us for the given Cluster, which has the same name in another namespace.
    Namesake(Key),
    Foreign(Refusal),
    /// Its kind could not be listed.
    Unknown(&'a Problem),
}

impl<'a> Planner<'a> {
    /// The object under this role's name, whoever owns it.
    pub fn found(&self, role: Role) -> Option<&'a Arc<Stored>> {
        let uncached = || self.memory.uncached(role)?.object.as_ref();
        self.seen.objects.get(&role).or_else(uncached)
    }

    pub fn owned(&self, role: Role) -> Option<&'a Arc<Stored>> {
        match self.ownership(role) {
            Ownership::Ours(stored) => Some(stored),
            _ => None,
        }
    }

    pub fn ledger(&self) -> Option<&'a Ledger> {
        self.owned(Role::Ledger)?.ledger()
    }

    /// Whether the kubeconfig Secret of this role has ever had a kubeconfig of this Cluster.
    pub fn was_filled(&self, role: Role) -> bool {
        self.owned(role).is_some_and(|secret| secret.was_filled())
    }

    pub fn ownership(&self, role: Role) -> Ownership<'a> {
        let Some(stored) = self.found(role) else {
            let unlisted = (self.seen.unlisted.iter()).find(|(kind, _)| *kind == role.kind());
            return unlisted.map_or(Ownership::Absent, |(_, problem)| {
                Ownership::Unknown(problem)
            });
        };
        if let Some(grant) = self.seen.grants.of_role(role) {
            // The name counts too, since a restore gives the grant another UID.
            let is_named = stored.fields.text(Field::Grant) == Some(&grant.key.name);
            return match is_named || grant.owns(stored) || self.memory.knows(role, stored) {
                true => Ownership::Ours(stored),
                false => Ownership::Foreign(Refusal::NOT_THE_GRANTS),
            };
        }
        let accepted = match stored.made_for(&self.seen.key.name) {
            _ if self.memory.knows(role, stored) => Ok(()),
            // An object beside a Cluster is that Cluster's, even if its labels were tampered with.
            Some(cluster) if cluster == self.seen.key || role.is_beside_cluster() => Ok(()),
            Some(cluster) => return Ownership::Namesake(cluster),
            None => (self.take_over)(self, role, stored),
        };
        match accepted {
            Ok(()) if self.is_this_instances(role, stored) => Ownership::Ours(stored),
            Ok(()) => Ownership::Foreign(Refusal::NOT_OURS),
            Err(refusal) => Ownership::Foreign(refusal),
        }
    }

    /// For a Cluster that we do not serve, only the installation that made an object removes it.
    fn is_this_instances(&self, role: Role, stored: &Stored) -> bool {
        let seen = self.seen;
        let contested =
            !seen.rivals.is_empty() && !role.is_beside_cluster() && !stored.is_labelled();
        match (&seen.subject, stored.instance()) {
            (Subject::InScope(cluster), _) if cluster.deleted_at.is_none() => true,
            (Subject::InScope(_), _) | (Subject::Gone, None) => {
                !contested || self.memory.knows(role, stored)
            }
            (Subject::OutOfScope(cluster), Some(instance))
                if self.settings.is_shard_of(cluster) =>
            {
                self.settings.is_own_instance(instance) || self.settings.is_peers_instance(instance)
            }
            (_, Some(instance)) => self.settings.is_own_instance(instance),
            (_, None) => self.memory.knows(role, stored),
        }
    }

    /// Records which objects are ours, so that the next plan recognises them without their labels.
    pub fn retain_ownership(&mut self) {
        let is_served = self.seen.subject.served().is_some();
        let of_grants = self.seen.grants.iter().map(|it| it.role());
        for role in Role::ALL.into_iter().chain(of_grants) {
            let is_intact =
                |it: &Stored| it.is_labelled() && (role != Role::Ledger || it.ledger().is_some());
            match self.ownership(role) {
                Ownership::Ours(stored) if is_served && is_intact(stored) => {
                    self.retained.intact.push((role, stored.clone()));
                }
                Ownership::Foreign(_) => self.retained.foreign.push(role),
                _ => {}
            }
        }
    }
}
