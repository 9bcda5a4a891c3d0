//! The connection to Teleport, and the single watch on the fleet's agents and tokens.

use std::{convert::Infallible, sync::Arc, time::Duration};

use chrono::Utc;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{agents, tokens};
use crate::{
    api::{Problem, Reason, retry},
    controller::{
        cache::{Latest, TeleportState},
        operator::Operator,
    },
    credential::Identity,
    plan::core::{Feedback, Link},
    random,
    teleport::{Change, Client, Description, Error, ErrorKind, Watch},
};

const METRIC_KIND: &str = "teleport";
const MAX_RECONNECT_PAUSE: Duration = Duration::from_secs(5);
/// Finds a dead connection sooner than the keepalive that Teleport allows.
const PING_INTERVAL: Duration = Duration::from_secs(20);

pub fn problem(error: &Error) -> Problem {
    let reason = match error.kind() {
        ErrorKind::Unreachable => Reason::TeleportUnreachable,
        ErrorKind::Denied => Reason::TeleportDenied,
        ErrorKind::ReissueDenied => Reason::ReissueNotAllowed,
        ErrorKind::JoinRefused | ErrorKind::JoinsLimited => Reason::JoinFailed,
        ErrorKind::AgentUnknown | ErrorKind::Rejected => Reason::TeleportError,
    };
    reason.because(error)
}

/// A connection keeps the identity that it was opened with, so a new identity reconnects.
pub async fn maintain(
    operator: Arc<Operator>,
    mut identities: watch::Receiver<Latest>,
) -> Infallible {
    let mut advertised = None;
    loop {
        let latest = identities.borrow_and_update().clone();
        let serve = async {
            let problem = match latest {
                Some(Ok(identity)) => {
                    operator.state().teleport.identity_expiry = Some(identity.not_after());
                    if let Ok(remaining) = (identity.not_after() - Utc::now()).to_std() {
                        let _ = tokio::time::timeout(
                            remaining,
                            stay_connected(&operator, &identity, &mut advertised),
                        )
                        .await;
                    }
                    let expiry = identity.not_after();
                    Reason::IdentityExpired.because(format_args!("The operator's identity expired at {expiry}. Look at the tbot that renews it, or with --join-token at berth's log."))
                }
                Some(Err(problem)) => problem,
                None => return,
            };
            update(&operator, |teleport| {
                (teleport.identity, teleport.client, teleport.link) =
                    (Some(Err(problem.clone())), None, Link::Down(problem));
            });
        };
        tokio::select! {
            Ok(()) = identities.changed() => {}
            () = async { serve.await; std::future::pending().await } => {}
        }
    }
}

async fn stay_connected(
    operator: &Operator,
    identity: &Arc<Identity>,
    advertised: &mut Option<Description>,
) -> Infallible {
    let mut failures = 0u32;
    loop {
        let client = Client::new(
            &operator.options.teleport,
            identity.clone(),
            operator.metrics.teleport_observer(),
        );
        update(operator, |teleport| {
            if teleport.identity().ok().as_ref() != Some(identity) {
                teleport.identity = Some(Ok(identity.clone()));
                teleport.identities.record(identity, Utc::now());
                if !matches!(teleport.link, Link::Up(_)) {
                    teleport.link = Link::Connecting;
                }
            }
            teleport.client = client.clone().ok();
        });
        let connected = async { connect(operator, client?, advertised).await };
        match connected.await {
            // A broken stream counts as an outage only if reconnecting fails.
            Ok((client, watch)) => {
                let opened = Instant::now();
                let error = listen(operator, &client, watch, advertised).await;
                tracing::debug!(%error, "the watch on Teleport ended");
                operator.metrics.watch_restarted(METRIC_KIND, "error");
                failures = if opened.elapsed() > MAX_RECONNECT_PAUSE {
                    0
                } else {
                    failures.min(2)
                };
            }
            Err(error) => update(operator, |teleport| {
                let problem = problem(&error);
                // Keep the first message, since each change would rewrite every status.
                if !matches!(&teleport.link, Link::Down(known) if known.reason == problem.reason) {
                    teleport.link = Link::Down(problem);
                }
            }),
        }
        failures = failures.saturating_add(1);
        sleep(retry::backoff(
            failures,
            MAX_RECONNECT_PAUSE,
            random::fraction(),
        ))
        .await;
    }
}

/// The watch replays no past events, so agents are listed after it has started.
async fn connect(
    operator: &Operator,
    client: Client,
    advertised: &mut Option<Description>,
) -> Result<(Client, Watch), Error> {
    let (watch, description) =
        tokio::try_join!(client.watch(), client.describe(advertised.as_ref()))?;
    if let (Some(cause), None) = (&description.guessed_because, &advertised) {
        tracing::warn!(%cause, server = description.endpoint.server, "the proxy does not say where it serves Kubernetes; until it does, first kubeconfigs get this guess and others keep their address");
    }
    let description = advertised.insert(description);
    let (listed, mut before) = (
        agents::of_fleet(operator, &client.list_agents().await?),
        None,
    );
    update(operator, |teleport| {
        before = teleport.agents.replace(listed);
        teleport.connect(description);
    });
    if let Some(before) = before {
        agents::relisted(operator, &before);
    }
    Ok((client, watch))
}

/// While the Kubernetes endpoint is only a guess, polls the proxy for the real one.
async fn replace_guess(
    operator: &Operator,
    client: &Client,
    advertised: &mut Option<Description>,
) -> Error {
    let mut looks = 0u32;
    while (advertised.as_ref()).is_some_and(|it| it.guessed_because.is_some()) {
        looks = looks.saturating_add(1);
        sleep(retry::look_again(looks)).await;
        match client.describe(advertised.as_ref()).await {
            Ok(description) => update(operator, |teleport| {
                teleport.connect(advertised.insert(description))
            }),
            Err(error) => return error,
        }
    }
    std::future::pending().await
}

async fn listen(
    operator: &Operator,
    client: &Client,
    mut watch: Watch,
    advertised: &mut Option<Description>,
) -> Error {
    let sees_deletions = watch.covers_tokens();
    let receiving = async {
        loop {
            match watch.next().await {
                Ok(Change::AgentUp(agent)) => agents::joined(operator, &agent),
                Ok(Change::AgentDown(agent)) => agents::left(operator, &agent),
                Ok(Change::TokenDeleted(token)) => tokens::token_deleted(operator, token),
                Err(error) => return error,
            }
        }
    };
    let pinging = async {
        loop {
            sleep(PING_INTERVAL).await;
            if let Err(error) = client.ping().await {
                return error;
            }
            agents::drop_expired(operator);
        }
    };
    tokio::select! {
        error = receiving => error,
        error = pinging => error,
        error = replace_guess(operator, client, advertised) => error,
        never = tokens::keep_auditing(operator, client, sees_deletions) => match never {},
    }
}

/// Applies a change, and requeues every Cluster if plans depend on what changed.
pub(super) fn update(operator: &Operator, change: impl FnOnce(&mut TeleportState)) {
    let mut state = operator.state();
    let (identity, link) = (state.teleport.identity.clone(), state.teleport.link.clone());
    let (server, levels) = (state.teleport.server.clone(), state.teleport.levels.clone());
    change(&mut state.teleport);
    let teleport = &state.teleport;
    operator
        .metrics
        .watch_up(METRIC_KIND, Some(matches!(teleport.link, Link::Up(_))));
    let is_same_link =
        teleport.link == link && teleport.identity == identity && teleport.server == server;
    match &teleport.link {
        _ if is_same_link && teleport.levels == levels => return,
        _ if is_same_link => {}
        Link::Up(endpoint) => tracing::info!(server = endpoint.server, "connected to Teleport"),
        Link::Down(problem) => tracing::warn!(reason = %problem.reason, "{}", problem.message),
        Link::Connecting => {}
    }
    state
        .records
        .values_mut()
        .for_each(|record| record.memory.apply(Feedback::TeleportChanged, Utc::now()));
    operator.availability_changed(&state);
}
