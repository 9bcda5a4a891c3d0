//! What other controllers report in a status. Their schemas vary by version, so a field of an
//! unexpected shape reads as absent and never makes the object unreadable.

use serde_json::{Value, value::RawValue};

use super::metadata::{Metadata, Time};
use crate::{api::Field, input::relay};

const APP_PAUSED_ANNOTATION: &str = "app-operator.giantswarm.io/paused";
/// The conditions for single steps of an install. Where an object has them, they say whether it has
/// failed, because its `Ready` is false during every install.
const STEP_CONDITIONS: [&str; 4] = [
    "HelmReleaseProxySpecsUpToDate",
    "ClusterAvailable",
    "HelmReleaseReady",
    "ResourcesApplied",
];
/// The reasons for a false condition that is no failure.
const UNDER_WAY: [&str; 8] = [
    "Progressing",
    "PreparingToHelmInstall",
    "HelmReleasePending",
    "HelmReleaseProxySpecsUpdating",
    "HelmReleaseProxyReinstalling",
    "WaitingForCondition",
    "Pending",
    "UninstallSucceeded",
];
/// The reasons that a healthy install passes through, and that mean a failure only if they last.
const USUAL_AT_FIRST: [&str; 6] = [
    "SourceNotReady",
    "ArtifactFailed",
    "DependencyNotReady",
    "HealthCheckCanceled",
    "InternalError",
    "NotApplied",
];

/// An installer's verdict on the present generation of its object. Each cause is sanitised.
#[derive(Clone, Debug, PartialEq)]
pub enum ReleaseState {
    /// The installer has said nothing about the last change to the object.
    Unreported {
        since: Time,
    },
    /// It waits for something else, such as the chart, since the last change to the object.
    Waiting {
        cause: Box<str>,
        since: Time,
    },
    Progressing,
    Deployed,
    /// The installer will retry.
    Failed(Box<str>),
    Stalled(Box<str>),
    Suspended,
}

pub fn parse(status: Option<&RawValue>) -> Value {
    status
        .and_then(|raw| serde_json::from_str(raw.get()).ok())
        .unwrap_or_default()
}

/// For Cluster API's `v1beta2` and `v1beta1` alike.
pub fn is_initialized(cluster: &Value) -> bool {
    cluster["initialization"]["controlPlaneInitialized"] == true
        || cluster["controlPlaneReady"] == true
        || conditions(cluster).any(|condition| {
            condition["type"] == "ControlPlaneInitialized" && condition["status"] == "True"
        })
}

/// For both versions alike.
pub fn has_infrastructure(cluster: &Value) -> bool {
    cluster["initialization"]["infrastructureProvisioned"] == true
        || cluster["infrastructureReady"] == true
}

/// Only `v1beta1` has terminal failures. What `v1beta2` keeps under `deprecated` is never cleared.
pub fn cluster_failure(cluster: &Value) -> Option<Box<str>> {
    let failure = cause(&cluster["failureReason"], &cluster["failureMessage"]);
    if !failure.is_empty() {
        return Some(failure);
    }
    let has_failed = cluster["phase"] == "Failed";
    has_failed.then(|| "its phase is Failed".into())
}

/// For the objects of Flux and CAAPH, and for a ClusterResourceSet.
pub fn release_state(metadata: &Metadata, suspend: &Value, status: &Value) -> ReleaseState {
    if *suspend == true {
        return ReleaseState::Suspended;
    }
    let since = metadata.written_at();
    let current = |kind| current_condition(status, metadata.generation, kind);
    let failed = match (current("Ready"), current("Released")) {
        // After a rollback `Ready` says only that it succeeded, and `Released` has Helm's error.
        (Some(ready), Some(released)) if is_remediation(ready) && is_failure(released) => {
            Some(released)
        }
        _ => failed_condition(status, metadata.generation),
    };
    if let Some(stalled) = current("Stalled")
        && stalled["status"] == "True"
    {
        return ReleaseState::Stalled(cause_of_stall(stalled, failed));
    }
    if let Some(failed) = failed {
        let cause = cause_of(failed);
        return if has_reason(failed, &USUAL_AT_FIRST) {
            ReleaseState::Waiting { cause, since }
        } else {
            ReleaseState::Failed(cause)
        };
    }
    let has_unhandled_request = metadata
        .annotation(Field::FluxRequest.key())
        .is_some_and(|request| status["lastHandledReconcileAt"] != request);
    match current("Ready").or(current("ResourcesApplied")) {
        Some(ready) if ready["status"] != "True" => ReleaseState::Progressing,
        Some(_) if !has_unhandled_request => ReleaseState::Deployed,
        _ => ReleaseState::Unreported { since },
    }
}

fn is_remediation(ready: &Value) -> bool {
    has_reason(ready, &["RollbackSucceeded", "UninstallSucceeded"])
}

fn has_reason(condition: &Value, reasons: &[&str]) -> bool {
    reasons.iter().any(|reason| condition["reason"] == *reason)
}

/// The condition of this type, unless it describes another generation of the object.
fn current_condition<'a>(
    status: &'a Value,
    generation: Option<i64>,
    kind: &str,
) -> Option<&'a Value> {
    conditions(status).find(|condition| {
        let observed = observed_generation(condition).or(observed_generation(status));
        condition["type"] == kind && (observed.is_none() || observed == generation)
    })
}

/// Flux writes -1 until it has looked at the object.
fn observed_generation(holder: &Value) -> Option<i64> {
    holder["observedGeneration"]
        .as_i64()
        .filter(|generation| *generation > 0)
}

fn failed_condition(status: &Value, generation: Option<i64>) -> Option<&Value> {
    let reports_steps = conditions(status).any(|condition| {
        STEP_CONDITIONS
            .iter()
            .any(|kind| condition["type"] == *kind)
    });
    let kinds: &[&str] = if reports_steps {
        &STEP_CONDITIONS
    } else {
        &["Ready"]
    };
    kinds
        .iter()
        .filter_map(|kind| current_condition(status, generation, kind))
        .find(|condition| is_failure(condition))
}

fn is_failure(condition: &Value) -> bool {
    condition["status"] == "False" && !has_reason(condition, &UNDER_WAY)
}

/// `Stalled` may say only that the retries are used up. The failed condition then has Helm's error.
fn cause_of_stall(stalled: &Value, failed: Option<&Value>) -> Box<str> {
    match failed {
        Some(failed) if stalled["reason"] != failed["reason"] => {
            let reason = relay::sanitise(stalled["reason"].as_str().unwrap_or_default());
            format!("{reason}: {}", cause_of(failed)).into()
        }
        _ => cause_of(stalled),
    }
}

fn cause_of(condition: &Value) -> Box<str> {
    cause(&condition["reason"], &condition["message"])
}

/// For a Giant Swarm App, which repeats Helm's status of the release or has one of its own.
pub fn app_state(metadata: &Metadata, status: &Value) -> ReleaseState {
    if metadata.annotation(APP_PAUSED_ANNOTATION) == Some("true") {
        return ReleaseState::Suspended;
    }
    let release = &status["release"];
    match release["status"].as_str().unwrap_or_default() {
        "" => ReleaseState::Unreported {
            since: metadata.written_at(),
        },
        "deployed" => ReleaseState::Deployed,
        "cordoned" => ReleaseState::Suspended,
        word if word.starts_with("pending") || word == "unknown" => ReleaseState::Progressing,
        _ => ReleaseState::Failed(cause(&release["status"], &release["reason"])),
    }
}

fn conditions(status: &Value) -> impl Iterator<Item = &Value> {
    status["conditions"].as_array().into_iter().flatten()
}

fn cause(reason: &Value, message: &Value) -> Box<str> {
    let parts = [reason, message].into_iter().filter_map(Value::as_str);
    let parts: Vec<_> = parts.filter(|part| !part.is_empty()).collect();
    relay::sanitise(&parts.join(": ")).into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const WRITTEN_AT: &str = "2027-01-01T00:05:00Z";

    fn metadata(annotations: Value) -> Metadata {
        let writes = json!([
            {"time": WRITTEN_AT},
            {"time": "2027-01-01T00:09:00Z", "subresource": "status"},
        ]);
        serde_json::from_value(json!({
            "name": "a", "uid": "1", "resourceVersion": "1", "generation": 2,
            "creationTimestamp": "2027-01-01T00:00:00Z",
            "annotations": annotations, "managedFields": writes,
        }))
        .unwrap()
    }

    fn unreported() -> ReleaseState {
        ReleaseState::Unreported {
            since: WRITTEN_AT.parse().unwrap(),
        }
    }

    fn state(conditions: &[(&str, &str, &str, i64)]) -> ReleaseState {
        let condition = |(kind, status, reason, generation): &(&str, &str, &str, i64)| {
            json!({
                "type": kind,
                "status": status,
                "reason": reason,
                "message": "why",
                "observedGeneration": generation,
            })
        };
        let conditions: Vec<_> = conditions.iter().map(condition).collect();
        let status = json!({"observedGeneration": -1, "conditions": conditions});
        release_state(&metadata(json!({})), &Value::Null, &status)
    }

    #[test]
    fn only_a_verdict_on_the_present_generation_counts() {
        let failed = ("Ready", "False", "InstallFailed", 2);
        let stalled = ("Stalled", "True", "RetriesExceeded", 2);
        assert_eq!(
            state(&[failed]),
            ReleaseState::Failed("InstallFailed: why".into())
        );
        assert_eq!(
            state(&[failed, stalled]),
            ReleaseState::Stalled("RetriesExceeded: InstallFailed: why".into())
        );
        assert_eq!(
            state(&[
                ("Ready", "False", "InstallFailed", 1),
                ("Stalled", "True", "RetriesExceeded", 1)
            ]),
            unreported()
        );
    }

    #[test]
    fn helms_error_is_found_behind_a_remediation() {
        let released = ("Released", "False", "UpgradeFailed", 2);
        for remediation in ["RollbackSucceeded", "UninstallSucceeded"] {
            assert_eq!(
                state(&[("Ready", "False", remediation, 2), released]),
                ReleaseState::Failed("UpgradeFailed: why".into())
            );
        }
        assert_eq!(
            state(&[("Ready", "False", "UninstallSucceeded", 2)]),
            ReleaseState::Progressing
        );
    }

    #[test]
    fn what_is_retried_is_no_stall() {
        assert_eq!(
            state(&[(
                "HelmReleaseProxySpecsUpToDate",
                "False",
                "ValueParsingFailed",
                2
            )]),
            ReleaseState::Failed("ValueParsingFailed: why".into())
        );
        let deprecated = json!({"deprecated": {"v1beta1": {"failureReason": "Upgraded"}}});
        assert_eq!(cluster_failure(&deprecated), None);
    }

    #[test]
    fn a_success_from_before_a_request_does_not_answer_it() {
        let requested = metadata(json!({Field::FluxRequest.key(): "new"}));
        for (handled, expected) in [("old", unreported()), ("new", ReleaseState::Deployed)] {
            let ready = json!({"type": "Ready", "status": "True"});
            let status = json!({"lastHandledReconcileAt": handled, "conditions": [ready]});
            assert_eq!(release_state(&requested, &Value::Null, &status), expected);
        }
    }

    #[test]
    fn caaphs_summary_is_no_verdict() {
        let summary = ("Ready", "False", "IssuesReported", 2);
        let part = |reason| ("HelmReleaseReady", "False", reason, 2);
        assert_eq!(
            state(&[summary, part("HelmReleasePending")]),
            ReleaseState::Progressing
        );
        assert_eq!(
            state(&[summary, part("HelmInstallOrUpgradeFailed")]),
            ReleaseState::Failed("HelmInstallOrUpgradeFailed: why".into())
        );
    }

    #[test]
    fn a_status_of_any_shape_reads_as_no_news() {
        for status in [
            json!(7),
            json!({"conditions": {"a": 1}, "phase": [], "deprecated": "x"}),
        ] {
            assert!(!is_initialized(&status));
            assert_eq!(cluster_failure(&status), None);
            assert_eq!(
                release_state(&metadata(json!({})), &status, &status),
                unreported()
            );
        }
    }
}
