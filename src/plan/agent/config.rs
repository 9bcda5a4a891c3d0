//! The Helm values that berth gives the agent.

use semver::Version;
use serde_json::{Map, Value, json};

use super::presence;
use crate::{
    api::{Field, MANAGEMENT_CLUSTER_LABEL, Problem, Reason},
    credential::{Roles, Token},
    input::helm,
    model::{
        Cluster,
        values::{self, Layout},
    },
    plan::{Input, adoption},
};

/// The Teleport version in Giant Swarm's charts from 0.11.0. A lower override would downgrade it.
const NESTED_CHART_TELEPORT: Version = Version::new(18, 7, 6);

/// Where the chart's pod reads its token.
pub const TOKEN_SECRET: &str = "teleport-kube-agent-join-token";

/// The values that say which cluster the agent serves, and in which Teleport.
pub fn identity(input: &Input, cluster: &Cluster, roles: Roles) -> Value {
    let settings = input.settings;
    let copied = cluster
        .copied_labels
        .iter()
        .map(|(key, value)| (&**key, &**value));
    let identifying = [
        (
            MANAGEMENT_CLUSTER_LABEL,
            &*settings.layout.management_cluster,
        ),
        (Field::ClusterNamespace.key(), &cluster.key.namespace),
        (Field::ClusterName.key(), &cluster.key.name),
        (Field::ClusterUid.key(), &cluster.revision.uid),
    ];
    let labels: Map<_, _> = copied
        .chain(identifying)
        .map(|(key, value)| (key.into(), value.into()))
        .collect();
    let mut values = values::in_both_layouts(json!({
        "roles": roles,
        "proxyAddr": settings.proxy_addr,
        "kubeClusterName": input.teleport_name,
        "labels": labels,
    }));
    if let Some(version) = settings
        .teleport_version
        .clone()
        .or_else(|| adoption::pinned_version(input))
    {
        helm::merge(&mut values, version_override(&version));
    }
    values
}

fn version_override(version: &str) -> Value {
    let overriding = json!({values::VERSION_KEY: version});
    let suits_nested_chart = !is_older_than_nested_chart(version);
    if suits_nested_chart {
        values::in_both_layouts(overriding)
    } else {
        overriding
    }
}

/// Set if `--teleport-version` is kept from this agent's chart. The chart's own version serves as
/// well, so this waits for the agent, and ends nobody's wait for a kubeconfig.
pub fn refused_version(input: &Input, layout: Option<Layout>) -> Option<Problem> {
    let version = input.settings.teleport_version.as_deref()?;
    let is_withheld = layout == Some(Layout::Nested) && is_older_than_nested_chart(version);
    if !is_withheld || !presence::has_agent(input) {
        return None;
    }
    Some(Reason::AgentVersionRefused.because(format_args!(
        "--teleport-version is {version}, which would downgrade this agent, since Giant Swarm's \
         chart has Teleport {NESTED_CHART_TELEPORT} or later. The agent keeps its chart's version. \
         Raise the flag, or take it out."
    )))
}

/// A tag such as `18.7` stands for the newest release that begins so. One that is no version is
/// not known to be older.
fn is_older_than_nested_chart(tag: &str) -> bool {
    let floor = NESTED_CHART_TELEPORT;
    let release = tag.split('-').next().unwrap_or(tag);
    let numbers: Result<Vec<u64>, _> = release.split('.').take(3).map(str::parse).collect();
    numbers
        .is_ok_and(|numbers| numbers[..] < [floor.major, floor.minor, floor.patch][..numbers.len()])
}

pub fn token(token: Option<&Token>) -> Value {
    values::in_both_layouts(json!({"authToken": token.map_or("", Token::expose)}))
}

/// Values from an earlier install could otherwise keep our token from the pod.
pub fn token_mounted_by_chart() -> Value {
    values::in_both_layouts(json!({
        "joinParams": {"tokenSecret": ""},
        "joinTokenSecret": {"create": true, "name": TOKEN_SECRET},
        "secretName": "",
    }))
}

/// In the chart `joinParams` wins over `authToken`, so other values could displace our token.
pub fn join_by_our_token() -> Value {
    values::in_both_layouts(json!({"joinParams": {"method": "token", "tokenName": ""}}))
}
