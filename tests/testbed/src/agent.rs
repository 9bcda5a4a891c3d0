//! A stand-in for the Teleport agent of a workload cluster. It knows only what its chart is given.

use anyhow::{Context, Result, ensure};
use kube::Client;
use serde::Deserialize;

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
}

impl Agent {
    /// Reads the values of the HelmRelease or App `release`, where its chart's version looks for
    /// them. Fails while any is missing, so wrap it in [`eventually`](crate::eventually) to wait.
    pub async fn install(client: &Client, namespace: &str, release: &str) -> Result<Self> {
        let Release {
            chart_version,
            values,
        } = Release::read(client, namespace, release).await?;
        let is_old = chart_version.as_deref().is_some_and(reads_top_level);
        let values = if is_old {
            &values
        } else {
            &values["teleport-kube-agent"]
        };
        Self::deserialize(values).context("the agent's values are incomplete")
    }

    /// Every replica joins with the token.
    pub fn join(&self, teleport: &Teleport) -> Result<()> {
        let (dialled, public) = (&self.proxy_addr, teleport.public_addr());
        ensure!(
            [
                public,
                teleport.proxy_addr().to_string(),
                teleport.balancer_addr().to_string()
            ]
            .contains(dialled),
            "there is no Teleport at {dialled}"
        );
        let roles: Vec<&str> = self.roles.split(',').collect();
        REPLICAS.iter().try_for_each(|host| {
            teleport.join(&self.kube_cluster_name, host, &self.auth_token, &roles)
        })
    }

    pub fn leave(&self, teleport: &Teleport) {
        for host in REPLICAS {
            teleport.leave(&self.kube_cluster_name, host);
        }
    }
}

/// Charts before 0.11.0 do. A range of versions is taken to install the newest chart.
fn reads_top_level(version: &str) -> bool {
    let mut numbers = version
        .trim_start_matches('v')
        .split('.')
        .map(str::parse::<u32>);
    matches!(
        (numbers.next(), numbers.next()),
        (Some(Ok(0)), Some(Ok(..11)))
    )
}
