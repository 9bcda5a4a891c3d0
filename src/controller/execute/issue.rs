//! Gets one kubeconfig from Teleport: with a join of its own, or by reissuing tbot's identity.

use std::time::Duration;

use chrono::{SubsecRound, Utc};
use tokio::sync::watch;

use super::call::{client, failed, fence};
use crate::{
    api::{Key, Reason, Role},
    controller::{
        cache::LevelState,
        memory::Failure,
        operator::Operator,
        queue::Need,
        watch::{bots, teleport},
    },
    credential::{BotInstance, Kubeconfig},
    plan::{CertificateRequest, Issued},
    teleport::{Bot, ErrorKind, KubeconfigOrder},
};

/// The bot mints at once, and Teleport keeps a record of each instance until it has expired.
const BOT_LIFETIME: Duration = Duration::from_mins(5);
/// How far our clock may be from Teleport's.
const CLOCK_SKEW: Duration = Duration::from_mins(5);

pub async fn run(
    operator: &Operator,
    key: &Key,
    request: &CertificateRequest,
    need: watch::Receiver<Need>,
) -> Result<Issued, Failure> {
    let (kubeconfig, instance) = match operator.levels.get(&request.level) {
        Some(level) => {
            let (kubeconfig, instance) = from_a_bot(operator, key, request, level, need).await?;
            (kubeconfig, Some(instance))
        }
        None => (reissue(operator, key, request).await?, None),
    };
    Ok(request.answered(kubeconfig, instance, Utc::now().trunc_subsecs(3)))
}

async fn reissue(
    operator: &Operator,
    key: &Key,
    request: &CertificateRequest,
) -> Result<Kubeconfig, Failure> {
    let _permit = operator.limits.certificates.acquire(&key.namespace).await;
    let client = client(operator)?;
    let issuing = client.issue_kubeconfig(&request.cluster, &request.endpoint, request.ttl);
    Box::pin(issuing).await.map_err(failed)
}

async fn from_a_bot(
    operator: &Operator,
    key: &Key,
    request: &CertificateRequest,
    level: &LevelState,
    need: watch::Receiver<Need>,
) -> Result<(Kubeconfig, BotInstance), Failure> {
    // Without an identity there are no host CAs for the kubeconfig, and a join would be wasted.
    client(operator)?;
    let bot = match level.begin_with_unused_bot().map_err(Failure::Other)? {
        Some(bot) => bot,
        None => join_in_turn(operator, key, request, level, need).await?,
    };
    let own_client = client(operator)?;
    let order = KubeconfigOrder {
        cluster: &request.cluster,
        endpoint: &request.endpoint,
        host_cas_pem: own_client.identity().host_cas_pem(),
        ttl: request.ttl,
    };
    match Box::pin(bot.kubeconfig(order)).await {
        Ok(kubeconfig) => {
            learn_from(operator, request, level, &kubeconfig);
            Ok((kubeconfig, bot.instance().clone()))
        }
        Err(error) => {
            if concerns_the_level(error.kind()) {
                level.refused(teleport::problem(&error));
            }
            // A bot that cannot connect may be from before a CA rotation.
            if !error.is_connection_failure() {
                level.keep(bot);
            }
            Err(failed(error))
        }
    }
}

async fn join_in_turn(
    operator: &Operator,
    key: &Key,
    request: &CertificateRequest,
    level: &LevelState,
    mut need: watch::Receiver<Need>,
) -> Result<Bot, Failure> {
    let settings = operator.settings();
    let limit = settings.limits.joins_per_minute;
    if matches!(request.role, Role::Grant(_)) && !operator.joins.admit_grant(&key.namespace, limit)
    {
        let message = format!(
            "The grants of this namespace have had {limit} kubeconfigs within a minute, which is \
             all that --max-grant-joins allows. This one follows."
        );
        return Err(Failure::Other(Reason::LimitReached.because(message)));
    }
    let mut times_limited = 0;
    loop {
        operator.joins.turn(&key.namespace, &mut need).await;
        fence(operator)?;
        level.begin_join().map_err(Failure::Other)?;
        let joining = bots::join(operator, &settings.levels[&request.level], BOT_LIFETIME);
        let error = match Box::pin(joining).await {
            Ok(bot) => return Ok(bot),
            Err(error) => error,
        };
        if error.kind() == ErrorKind::JoinsLimited && times_limited < bots::QUIET_LIMITS {
            times_limited += 1;
            continue;
        }
        if concerns_the_level(error.kind()) {
            level.refused(error.problem());
        }
        return Err(Failure::Other(error.problem()));
    }
}

/// Whether every other call for this level would fail in the same way.
fn concerns_the_level(kind: ErrorKind) -> bool {
    match kind {
        ErrorKind::Denied
        | ErrorKind::ReissueDenied
        | ErrorKind::JoinRefused
        | ErrorKind::Rejected => true,
        ErrorKind::Unreachable | ErrorKind::JoinsLimited | ErrorKind::AgentUnknown => false,
    }
}

/// A new kubeconfig shows that its level works, which roles it has, and what lifetime they allow.
fn learn_from(
    operator: &Operator,
    request: &CertificateRequest,
    level: &LevelState,
    kubeconfig: &Kubeconfig,
) {
    teleport::update(operator, |teleport| {
        teleport.learn_roles(&request.level, kubeconfig.roles());
    });
    if level.succeeded() {
        teleport::retry_calls(operator, &mut operator.state());
    }
    let granted = kubeconfig.not_after() - Utc::now();
    if granted.to_std().unwrap_or_default() + CLOCK_SKEW < request.ttl && level.cut_short() {
        tracing::warn!(
            level = %request.level,
            asked_minutes = request.ttl.as_secs() / 60,
            granted_minutes = granted.num_minutes(),
            roles = kubeconfig.roles().join(","),
            "Teleport cut a kubeconfig's lifetime short; raise `max_session_ttl` in these roles, \
             up to Teleport's own limit of 7 days, or ask for less"
        );
    }
}
