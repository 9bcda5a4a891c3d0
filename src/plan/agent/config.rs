//! The Helm values that berth gives the agent.

use semver::Version;
use serde_json::{Map, Value, json};

use crate::{
    api::{Field, MANAGEMENT_CLUSTER_LABEL},
    credential::{Roles, Token},
    input::helm,
    model::{Cluster, values},
    plan::core::Settings,
};

/// The Teleport version in Giant Swarm's charts from 0.11.0. A lower override would downgrade it.
const NESTED_CHART_TELEPORT: Version = Version::new(18, 7, 6);

pub struct AgentValues<'a> {
    pub settings: &'a Settings,
    pub cluster: &'a Cluster,
    pub roles: Roles,
    pub teleport_name: &'a str,
    pub teleport_version: Option<&'a str>,
}

pub fn identity(agent: &AgentValues) -> Value {
    let (settings, cluster) = (agent.settings, agent.cluster);
    let copied = (cluster.copied_labels.iter()).map(|(key, value)| (&**key, &**value));
    let identifying = [
        (
            MANAGEMENT_CLUSTER_LABEL,
            &*settings.layout.management_cluster,
        ),
        (Field::ClusterNamespace.key(), &cluster.key.namespace),
        (Field::ClusterName.key(), &cluster.key.name),
        (Field::ClusterUid.key(), &cluster.revision.uid),
    ];
    let labels: Map<_, _> = (copied.chain(identifying))
        .map(|(key, value)| (key.into(), value.into()))
        .collect();
    let mut values = values::in_both_layouts(json!({
        "roles": agent.roles,
        "proxyAddr": settings.proxy_addr,
        "kubeClusterName": agent.teleport_name,
        "labels": labels,
    }));
    if let Some(version) = agent.teleport_version {
        let overriding = json!({values::VERSION_KEY: version});
        let suits_nested = Version::parse(version)
            .is_ok_and(|version| version.cmp_precedence(&NESTED_CHART_TELEPORT).is_ge());
        match suits_nested {
            true => helm::merge(&mut values, values::in_both_layouts(overriding)),
            false => helm::merge(&mut values, overriding),
        }
    }
    values
}

pub fn token(token: Option<&Token>) -> Value {
    values::in_both_layouts(json!({"authToken": token.map_or("", Token::expose)}))
}

/// In the chart `joinParams` wins over `authToken`, so other values could displace our token.
pub fn join_by_our_token() -> Value {
    values::in_both_layouts(json!({"joinParams": {"method": "token", "tokenName": ""}}))
}
