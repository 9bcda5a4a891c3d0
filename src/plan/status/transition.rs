//! Which change of status is worth an Event.

use crate::api::{Condition, ConditionType, GrantStatus, READY, Reason, Status, Waiting};

#[derive(Clone, Debug, PartialEq)]
pub struct Transition {
    pub severity: Severity,
    pub reason: String,
    pub message: String,
    /// Whether the Event goes on the Cluster too, and not only on its ClusterAccess.
    pub concerns_cluster: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Normal,
    Warning,
}

/// An Event is due for a new reason of `Ready` or of health, or for any new fatal reason.
pub fn transition(before: &Status, after: &Status) -> Option<Transition> {
    let blank = Status::default();
    let before = if before.cluster_uid == after.cluster_uid {
        before
    } else {
        &blank
    };
    let earlier = || before.conditions.iter();
    let was_ready = before.is(ConditionType::Ready);
    let needs_event = |condition: &&Condition| {
        let last = before.condition(condition.kind);
        let is_new = last.is_none_or(|last| last.reason != condition.reason);
        match (condition.kind, condition.problem()) {
            (_, Some(reason)) if reason.is_fatal() => {
                earlier().all(|earlier| earlier.reason != condition.reason)
            }
            (_, Some(Reason::InProgress | Reason::KubeconfigPending)) => false,
            (ConditionType::Ready, _) => is_new,
            (ConditionType::Healthy, Some(_)) => is_new && after.is(ConditionType::Ready),
            (ConditionType::Healthy, None) => {
                let problem = last.and_then(Condition::problem);
                was_ready && problem.is_some_and(|reason| reason != Reason::InProgress)
            }
            _ => false,
        }
    };
    let changed = after.conditions.iter().find(needs_event)?;
    let problem = changed.problem();
    let severity = match problem {
        None | Some(Reason::Deleting) => Severity::Normal,
        Some(reason) if !was_ready && reason.waiting() == Waiting::Watched => Severity::Normal,
        Some(_) => Severity::Warning,
    };
    let message = match (changed.kind, problem) {
        (_, Some(_)) => &changed.message,
        (ConditionType::Healthy, None) => "The kubeconfig works, and is being renewed.",
        (_, None) => "The kubeconfig is usable and the join tokens are valid.",
    };
    Some(Transition {
        severity,
        reason: changed.reason.to_string(),
        message: message.to_owned(),
        concerns_cluster: match problem {
            Some(reason) => reason != Reason::Deleting,
            // Report success too, or the Cluster's last Event would still say that it waits.
            None => !before.conditions.is_empty(),
        },
    })
}

/// A grant gets an Event for each new reason of a condition, unless that only passes by.
pub fn grants_transition(before: &GrantStatus, after: &GrantStatus) -> Option<Transition> {
    let is_news = |condition: &&Condition| {
        let last = before.condition(condition.kind);
        let is_new = last.is_none_or(|last| last.reason != condition.reason);
        match (condition.kind, condition.problem()) {
            (_, Some(Reason::InProgress | Reason::KubeconfigPending))
            | (ConditionType::Healthy, None) => false,
            (ConditionType::Revoked, None) => before.observed_revoke != after.observed_revoke,
            _ => is_new,
        }
    };
    let changed = after.conditions.iter().find(is_news)?;
    let (reason, message) = match (changed.kind, changed.problem()) {
        (ConditionType::Revoked, None) => ("Revoked", "The earlier kubeconfigs are locked."),
        (_, None) => (READY, "The kubeconfig is usable."),
        (_, Some(_)) => (&*changed.reason, &*changed.message),
    };
    let is_fault = changed
        .problem()
        .is_some_and(|reason| reason.waiting() != Waiting::Watched);
    Some(Transition {
        severity: if is_fault {
            Severity::Warning
        } else {
            Severity::Normal
        },
        reason: reason.to_owned(),
        message: message.to_owned(),
        concerns_cluster: false,
    })
}
