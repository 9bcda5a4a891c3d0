//! A HelmChartProxy becomes one HelmReleaseProxy for each Cluster that it selects.

use anyhow::Result;
use serde_json::{Value, json};

use crate::Crd;
use crate::installers::conditions::{Status, merged_reason};
use crate::installers::management::{is_deleting, is_paused, name, namespace, owner_reference};
use crate::installers::selector::select;
use crate::installers::{Shared, text, text_or};

const FINALIZER: &str = "helmchartproxy.addons.cluster.x-k8s.io";
const CHART_LABEL: &str = "helmreleaseproxy.addons.cluster.x-k8s.io/helmchartproxy-name";
const CLUSTER_LABEL: &str = "cluster.x-k8s.io/cluster-name";
const UP_TO_DATE: &str = "HelmReleaseProxySpecsUpToDate";
const RELEASES_READY: &str = "HelmReleaseProxiesReady";
/// A change to one of these uninstalls the release and installs it anew.
const IDENTITY: [&str; 4] = ["chartName", "repoURL", "releaseName", "namespace"];

/// Says whether it is failing.
pub(super) async fn reconcile(
    shared: &Shared,
    chart: &mut Value,
    clusters: &[Value],
    releases: &[Value],
) -> Result<bool> {
    let management = &shared.management;
    let is_own = |release: &&Value| {
        namespace(release) == namespace(chart)
            && release["metadata"]["labels"][CHART_LABEL] == name(chart)
    };
    let releases: Vec<&Value> = releases.iter().filter(is_own).collect();
    if is_paused(chart) {
        return Ok(false);
    }
    if is_deleting(chart) {
        for release in &releases {
            management.delete(release).await?;
        }
        if releases.is_empty() {
            management.set_finalizer(chart, FINALIZER, false).await?;
        }
        return Ok(false);
    }
    set_defaults(shared, chart).await?;
    management.set_finalizer(chart, FINALIZER, true).await?;

    let selected = select(chart, clusters)?;
    let is_for = |release: &Value, cluster| release["spec"]["clusterRef"]["name"] == name(cluster);
    for release in &releases {
        if !installs_once(chart) && !selected.iter().any(|cluster| is_for(release, cluster)) {
            management.delete(release).await?;
        }
    }
    let mut status = Status::of(chart);
    status.fields["matchingClusters"] = selected.iter().map(|cluster| reference(cluster)).collect();
    let mut outcome = Ok(());
    for cluster in selected {
        if outcome.is_ok() && !is_deleting(cluster) && !is_paused(cluster) {
            let existing = releases.iter().find(|release| is_for(release, cluster));
            outcome = update(shared, chart, cluster, existing.copied()).await?;
        }
    }
    match &outcome {
        Ok(()) => aggregate(&mut status, &releases),
        Err(error) => status.set(UP_TO_DATE, "False", "ValueParsingFailed", error),
    }
    status.summarize(&[UP_TO_DATE, RELEASES_READY]);
    status.observe_generation();
    management.set_status(chart, &status.fields).await?;
    Ok(outcome.is_err())
}

/// The provider's webhook does this as the object is written.
async fn set_defaults(shared: &Shared, chart: &mut Value) -> Result<()> {
    let spec = &chart["spec"];
    if spec["options"]["timeout"].is_null() || text(&spec["namespace"]).is_empty() {
        let defaults = json!({"spec": {
            "namespace": text_or(&spec["namespace"], "default"),
            "options": {"timeout": text_or(&spec["options"]["timeout"], "10m0s")},
        }});
        shared.management.patch(chart, defaults).await?;
    }
    Ok(())
}

/// The inner error is that of `valuesTemplate`.
async fn update(
    shared: &Shared,
    chart: &Value,
    cluster: &Value,
    existing: Option<&Value>,
) -> Result<Result<(), String>> {
    let (management, spec) = (&shared.management, &chart["spec"]);
    if let Some(release) = existing {
        let is_another = IDENTITY.iter().any(|key| release["spec"][key] != spec[key]);
        if installs_once(chart) && release["status"]["status"] == "deployed" {
            return Ok(Ok(()));
        } else if is_another && !installs_once(chart) {
            return management.delete(release).await.map(Ok);
        }
    }
    // The control plane object is read whether or not the template uses it.
    let mut data = json!({"Cluster": cluster});
    if cluster["spec"]["controlPlaneRef"].is_object() {
        let Some(control_plane) = management.control_plane(cluster).await? else {
            let name = name(cluster);
            return Ok(Err(format!(
                "error getting ControlPlane object for cluster '{name}'"
            )));
        };
        data["ControlPlane"] = control_plane;
    }
    let template = text(&spec["valuesTemplate"]);
    let values = match shared.charts.expand(template, data).await? {
        Ok(values) => values,
        Err(error) => return Ok(Err(error)),
    };
    let mut wanted = json!({"values": values});
    for key in ["version", "options", "reconcileStrategy"] {
        wanted[key] = spec[key].clone();
    }
    match existing {
        // Options reach a release only along with a new version or new values.
        Some(release) => {
            let differs = |key| text(&release["spec"][key]) != text(&wanted[key]);
            if differs("version") || differs("values") {
                let patch = json!({"spec": wanted});
                management.patch(&mut release.clone(), patch).await?;
            }
        }
        None => {
            let release = new_release(chart, cluster, wanted);
            management.create(&release).await?;
        }
    }
    Ok(Ok(()))
}

fn new_release(chart: &Value, cluster: &Value, mut spec: Value) -> Value {
    for key in IDENTITY {
        spec[key] = chart["spec"][key].clone();
    }
    spec["clusterRef"] = reference(cluster);
    let mut owner = owner_reference(chart);
    owner["controller"] = true.into();
    let kind = Crd::HelmReleaseProxy.resource();
    json!({
        "apiVersion": kind.api_version,
        "kind": kind.kind,
        "metadata": {
            "generateName": format!("{}-{}-", text(&spec["chartName"]), name(cluster)),
            "namespace": namespace(chart),
            "labels": {CLUSTER_LABEL: name(cluster), CHART_LABEL: name(chart)},
            "ownerReferences": [owner],
        },
        "spec": spec,
    })
}

/// With no release at all, the HelmChartProxy is ready.
fn aggregate(status: &mut Status, releases: &[&Value]) {
    status.set(UP_TO_DATE, "True", "UpToDate", "");
    if releases.is_empty() {
        return status.set(RELEASES_READY, "True", "Ready", "");
    }
    let (mut worst, mut lines) = ("True", Vec::new());
    for release in releases {
        if release["status"]["observedGeneration"] != release["metadata"]["generation"] {
            let message = format!("Helm release proxy '{}' is not updated yet", name(release));
            let reason = "HelmReleaseProxySpecsUpdating";
            return status.set(UP_TO_DATE, "False", reason, &message);
        }
        let ready = Status::of(release).get("Ready").clone();
        match text(&ready["status"]) {
            "True" => continue,
            "False" => worst = "False",
            _ if worst == "True" => worst = "Unknown",
            _ => {}
        }
        let (name, message) = (name(release), text(&ready["message"]));
        lines.push(format!("* HelmReleaseProxy {name}:\n  {message}"));
    }
    let sources = releases
        .iter()
        .map(|release| format!("HelmReleaseProxy/{}", name(release)));
    let sources = sources.collect::<Vec<_>>().join(", ");
    let message = format!("{} (sources: {sources})", lines.join("\n"));
    status.set(RELEASES_READY, worst, merged_reason(worst), &message);
}

fn installs_once(chart: &Value) -> bool {
    chart["spec"]["reconcileStrategy"] == "InstallOnce"
}

fn reference(cluster: &Value) -> Value {
    json!({
        "apiVersion": cluster["apiVersion"],
        "kind": cluster["kind"],
        "namespace": namespace(cluster),
        "name": name(cluster),
    })
}
