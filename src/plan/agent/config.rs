//! The Helm values that berth gives the agent.

use semver::Version;
use serde_json::{Map, Value, json};

use crate::{
    api::{Field, MANAGEMENT_CLUSTER_LABEL},
    credential::{Roles, Token},
    input::helm,
    model::{Cluster, values},
    plan::{Input, adoption},
};

/// The Teleport version in Giant Swarm's charts from 0.11.0. A lower override would downgrade it.
const NESTED_CHART_TELEPORT: Version = Version::new(18, 7, 6);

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
    let suits_nested_chart = Version::parse(version)
        .is_ok_and(|version| version.cmp_precedence(&NESTED_CHART_TELEPORT).is_ge());
    if suits_nested_chart {
        values::in_both_layouts(overriding)
    } else {
        overriding
    }
}

pub fn token(token: Option<&Token>) -> Value {
    values::in_both_layouts(json!({"authToken": token.map_or("", Token::expose)}))
}

/// In the chart `joinParams` wins over `authToken`, so other values could displace our token.
pub fn join_by_our_token() -> Value {
    values::in_both_layouts(json!({"joinParams": {"method": "token", "tokenName": ""}}))
}
