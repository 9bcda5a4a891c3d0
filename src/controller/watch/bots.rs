//! With `--join-token`: joins bots, and keeps berth's own identity fresh.
//!
//! Teleport bills for each bot instance that it sees in an hour. So berth mints every identity
//! from one instance, for as long as that lasts.

use std::{convert::Infallible, sync::Arc, time::Duration};

use chrono::Utc;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::teleport::problem;
use crate::{
    api::{Problem, Reason, retry},
    controller::{cache::Latest, operator::Operator, options::IdentitySource},
    credential::Identity,
    plan::Link,
    random,
    teleport::{self, Bot, ErrorKind, JoinRequest, jwt},
};

/// The most that any Teleport allows. It is cut to the bot's `max_session_ttl`, usually 12 hours.
const INSTANCE_LIFETIME: Duration = Duration::from_hours(7 * 24);
/// Long enough to ride out an outage of the proxy's web port, and of the kubelet's tokens.
const IDENTITY_TTL: Duration = Duration::from_hours(12);
/// A new identity brings Teleport's present CAs, as tbot's does at this interval.
const RENEWAL_INTERVAL: Duration = Duration::from_mins(20);
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(30);
/// How many joins in a row Teleport may refuse as too many before any status says so.
pub const QUIET_LIMITS: u32 = 3;

#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    #[error("berth runs without --join-token.")]
    NotConfigured,
    #[error(transparent)]
    Jwt(#[from] jwt::JwtError),
    #[error(transparent)]
    Teleport(#[from] teleport::Error),
}

impl JoinError {
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::NotConfigured | Self::Jwt(_) => ErrorKind::JoinRefused,
            Self::Teleport(error) => error.kind(),
        }
    }

    pub fn problem(&self) -> Problem {
        match self {
            Self::NotConfigured | Self::Jwt(_) => Reason::JoinFailed.because(self),
            Self::Teleport(error) => problem(error),
        }
    }
}

/// Makes a new bot instance at once. The caller sees to the pace.
pub async fn join(operator: &Operator, token: &str, lifetime: Duration) -> Result<Bot, JoinError> {
    let IdentitySource::Join { jwt_file, .. } = &operator.options.identity else {
        return Err(JoinError::NotConfigured);
    };
    let request = JoinRequest {
        token,
        jwt: &jwt::read(jwt_file).await?,
        lifetime,
    };
    let preferred = operator.joins.preferred_route();
    let observer = operator.metrics.teleport_observer();
    let joined =
        Bot::join_preferring(preferred, &operator.options.teleport, observer, request).await;
    match &joined {
        Ok(bot) => operator.joins.joined(preferred, bot.route()),
        Err(error) if error.kind() == ErrorKind::JoinsLimited => operator.joins.pause(),
        Err(_) => {}
    }
    Ok(joined?)
}

pub async fn keep_identity(
    operator: Arc<Operator>,
    token: String,
    sender: watch::Sender<Latest>,
) -> Infallible {
    let mut own_bot = OwnBot::default();
    let mut failures = 0u32;
    let mut early_renewals = 0u32;
    loop {
        match own_bot.new_identity(&operator, &token).await {
            Ok(identity) => {
                failures = 0;
                let left = (identity.not_after() - Utc::now())
                    .to_std()
                    .unwrap_or_default();
                sender.send_replace(Some(Ok(identity.into())));
                let interval = (left / 3).clamp(Duration::from_secs(1), RENEWAL_INTERVAL);
                early_renewals = match timeout(interval, refusal(&operator, early_renewals)).await {
                    Ok(()) => early_renewals.saturating_add(1),
                    Err(_) => 0,
                };
            }
            Err(error) => {
                failures = failures.saturating_add(1);
                if error.kind() != ErrorKind::JoinsLimited || failures > QUIET_LIMITS {
                    report(&sender, error.problem(), failures);
                }
                sleep(retry::backoff(
                    failures,
                    MAX_RETRY_PAUSE,
                    random::fraction(),
                ))
                .await;
            }
        }
    }
}

/// Returns when Teleport may have refused the identity early, as after a CA rotation or a lock.
async fn refusal(operator: &Operator, early_renewals: u32) {
    sleep(retry::look_again(early_renewals.saturating_add(1))).await;
    let is_refused = |link: &Link| match link {
        Link::Down(problem) => matches!(
            problem.reason,
            Reason::TeleportDenied | Reason::TeleportUnreachable | Reason::IdentityExpired
        ),
        Link::Connecting | Link::Up(_) => false,
    };
    operator
        .until(|state| is_refused(&state.teleport.link))
        .await;
}

#[derive(Default)]
struct OwnBot {
    /// The instance, and when it joined.
    current: Option<(Bot, Instant)>,
    /// How many instances in a row have minted nothing.
    fruitless_joins: u32,
}

impl OwnBot {
    async fn new_identity(
        &mut self,
        operator: &Operator,
        token: &str,
    ) -> Result<Identity, JoinError> {
        if let Some((bot, joined_at)) = &self.current
            && !bot.time_left().is_zero()
        {
            match bot.identity(IDENTITY_TTL).await {
                Ok(identity) => {
                    self.fruitless_joins = 0;
                    return Ok(identity);
                }
                Err(error) if joined_at.elapsed() < patience(self.fruitless_joins) => {
                    return Err(error.into());
                }
                // Only a new join gets past a CA rotation, or a lock on this instance.
                Err(error) => tracing::debug!(%error, "joining again"),
            }
        }
        // This join takes no turn: there are few of these, and every lock waits for one.
        let bot = join(operator, token, INSTANCE_LIFETIME).await?;
        let minted = bot.identity(IDENTITY_TTL).await;
        self.current = Some((bot, Instant::now()));
        self.fruitless_joins = match minted {
            Ok(_) => 0,
            Err(_) => self.fruitless_joins.saturating_add(1),
        };
        Ok(minted?)
    }
}

/// How long an instance that cannot mint is kept. If new instances cannot mint either, the fault is
/// elsewhere, and each further join would only add to the bill.
fn patience(fruitless_joins: u32) -> Duration {
    match fruitless_joins {
        0 => Duration::ZERO,
        1 => Duration::from_secs(15),
        2 => Duration::from_mins(5),
        _ => Duration::from_hours(1),
    }
}

/// An identity that still works stays. A problem is replaced only by one of another reason, since
/// each change rewrites every status.
fn report(sender: &watch::Sender<Latest>, problem: Problem, failures: u32) {
    sender.send_if_modified(|latest| match latest {
        Some(Ok(identity)) if identity.not_after() > Utc::now() => {
            if failures == 1 || failures == QUIET_LIMITS + 1 {
                tracing::warn!(
                    reason = %problem.reason,
                    until = %identity.not_after(),
                    "cannot renew the identity: {}",
                    problem.message
                );
            }
            false
        }
        Some(Err(known)) if known.reason == problem.reason => false,
        _ => {
            *latest = Some(Err(problem));
            true
        }
    });
}
