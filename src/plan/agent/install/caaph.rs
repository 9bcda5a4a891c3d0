//! `--install-agent=caaph`: a HelmChartProxy, whose values anyone can read, and a
//! ClusterResourceSet, which takes the token to the workload cluster in a Secret.

use serde_json::{Value, json};

use super::{
    reinstall,
    release::{CHART, Chart, ReleaseInputs, relay, stored_spec, with_spec},
    resource_set, token_delivery,
};
use crate::{
    api::{Installer, Reason, Role, names},
    credential::digest,
    input::{helm, yaml},
    model::{Cluster, ReleaseState, UserValues, values},
    plan::{
        Input, Ownership, Part, Progress,
        agent::{config::TOKEN_SECRET, release_status},
        want,
    },
};

/// Helm refuses to take over the Secret with the token, which an earlier ClusterResourceSet may have left.
const TOKEN_NAME_SECRET: &str = "teleport-kube-agent-join-token-name";
/// The key of a Secret that `kubectl create secret docker-registry` makes.
const CREDENTIALS_KEY: &str = ".dockerconfigjson";

pub fn plan(input: &Input, cluster: &Cluster, inputs: ReleaseInputs) -> Part {
    let role = Role::HelmChartProxy;
    if input.is_unread(role) {
        return input.reads_of([role]).into();
    }
    if matches!(input.ownership(role), Ownership::Foreign(_)) {
        return want::out_of_the_way(input, role).with_progress(users_release(input));
    }

    let secret_token = inputs.secret_token;
    let token_sent = match secret_token {
        Some(token) => token_delivery::plan(input, cluster, token),
        None => Part::done(),
    };
    let delivered = label(input, cluster).and(token_sent);
    let mut written = match (Chart::choose(input, cluster, role), inputs.user_values) {
        (Err(waiting), _) => waiting.into(),
        (Ok(chart), Some(user_values)) if delivered.is_done() => {
            let values = agents_values(input, &chart, user_values, inputs);
            let marker = secret_token.and_then(|_| token_delivery::marker_values(input, cluster));
            write_chart_proxy(input, &chart, values, marker)
        }
        (Ok(_), _) => Part::pending(),
    };
    if secret_token.is_none() && written.is_done() {
        written = written.alongside(token_delivery::remove(input));
    }
    delivered
        .and(written)
        .and(helm_status(input))
        .and(relay(input, &[role]))
        .and(token_delivery::status(input))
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

fn agents_values(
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
    values
}

fn write_chart_proxy(
    input: &Input,
    chart: &Chart,
    mut values: Value,
    marker: Option<Value>,
) -> Part {
    let role = Role::HelmChartProxy;
    let mut spec = chart_proxy(input, chart, &values);
    // The marker does not reach the pod, so it is no change that could call for a reinstall.
    let configuration = digest([spec["valuesTemplate"].to_string(), chart.version.clone()]);
    if let Some(marker) = marker {
        helm::merge(&mut values, marker);
        spec = chart_proxy(input, chart, &values);
    }
    let fields = chart.recorded_in(resource_set::base_fields(input, role));
    let fields = reinstall::stamped(input, role, fields, &configuration);
    with_spec(input, role, fields, spec)
}

fn chart_proxy(input: &Input, chart: &Chart, values: &Value) -> Value {
    let settings = &input.settings.agent;
    // The chart's delete hook needs a node, and CAAPH would wait ten minutes for it.
    let options = json!({"install": {"createNamespace": true}, "disableHooks": true});
    let credentials = settings.chart_secret.as_ref().map(|secret| {
        let namespace = secret
            .namespace
            .as_deref()
            .unwrap_or(&input.seen.key.namespace);
        json!({"secret": {"name": secret.name, "namespace": namespace}, "key": CREDENTIALS_KEY})
    });
    let mut spec = json!({
        "clusterSelector": resource_set::selector(input, names::CAAPH_LABEL),
        "repoURL": settings.chart_repo,
        "chartName": CHART,
        "version": chart.version,
        "releaseName": CHART,
        "namespace": settings.namespace,
        "valuesTemplate": template(input, values, &json!([options, credentials])),
        "options": options,
    });
    if let Some(credentials) = credentials {
        spec["credentials"] = credentials;
    }
    spec
}

/// CAAPH passes new options on only together with a new text of the values. So the text begins with
/// a digest of the options, as a comment.
fn template(input: &Input, values: &Value, options: &Value) -> String {
    let heading = format!("# options {}\n", digest([options.to_string()]));
    let wanted = yaml::render_without_template_actions(values);
    // A template that is only written differently is kept, since a change upgrades the agent.
    let stored = stored_spec(input, Role::HelmChartProxy);
    let equivalent = stored["valuesTemplate"]
        .as_str()
        .and_then(|stored| stored.strip_prefix(&heading))
        .filter(|stored| !stored.contains("{{") && helm::means_the_same(stored, &wanted));
    format!("{heading}{}", equivalent.unwrap_or(&wanted))
}

/// Helm's own error is on the HelmReleaseProxy that CAAPH makes.
fn helm_status(input: &Input) -> Part {
    let Some(state) = &input.seen.caaph_release else {
        return Part::done();
    };
    let at = input.place(Role::HelmChartProxy);
    release_status::of_own(
        input,
        format_args!("HelmReleaseProxy of HelmChartProxy {at}"),
        state,
    )
}

fn users_release(input: &Input) -> Progress {
    if input.seen.caaph_release.as_deref() == Some(&ReleaseState::Deployed) {
        return Progress::Done;
    }
    helm_status(input).progress.or_blocked(|| {
        Reason::AgentReleaseMissing.because(format_args!(
            "HelmChartProxy {} is not berth's, and gets neither its values nor its token. Delete \
             it to have berth install the agent.",
            input.place(Role::HelmChartProxy)
        ))
    })
}
