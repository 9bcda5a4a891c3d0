//! Deletes agents' records in Teleport, and locks the hosts that have come back.

use std::sync::Arc;

use crate::{
    api::{Eviction, EvictionState},
    controller::operator::Operator,
    plan::ledger::eviction::{Verdict, verdict},
    teleport::{Agent, Client, Error, HostLock},
};

/// A later host may fail after an earlier one is done, so the answers go into `evicted`.
pub async fn run(
    operator: &Operator,
    client: &Client,
    cluster: &str,
    due: &[Eviction],
    evicted: &mut Vec<(Arc<str>, EvictionState)>,
) -> Result<(), Error> {
    // The cache may be behind, and has no agent of another fleet.
    let mut listed = Vec::new();
    if due
        .iter()
        .any(|eviction| eviction.state == EvictionState::Returned)
    {
        listed = client.list_agents().await?;
    }
    for eviction in due {
        let state = evict(operator, client, cluster, eviction, &listed).await?;
        evicted.push((eviction.host.clone(), state));
    }
    Ok(())
}

async fn evict(
    operator: &Operator,
    client: &Client,
    cluster: &str,
    eviction: &Eviction,
    listed: &[Agent],
) -> Result<EvictionState, Error> {
    let host = &*eviction.host;
    if eviction.state == EvictionState::Returned {
        let names = listed
            .iter()
            .filter(|agent| agent.host == host)
            .map(|agent| &*agent.cluster);
        match verdict(cluster, &Vec::from_iter(names)) {
            Verdict::HasNotReturned => return Ok(EvictionState::Deleted),
            Verdict::ServesAnother => {
                tracing::warn!(
                    cluster,
                    host,
                    "not locking the agent of a deleted Cluster, \
                     since its host serves another cluster too"
                );
                return Ok(EvictionState::Spared);
            }
            Verdict::Lock => {
                let management_cluster = operator.settings().layout.management_cluster.clone();
                let lock = HostLock {
                    host: host.into(),
                    cluster: cluster.into(),
                    management_cluster,
                };
                client.lock_host(&lock, None).await?;
                tracing::info!(cluster, host, "locked the agent of a deleted Cluster");
            }
        }
    }
    client.delete_agent(cluster, host).await?;
    Ok(EvictionState::Deleted)
}
