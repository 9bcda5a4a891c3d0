//! `--install-agent=flux`: a HelmRepository, and a HelmRelease that reads the token's Secret.

use serde_json::{Value, json};

use super::release::{CHART, Chart, ReleaseInputs, relay, with_spec};
use crate::{
    api::{Field, Problem, Reason, Role, names},
    input::yaml,
    model::{Cluster, UserValues},
    plan::{Input, Ownership, Part, Progress, want},
};

pub fn plan(input: &Input, cluster: &Cluster, inputs: ReleaseInputs) -> Part {
    match input.ownership(Role::HelmRelease) {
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
    // The repository comes first, since only its status says why a chart cannot be fetched.
    written.and(relay(input, &[Role::HelmRepository, Role::HelmRelease]))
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
    let source = with_spec(
        input,
        Role::HelmRepository,
        input.base_fields(Role::HelmRepository),
        repository(input),
    );
    let prepared = defaults.and(source);

    // A release that names a missing object fails, and backs off.
    let mut needed = [Role::AgentDefaults, Role::HelmRepository]
        .iter()
        .chain(sources);
    if needed.any(|&role| input.owned(role).is_none()) {
        return prepared.and(Progress::Pending);
    }
    let fields = chart.recorded_in(input.base_fields(Role::HelmRelease));
    let spec = release(input, chart, values_from(input, sources, user_values));
    prepared.and(with_spec(input, Role::HelmRelease, fields, spec))
}

fn repository(input: &Input) -> Value {
    let url = &input.settings.agent.chart_repo;
    let kind = if url.starts_with("oci://") {
        "oci"
    } else {
        "default"
    };
    // Intervals are written as Go prints them, so that a Go client's update changes nothing.
    json!({"url": url, "type": kind, "interval": "1h0m0s"})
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
    let source = json!({"kind": "HelmRepository", "name": input.place(Role::HelmRepository).name});
    // A new cluster has no node to run the pod or the delete hook, so Helm waits for neither.
    json!({
        "interval": "10m0s",
        "kubeConfig": {"secretRef": {"name": names::cluster_api_kubeconfig(&input.seen.key.name)}},
        "releaseName": CHART,
        "targetNamespace": namespace,
        "storageNamespace": namespace,
        "chart": {"spec": {"chart": CHART, "version": chart.version, "sourceRef": source}},
        "install": {"createNamespace": true, "disableWait": true, "remediation": {"retries": -1}},
        "upgrade": {"disableWait": true, "remediation": {"retries": -1}},
        "uninstall": {"disableHooks": true, "disableWait": true},
        "valuesFrom": values_from,
    })
}
