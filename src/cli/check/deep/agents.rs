//! The watch on agents, their records, and the locks on their hosts.

use chrono::Utc;
use tokio::time::timeout;

use super::{Doubt, LIFETIME, Trial, Tried, expect};
use crate::{
    cli::check::teleport::{nobodys_lock, unused_name},
    teleport::{Change, Watch},
};

pub async fn run(trial: &Trial<'_>) -> Vec<(&'static str, Tried)> {
    vec![
        ("agent-watch", watch(trial).await),
        ("agent-absent", absent(trial).await),
        ("host-lock", host_lock(trial).await),
    ]
}

/// Only an agent can cause the event, and each announces itself once in a few minutes. So silence
/// counts against the watch only if a second list shows that it had something to report.
async fn watch(trial: &Trial<'_>) -> Tried {
    const HOLDS: &str = "the watch reports an agent that announces itself";
    let mut watch = trial.teleport.watch().await?;
    let before = trial.teleport.list_agents().await?;
    if before.is_empty() {
        return Err(Doubt::Untried("run it again once an agent has joined"));
    }
    if reports_an_agent(trial, &mut watch).await? {
        return Ok(HOLDS.into());
    }
    let after = trial.teleport.list_agents().await?;
    if after.iter().all(|agent| before.contains(agent)) {
        return Err(Doubt::Untried(
            "no agent announced itself meanwhile; give --teleport-timeout=10m to wait for one",
        ));
    }
    expect(
        reports_an_agent(trial, &mut watch).await?,
        HOLDS,
        "an agent announced itself, and the watch did not report it",
    )
}

async fn reports_an_agent(trial: &Trial<'_>, watch: &mut Watch) -> Result<bool, Doubt> {
    let reported = async {
        while !matches!(watch.next().await?, Change::AgentUp(_)) {}
        Ok(true)
    };
    timeout(trial.settings().timeout, reported)
        .await
        .unwrap_or(Ok(false))
}

async fn absent(trial: &Trial<'_>) -> Tried {
    let name = unused_name();
    trial.teleport.delete_agent(&name, &name).await?;
    Ok("an agent's record that is gone can be deleted again".into())
}

async fn host_lock(trial: &Trial<'_>) -> Tried {
    let lock = nobodys_lock();
    let until = Utc::now() + LIFETIME;
    trial.teleport.lock_host(&lock, Some(until)).await?;
    let is_listed = async || Ok(trial.teleport.host_locks().await?.contains(&lock));
    expect(
        trial.comes_to(is_listed).await?,
        "a lock on a host is listed with its labels",
        "a lock on a host is not listed with its labels",
    )
}
