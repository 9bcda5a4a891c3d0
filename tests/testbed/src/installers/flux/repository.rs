//! source-controller keeps a repository's index until it is asked to fetch that again.

use std::collections::HashMap;

use anyhow::Result;
use serde_json::{Value, json};

use super::REQUEST_ANNOTATION;
use crate::installers::conditions::Status;
use crate::installers::{Shared, text};

/// By the UID of each HelmRepository.
#[derive(Default)]
pub(super) struct Indexes(HashMap<String, Index>);

struct Index {
    fetched_for: Value,
    versions: Vec<String>,
}

impl Indexes {
    /// An OCI repository has no index, and gets no status.
    pub async fn reconcile(&mut self, shared: &Shared, repository: &mut Value) -> Result<()> {
        let metadata = &repository["metadata"];
        let uid = text(&metadata["uid"]).to_owned();
        let request = metadata["annotations"][REQUEST_ANNOTATION].clone();
        let fetched_for = json!([metadata["generation"], request]);
        let is_current = self
            .0
            .get(&uid)
            .is_some_and(|index| index.fetched_for == fetched_for);
        if is_current || repository["spec"]["type"] == "oci" {
            return Ok(());
        }
        let mut status = Status::of(repository);
        let versions = shared.charts.versions(text(&repository["spec"]["url"]));
        match &versions {
            Some(_) => status.set("Ready", "True", "Succeeded", "stored artifact"),
            None => status.set("Ready", "False", "Failed", "failed to fetch: no such host"),
        }
        status.fields["lastHandledReconcileAt"] = request;
        status.observe_generation();
        shared
            .management
            .set_status(repository, &status.fields)
            .await?;
        if let Some(versions) = versions {
            self.0.insert(
                uid,
                Index {
                    fetched_for,
                    versions,
                },
            );
        }
        Ok(())
    }

    pub fn versions(&self, repository: &Value) -> Option<Vec<String>> {
        let index = self.0.get(text(&repository["metadata"]["uid"]))?;
        Some(index.versions.clone())
    }
}
