//! Whose an object under one of our names is.

use std::sync::Arc;

use super::{
    memory::Memory,
    observed::{Observed, Stored, Subject},
    settings::Settings,
};
use crate::api::{
    document::Document,
    field::Field,
    names::{self, Key, Role},
    reason::Problem,
};

/// What the old operator makes under our names.
pub const LEGACY_ROLES: [Role; 4] = [
    Role::Kubeconfig,
    Role::NodeToken,
    Role::AgentConfig,
    Role::TbotConfig,
];

#[derive(Clone, Debug)]
pub enum Hold<'a> {
    Vacant,
    /// Made by us for this Cluster, or to be taken over.
    Ours(&'a Arc<Stored>),
    /// Made by us for a Cluster of the same name in another namespace.
    Rivals(Key),
    /// The old operator's, which we were not asked to take over.
    Legacy,
    Strangers,
    Unknown(&'a Problem),
}

impl<'a> Hold<'a> {
    pub fn ours(&self) -> Option<&'a Arc<Stored>> {
        match self {
            Self::Ours(stored) => Some(stored),
            _ => None,
        }
    }
}

pub fn hold<'a>(
    settings: &Settings,
    seen: &'a Observed,
    memory: &'a Memory,
    role: Role,
) -> Hold<'a> {
    let sighted = || memory.sightings.get(&role)?.object.as_ref();
    let Some(stored) = seen.objects.get(&role).or_else(sighted) else {
        let unlisted = seen.unlisted.iter().find(|(kind, _)| *kind == role.kind());
        return unlisted.map_or(Hold::Vacant, |(_, problem)| Hold::Unknown(problem));
    };
    match maker(settings, seen, memory, role, stored) {
        Hold::Ours(_) if !is_in_our_care(settings, seen, memory, role, stored) => Hold::Strangers,
        hold => hold,
    }
}

/// What is left of a Cluster that we do not serve is cleaned up only by the installation that made it.
fn is_in_our_care(
    settings: &Settings,
    seen: &Observed,
    memory: &Memory,
    role: Role,
    stored: &Stored,
) -> bool {
    let contested = !seen.rivals.is_empty() && !role.is_beside_cluster() && !is_marked(stored);
    match (&seen.subject, stored.document.text(Field::Instance)) {
        (Subject::InScope(cluster), _) if cluster.deleted_at.is_none() => true,
        (Subject::InScope(_), _) | (Subject::Gone, None) => {
            !contested || memory.knows(role, stored)
        }
        (_, Some(mark)) => settings.is_own_instance(mark),
        (_, None) => memory.knows(role, stored),
    }
}

fn maker<'a>(
    settings: &Settings,
    seen: &Observed,
    memory: &Memory,
    role: Role,
    stored: &'a Arc<Stored>,
) -> Hold<'a> {
    let document = &stored.document;
    match made_for(document, &seen.key.name) {
        _ if memory.knows(role, stored) => Hold::Ours(stored),
        Some(cluster) if cluster == seen.key => Hold::Ours(stored),
        // Nothing beside a Cluster can be another namespace's: its labels were only tampered with.
        Some(_) if role.is_beside_cluster() => Hold::Ours(stored),
        Some(cluster) => Hold::Rivals(cluster),
        // tbot makes its output again, without our labels, if it finds it missing.
        None if role == Role::TbotOutput
            && (is_tbots(document) || document.has(Field::TbotWriteTest)) =>
        {
            Hold::Ours(stored)
        }
        None if !looks_legacy(role, document) => Hold::Strangers,
        None if settings.adopt && is_legacy_cluster(seen, memory) => Hold::Ours(stored),
        None if is_legacy_cluster(seen, memory) => Hold::Legacy,
        None => Hold::Strangers,
    }
}

/// The Cluster called `name` that an object was made for, by its annotation or else its labels.
pub fn made_for(document: &Document, name: &str) -> Option<Key> {
    let annotated = || {
        let (namespace, name) = document.text(Field::Cluster)?.split_once('/')?;
        names::is_dns_label(namespace).then(|| Key::new(namespace, name))
    };
    annotated()
        .into_iter()
        .chain(names::labelled_cluster(document))
        .find(|key| *key.name == *name)
}

pub fn is_marked(stored: &Stored) -> bool {
    stored.document.has(Field::Cluster) || stored.document.has(Field::ClusterNamespace)
}

fn looks_legacy(role: Role, document: &Document) -> bool {
    match role {
        Role::Kubeconfig => is_tbots(document),
        Role::NodeToken => document.has(Field::JoinToken),
        Role::AgentConfig | Role::TbotConfig => document.has(Field::Values),
        _ => false,
    }
}

fn is_tbots(document: &Document) -> bool {
    document.text(Field::ManagedBy) == Some(names::TBOT)
}

/// Whether the old operator looked after this Cluster. Its finalizer is the last trace that we remove.
pub fn is_legacy_cluster(seen: &Observed, memory: &Memory) -> bool {
    let sighted = || memory.sightings.get(&Role::Kubeconfig)?.object.as_ref();
    let kubeconfig = seen.objects.get(&Role::Kubeconfig).or_else(sighted);
    // tbot's Secret does not say which Cluster of this name it is for.
    let is_for_us = |secret: &Stored| is_marked(secret) || !seen.has_legacy_namesake;
    seen.subject.cluster().is_some_and(|cluster| {
        cluster.has_finalizer(names::LEGACY_FINALIZER)
            || kubeconfig.is_some_and(|secret| is_tbots(&secret.document) && is_for_us(secret))
    })
}
