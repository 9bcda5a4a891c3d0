//! Helm's actions on a HelmRelease's behalf.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::Problem;
use super::inputs::Inputs;
use crate::installers::charts::{Request, is_unreadable_layer};
use crate::installers::conditions::{Status, now};
use crate::installers::management::{name, namespace};
use crate::installers::workload::{Failure, Options};
use crate::installers::{Shared, Workload, text, text_or};

/// Installs or upgrades, unless the release is as it should be. Makes `Ready` true on success.
pub(super) async fn install(
    shared: &Shared,
    object: &mut Value,
    inputs: &Inputs,
    status: &mut Status,
) -> Result<Result<(), Problem>> {
    let request = match request(shared, object, inputs) {
        Ok(request) => request,
        Err(problem) => return Ok(Err(problem)),
    };
    let rendered = match shared.charts.render(&request).await? {
        Err(error) if is_unreadable_layer(&error) => {
            let message = format!("could not resolve chart values reference: {error}");
            return Ok(Err(Problem::new("ValuesError", message)));
        }
        rendered => rendered,
    };
    let workload = match connect(shared, object).await? {
        Ok(workload) => workload,
        Err(error) => return Ok(Err(Problem::new("RESTClientError", format!("{error:#}")))),
    };

    let spec = object["spec"].clone();
    let storage = text_or(&spec["storageNamespace"], namespace(object)).to_owned();
    let last = &status.fields["history"][0];
    let was = [
        &last["name"],
        &last["namespace"],
        &status.fields["storageNamespace"],
    ]
    .map(text);
    if !last.is_null() && was != [&request.name, &request.namespace, &storage] {
        workload.uninstall(was[2], was[0]);
        status.fields["history"] = Value::Null;
    }
    status.fields["storageNamespace"] = storage.as_str().into();
    status.fields["lastAttemptedRevision"] = request.version.as_str().into();

    let revision = match workload.revision(&storage, &request) {
        Some((revision, true)) => {
            if spec["driftDetection"]["mode"] == "enabled" {
                workload.correct_drift();
            }
            revision
        }
        current => {
            let (action, failed) = match current {
                None => ("install", "InstallFailed"),
                Some(_) => ("upgrade", "UpgradeFailed"),
            };
            let ready = status.get("Ready");
            let is_retry = ready["reason"] == failed
                && ready["observedGeneration"] == object["metadata"]["generation"];
            if !is_retry {
                let message = format!("Running '{action}' action with timeout of 5m0s");
                status.remove("Stalled");
                status.set("Reconciling", "True", "Progressing", &message);
                status.set("Ready", "Unknown", "Progressing", &message);
                shared.management.set_status(object, &status.fields).await?;
            }
            let rolls_back = current.is_some()
                && spec["upgrade"]["strategy"]["name"] != "RetryOnFailure"
                && spec["upgrade"]["remediation"]["retries"]
                    .as_i64()
                    .unwrap_or(0)
                    != 0;
            let options = Options {
                rolls_back,
                storage_namespace: &storage,
                create_namespace: spec["install"]["createNamespace"] == true,
                take_ownership: spec[action]["disableTakeOwnership"] != true,
            };
            let installed = (rendered.map_err(Failure::Early))
                .and_then(|manifests| workload.install(&request, manifests, &options));
            match installed {
                Ok(revision) => revision,
                Err(failure) => {
                    let is_rolled_back = rolls_back && matches!(failure, Failure::Stored(_));
                    let mut problem = explain(failure, action, failed, &spec, &request);
                    status.set("Released", "False", failed, &problem.message);
                    if is_rolled_back {
                        problem.reason = "RollbackSucceeded";
                        problem.message = "Helm rollback to previous release succeeded".into();
                    }
                    return Ok(Err(problem));
                }
            }
        }
    };
    record(status, &spec, &request, revision);
    Ok(Ok(()))
}

/// Skipped if nothing was installed, or the kubeconfig has gone. Says whether it has ended.
pub(super) async fn uninstall(shared: &Shared, object: &Value) -> Result<bool> {
    let status = &object["status"];
    if let Ok(workload) = connect(shared, object).await? {
        if object["spec"]["uninstall"]["disableHooks"] != true && workload.is_held_by_hook() {
            return Ok(false);
        }
        let name = text(&status["history"][0]["name"]);
        workload.uninstall(text(&status["storageNamespace"]), name);
    }
    Ok(true)
}

fn request(shared: &Shared, object: &Value, inputs: &Inputs) -> Result<Request, Problem> {
    let spec = &object["spec"];
    let (repository, version) = inputs.chart(&shared.charts)?;
    let default_name = match text(&spec["targetNamespace"]) {
        "" => name(object).into(),
        target => format!("{target}-{}", name(object)),
    };
    Ok(Request {
        name: text_or(&spec["releaseName"], &default_name).into(),
        namespace: text_or(&spec["targetNamespace"], namespace(object)).into(),
        repository,
        version,
        values: inputs.values()?,
    })
}

/// Without `kubeConfig`, the release goes into the management cluster.
async fn connect(shared: &Shared, object: &Value) -> Result<Result<Workload>> {
    let reference = &object["spec"]["kubeConfig"]["secretRef"];
    let (namespace, Some(name)) = (namespace(object), reference["name"].as_str()) else {
        return Ok(Ok(shared.workloads.at("https://kubernetes.default.svc")));
    };
    let secret = shared.management.get("Secret", namespace, name).await?;
    let secret =
        secret.with_context(|| format!("could not get KubeConfig secret '{namespace}/{name}'"));
    let key = reference["key"].as_str();
    Ok(secret.and_then(|secret| shared.workloads.of_secret(&secret, key)))
}

/// A failure that lasts uses up any finite number of retries, so it stalls the release at once.
/// One that stored no release, such as a template's error, uses up none.
fn explain(
    failure: Failure,
    action: &str,
    reason: &'static str,
    spec: &Value,
    request: &Request,
) -> Problem {
    let never_gives_up = spec[action]["strategy"]["name"] == "RetryOnFailure"
        || spec[action]["remediation"]["retries"].as_i64().unwrap_or(0) < 0;
    let (error, stalls) = match failure {
        Failure::Early(error) => (error, false),
        Failure::Stored(error) => (error, !never_gives_up),
    };
    let message = format!(
        "Helm {action} failed for {}: {error}",
        describe(spec, request)
    );
    Problem {
        stalled: stalls.then_some("RetriesExceeded"),
        ..Problem::new(reason, message)
    }
}

fn record(status: &mut Status, spec: &Value, request: &Request, revision: u64) {
    if status.fields["history"][0]["version"] != revision {
        status.fields["history"] = json!([{
            "name": request.name,
            "namespace": request.namespace,
            "version": revision,
            "status": "deployed",
            "chartName": spec["chart"]["spec"]["chart"],
            "chartVersion": request.version,
            "digest": format!("sha256:{revision:064x}"),
            "configDigest": format!("sha256:{revision:064x}"),
            "firstDeployed": now(),
            "lastDeployed": now(),
        }]);
    }
    let (action, reason) = match revision {
        1 => ("install", "InstallSucceeded"),
        _ => ("upgrade", "UpgradeSucceeded"),
    };
    let message = format!("Helm {action} succeeded for {}", describe(spec, request));
    status.set("Released", "True", reason, &message);
    status.set("Ready", "True", reason, &message);
}

fn describe(spec: &Value, request: &Request) -> String {
    let chart = text(&spec["chart"]["spec"]["chart"]);
    let (namespace, name, version) = (&request.namespace, &request.name, &request.version);
    format!("release {namespace}/{name} with chart {chart}@{version}")
}
