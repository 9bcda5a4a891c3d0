//! What a kubeconfig can do, and what it cannot.

use std::{collections::BTreeSet, time::Duration};

use chrono::Utc;

use super::{Doubt, LIFETIME, Trial, Tried, expect};
use crate::{
    api::Level,
    cli::{check::teleport::unused_name, output::span},
    credential::{Identity, Kubeconfig},
    teleport::{self, Bot, ErrorKind, KubeconfigOrder, ProbeError},
};

/// How far this clock may be from Teleport's.
const CLOCK_SKEW: Duration = Duration::from_mins(5);

pub async fn run(trial: &Trial<'_>) -> Vec<(&'static str, Tried)> {
    vec![
        ("unknown-cluster", unknown_cluster(trial).await),
        ("lifetime", lifetime(trial).await),
        ("lifetime-granted", lifetime_granted(trial).await),
        ("kubernetes-only", kubernetes_only(trial).await),
        ("pinning", pinning(trial).await),
    ]
}

impl Trial<'_> {
    /// The name in Teleport of the fleet's cluster with this index, among those with a live agent.
    pub(super) async fn cluster(&self, index: usize) -> Result<String, Doubt> {
        let fleet = &self.installation.options.settings.layout.management_cluster;
        let mut agents = self.teleport.list_agents().await?;
        agents.retain(|agent| {
            agent.labels.management_cluster.as_deref() == Some(fleet)
                && agent.expires_at.is_none_or(|at| at > Utc::now())
        });
        let names: BTreeSet<_> = agents.into_iter().map(|agent| agent.cluster).collect();
        names
            .into_iter()
            .nth(index)
            .ok_or(Doubt::Untried(match index {
                0 => "run it again once an agent of this fleet has joined",
                _ => "run it again once the agents of two clusters have joined",
            }))
    }

    pub(super) async fn join(&self, token: &str) -> Result<Bot, Doubt> {
        let jwt = self.installation.jwt(self.kubernetes).await?;
        Ok(self.installation.join(token, &jwt).await?)
    }

    /// From this bot, or else by reissuing berth's own identity.
    pub(super) async fn mint(
        &self,
        bot: Option<Bot>,
        cluster: &str,
    ) -> Result<Kubeconfig, teleport::Error> {
        self.mint_for(LIFETIME, bot, cluster).await
    }

    async fn mint_for(
        &self,
        ttl: Duration,
        bot: Option<Bot>,
        cluster: &str,
    ) -> Result<Kubeconfig, teleport::Error> {
        let endpoint = &self.teleport.kube_endpoint().await?;
        let host_cas_pem = self.teleport.identity().host_cas_pem();
        match bot {
            Some(bot) => {
                bot.kubeconfig(KubeconfigOrder {
                    cluster,
                    endpoint,
                    host_cas_pem,
                    ttl,
                })
                .await
            }
            None => self.teleport.issue_kubeconfig(cluster, endpoint, ttl).await,
        }
    }

    pub(super) async fn probe(&self, kubeconfig: &Kubeconfig) -> Result<(), ProbeError> {
        teleport::probe(
            kubeconfig,
            &self.settings().environment,
            self.settings().timeout,
        )
        .await
    }

    /// The bot that the operator's own kubeconfigs would come from.
    async fn issuer(&self) -> Result<Option<Bot>, Doubt> {
        let levels = &self.installation.options.settings.levels;
        match levels.get(&Level::default()).or(levels.values().next()) {
            Some(token) => self.join(token).await.map(Some),
            None if self.teleport.identity().may_reissue() => Ok(None),
            None => Err(Doubt::Untried(
                "it needs --join-token, or an identity with `allow_reissue`",
            )),
        }
    }

    async fn kubeconfig(&self) -> Result<Kubeconfig, Doubt> {
        Ok(self
            .mint(self.issuer().await?, &self.cluster(0).await?)
            .await?)
    }
}

async fn unknown_cluster(trial: &Trial<'_>) -> Tried {
    match trial.mint(trial.issuer().await?, &unused_name()).await {
        Err(error) if error.kind() != ErrorKind::AgentUnknown => Err(error.into()),
        minted => expect(
            minted.is_err(),
            "no kubeconfig is issued for a cluster with no agent",
            "a kubeconfig was issued for a cluster with no agent",
        ),
    }
}

async fn lifetime(trial: &Trial<'_>) -> Tried {
    let kubeconfig = trial.kubeconfig().await?;
    expect(
        kubeconfig.not_after() <= Utc::now() + LIFETIME * 2,
        "a kubeconfig lasts no longer than was asked",
        "a kubeconfig lasts longer than was asked",
    )
}

/// Teleport cuts a lifetime short in silence. With tbot's identity it always does.
async fn lifetime_granted(trial: &Trial<'_>) -> Tried {
    let settings = &trial.installation.options.settings;
    if settings.levels.is_empty() {
        return Err(Doubt::Untried("it needs --join-token"));
    }
    let cluster = trial.cluster(0).await?;
    let ttl = settings.kubeconfig_ttl;
    for (level, token) in &settings.levels {
        let bot = trial.join(token).await?;
        let expiry = trial.mint_for(ttl, Some(bot), &cluster).await?.not_after();
        if expiry + CLOCK_SKEW < Utc::now() + ttl {
            let granted = span(expiry - Utc::now());
            return Err(Doubt::Harmless {
                seen: format!("Teleport cuts the kubeconfigs of the level {level} to {granted}"),
                fix: "raise `max_session_ttl` in that level's roles, up to Teleport's own limit \
                      of 7 days, or lower --kubeconfig-ttl",
            });
        }
    }
    Ok("each level's kubeconfigs last as long as --kubeconfig-ttl asks".into())
}

async fn kubernetes_only(trial: &Trial<'_>) -> Tried {
    let unusable = |error: &dyn std::fmt::Display| Doubt::Broken(error.to_string());
    let parts = trial
        .kubeconfig()
        .await?
        .connection()
        .map_err(|error| unusable(&error))?;
    let file = [parts.key_pem, parts.certificate_pem, parts.ca_pem].join("\n");
    let identity = Identity::parse(file.as_bytes()).map_err(|error| unusable(&error))?;
    match trial.installation.teleport(identity)?.list_agents().await {
        Err(error) if error.kind() != ErrorKind::Denied => Err(error.into()),
        listed => expect(
            listed.is_err(),
            "Auth refuses a kubeconfig's certificate",
            "a kubeconfig's certificate can call Auth",
        ),
    }
}

async fn pinning(trial: &Trial<'_>) -> Tried {
    let other = trial.cluster(1).await?;
    let kubeconfig = trial.kubeconfig().await?;
    let settings = trial.settings();
    let name = trial.teleport.identity().teleport_cluster();
    let open = async |cluster: &str| {
        teleport::probe_cluster(
            &kubeconfig,
            &settings.environment,
            settings.timeout,
            name,
            cluster,
        )
        .await
    };
    // Without this, a proxy that ignores the name in the path would seem to refuse it.
    if open(kubeconfig.pinned_to()).await.is_err() {
        return Err(Doubt::Untried(
            "it needs a proxy that routes by path, and a kubeconfig that opens its own cluster",
        ));
    }
    match open(&other).await {
        Err(error) if error.kind() != ErrorKind::Denied => Err(error.into()),
        opened => expect(
            opened.is_err(),
            "a kubeconfig is refused by another cluster",
            "a kubeconfig opened another cluster",
        ),
    }
}
