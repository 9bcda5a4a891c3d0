//! The values by which the agent joins with its ServiceAccount's token, and with no secret.

use semver::Version;
use serde_json::{Value, json};

use super::install;
use crate::{
    api::{KubernetesToken, Role, names},
    input::helm,
    model::{Cluster, Release, UserValues, values},
    plan::{core::Planner, join::Method},
};

/// From this version the chart mounts the ServiceAccount's token by itself.
const PROJECTING_CHART: Version = Version::new(18, 1, 5);
const VOLUME: &str = "berth-join";
const MOUNT_PATH: &str = "/var/run/secrets/berth-join";
/// The least that Kubernetes issues. Teleport accepts 30 minutes at most.
const LIFETIME_SECONDS: u32 = 600;

/// The agent's namespace in the workload cluster. Fails with the method to use in place of its account.
pub fn namespace<'a>(planner: &Planner<'a>, cluster: &Cluster) -> Result<&'a str, Method> {
    let releases = &planner.seen.agent_releases;
    if install::is_ours(planner) {
        return Ok(&planner.settings.agent.namespace);
    }
    match (releases.found.first(), releases.list_error()) {
        (Some(release), _) => match overridden_key(planner, cluster, release) {
            None => Ok(&release.target_namespace),
            Some(key) => Err(Method::Fallback(format!(
                "{release} overrides {key}. Move it from spec.values to ConfigMap {}, or take it out.",
                names::user_values(&planner.seen.key)
            ))),
        },
        (None, Some(problem)) if planner.settings.manage_references => {
            Err(Method::Undecided(problem.clone().into()))
        }
        (None, _) => Ok(&planner.settings.agent.namespace),
    }
}

/// `None` while the release is unknown, or the user values that an older chart needs.
pub fn values(
    planner: &Planner,
    cluster: &Cluster,
    token: &KubernetesToken,
    user_values: Option<&UserValues>,
) -> Option<Value> {
    if matches!(namespace(planner, cluster), Err(Method::Undecided(_))) {
        return None;
    }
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

/// A key in the release's own values that would displace ours.
fn overridden_key(planner: &Planner, cluster: &Cluster, release: &Release) -> Option<&'static str> {
    let inline = release.inline.as_ref()?;
    (inline.join_key).or(inline.pod_list.filter(|_| is_older_chart(planner, cluster)))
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
