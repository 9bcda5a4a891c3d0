//! With `--join-token`: keeps the operator's own bot joined, and a spare bot of each level.

use std::{convert::Infallible, sync::Arc, time::Duration};

use chrono::Utc;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::teleport::{problem, update};
use crate::{
    api::{Level, Problem, Reason, retry},
    controller::{cache::Latest, operator::Operator, options::IdentitySource},
    plan::core::{Link, Urgency},
    random,
    teleport::{Bot, ErrorKind, JoinRequest, jwt},
};

/// Long enough to ride out an outage of the proxy's web port, and of the kubelet's tokens.
const IDENTITY_TTL: Duration = Duration::from_hours(12);
/// A new identity brings Teleport's present CAs, as tbot's does at this interval.
const REJOIN_INTERVAL: Duration = Duration::from_mins(20);
const SPARE_LIFETIME: Duration = Duration::from_hours(1);
/// For a bot that mints at once. Teleport keeps a record of each instance until it has expired.
const BRIEF_LIFETIME: Duration = Duration::from_mins(5);
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(30);

pub async fn keep_identity(
    operator: Arc<Operator>,
    token: String,
    sender: watch::Sender<Latest>,
) -> Infallible {
    let (mut failures, mut early_joins) = (0u32, 0u32);
    loop {
        // It takes no turn: there are few of these, and every lock waits for one.
        let joined = async {
            let bot = join(&operator, &token, BRIEF_LIFETIME).await?;
            bot.identity(IDENTITY_TTL).await.map_err(|it| problem(&it))
        };
        match joined.await {
            Ok(identity) => {
                let left = (identity.not_after() - Utc::now())
                    .to_std()
                    .unwrap_or_default();
                sender.send_replace(Some(Ok(identity.into())));
                // Teleport may refuse an identity early, as after a CA rotation or a lock on it.
                let is_refused = async {
                    sleep(retry::look_again(early_joins + 1)).await;
                    (operator.until(|it| matches!(it.teleport.link, Link::Down(_)))).await
                };
                let interval = (left / 3).clamp(Duration::from_secs(1), REJOIN_INTERVAL);
                let was_early = timeout(interval, is_refused).await.is_ok();
                (failures, early_joins) = (0, if was_early { early_joins + 1 } else { 0 });
            }
            Err(problem) => {
                failures = failures.saturating_add(1);
                report(&sender, problem, failures);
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

/// An identity that still works stays. A problem is replaced only by one of another reason, since
/// each change rewrites every status.
fn report(sender: &watch::Sender<Latest>, problem: Problem, failures: u32) {
    sender.send_if_modified(|latest| match latest {
        Some(Ok(identity)) if identity.not_after() > Utc::now() => {
            if failures == 1 {
                let until = identity.not_after();
                tracing::warn!(reason = %problem.reason, %until, "cannot renew the identity: {}", problem.message);
            }
            false
        }
        Some(Err(known)) if known.reason == problem.reason => false,
        _ => { *latest = Some(Err(problem)); true }
    });
}

pub async fn keep_spares(operator: Arc<Operator>, level: Level) -> Infallible {
    let (token, spares) = (
        &operator.settings().levels[&level],
        &operator.spares[&level],
    );
    let mut failures = 0u32;
    loop {
        spares.shortage().await;
        operator.joins.turn(&Arc::default(), Urgency::Awaited).await;
        let roles = join(&operator, token, SPARE_LIFETIME).await.map(|bot| {
            let roles = bot.roles().clone();
            spares.put(bot);
            roles
        });
        failures = roles.as_ref().map_or(failures.saturating_add(1), |_| 0);
        update(&operator, |teleport| {
            let is_news = match (teleport.levels.get(&level), &roles) {
                // The link's state already tells of an outage.
                (Some(_), Err(problem)) if problem.reason == Reason::TeleportUnreachable => false,
                (Some(Err(known)), Err(problem)) => known.reason != problem.reason,
                (known, _) => known != Some(&roles),
            };
            if is_news {
                if let Err(problem) = &roles {
                    tracing::warn!(%level, reason = %problem.reason, "{}", problem.message);
                }
                Arc::make_mut(&mut teleport.levels).insert(level.clone(), roles);
            }
        });
        if failures > 0 {
            sleep(retry::backoff(
                failures,
                MAX_RETRY_PAUSE,
                random::fraction(),
            ))
            .await;
        }
    }
}

/// A bot that nothing else has come from, for one kubeconfig of this namespace.
pub async fn fresh(
    operator: &Operator,
    level: &Level,
    namespace: &Arc<str>,
    urgency: Urgency,
) -> Result<Bot, Problem> {
    let spare = (urgency == Urgency::Awaited).then(|| operator.spares[level].take());
    if let Some(bot) = spare.flatten() {
        return Ok(bot);
    }
    operator.joins.turn(namespace, urgency).await;
    if !operator.may_work() {
        return Err(Reason::InProgress.because("this process is not the leader"));
    }
    join(operator, &operator.settings().levels[level], BRIEF_LIFETIME).await
}

async fn join(operator: &Operator, token: &str, lifetime: Duration) -> Result<Bot, Problem> {
    let options = &operator.options;
    let IdentitySource::Join { jwt_file, .. } = &options.identity else {
        return Err(Reason::JoinFailed.because("berth runs without --join-token."));
    };
    let jwt = &(jwt::read(jwt_file).await).map_err(|it| Reason::JoinFailed.because(it))?;
    let request = JoinRequest {
        token,
        jwt,
        lifetime,
    };
    let joined = Bot::join(
        &options.teleport,
        operator.metrics.teleport_observer(),
        request,
    )
    .await;
    joined.map_err(|error| {
        if error.kind() == ErrorKind::JoinsLimited {
            operator.joins.pause();
        }
        problem(&error)
    })
}
