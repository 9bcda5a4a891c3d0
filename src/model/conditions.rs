//! What other controllers report in a status. Their schemas vary by version, so a field of an
//! unexpected shape reads as absent and never makes the object unreadable.

use serde_json::{Value, value::RawValue};

use crate::input::relay;

const APP_PAUSED_ANNOTATION: &str = "app-operator.giantswarm.io/paused";
/// The conditions for single steps of an install. Where an object has them, they say whether it has
/// failed, because its `Ready` is false during every install.
const STEP_CONDITIONS: [&str; 4] = [
    "HelmReleaseProxySpecsUpToDate",
    "ClusterAvailable",
    "HelmReleaseReady",
    "ResourcesApplied",
];
/// CAAPH's reasons for a false condition that is no failure.
const UNDER_WAY: [&str; 7] = [
    "Progressing",
    "PreparingToHelmInstall",
    "HelmReleasePending",
    "HelmReleaseProxySpecsUpdating",
    "HelmReleaseProxyReinstalling",
    "WaitingForCondition",
    "Pending",
];

/// An installer's verdict on the present generation of its object. Each cause is sanitised.
#[derive(Clone, Debug, PartialEq)]
pub enum ReleaseState {
    Unreported,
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

pub fn cluster_failure(cluster: &Value) -> Option<Box<str>> {
    for status in [cluster, &cluster["deprecated"]["v1beta1"]] {
        let failure = cause(&status["failureReason"], &status["failureMessage"]);
        if !failure.is_empty() {
            return Some(failure);
        }
    }
    let has_failed = cluster["phase"] == "Failed";
    has_failed.then(|| "its phase is Failed".into())
}

/// For the objects of Flux and CAAPH, and for a ClusterResourceSet.
pub fn release_state(generation: Option<i64>, suspend: &Value, status: &Value) -> ReleaseState {
    if *suspend == true {
        return ReleaseState::Suspended;
    }
    let current = |kind| current_condition(status, generation, kind);
    let failed = failed_condition(status, generation);
    if let Some(stalled) = current("Stalled")
        && stalled["status"] == "True"
    {
        return ReleaseState::Stalled(cause_of_stall(stalled, failed));
    }
    if let Some(failed) = failed {
        // No retry can mend values that do not parse.
        return if failed["reason"] == "ValueParsingFailed" {
            ReleaseState::Stalled(cause_of(failed))
        } else {
            ReleaseState::Failed(cause_of(failed))
        };
    }
    match current("Ready") {
        Some(ready) if ready["status"] == "True" => ReleaseState::Deployed,
        Some(_) => ReleaseState::Progressing,
        None => ReleaseState::Unreported,
    }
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
    let is_under_way = UNDER_WAY
        .iter()
        .any(|reason| condition["reason"] == *reason);
    condition["status"] == "False" && !is_under_way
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
pub fn app_state<'a>(annotation: impl Fn(&str) -> Option<&'a str>, status: &Value) -> ReleaseState {
    if annotation(APP_PAUSED_ANNOTATION) == Some("true") {
        return ReleaseState::Suspended;
    }
    let release = &status["release"];
    match release["status"].as_str().unwrap_or_default() {
        "" => ReleaseState::Unreported,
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
        release_state(Some(2), &Value::Null, &status)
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
            ReleaseState::Unreported
        );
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
                release_state(None, &status, &status),
                ReleaseState::Unreported
            );
        }
    }
}
