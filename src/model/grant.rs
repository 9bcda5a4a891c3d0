//! A KubeconfigGrant, and the access levels that its namespace may use.

use serde::Deserialize;
use serde_json::{json, value::RawValue};

use super::{
    fields::{Fields, Owner},
    files,
    metadata::{Metadata, Revision, Time},
    stored::Stored,
};
use crate::api::names::ARGOCD_PROJECT_LABEL;
use crate::api::{
    Field, GrantId, GrantStatus, Key, KubeconfigGrantSpec, Level, Role, SecretFormat, Uid,
    is_tenants_label, names,
};
use crate::credential::digest;

pub const GRANT_KIND: &str = "KubeconfigGrant";
pub const GRANT_API_VERSION: &str = "berth.dev/v1alpha1";

#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    pub id: GrantId,
    pub key: Key,
    pub revision: Revision,
    pub generation: i64,
    pub created_at: Time,
    /// The time from which its stages are timed.
    pub started_at: Time,
    /// Deleted, but held back by someone's finalizer.
    pub terminating: bool,
    pub cluster: Key,
    pub secret: Key,
    pub spec: KubeconfigGrantSpec,
    pub revoke: Option<String>,
    pub status: GrantStatus,
}

#[derive(Deserialize)]
pub struct GrantObject {
    pub metadata: Metadata,
    spec: KubeconfigGrantSpec,
    status: Option<Box<RawValue>>,
}

/// The levels that a namespace's labels open to it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OpenLevels {
    pub levels: Vec<Level>,
    pub namespace_uid: Uid,
    /// The project in Argo CD that its label names.
    pub argocd_project: Option<Box<str>>,
}

impl Grant {
    /// The role of its Secret.
    pub fn role(&self) -> Role {
        Role::Grant(self.id)
    }

    /// Adds what makes a Secret this grant's, and the labels that it asks for.
    pub fn marks(&self, fields: Fields) -> Fields {
        let mut labels = self.spec.secret.labels.clone();
        labels.retain(|key, value| is_tenants_label(key, value));
        let labels = (!labels.is_empty()).then(|| json!(labels).to_string());
        let is_files = self.spec.secret.format == SecretFormat::Files;
        let mut fields = fields
            .with(Field::Grant, &*self.key.name)
            .with(Field::GrantUid, &*self.revision.uid)
            .with(Field::DataKey, &self.spec.secret.key)
            .with_optional(Field::Format, is_files.then_some(files::FORMAT))
            .with_optional(Field::CopiedLabels, labels.as_deref());
        fields.owner = Some(Owner {
            uid: self.revision.uid.clone(),
            api_version: GRANT_API_VERSION.into(),
        });
        fields
    }

    /// Whether berth made this Secret for this very grant.
    pub fn owns(&self, secret: &Stored) -> bool {
        secret.fields.text(Field::GrantUid) == Some(&self.revision.uid)
    }

    pub fn revoke_digest(&self) -> Option<String> {
        self.revoke.as_ref().map(|value| digest([value]))
    }
}

impl GrantObject {
    pub fn summary(self, now: Time) -> Grant {
        let Self {
            metadata,
            spec,
            status,
        } = self;
        let key = metadata.key();
        // A status that does not parse counts as absent, and is rewritten.
        let status = status.and_then(|raw| serde_json::from_str(raw.get()).ok());
        Grant {
            id: GrantId::of(&metadata.uid),
            revision: metadata.revision(),
            generation: metadata.generation.unwrap_or(1),
            created_at: metadata.creation_timestamp,
            started_at: metadata.started_at(now),
            terminating: metadata.deletion_timestamp.is_some(),
            cluster: key.sibling(&*spec.cluster_name),
            secret: key.sibling(spec.secret.name.as_deref().unwrap_or(&key.name)),
            revoke: metadata.request(names::REVOKE_ANNOTATION),
            status: status.unwrap_or_default(),
            spec,
            key,
        }
    }
}

impl OpenLevels {
    pub fn of(namespace: &Metadata) -> Self {
        let opened = |(label, value): (&String, &String)| Level::opened_by(label, value);
        Self {
            levels: namespace.labels.iter().filter_map(opened).collect(),
            namespace_uid: namespace.uid.clone(),
            argocd_project: namespace
                .label(ARGOCD_PROJECT_LABEL)
                .filter(|project| !project.is_empty())
                .map(Into::into),
        }
    }
}
