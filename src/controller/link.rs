//! The one connection to Teleport, and the one watch that tells the whole fleet of agents and tokens.

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use chrono::Utc;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{Operator, cache, identity::Latest, queue::Lane, world::World};
use crate::{
    api::{
        names,
        reason::{Problem, Reason},
        retry,
    },
    credential::identity::Identity,
    plan::{
        Time,
        observed::{Link, Teleport},
    },
    random,
    teleport::{Agent, Change, Client, Error, ErrorKind, Watch},
};

const METRIC_KIND: &str = "teleport";
const MAX_RECONNECT_PAUSE: Duration = Duration::from_secs(5);
const MAX_AUDIT_PAUSE: Duration = Duration::from_secs(300);
/// Finds a dead connection sooner than the keepalive that Teleport allows.
const PING_INTERVAL: Duration = Duration::from_secs(20);

pub struct TeleportState {
    identity: Latest,
    identity_since: Time,
    client: Option<Client>,
    pub link: Link,
    /// The replicas of each cluster's agent, by its name in Teleport.
    agents: Option<HashMap<String, Vec<String>>>,
}

impl Default for TeleportState {
    fn default() -> Self {
        Self {
            identity: None,
            identity_since: Utc::now(),
            client: None,
            link: Link::Connecting,
            agents: None,
        }
    }
}

impl TeleportState {
    pub fn is_tried(&self) -> bool {
        self.identity.is_some()
    }

    pub fn identity(&self) -> Result<Arc<Identity>, Problem> {
        self.identity.clone().unwrap_or_else(|| {
            Err(Reason::IdentityMissing.because("The operator's identity has not been read yet."))
        })
    }

    pub fn client(&self) -> Result<Client, Problem> {
        self.identity()?;
        self.client.clone().ok_or_else(|| {
            Reason::TeleportUnreachable.because("There is no connection to Teleport yet.")
        })
    }

    pub fn view(&self, teleport_name: &str) -> Teleport {
        Teleport {
            identity: self.identity(),
            identity_since: self.identity_since,
            link: self.link.clone(),
            agent_joined: self
                .agents
                .as_ref()
                .map(|agents| agents.contains_key(teleport_name)),
        }
    }
}

pub fn problem(error: &Error) -> Problem {
    let reason = match error.kind() {
        ErrorKind::Unreachable => Reason::TeleportUnreachable,
        ErrorKind::Denied => Reason::TeleportDenied,
        ErrorKind::ReissueDenied => Reason::ReissueNotAllowed,
        ErrorKind::AgentUnknown | ErrorKind::Rejected => Reason::TeleportError,
    };
    reason.because(error)
}

/// An open connection keeps the identity that it was made with, so each identity gets its own.
pub async fn maintain(
    operator: Arc<Operator>,
    mut identities: watch::Receiver<Latest>,
) -> Infallible {
    loop {
        let latest = identities.borrow_and_update().clone();
        let serve = async {
            let problem = match latest {
                Some(Ok(identity)) => {
                    if let Ok(remaining) = (identity.not_after() - Utc::now()).to_std() {
                        let _ =
                            tokio::time::timeout(remaining, stay_connected(&operator, &identity))
                                .await;
                    }
                    let expiry = identity.not_after();
                    Reason::IdentityExpired.because(format_args!("The operator's identity expired at {expiry}. Look at the tbot that renews it."))
                }
                Some(Err(problem)) => problem,
                None => return,
            };
            update(&operator, |state| {
                (state.identity, state.client, state.link) =
                    (Some(Err(problem.clone())), None, Link::Down(problem));
            });
        };
        tokio::select! {
            Ok(()) = identities.changed() => {}
            () = async { serve.await; std::future::pending().await } => {}
        }
    }
}

async fn stay_connected(operator: &Operator, identity: &Arc<Identity>) -> Infallible {
    let mut failures = 0u32;
    loop {
        let client = Client::new(
            &operator.options.teleport,
            identity.clone(),
            operator.metrics.teleport_observer(),
        );
        update(operator, |state| {
            if state.identity().ok().as_ref() != Some(identity) {
                (state.identity, state.identity_since) = (Some(Ok(identity.clone())), Utc::now());
                if !matches!(state.link, Link::Up(_)) {
                    state.link = Link::Connecting;
                }
            }
            state.client = client.clone().ok();
        });
        let connected = async { connect(operator, client?).await };
        match connected.await {
            // A stream that was cut is no outage, unless it cannot be opened again.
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
            Err(error) => update(operator, |state| {
                let problem = problem(&error);
                // The first cause stands, so that a changing message does not rewrite every status.
                if !matches!(&state.link, Link::Down(known) if known.reason == problem.reason) {
                    state.link = Link::Down(problem);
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

/// The watch replays nothing, so the list is taken after it has begun.
async fn connect(operator: &Operator, client: Client) -> Result<(Client, Watch), Error> {
    let (watch, endpoint) = tokio::try_join!(client.watch(), client.kube_endpoint())?;
    let mut agents = HashMap::<_, Vec<_>>::new();
    for agent in client
        .list_agents()
        .await?
        .into_iter()
        .filter(|agent| is_in_fleet(operator, agent))
    {
        agents.entry(agent.cluster).or_default().push(agent.host);
    }
    let joined: HashSet<_> = agents.keys().cloned().collect();
    let mut known = None;
    update(operator, |state| {
        known = state.agents.replace(agents);
        state.link = Link::Up(Arc::new(endpoint));
    });
    if let Some(known) = known {
        let known = known.into_keys().collect();
        joined
            .symmetric_difference(&known)
            .for_each(|name| agent_changed(operator, &mut operator.world(), name));
    }
    Ok((client, watch))
}

async fn listen(operator: &Operator, client: &Client, mut watch: Watch) -> Error {
    let sees_deletions = watch.covers_tokens();
    let hearing = async {
        loop {
            match watch.next().await {
                Ok(change) => hear(operator, change),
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
        }
    };
    tokio::select! {
        error = hearing => error,
        error = pinging => error,
        never = keep_auditing(operator, client, sees_deletions) => match never {},
    }
}

fn hear(operator: &Operator, change: Change) {
    let mut world = operator.world();
    let (agent, is_up) = match change {
        Change::AgentUp(agent) => (agent, true),
        Change::AgentDown(agent) => (agent, false),
        Change::TokenDeleted(token) => {
            if let Some(key) = world
                .cache
                .token_holder(&token)
                .filter(|_| operator.queue.is_open())
                .cloned()
            {
                world.record(&key).memory.judge(token, None);
                operator.wake(&world, vec![(key, Lane::Routine)]);
            }
            return;
        }
    };
    let Some(agents) = world
        .teleport
        .agents
        .as_mut()
        .filter(|_| is_in_fleet(operator, &agent))
    else {
        return;
    };
    let mut hosts = agents.remove(&agent.cluster).unwrap_or_default();
    let was_joined = !hosts.is_empty();
    hosts.retain(|host| *host != agent.host);
    hosts.extend(is_up.then_some(agent.host));
    let is_joined = !hosts.is_empty();
    agents.extend(is_joined.then(|| (agent.cluster.clone(), hosts)));
    if is_joined != was_joined {
        agent_changed(operator, &mut world, &agent.cluster);
    }
}

fn agent_changed(operator: &Operator, world: &mut World, teleport_name: &str) {
    let name = names::cluster_name(&operator.settings().layout, teleport_name).unwrap_or_default();
    let wakes: Vec<_> = world
        .cache
        .named(name)
        .map(|key| (key.clone(), Lane::Urgent))
        .collect();
    for (key, _) in &wakes {
        if let Some(record) = world.records.get_mut(key) {
            record.memory.agent_changed(Utc::now());
        }
    }
    operator.wake(world, wakes);
}

/// Tokens deleted while we did not listen, or did not lead, are found by one list for the fleet.
async fn keep_auditing(operator: &Operator, client: &Client, sees_deletions: bool) -> Infallible {
    let mut failures = 0u32;
    loop {
        let term_begins = operator.term_began.notified();
        let audited = if operator.queue.is_open() {
            audit(operator, client).await
        } else {
            Ok(())
        };
        let pause = match audited {
            Ok(()) => {
                failures = 0;
                if sees_deletions {
                    Duration::MAX
                } else {
                    operator.options.resync
                }
            }
            Err(error) => {
                failures = failures.saturating_add(1);
                tracing::warn!(%error, "cannot check the ledgers against Teleport's tokens");
                retry::backoff(failures, MAX_AUDIT_PAUSE, random::fraction())
            }
        };
        let _ = tokio::time::timeout(pause, term_begins).await;
    }
}

async fn audit(operator: &Operator, client: &Client) -> Result<(), Error> {
    let mut expected = HashMap::new();
    for (key, stored) in operator.world().cache.ledgers() {
        let entries = stored
            .ledger()
            .into_iter()
            .flat_map(|ledger| &ledger.tokens)
            .filter(|entry| entry.is_registered());
        expected.extend(entries.map(|entry| (entry.token.clone(), key.clone())));
    }
    if !expected.is_empty() {
        for (token, _) in client.list_tokens().await? {
            expected.remove(&token);
        }
    }
    let mut world = operator.world();
    for (token, key) in &expected {
        world.record(key).memory.doubted.push(token.clone());
    }
    operator.wake(&world, cache::routine(expected.into_values()));
    Ok(())
}

/// Applies a change, and if a plan could tell the difference, visits every Cluster.
fn update(operator: &Operator, change: impl FnOnce(&mut TeleportState)) {
    let mut world = operator.world();
    let (identity, link) = (world.teleport.identity.clone(), world.teleport.link.clone());
    change(&mut world.teleport);
    let state = &world.teleport;
    operator
        .metrics
        .watch_up(METRIC_KIND, Some(matches!(state.link, Link::Up(_))));
    match &state.link {
        unchanged if *unchanged == link && state.identity == identity => return,
        Link::Up(endpoint) => tracing::info!(server = endpoint.server, "connected to Teleport"),
        Link::Down(problem) => tracing::warn!(reason = %problem.reason, "{}", problem.message),
        Link::Connecting => {}
    }
    world
        .records
        .values_mut()
        .for_each(|record| record.memory.retry_teleport(Utc::now()));
    operator.turned(&world);
}

fn is_in_fleet(operator: &Operator, agent: &Agent) -> bool {
    names::cluster_name(&operator.settings().layout, &agent.cluster).is_some()
}
