//! A stand-in for the Teleport agent of a workload cluster. It knows only what its chart is given.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use kube::Client;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::release::Release;
use crate::teleport::Teleport;

/// The hosts of an agent's replicas.
pub const REPLICAS: [&str; 3] = ["agent-0", "agent-1", "agent-2"];

/// An agent as it would be installed now. `Debug` shows the token.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Agent {
    pub roles: String,
    pub proxy_addr: String,
    pub kube_cluster_name: String,
    pub auth_token: String,
    /// With the join method `kubernetes`, what the kubelet has mounted.
    #[serde(skip)]
    pub jwt: Option<String>,
    #[serde(default, deserialize_with = "labels")]
    pub labels: BTreeMap<String, String>,
}

impl Agent {
    /// Reads the values of the HelmRelease or App `release`, where its chart's version looks for
    /// them. Fails while any is missing, so wrap it in [`eventually`](crate::eventually) to wait.
    pub async fn install(client: &Client, namespace: &str, release: &str) -> Result<Self> {
        let Release {
            chart_version,
            values,
        } = Release::read(client, namespace, release).await?;
        let values = if chart_version.as_deref().is_some_and(reads_nested) {
            &values["teleport-kube-agent"]
        } else {
            &values
        };
        let mut values = values.clone();
        // The chart takes the name of a token that is no secret in the place of a secret one.
        if let Some(name) = values["joinParams"].get("tokenName")
            && name != ""
        {
            values["authToken"] = name.clone();
        }
        Self::deserialize(values).context("the agent's values are incomplete")
    }

    /// Every replica joins with the token.
    pub fn join(&self, teleport: &Teleport) -> Result<()> {
        self.join_as(teleport, &REPLICAS.map(String::from))
    }

    pub fn join_as(&self, teleport: &Teleport, hosts: &[String]) -> Result<()> {
        let (dialled, public) = (&self.proxy_addr, teleport.public_addr());
        ensure!(
            [
                public,
                teleport.proxy_addr().to_string(),
                teleport.balancer_addr().to_string()
            ]
            .contains(&dialled.replacen("localhost:", "127.0.0.1:", 1)),
            "there is no Teleport at {dialled}"
        );
        let roles: Vec<&str> = self.roles.split(',').map(str::trim).collect();
        let (cluster, token) = (&self.kube_cluster_name, &self.auth_token);
        hosts.iter().try_for_each(|host| {
            teleport.join_with_labels(
                cluster,
                host,
                token,
                self.jwt.as_deref(),
                &roles,
                &self.labels,
            )
        })
    }

    pub fn leave(&self, teleport: &Teleport) {
        for host in REPLICAS {
            teleport.leave(&self.kube_cluster_name, host);
        }
    }
}

/// Teleport reads any scalar as a label's value. Helm drops a key whose value is null.
fn labels<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<String, String>, D::Error> {
    let given = Option::<BTreeMap<String, Value>>::deserialize(from)?;
    let entries = given.into_iter().flatten();
    entries
        .filter_map(|(key, value)| match value {
            Value::Null => None,
            Value::String(text) => Some(Ok((key, text))),
            Value::Bool(_) | Value::Number(_) => Some(Ok((key, value.to_string()))),
            _ => Some(Err(serde::de::Error::custom("a label is not a scalar"))),
        })
        .collect()
}

/// Only Giant Swarm's chart does, from 0.11.0. Its major version is 0 or 1, and Teleport's never is.
/// A range such as `0.x` is taken to install the newest chart in it.
fn reads_nested(version: &str) -> bool {
    let mut numbers = version
        .trim_start_matches('v')
        .split('.')
        .map(str::parse::<u32>);
    match numbers.next() {
        Some(Ok(0)) => !matches!(numbers.next(), Some(Ok(..11))),
        major => major == Some(Ok(1)),
    }
}
