//! The connection to Teleport, and the single watch on the fleet's agents and tokens.

use std::{convert::Infallible, sync::Arc, time::Duration};

use chrono::Utc;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{agents, locks, tokens};
use crate::{
    api::{Problem, Reason, retry},
    controller::{
        cache::{Latest, TeleportState},
        memory::Feedback,
        operator::Operator,
        state::OperatorState,
    },
    credential::Identity,
    plan::Link,
    random,
    teleport::{self, Change, Client, Description, Error, ErrorKind, Watch},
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
                    Reason::IdentityExpired.because(format_args!(
                        "The operator's identity expired at {expiry}. Look at berth's log, or at \
                         the tbot that renews the identity."
                    ))
                }
                Some(Err(problem)) => problem,
                None => return,
            };
            update(&operator, |teleport| {
                teleport.identity = Some(Err(problem.clone()));
                teleport.client = None;
                teleport.link = Link::Down(problem);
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
        // Each new identity leads here, so a root that was removed is not trusted for long.
        operator
            .options
            .teleport
            .environment
            .forget_findings()
            .await;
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
        let connected = async {
            let client = client.map_err(|error| problem(&error))?;
            let watch = connect(operator, &client, advertised).await?;
            Ok::<_, Problem>((client, watch))
        };
        match connected.await {
            // A broken stream counts as an outage only if reconnecting fails.
            Ok((client, watch)) => {
                let opened = Instant::now();
                let error = listen(operator, &client, watch).await;
                tracing::debug!(%error, "the watch on Teleport ended");
                operator.metrics.watch_restarted(METRIC_KIND, "error");
                failures = if opened.elapsed() > MAX_RECONNECT_PAUSE {
                    0
                } else {
                    failures.min(2)
                };
            }
            Err(problem) => update(operator, |teleport| {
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
    client: &Client,
    advertised: &mut Option<Description>,
) -> Result<Watch, Problem> {
    let watching = async { client.watch().await.map_err(|error| problem(&error)) };
    let describing = async { Ok(teleport::describe(&operator.options.teleport).await) };
    let (watch, described) = tokio::try_join!(watching, describing)?;
    let description = match (described, advertised.take()) {
        (Ok(description), _) => description,
        (Err(error), Some(last)) => {
            tracing::debug!(%error, "keeping the proxy's last answer");
            last
        }
        // Auth answers, so this is no outage: tokens and locks go on, and only kubeconfigs wait.
        (Err(error), None) => {
            return Err(Reason::TeleportError.because(format_args!(
                "The proxy does not say at /webapi/find where it serves Kubernetes. {error}"
            )));
        }
    };
    let description = advertised.insert(description);
    let listed = client
        .list_agents()
        .await
        .map_err(|error| problem(&error))?;
    let of_fleet = agents::of_fleet(operator, &listed);
    let mut before = None;
    update(operator, |teleport| {
        before = teleport.agents.replace(of_fleet);
        teleport.connect(description);
    });
    if let Some(before) = before {
        agents::relisted(operator, &before);
    }
    Ok(watch)
}

async fn listen(operator: &Operator, client: &Client, mut watch: Watch) -> Error {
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
        never = locks::keep_listing(operator, client) => match never {},
        never = tokens::keep_auditing(operator, client, sees_deletions) => match never {},
    }
}

/// Applies a change, and requeues every Cluster if plans depend on what changed.
pub fn update(operator: &Operator, change: impl FnOnce(&mut TeleportState)) {
    let mut state = operator.state();
    let teleport = &mut state.teleport;
    let identity = teleport.identity.clone();
    let link = teleport.link.clone();
    let server = teleport.server.clone();
    let levels = teleport.levels.clone();
    change(teleport);

    let is_up = matches!(teleport.link, Link::Up(_));
    operator.metrics.watch_up(METRIC_KIND, Some(is_up));
    let link_has_changed =
        teleport.link != link || teleport.identity != identity || teleport.server != server;
    if link_has_changed {
        match &teleport.link {
            Link::Up(endpoint) => tracing::info!(server = endpoint.server, "connected to Teleport"),
            Link::Down(problem) => tracing::warn!(reason = %problem.reason, "{}", problem.message),
            Link::Connecting => {}
        }
    }
    if link_has_changed || teleport.levels != levels {
        retry_calls(operator, &mut state);
    }
}

/// Requeues every Cluster, and ends the backoff of the calls that failed in Teleport.
pub fn retry_calls(operator: &Operator, state: &mut OperatorState) {
    for record in state.records.values_mut() {
        record.memory.apply(Feedback::TeleportChanged, Utc::now());
    }
    operator.availability_changed(state);
}
