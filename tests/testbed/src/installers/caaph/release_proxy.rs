//! A HelmReleaseProxy becomes a Helm release in its Cluster.

use anyhow::Result;
use serde_json::Value;

use crate::installers::charts::{Request, Values};
use crate::installers::conditions::Status;
use crate::installers::management::{is_deleting, is_paused, name, namespace};
use crate::installers::resource_set::connect;
use crate::installers::workload::{Failure, Options};
use crate::installers::{Shared, Workload, text, text_or};

const FINALIZER: &str = "helmreleaseproxy.addons.cluster.x-k8s.io";
const AVAILABLE: &str = "ClusterAvailable";
const RELEASED: &str = "HelmReleaseReady";

/// Says whether it is failing.
pub(super) async fn reconcile(
    shared: &Shared,
    release: &mut Value,
    clusters: &[Value],
) -> Result<bool> {
    let management = &shared.management;
    if is_paused(release) {
        return Ok(false);
    }
    let target = &release["spec"]["clusterRef"];
    let is_target = |cluster: &&Value| {
        target["name"] == name(cluster) && target["namespace"] == namespace(cluster)
    };
    let cluster = clusters.iter().find(is_target);
    let mut status = Status::of(release);

    if !is_deleting(release) {
        management.set_finalizer(release, FINALIZER, true).await?;
        if status.get(RELEASED).is_null() {
            let message = "Preparing to install Helm chart";
            status.set(RELEASED, "False", "PreparingToHelmInstall", message);
            report(shared, release, &mut status).await?;
        }
    } else if cluster.is_none() {
        // Once the Cluster has gone, nothing is uninstalled.
        management.set_finalizer(release, FINALIZER, false).await?;
        return Ok(false);
    }

    let workload = match cluster {
        None => Err(("GetClusterFailed", "failed to get cluster".into())),
        Some(cluster)
            if cluster["status"]["initialization"]["controlPlaneInitialized"] == false =>
        {
            Err(("NotAvailable", String::new()))
        }
        Some(cluster) => connect(shared, cluster).await?.map_err(|error| {
            let message = format!("failed to get kubeconfig for cluster: {error}");
            ("GetKubeconfigFailed", message)
        }),
    };
    match workload {
        Err((reason, message)) => status.set(AVAILABLE, "False", reason, &message),
        Ok(workload) if is_deleting(release) => {
            if release["spec"]["options"]["disableHooks"] != true && workload.is_held_by_hook() {
                return Ok(true);
            }
            if release["spec"]["reconcileStrategy"] != "InstallOnce" {
                workload.uninstall(text(&release["spec"]["namespace"]), release_name(release));
            }
            management.set_finalizer(release, FINALIZER, false).await?;
            return Ok(false);
        }
        Ok(workload) => {
            status.set(AVAILABLE, "True", "Available", "");
            match install(shared, release, &workload).await? {
                Ok(revision) => {
                    status.set(RELEASED, "True", "Ready", "");
                    status.fields["status"] = "deployed".into();
                    status.fields["revision"] = revision.into();
                }
                Err(error) => status.set(RELEASED, "False", "HelmInstallOrUpgradeFailed", &error),
            }
        }
    }
    report(shared, release, &mut status).await?;
    Ok(status.get("Ready")["status"] != "True")
}

async fn report(shared: &Shared, release: &mut Value, status: &mut Status) -> Result<()> {
    status.summarize(&[AVAILABLE, RELEASED]);
    status.observe_generation();
    shared.management.set_status(release, &status.fields).await
}

/// Gives the revision, or Helm's error.
async fn install(
    shared: &Shared,
    release: &Value,
    workload: &Workload,
) -> Result<Result<u64, String>> {
    let spec = &release["spec"];
    let (repository, chart) = (text(&spec["repoURL"]), text(&spec["chartName"]));
    let version = match (shared.charts).resolve(repository, chart, text(&spec["version"])) {
        Ok(version) => version,
        Err(error) => return Ok(Err(error.to_string())),
    };
    let request = Request {
        name: release_name(release).into(),
        namespace: text(&spec["namespace"]).into(),
        repository: repository.into(),
        version,
        values: Values {
            layers: vec![text(&spec["values"]).into()],
            overrides: Vec::new(),
        },
    };
    if let Some((revision, true)) = workload.revision(&request.namespace, &request) {
        return Ok(Ok(revision));
    }
    let options = Options {
        storage_namespace: &request.namespace,
        create_namespace: spec["options"]["install"]["createNamespace"] == true,
        take_ownership: spec["options"]["takeOwnership"] == true,
        rolls_back: spec["options"]["atomic"] == true,
    };
    Ok(shared.charts.render(&request).await?.and_then(|manifests| {
        let installed = workload.install(&request, manifests, &options);
        installed.map_err(|(Failure::Early(error) | Failure::Stored(error))| error)
    }))
}

/// Without `releaseName`, one is generated.
fn release_name(release: &Value) -> &str {
    text_or(&release["spec"]["releaseName"], name(release))
}
