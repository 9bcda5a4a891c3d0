//! The values by which the agent joins with its ServiceAccount's token, and with no secret.

use semver::Version;
use serde_json::{Map, Value, json};

use super::install;
use crate::{
    api::{Field, KubernetesToken, Role, names},
    input::helm,
    model::{
        Cluster, Release, UserValues,
        values::{self, Layout},
    },
    plan::{Input, join::Method},
};

/// From this version the chart mounts the ServiceAccount's token by itself.
const PROJECTING_CHART: Version = Version::new(18, 1, 5);
const VOLUME: &str = "berth-join";
const MOUNT_PATH: &str = "/var/run/secrets/berth-join";
/// The least that Kubernetes issues. Teleport accepts 30 minutes at most.
const LIFETIME_SECONDS: u32 = 600;

/// The agent's namespace in the workload cluster. Fails with the method to use in place of its account.
pub fn namespace<'a>(input: &Input<'a>, cluster: &Cluster) -> Result<&'a str, Method> {
    let releases = &input.seen.agent_releases;
    if install::is_ours(input) {
        return Ok(&input.settings.agent.namespace);
    }
    match (releases.found.first(), releases.list_error()) {
        (Some(release), _) => match overridden_key(input, cluster, release) {
            None => Ok(&release.target_namespace),
            Some(key) => Err(Method::Fallback(format!(
                "{release} overrides {key}. Move it from spec.values to ConfigMap {}, or take it out.",
                names::user_values(&input.seen.key)
            ))),
        },
        (None, Some(problem)) if input.settings.manage_references => {
            Err(Method::Undecided(problem.clone().into()))
        }
        (None, _) => Ok(&input.settings.agent.namespace),
    }
}

/// `None` while the release is unknown, or the user values that an older chart needs.
pub fn values(
    input: &Input,
    cluster: &Cluster,
    token: &KubernetesToken,
    user_values: Option<&UserValues>,
) -> Option<Value> {
    if matches!(namespace(input, cluster), Err(Method::Undecided(_))) {
        return None;
    }
    let mut all = values::in_both_layouts(json!({
        "joinParams": {"method": "kubernetes", "tokenName": token.entry.token.expose()},
        "serviceAccount": {"create": true, "name": names::AGENT_ACCOUNT},
    }));
    // Without the user values, lists that berth has rewritten cannot be told from none.
    let has_rewritten_lists = input
        .text(Role::AgentConfig, Field::Values)
        .is_some_and(|text| values::POD_LISTS.iter().any(|key| text.contains(key)));
    let is_older = is_older_chart(input, cluster);
    if user_values.is_none() && (is_older || has_rewritten_lists) {
        return None;
    }
    for layout in Layout::ALL {
        let given = |key: &str| given_list(input, user_values, layout, key);
        // Every chart that reads the nested layout is new enough to mount the token.
        let block = if layout == Layout::Top && is_older {
            mounted_by_berth(&token.audience, given)
        } else {
            mounted_by_chart(&token.audience, given)
        };
        helm::merge(&mut all, layout.holding(block));
    }
    Some(all)
}

/// A key in the release's own values that would displace ours.
fn overridden_key(input: &Input, cluster: &Cluster, release: &Release) -> Option<&'static str> {
    let inline = release.inline.as_ref()?;
    if inline.join_key.is_none() && is_older_chart(input, cluster) {
        inline.pod_list
    } else {
        inline.join_key
    }
}

/// A chart of unknown version is taken to be as new as Teleport.
fn is_older_chart(input: &Input, cluster: &Cluster) -> bool {
    let parse = |text: &str| Version::parse(text).ok();
    let known = if install::is_ours(input) {
        install::chart_version(input, cluster).and_then(|version| parse(&version))
    } else {
        let release = input.seen.agent_releases.found.first();
        release.and_then(|release| release.chart_version.as_deref().cloned())
    };
    match known.or_else(|| parse(&input.seen.teleport.server.as_ref()?.version)) {
        Some(version) => version < PROJECTING_CHART,
        // Until Teleport has answered since the start, the values stay as they are.
        None => input
            .text(Role::AgentConfig, Field::Values)
            .is_some_and(|text| text.contains(MOUNT_PATH)),
    }
}

/// The entries that one of the pod's lists has in the values that ours replace.
fn given_list(
    input: &Input,
    user_values: Option<&UserValues>,
    layout: Layout,
    key: &str,
) -> Vec<Value> {
    let fleet_values = install::is_ours(input).then_some(&input.settings.agent.fleet_values);
    let sources = user_values
        .map(|user_values| &user_values.pod_lists)
        .into_iter()
        .chain(fleet_values);
    let mut lists = sources.filter_map(|source| layout.block(source).get(key));
    lists
        .next()
        .and_then(Value::as_array)
        .cloned()
        .unwrap_or_default()
}

/// A list is rewritten only if it mounts the token by hand, which the chart would then do twice.
fn mounted_by_chart(audience: &str, given: impl Fn(&str) -> Vec<Value>) -> Value {
    let mut block = json!({"teleportClusterName": audience});
    for key in values::POD_LISTS {
        let mut entries = given(key);
        if entries.iter().any(values::mounts_join_token) {
            entries.retain(|entry| !values::mounts_join_token(entry));
            block[key] = entries.into();
        }
    }
    block
}

fn mounted_by_berth(audience: &str, given: impl Fn(&str) -> Vec<Value>) -> Value {
    let projected =
        json!({"path": "token", "audience": audience, "expirationSeconds": LIFETIME_SECONDS});
    let our_entries = [
        json!({"name": values::TOKEN_PATH_VARIABLE, "value": format!("{MOUNT_PATH}/token")}),
        json!({"name": VOLUME, "projected": {"sources": [{"serviceAccountToken": projected}]}}),
        json!({"name": VOLUME, "mountPath": MOUNT_PATH, "readOnly": true}),
    ];
    let mut lists = Map::new();
    for (key, our_entry) in values::POD_LISTS.into_iter().zip(our_entries) {
        let mut entries = given(key);
        entries.retain(|entry| entry["name"] != values::TOKEN_PATH_VARIABLE);
        entries.push(our_entry);
        lists.insert(key.into(), entries.into());
    }
    lists.into()
}
