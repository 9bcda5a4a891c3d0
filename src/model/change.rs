//! A write that a command makes. Each fails if its object has changed since it was read.

use std::{fmt, sync::Arc};

use kube::core::ApiResource;
use serde_json::Value;

use super::{cluster::Cluster, encode, metadata::Revision};
use crate::api::Key;

pub struct Change {
    pub resource: Arc<ApiResource>,
    pub at: Key,
    pub action: Action,
    /// Completes "would ..." in a dry run. The body is never shown.
    pub purpose: &'static str,
}

pub enum Action {
    /// Leaves an existing object alone, since an interrupted attempt may have created it.
    CreateIfAbsent(Body),
    Patch(Body),
    JsonPatch(Body),
    /// Holds the object with its new status, and with the resourceVersion that was read.
    ReplaceStatus(Body),
    Delete(Revision),
}

/// JSON as text. A command holds a whole fleet's changes, and a `Value` takes ten times the memory.
pub struct Body(Box<str>);

impl From<Value> for Body {
    fn from(json: Value) -> Self {
        Self(json.to_string().into())
    }
}

impl fmt::Display for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Change {
    pub fn new(
        resource: &Arc<ApiResource>,
        at: &Key,
        purpose: &'static str,
        action: Action,
    ) -> Self {
        Self {
            resource: resource.clone(),
            at: at.clone(),
            action,
            purpose,
        }
    }

    pub fn finalizers(
        resource: &Arc<ApiResource>,
        cluster: &Cluster,
        purpose: &'static str,
        finalizers: &[String],
    ) -> Self {
        let patch = encode::finalizers(&cluster.revision, finalizers);
        Self::new(resource, &cluster.key, purpose, Action::Patch(patch.into()))
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.purpose, self.resource.kind, self.at)
    }
}
