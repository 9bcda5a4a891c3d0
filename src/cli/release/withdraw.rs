//! Takes back every claim that a kubeconfig is ready. No I/O.
//!
//! Once berth has gone, nothing would correct such a claim when the kubeconfig expires, and
//! `kubectl wait` would succeed for ever. The kubeconfigs themselves stay, since they still work.

use std::{collections::HashSet, sync::Arc};

use chrono::{DateTime, Utc};
use kube::core::ApiResource;
use serde::Serialize;
use serde_json::json;

use super::plan::Fleet;
use crate::{
    api::{Condition, ConditionType, Field, Key, Reason, State, Truth, kind},
    cli::instance::Instance,
    model::{Action, Change, Grant, Listed, Revision},
};

const PURPOSE: &str = "mark as not ready";
const MESSAGE: &str = "berth was stopped and `berth release` was run, so nothing renews the \
    kubeconfig. Install berth again to get a new one.";

pub fn changes(fleet: &Fleet, instance: &Instance, now: DateTime<Utc>) -> Vec<Change> {
    let objects = fleet.managed.iter().chain(&fleet.grant_secrets);
    let ours: Vec<&Listed> = objects
        .filter(|object| Instance::of(object).as_ref() == Some(instance))
        .collect();
    let clusters: HashSet<Key> = ours
        .iter()
        .filter_map(|object| object.labelled_cluster())
        .collect();

    let mut changes = Vec::new();
    for object in ours {
        changes.extend(of_secret(object));
        changes.extend(of_access(object, now));
    }
    for grant in &fleet.grants {
        if clusters.contains(&grant.cluster) {
            changes.extend(of_grant(grant, now));
        }
    }
    changes
}

fn of_secret(secret: &Listed) -> Option<Change> {
    if !secret.is_in_state(State::Ready) {
        return None;
    }
    let patch = json!({"metadata": {"labels": {Field::State.key(): null}}});
    Some(secret.patch(PURPOSE, patch))
}

fn of_access(access: &Listed, now: DateTime<Utc>) -> Option<Change> {
    let mut status = access.status()?.clone();
    status.conditions = withdrawn(&status.conditions, status.observed_generation, now)?;
    let resource = access.kind.resource();
    Some(set_status(resource, &access.at, &access.revision, status))
}

fn of_grant(grant: &Grant, now: DateTime<Utc>) -> Option<Change> {
    let mut status = grant.status.clone();
    status.observed_generation = Some(grant.generation);
    status.conditions = withdrawn(&status.conditions, status.observed_generation, now)?;
    let resource = kind::GRANT.preferred();
    Some(set_status(resource, &grant.key, &grant.revision, status))
}

/// The conditions that are to replace these, or `None` if these already claim nothing.
///
/// `Revoked` stays as it is, because a lock does not depend on a running berth.
fn withdrawn(
    conditions: &[Condition],
    observed_generation: Option<i64>,
    now: DateTime<Utc>,
) -> Option<Vec<Condition>> {
    let (revoked, others): (Vec<_>, Vec<_>) = conditions
        .iter()
        .cloned()
        .partition(|condition| condition.kind == ConditionType::Revoked);
    if others.iter().all(|other| other.status != Truth::True) {
        return None;
    }
    let unmet = [ConditionType::Ready, ConditionType::Healthy].map(|kind| Condition {
        kind,
        status: Truth::False,
        reason: Reason::OutOfScope.to_string().into(),
        message: MESSAGE.into(),
        last_transition_time: now,
        observed_generation,
    });
    Some(unmet.into_iter().chain(revoked).collect())
}

fn set_status(
    resource: ApiResource,
    at: &Key,
    revision: &Revision,
    status: impl Serialize,
) -> Change {
    let object = json!({
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "metadata": {
            "name": at.name,
            "uid": revision.uid,
            "resourceVersion": revision.version.to_string(),
        },
        "status": status,
    });
    let action = Action::ReplaceStatus(object.into());
    Change::new(&Arc::new(resource), at, PURPOSE, action)
}
