//! The writes that commands make. Each fails if its object has changed since it was read.

use std::fmt;

use futures::{StreamExt, stream};
use kube::core::{ApiResource, ObjectMeta};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{error::Error, fleet::key_of, output::note};
use crate::{
    api::names::Key,
    kubernetes::{self, Client, ErrorKind},
};

pub const CONCURRENCY: usize = 16;
const CONFLICT_RETRIES: usize = 8;

pub struct Change {
    resource: ApiResource,
    at: Key,
    action: Action,
    /// Completes "would ...". What is written is never shown.
    purpose: &'static str,
}

/// A change that failed.
pub struct Refused {
    pub at: Key,
    pub error: kubernetes::Error,
}

enum Action {
    Create(Value),
    Patch(Value),
    JsonPatch(Value),
    Delete { uid: String, version: String },
}

impl Change {
    /// Leaves alone what is there already, which an interrupted attempt may have made.
    pub fn create_if_absent(resource: ApiResource, at: Key, mut body: Value) -> Self {
        body["apiVersion"] = json!(resource.api_version);
        body["kind"] = json!(resource.kind);
        body["metadata"]["name"] = json!(at.name);
        Self {
            resource,
            at,
            action: Action::Create(body),
            purpose: "create",
        }
    }

    pub fn patch(
        resource: ApiResource,
        read: &ObjectMeta,
        purpose: &'static str,
        mut patch: Value,
    ) -> Self {
        if let Some(version) = &read.resource_version {
            patch["metadata"]["resourceVersion"] = json!(version);
        }
        Self {
            resource,
            at: key_of(read),
            action: Action::Patch(patch),
            purpose,
        }
    }

    pub fn references(resource: ApiResource, at: Key, operations: Value) -> Self {
        Self {
            resource,
            at,
            action: Action::JsonPatch(operations),
            purpose: "edit the references of",
        }
    }

    pub fn delete(resource: ApiResource, read: &ObjectMeta) -> Self {
        let action = Action::Delete {
            uid: read.uid.clone().unwrap_or_default(),
            version: read.resource_version.clone().unwrap_or_default(),
        };
        Self {
            resource,
            at: key_of(read),
            action,
            purpose: "delete",
        }
    }

    async fn apply(&self, client: &Client) -> Result<(), kubernetes::Error> {
        let Self { resource, at, .. } = self;
        let result = match &self.action {
            Action::Create(object) => {
                if client.get::<IgnoredAny>(resource, at).await?.is_some() {
                    return Ok(());
                }
                return client
                    .create(resource, at, object)
                    .await
                    .map(|IgnoredAny| ());
            }
            Action::Patch(patch) => client
                .merge_patch(resource, at, patch)
                .await
                .map(|IgnoredAny| ()),
            Action::JsonPatch(patch) => client
                .json_patch(resource, at, patch)
                .await
                .map(|IgnoredAny| ()),
            Action::Delete { uid, version } => client.delete(resource, at, uid, version).await,
        };
        match result {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.purpose, self.resource.kind, self.at)
    }
}

impl Refused {
    pub fn is_conflict(&self) -> bool {
        self.error.kind() == ErrorKind::Conflict
    }
}

/// Makes changes that do not depend on each other. One that fails stops no other.
pub async fn apply(client: &Client, changes: &[Change]) -> Vec<Refused> {
    let applying = stream::iter(changes).map(async |change| {
        let (at, error) = (change.at.clone(), change.apply(client).await.err()?);
        Some(Refused { at, error })
    });
    let applied: Vec<_> = applying.buffer_unordered(CONCURRENCY).collect().await;
    applied.into_iter().flatten().collect()
}

/// For `despite_conflicts`: after a conflict the other refusals are left to the next try.
pub fn interim_verdict(refused: Vec<Refused>) -> Result<(), Error> {
    match refused.iter().find(|refused| refused.is_conflict()) {
        Some(conflict) => Err(conflict.error.clone().into()),
        None => verdict(refused),
    }
}

/// Tells of every refusal, and fails if there was one.
pub fn verdict(mut refused: Vec<Refused>) -> Result<(), Error> {
    let last = refused.pop();
    for Refused { error, .. } in refused {
        note(format_args!("error: {error}"));
    }
    last.map_or(Ok(()), |last| Err(last.error.into()))
}

/// Tries again, from fresh reads, when someone else wrote in between.
pub async fn despite_conflicts<T>(
    mut attempt: impl AsyncFnMut() -> Result<T, Error>,
) -> Result<T, Error> {
    for _ in 0..CONFLICT_RETRIES {
        match attempt().await {
            Err(Error::Kubernetes(error)) if error.kind() == ErrorKind::Conflict => {}
            result => return result,
        }
    }
    attempt().await
}
