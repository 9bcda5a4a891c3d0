//! Flux's helm-controller and source-controller, with `--no-cross-namespace-refs`.

mod inputs;
mod release;
mod repository;

use std::collections::HashMap;

use anyhow::Result;
use serde_json::Value;

use super::conditions::Status;
use super::management::is_deleting;
use super::{Shared, text};
use crate::{Crd, tbot};

pub(super) const REQUEST_ANNOTATION: &str = "reconcile.fluxcd.io/requestedAt";
const RESET_ANNOTATION: &str = "reconcile.fluxcd.io/resetAt";
const FINALIZER: &str = "finalizers.fluxcd.io";

/// By the UID of each release that needs no retry, what it was last reconciled on. Until that
/// changes, Flux looks again only at the release's `interval`.
#[derive(Default)]
pub(super) struct Memory {
    triggers: HashMap<String, Value>,
    /// By the UID of each release whose retries are used up, what they were used up on.
    exhausted: HashMap<String, Value>,
    indexes: repository::Indexes,
}

impl Memory {
    /// A repository's interval is much longer, so its index stays.
    pub fn pass_interval(&mut self) {
        self.triggers.clear();
    }
}

/// Why a release is not ready.
struct Problem {
    reason: &'static str,
    message: String,
    /// The reason of `Stalled`, if no retry follows.
    stalled: Option<&'static str>,
}

impl Problem {
    fn new(reason: &'static str, message: String) -> Self {
        Self {
            reason,
            message,
            stalled: None,
        }
    }
}

/// Says whether a release is failing and will be tried again.
pub(super) async fn reconcile(shared: &Shared, memory: &mut Memory) -> Result<bool> {
    let (management, mut failing) = (&shared.management, false);
    // In this order, a repository that was made before its release is always found.
    let releases = management.list(Crd::HelmRelease).await?;
    let mut repositories = management.list(Crd::HelmRepository).await?;
    for repository in &mut repositories {
        memory.indexes.reconcile(shared, repository).await?;
    }
    for mut object in releases {
        // The stand-in for tbot deploys itself.
        if object["metadata"]["name"] == tbot::NAME {
            continue;
        }
        let suspended = object["spec"]["suspend"] == true;
        if is_deleting(&object) {
            if !suspended && !release::uninstall(shared, &object).await? {
                failing = true;
                continue;
            }
            management
                .set_finalizer(&mut object, FINALIZER, false)
                .await?;
            continue;
        }
        management
            .set_finalizer(&mut object, FINALIZER, true)
            .await?;

        let mut status = Status::of(&object);
        if suspended {
            // The conditions stay as they were, and so fall a generation behind.
            status.observe_generation();
            management.set_status(&mut object, &status.fields).await?;
            continue;
        }
        let inputs = inputs::Inputs::read(shared, &object, &repositories, &memory.indexes).await?;
        let (uid, triggers) = (
            text(&object["metadata"]["uid"]).to_owned(),
            inputs.triggers(),
        );
        if memory.triggers.get(&uid) == Some(&triggers) {
            continue;
        }
        if memory.exhausted.get(&uid) == Some(&inputs.attempt()) {
            status.fields["lastHandledReconcileAt"] =
                object["metadata"]["annotations"][REQUEST_ANNOTATION].clone();
            management.set_status(&mut object, &status.fields).await?;
            continue;
        }
        if status.get("Ready").is_null() {
            // The first pass only makes the HelmChart, which is not built yet.
            status.set("Ready", "False", "SourceNotReady", "HelmChart is not ready");
            management.set_status(&mut object, &status.fields).await?;
        }
        let outcome = release::install(shared, &mut object, &inputs, &mut status).await?;
        status.fields["lastHandledReconcileAt"] =
            object["metadata"]["annotations"][REQUEST_ANNOTATION].clone();
        let is_final = conclude(&mut status, outcome);
        management.set_status(&mut object, &status.fields).await?;
        if status.get("Stalled")["reason"] == "RetriesExceeded" {
            memory.exhausted.insert(uid.clone(), inputs.attempt());
        }
        if is_final {
            memory.triggers.insert(uid, triggers);
        } else {
            memory.triggers.remove(&uid);
            failing = true;
        }
    }
    Ok(failing)
}

/// Says whether the outcome is final. Only then does `status.observedGeneration` move.
fn conclude(status: &mut Status, outcome: Result<(), Problem>) -> bool {
    status.remove("Stalled");
    if let Err(problem) = outcome {
        status.set("Ready", "False", problem.reason, &problem.message);
        match problem.stalled {
            Some("RetriesExceeded") => {
                let message = "Failed to install or upgrade after 1 attempt(s)";
                status.set("Stalled", "True", "RetriesExceeded", message);
            }
            Some(reason) => status.set("Stalled", "True", reason, &problem.message),
            None => {
                let message = "Fulfilling prerequisites";
                status.set("Reconciling", "True", "ProgressingWithRetry", message);
                return false;
            }
        }
    }
    status.remove("Reconciling");
    status.observe_generation();
    true
}
