//! The values by which the agent joins with its ServiceAccount's token, and with no secret.

use semver::Version;
use serde_json::{Value, json};

use super::install;
use crate::{
    api::{KubernetesToken, Reason, Role, names},
    input::helm,
    model::{Cluster, UserValues, values},
    plan::core::{Planner, Progress},
};

/// From this version the chart mounts the ServiceAccount's token by itself.
const PROJECTING_CHART: Version = Version::new(18, 1, 5);
const VOLUME: &str = "berth-join";
const MOUNT_PATH: &str = "/var/run/secrets/berth-join";
/// The least that Kubernetes issues. Teleport accepts 30 minutes at most.
const LIFETIME_SECONDS: u32 = 600;

/// Where the agent runs in the workload cluster.
pub fn namespace<'a>(planner: &Planner<'a>) -> &'a str {
    let users = (planner.seen.agent_releases.found.first()).filter(|_| !install::is_ours(planner));
    users.map_or(&planner.settings.agent.namespace, |it| &it.target_namespace)
}

/// `None` while an older chart needs the user values, and they are unknown.
pub fn values(
    planner: &Planner,
    cluster: &Cluster,
    token: &KubernetesToken,
    user_values: Option<&UserValues>,
) -> Option<Value> {
    let mut all = values::in_both_layouts(json!({
        "joinParams": {"method": "kubernetes", "tokenName": token.entry.token.expose()},
        "serviceAccount": {"create": true, "name": names::AGENT_ACCOUNT},
    }));
    let projecting = json!({"teleportClusterName": token.audience});
    // Every chart that reads the nested layout is new enough.
    helm::merge(&mut all, values::nested(projecting.clone()));
    helm::merge(
        &mut all,
        match is_older_chart(planner, cluster) {
            true => pod_lists(planner, &token.audience, user_values?),
            false => projecting,
        },
    );
    Some(all)
}

/// Blocked if a user's release has values of its own that displace these.
pub fn overridden(planner: &Planner, cluster: &Cluster) -> Progress {
    let find = || {
        let release = planner.seen.agent_releases.found.first()?;
        let inline = release.inline.as_ref()?;
        let key = inline
            .join_key
            .or(inline.pod_list.filter(|_| is_older_chart(planner, cluster)))?;
        Some(Reason::AgentValuesUnused.because(format_args!(
            "{release} overrides {key}, which the agent needs to join. Move it from spec.values to ConfigMap {}, or take it out.",
            names::user_values(&planner.seen.key)
        )))
    };
    find().into()
}

/// A chart of unknown version is taken to be as new as Teleport.
fn is_older_chart(planner: &Planner, cluster: &Cluster) -> bool {
    let parse = |text: &str| Version::parse(text).ok();
    let known = match install::is_ours(planner) {
        true => install::chart_version(planner, cluster).and_then(|it| parse(&it)),
        false => (planner.seen.agent_releases.found.first())
            .and_then(|it| it.chart_version.as_deref().cloned()),
    };
    // Until Teleport has answered since the start, the values stay as they are.
    let stored = || {
        planner
            .owned(Role::AgentConfig)
            .is_some_and(|it| it.token_texts().any(|text| text.contains(MOUNT_PATH)))
    };
    let version = known.or_else(|| parse(&planner.seen.teleport.server.as_ref()?.version));
    version.map_or_else(stored, |it| it < PROJECTING_CHART)
}

/// Our entries, after those of the values that ours replace.
fn pod_lists(planner: &Planner, audience: &str, user_values: &UserValues) -> Value {
    let projected =
        json!({"path": "token", "audience": audience, "expirationSeconds": LIFETIME_SECONDS});
    let ours = [
        json!({"name": "KUBERNETES_TOKEN_PATH", "value": format!("{MOUNT_PATH}/token")}),
        json!({"name": VOLUME, "projected": {"sources": [{"serviceAccountToken": projected}]}}),
        json!({"name": VOLUME, "mountPath": MOUNT_PATH, "readOnly": true}),
    ];
    let fleets = install::is_ours(planner).then_some(&planner.settings.agent.fleet_values);
    let list = |(key, ours): (&'static str, Value)| {
        let theirs = (user_values.pod_lists.get(key)).or(fleets.and_then(|it| it.get(key)));
        let theirs = theirs
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
            .cloned();
        (key, Value::from_iter(theirs.chain([ours])))
    };
    values::POD_LISTS.into_iter().zip(ours).map(list).collect()
}
