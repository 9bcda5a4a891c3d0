//! `--install-agent=caaph`: a HelmChartProxy, whose values anyone can read, and a
//! ClusterResourceSet, which takes the token to the workload cluster in a Secret.

use serde_json::{Value, json};

use super::{
    release::{CHART, Chart, Inputs, ensure_spec, relay, stored_spec},
    resource_set,
};
use crate::{
    api::{Installer, Reason, Role, names},
    credential::Token,
    input::{helm, yaml},
    model::{Cluster, ReleaseState, UserValues, values},
    plan::{
        agent::release_status,
        core::{Ownership, Planner, Progress},
    },
};

/// Where the chart's pod reads its token.
const TOKEN_SECRET: &str = "teleport-kube-agent-join-token";
/// Helm refuses to take over the Secret above, which an earlier ClusterResourceSet may have left.
const TOKEN_NAME_SECRET: &str = "teleport-kube-agent-join-token-name";
const TOKEN_KEY: &str = "auth-token";

pub fn plan(planner: &mut Planner, cluster: &Cluster, inputs: Inputs) -> Progress {
    // Read first: our watch misses a user's HelmChartProxy, whose chart would fail on our Secret.
    let looked = planner.read_uncached(Role::HelmChartProxy);
    if !looked.is_done() {
        return looked;
    }
    if matches!(
        planner.ownership(Role::HelmChartProxy),
        Ownership::Foreign(_)
    ) {
        planner.poll(Role::HelmChartProxy);
        return users_release(planner);
    }
    let secret_token = inputs.secret_token;
    let delivered = label(planner, cluster)
        .and(secret_token.map_or(Progress::Done, |it| send_token(planner, it)));
    let chart = Chart::choose(planner, cluster, Role::HelmChartProxy);
    let written = match (chart, inputs.user_values) {
        (Err(waiting), _) => waiting,
        (Ok(chart), Some(user_values)) if delivered.is_done() => {
            let fields = chart.recorded_in(planner.base_fields(Role::HelmChartProxy));
            let spec = chart_proxy(planner, &chart, user_values, inputs);
            ensure_spec(planner, Role::HelmChartProxy, fields, spec)
        }
        (Ok(_), _) => Progress::Pending,
    };
    if secret_token.is_none() && written.is_done() {
        planner
            .remove(Role::ResourceSet)
            .then(|| planner.remove(Role::JoinManifests));
    }
    let others = relay(planner, &[Role::HelmChartProxy, Role::ResourceSet]);
    delivered.and(written).and(helm_status(planner)).and(others)
}

/// A label copied from another Cluster's manifest would get that Cluster's token delivered here.
pub fn correct_label(planner: &mut Planner, cluster: &Cluster) -> Progress {
    match (planner.settings.agent.installer, &cluster.caaph_label) {
        (Installer::Caaph, Some(_)) => label(planner, cluster),
        _ => Progress::Done,
    }
}

/// CAAPH uninstalls from a Cluster that stops matching, so the label is never removed.
fn label(planner: &mut Planner, cluster: &Cluster) -> Progress {
    match cluster.caaph_label.as_deref() == Some(&cluster.key.name) {
        true => Progress::Done,
        false => resource_set::label(planner, names::CAAPH_LABEL),
    }
}

fn send_token(planner: &mut Planner, token: &Token) -> Progress {
    let namespace = &planner.settings.agent.namespace;
    let manifests = [
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}),
        json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"namespace": namespace, "name": TOKEN_SECRET},
            "stringData": {TOKEN_KEY: token.expose()},
        }),
    ];
    let roles = [Role::JoinManifests, Role::ResourceSet];
    resource_set::send(planner, roles, names::CAAPH_LABEL, &manifests)
}

fn chart_proxy(
    planner: &Planner,
    chart: &Chart,
    user_values: &UserValues,
    inputs: Inputs,
) -> Value {
    let tenants = (user_values.json.as_deref()).and_then(|json| serde_json::from_str(json).ok());
    let secret = match inputs.secret_token {
        Some(_) => json!({"create": false, "name": TOKEN_SECRET}),
        None => json!({"create": true, "name": TOKEN_NAME_SECRET}),
    };
    let token_elsewhere = values::in_both_layouts(
        json!({"authToken": "", "secretName": "", "joinTokenSecret": secret}),
    );
    let mut values = chart.defaults(planner);
    for layer in tenants
        .into_iter()
        .chain([inputs.identity, token_elsewhere])
    {
        helm::merge(&mut values, layer);
    }
    let template = yaml::render_without_template_actions(&values);
    // A template that is only written differently is kept, since a change upgrades the agent.
    let stored = stored_spec(planner, Role::HelmChartProxy);
    let stored = (stored["valuesTemplate"].as_str())
        .filter(|it| !it.contains("{{") && helm::means_the_same(it, &template));
    let settings = &planner.settings.agent;
    json!({
        "clusterSelector": resource_set::selector(planner, names::CAAPH_LABEL),
        "repoURL": settings.chart_repo,
        "chartName": CHART,
        "version": chart.version,
        "releaseName": CHART,
        "namespace": settings.namespace,
        "options": {"install": {"createNamespace": true}},
        "valuesTemplate": stored.unwrap_or(&template),
    })
}

/// Helm's own error is on the HelmReleaseProxy that CAAPH makes.
fn helm_status(planner: &Planner) -> Progress {
    let at = planner.place(Role::HelmChartProxy);
    (planner.seen.caaph_release.as_deref()).map_or(Progress::Done, |state| {
        release_status::of_release(
            planner,
            format_args!("The release of HelmChartProxy {at}"),
            state,
        )
    })
}

fn users_release(planner: &Planner) -> Progress {
    let unconfigured = || {
        Reason::AgentReleaseMissing.because(format_args!(
            "HelmChartProxy {} is not berth's, and gets neither its values nor its token. Delete it to have berth install the agent.",
            planner.place(Role::HelmChartProxy)
        ))
    };
    match planner.seen.caaph_release.as_deref() {
        Some(ReleaseState::Deployed) => Progress::Done,
        _ => helm_status(planner).or_blocked(unconfigured),
    }
}
