//! `--install-agent=caaph`: a HelmChartProxy, whose values anyone can read, and a
//! ClusterResourceSet, which takes the token to the workload cluster in a Secret.

use serde_json::{Value, json};

use super::{
    release::{CHART, Chart, ReleaseInputs, relay, stored_spec, with_spec},
    resource_set,
};
use crate::{
    api::{Installer, Reason, Role, names},
    credential::Token,
    input::{helm, yaml},
    model::{Cluster, ReleaseState, UserValues, values},
    plan::{Input, Ownership, Part, Progress, agent::release_status, want},
};

/// Where the chart's pod reads its token.
const TOKEN_SECRET: &str = "teleport-kube-agent-join-token";
/// Helm refuses to take over the Secret above, which an earlier ClusterResourceSet may have left.
const TOKEN_NAME_SECRET: &str = "teleport-kube-agent-join-token-name";
const TOKEN_KEY: &str = "auth-token";

pub fn plan(input: &Input, cluster: &Cluster, inputs: ReleaseInputs) -> Part {
    let role = Role::HelmChartProxy;
    if input.is_unread(role) {
        return input.reads_of([role]).into();
    }
    if matches!(input.ownership(role), Ownership::Foreign(_)) {
        return want::out_of_the_way(input, role).with_progress(users_release(input));
    }

    let secret_token = inputs.secret_token;
    let delivered = label(input, cluster)
        .and(secret_token.map_or_else(Part::done, |token| send_token(input, token)));
    let mut written = match (Chart::choose(input, cluster, role), inputs.user_values) {
        (Err(waiting), _) => waiting.into(),
        (Ok(chart), Some(user_values)) if delivered.is_done() => {
            let fields = chart.recorded_in(input.base_fields(role));
            with_spec(
                input,
                role,
                fields,
                chart_proxy(input, &chart, user_values, inputs),
            )
        }
        (Ok(_), _) => Part::pending(),
    };
    if secret_token.is_none() && written.is_done() {
        let token_removed = want::absent(input, Role::ResourceSet)
            .then(|| want::absent(input, Role::JoinManifests));
        written = written.alongside(token_removed);
    }
    delivered
        .and(written)
        .and(helm_status(input))
        .and(relay(input, &[role, Role::ResourceSet]))
}

/// A label copied from another Cluster's manifest would get that Cluster's token delivered here.
pub fn correct_label(input: &Input, cluster: &Cluster) -> Part {
    match (input.settings.agent.installer, &cluster.caaph_label) {
        (Installer::Caaph, Some(_)) => label(input, cluster),
        _ => Part::done(),
    }
}

/// CAAPH uninstalls from a Cluster that stops matching, so the label is never removed.
fn label(input: &Input, cluster: &Cluster) -> Part {
    if cluster.caaph_label.as_deref() == Some(&cluster.key.name) {
        Part::done()
    } else {
        resource_set::label(input, cluster, names::CAAPH_LABEL)
    }
}

fn send_token(input: &Input, token: &Token) -> Part {
    let namespace = &input.settings.agent.namespace;
    let manifests = [
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}),
        json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"namespace": namespace, "name": TOKEN_SECRET},
            "stringData": {TOKEN_KEY: token.expose()},
        }),
    ];
    resource_set::send(
        input,
        [Role::JoinManifests, Role::ResourceSet],
        names::CAAPH_LABEL,
        &manifests,
    )
}

fn chart_proxy(
    input: &Input,
    chart: &Chart,
    user_values: &UserValues,
    inputs: ReleaseInputs,
) -> Value {
    let tenants_values = user_values
        .json
        .as_deref()
        .and_then(|json| serde_json::from_str(json).ok());
    let secret = match inputs.secret_token {
        Some(_) => json!({"create": false, "name": TOKEN_SECRET}),
        None => json!({"create": true, "name": TOKEN_NAME_SECRET}),
    };
    let token_elsewhere = values::in_both_layouts(
        json!({"authToken": "", "secretName": "", "joinTokenSecret": secret}),
    );
    let mut values = chart.defaults(input);
    for layer in tenants_values
        .into_iter()
        .chain([inputs.identity, token_elsewhere])
    {
        helm::merge(&mut values, layer);
    }
    let template = yaml::render_without_template_actions(&values);

    // A template that is only written differently is kept, since a change upgrades the agent.
    let stored = stored_spec(input, Role::HelmChartProxy);
    let equivalent = stored["valuesTemplate"]
        .as_str()
        .filter(|stored| !stored.contains("{{") && helm::means_the_same(stored, &template));
    let settings = &input.settings.agent;
    json!({
        "clusterSelector": resource_set::selector(input, names::CAAPH_LABEL),
        "repoURL": settings.chart_repo,
        "chartName": CHART,
        "version": chart.version,
        "releaseName": CHART,
        "namespace": settings.namespace,
        "options": {"install": {"createNamespace": true}},
        "valuesTemplate": equivalent.unwrap_or(&template),
    })
}

/// Helm's own error is on the HelmReleaseProxy that CAAPH makes.
fn helm_status(input: &Input) -> Progress {
    let Some(state) = &input.seen.caaph_release else {
        return Progress::Done;
    };
    let at = input.place(Role::HelmChartProxy);
    release_status::of_release(
        input,
        format_args!("The release of HelmChartProxy {at}"),
        state,
    )
}

fn users_release(input: &Input) -> Progress {
    if input.seen.caaph_release.as_deref() == Some(&ReleaseState::Deployed) {
        return Progress::Done;
    }
    helm_status(input).or_blocked(|| {
        Reason::AgentReleaseMissing.because(format_args!(
            "HelmChartProxy {} is not berth's, and gets neither its values nor its token. Delete \
             it to have berth install the agent.",
            input.place(Role::HelmChartProxy)
        ))
    })
}
