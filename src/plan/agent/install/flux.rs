//! `--install-agent=flux`: a HelmRepository, and a HelmRelease that reads the token's Secret.

use serde_json::{Value, json};

use super::{
    reinstall,
    release::{CHART, Chart, ReleaseInputs, relay, stored_spec, with_spec},
};
use crate::{
    api::{Field, Problem, Reason, Role, names},
    credential::digest,
    input::yaml,
    model::{Cluster, Fields, ReleaseState, Stored, UserValues},
    plan::{Input, Ownership, Part, Progress, agent::presence, want},
};

pub fn plan(input: &Input, cluster: &Cluster, inputs: ReleaseInputs) -> Part {
    match input.ownership(Role::HelmRelease) {
        // A reinstall that had to wait for the cluster must not hit an agent that has come back.
        Ownership::Ours(release)
            if release.terminating && is_needless_reinstall(input, release) =>
        {
            return skip_uninstall(input, release).and(Progress::Pending);
        }
        Ownership::Ours(_) => {}
        // This is a user's release that the watch has not reported yet, or that was deleted since.
        Ownership::Foreign(_) => {
            return want::out_of_the_way(input, Role::HelmRelease).with_progress(Progress::Pending);
        }
        _ if cluster.caaph_label.as_deref() == Some(&cluster.key.name) => {
            return installed_by_caaph(input).into();
        }
        _ => {}
    }
    let written = match (
        Chart::choose(input, cluster, Role::HelmRelease),
        inputs.user_values,
    ) {
        (Err(waiting), _) => waiting.into(),
        (Ok(_), None) => Part::pending(),
        (Ok(chart), Some(user_values)) => objects(input, &chart, inputs.sources, user_values),
    };
    // The repository comes first, since only its status says why a chart cannot be fetched. Flux
    // gives an OCI repository no status.
    let reporting: &[Role] = if is_oci(input) {
        &[Role::HelmRelease]
    } else {
        &[Role::HelmRepository, Role::HelmRelease]
    };
    written.and(relay(input, reporting))
}

/// Flux lets a suspended release go at once, and leaves the cluster as it is.
pub fn skip_uninstall(input: &Input, release: &Stored) -> Part {
    let mut spec = stored_spec(input, Role::HelmRelease);
    spec["suspend"] = true.into();
    let fields = release.fields.clone().with(Field::Spec, spec.to_string());
    want::present(input, Role::HelmRelease, fields)
}

fn is_needless_reinstall(input: &Input, release: &Stored) -> bool {
    let has_failed = matches!(release.release_state(), Some(ReleaseState::Failed(_)));
    let is_given_up = release.release_state() == Some(&ReleaseState::Suspended);
    (has_failed && presence::has_agent(input)) || is_given_up
}

fn installed_by_caaph(input: &Input) -> Problem {
    Reason::AgentReleaseMissing.because(format_args!(
        "CAAPH installed this agent, and Flux would fight it. To change over, delete \
         HelmChartProxy {} and the Cluster's label {}, which uninstalls the agent for a moment.",
        input.place(Role::HelmChartProxy),
        names::CAAPH_LABEL
    ))
}

fn objects(input: &Input, chart: &Chart, sources: &[Role], user_values: &UserValues) -> Part {
    // Flux does not watch the tenant's ConfigMap, so its digest goes on one that Flux does watch.
    let defaults = chart
        .recorded_in(input.watched_by_flux(Role::AgentDefaults))
        .with(Field::UserValues, &user_values.digest)
        .with(Field::Values, yaml::render(&chart.defaults(input)));
    let defaults = want::present(input, Role::AgentDefaults, defaults);
    let (source, own_source) = match &input.settings.agent.chart_source {
        Some(_) => (Part::done(), None),
        None => (repository(input, chart), Some(Role::HelmRepository)),
    };
    let prepared = defaults.and(source);

    // A release that names a missing object fails, and backs off.
    let mut needed = [Role::AgentDefaults]
        .iter()
        .chain(&own_source)
        .chain(sources);
    if needed.any(|&role| input.owned(role).is_none()) {
        return prepared.and(Progress::Pending);
    }
    let spec = release(input, chart, values_from(input, sources, user_values));
    let mut written = write_release(input, release_fields(input, chart, sources), spec);
    if own_source.is_none() {
        written = written.then(|| want::absent(input, Role::HelmRepository));
    }
    prepared.and(written)
}

/// New values leave the release's generation as it is. So berth asks Flux to reconcile once they are
/// stored, and Flux's answer to that request shows that it has seen them.
fn release_fields(input: &Input, chart: &Chart, sources: &[Role]) -> Fields {
    let role = Role::HelmRelease;
    let values = [Role::AgentDefaults]
        .iter()
        .chain(sources)
        .filter_map(|&source| input.text(source, Field::Values));
    let configuration = digest(
        values
            .chain(input.text(Role::AgentDefaults, Field::UserValues))
            .chain([chart.version.as_str()]),
    );
    let fields = chart.recorded_in(input.base_fields(role));
    let fields = reinstall::stamped(input, role, fields, &configuration);
    with_request_on_change(input, role, fields, Field::Configuration)
}

/// Asks Flux to reconcile if `watched` changes. Otherwise the last request stays, whoever made it.
fn with_request_on_change(input: &Input, role: Role, fields: Fields, watched: Field) -> Fields {
    match input.owned(role) {
        None => fields,
        Some(stored) if stored.fields.get(watched) == fields.get(watched) => {
            fields.with_optional(Field::FluxRequest, stored.fields.text(Field::FluxRequest))
        }
        Some(_) => fields.with(Field::FluxRequest, input.now.to_rfc3339()),
    }
}

/// A rollback would restore the old join token, so a failed upgrade is only tried again. The CRD of a
/// helm-controller before 1.4 drops that strategy, so its absence alone causes no write.
fn write_release(input: &Input, fields: Fields, mut spec: Value) -> Part {
    let role = Role::HelmRelease;
    let without_strategy = with_spec(input, role, fields.clone(), spec.clone());
    if without_strategy.is_done() {
        return without_strategy;
    }
    spec["upgrade"]["strategy"] = json!({"name": "RetryOnFailure", "retryInterval": "30s"});
    with_spec(input, role, fields, spec)
}

fn is_oci(input: &Input) -> bool {
    input.settings.agent.chart_repo.starts_with("oci://")
}

/// Flux fetches the index once an hour, so it is asked to do so whenever the chart's version changes.
fn repository(input: &Input, chart: &Chart) -> Part {
    let role = Role::HelmRepository;
    let fields = input
        .base_fields(role)
        .with(Field::ChartVersion, &chart.version);
    let fields = with_request_on_change(input, role, fields, Field::ChartVersion);
    let kind = if is_oci(input) { "oci" } else { "default" };
    // Intervals are written as Go prints them, so that a Go client's update changes nothing.
    let spec = json!({"url": input.settings.agent.chart_repo, "type": kind, "interval": "1h0m0s"});
    with_spec(input, role, fields, spec)
}

/// Later entries win.
fn values_from(input: &Input, sources: &[Role], user_values: &UserValues) -> Value {
    let reference_to = |role: Role| {
        json!({
            "kind": role.kind().name(),
            "name": input.place(role).name,
            "valuesKey": Field::Values.key(),
        })
    };
    let mut entries = vec![reference_to(Role::AgentDefaults)];
    if let Some(key) = &user_values.key {
        let name = names::user_values(&input.seen.key).name;
        entries
            .push(json!({"kind": "ConfigMap", "name": name, "valuesKey": key, "optional": true}));
    }
    entries.extend(sources.iter().copied().map(reference_to));
    entries.into()
}

fn release(input: &Input, chart: &Chart, values_from: Value) -> Value {
    let namespace = &input.settings.agent.namespace;
    let source = match &input.settings.agent.chart_source {
        Some(shared) => {
            json!({"kind": "HelmRepository", "name": shared.name, "namespace": shared.namespace})
        }
        None => {
            let name = input.place(Role::HelmRepository).name;
            json!({"kind": "HelmRepository", "name": name, "namespace": null})
        }
    };
    // The version is exact, so looking for a newer chart is only load on source-controller.
    let chart = json!({
        "chart": CHART,
        "version": chart.version,
        "sourceRef": source,
        "interval": "24h0m0s",
    });
    // A new cluster has no node to run the pod or the delete hook, so Helm waits for neither.
    json!({
        "interval": "10m0s",
        "kubeConfig": {"secretRef": {"name": names::cluster_api_kubeconfig(&input.seen.key.name)}},
        "releaseName": CHART,
        "targetNamespace": namespace,
        "storageNamespace": namespace,
        "chart": {"spec": chart},
        "install": {"createNamespace": true, "disableWait": true, "remediation": {"retries": -1}},
        "upgrade": {"disableWait": true, "remediation": {"retries": -1}},
        "rollback": {"disableWait": true},
        "uninstall": {"disableHooks": true, "disableWait": true},
        "driftDetection": drift_detection(input),
        "valuesFrom": values_from,
    })
}

/// Flux restores what someone deletes. Teleport's updater sets the image, so that is left out, unless
/// someone has chosen what to leave out.
fn drift_detection(input: &Input) -> Value {
    let mut detection = json!({"mode": "enabled"});
    if stored_spec(input, Role::HelmRelease)["driftDetection"]["ignore"].is_null() {
        let image = "/spec/template/spec/containers/0/image";
        detection["ignore"] = json!([{"paths": [image], "target": {"kind": "StatefulSet"}}]);
    }
    detection
}
