//! What the process knows about a Cluster that no object records.
//!
//! A restart empties it. That must only ever cost repeated work, so nothing that safety depends on
//! is kept here alone.

use std::{sync::Arc, time::Duration};

use super::{
    credential::{Credential, Issued, checksum, flaw},
    feedback::{Failure, Feedback, Outcome, Retained},
    observed::Observed,
    rounds::Rounds,
    schedule,
    small_map::SmallMap,
    stages::StageTimes,
    step::{Call, Request, Step, Task, TbotChange, TokenCall},
    throttle::Throttle,
};
use crate::{
    api::{CertificateState, EvictionState, Problem, Reason, Role, Status, Uid, Waiting, retry},
    credential::{BotInstance, Jwks, Kubeconfig, Registration, Token},
    model::{Cluster, Content, Stored, Time, UserValues},
};

const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// Conflicts are routine, so this many in a row are retried at once and not reported.
const QUIET_CONFLICTS: u32 = 3;
/// tbot restarts well within this time after its configuration has changed.
const TBOT_RESTART_TIME: Duration = Duration::from_secs(300);

/// Changed only by [`Memory::apply`].
#[derive(Clone, Debug, Default)]
pub struct Memory {
    uid: Option<Uid>,
    is_confirmed: bool,
    peers_cluster: Option<Arc<Cluster>>,
    namesakes: Option<Box<PeersNamesakes>>,
    backoffs: SmallMap<Task, Backoff>,
    /// Background calls that have not answered yet, with their start times.
    pending_calls: SmallMap<Task, Time>,
    registrations: SmallMap<Token, Option<Registration>>,
    unlisted_tokens: Vec<Token>,
    uncached: SmallMap<Role, UncachedRead>,
    last_intact: SmallMap<Role, Arc<Stored>>,
    issued: SmallMap<Role, Issued>,
    /// Locks that Teleport has, until a ledger records them.
    locked: Vec<BotInstance>,
    confirmed_grants: SmallMap<Uid, Time>,
    published: SmallMap<Role, Credential>,
    probes: SmallMap<Role, LastProbe>,
    user_values: Option<(u64, Result<Arc<UserValues>, Problem>)>,
    signing_key: Option<Box<(u64, Result<Jwks, Problem>)>>,
    /// What became of each host, until a ledger records it.
    evicted: SmallMap<Arc<str>, EvictionState>,
    throttle: Throttle,
    rounds: SmallMap<Task, Rounds>,
    pruned: Option<Box<Status>>,
    stages: StageTimes,
    tbot_wait: Option<TbotWait>,
    is_namespace_terminating: bool,
    tbot_may_write_until: Option<Time>,
}

#[derive(Clone, Debug)]
pub struct Backoff {
    failures: u32,
    /// `None` if only a change that a watch reports can help.
    pub retry_at: Option<Time>,
    /// `None` while it is not worth reporting.
    pub problem: Option<Problem>,
}

/// The last read of an object that the cache does not hold.
#[derive(Clone, Debug)]
pub struct UncachedRead {
    pub object: Option<Arc<Stored>>,
    pub at: Time,
    pub count: u32,
}

/// The last read of what other shards have under the Cluster's name. Dropped once it has a ledger.
#[derive(Clone, Debug)]
pub struct PeersNamesakes {
    pub ledgers: Vec<Arc<Stored>>,
    pub clusters: Vec<Arc<Cluster>>,
    pub at: Time,
    pub count: u32,
}

#[derive(Clone, Debug)]
pub struct LastProbe {
    /// The checksum of the kubeconfig that was probed.
    pub checksum: String,
    /// `None` if it failed.
    pub worked_at: Option<Time>,
}

/// When tbot was asked for this output, and how often it was restarted since.
#[derive(Clone, Copy, Debug)]
pub struct TbotWait {
    pub since: Time,
    pub restarts: u32,
}

impl Memory {
    /// The Cluster that this is about. It stays set after the Cluster has gone.
    pub fn uid(&self) -> Option<&Uid> {
        self.uid.as_ref()
    }

    /// Whether the API server confirmed, in this pass, what the cache says of the Cluster.
    pub fn is_confirmed(&self) -> bool {
        self.is_confirmed
    }

    /// The Cluster as it was last read, if it is another shard's.
    pub fn peers_cluster(&self) -> Option<&Arc<Cluster>> {
        self.peers_cluster.as_ref()
    }

    pub fn namesakes(&self) -> Option<&PeersNamesakes> {
        self.namesakes.as_deref()
    }

    pub fn backoff(&self, task: Task) -> Option<&Backoff> {
        self.backoffs.get(&task)
    }

    /// Why the task last failed, if it has not succeeded since.
    pub fn problem(&self, task: Task) -> Option<&Problem> {
        self.backoff(task)?.problem.as_ref()
    }

    pub fn is_running(&self, task: Task) -> bool {
        self.pending_calls.has(&task)
    }

    /// The start time of the newest pending call that is not a retry.
    pub fn latest_first_try(&self) -> Option<Time> {
        let first_tries = (self.pending_calls.iter()).filter(|(task, _)| !self.backoffs.has(task));
        first_tries.map(|(_, started)| *started).max()
    }

    /// Teleport's answer about a token, until a ledger records it. `Some(None)`: no such token.
    pub fn registration(&self, token: &Token) -> Option<&Option<Registration>> {
        self.registrations.get(token)
    }

    pub fn is_revoked(&self, token: &Token) -> bool {
        self.registration(token) == Some(&None)
    }

    pub fn is_locked(&self, instance: &BotInstance) -> bool {
        self.locked.contains(instance)
    }

    /// When the API server was asked about a grant that the cache lacked.
    pub fn grant_confirmed_at(&self, uid: &Uid) -> Option<Time> {
        self.confirmed_grants.get(uid).copied()
    }

    pub fn is_unlisted(&self, token: &Token) -> bool {
        self.unlisted_tokens.contains(token)
    }

    pub fn uncached(&self, role: Role) -> Option<&UncachedRead> {
        self.uncached.get(&role)
    }

    /// The last undamaged revision of our object, to restore it from.
    pub fn last_intact(&self, role: Role) -> Option<&Arc<Stored>> {
        self.last_intact.get(&role)
    }

    /// Whether this very object was ours while its Cluster lived, whatever its labels say now.
    pub fn knows(&self, role: Role, stored: &Stored) -> bool {
        (self.last_intact(role)).is_some_and(|last| last.revision.uid == stored.revision.uid)
    }

    /// A kubeconfig that was issued, and is not yet written to this Secret.
    pub fn issued(&self, role: Role) -> Option<&Issued> {
        self.issued.get(&role)
    }

    /// The last good kubeconfig of this Secret, to put back if the Secret is damaged.
    pub fn published(&self, role: Role) -> Option<&Credential> {
        self.published.get(&role)
    }

    pub fn last_probe(&self, role: Role) -> Option<&LastProbe> {
        self.probes.get(&role)
    }

    /// `None` if this resourceVersion of them has not been read.
    pub fn user_values(&self, version: u64) -> Option<&Result<Arc<UserValues>, Problem>> {
        let (read, values) = self.user_values.as_ref()?;
        (*read == version).then_some(values)
    }

    /// `None` if this resourceVersion of its Secret has not been read.
    pub fn signing_key(&self, version: u64) -> Option<&Result<Jwks, Problem>> {
        let (read, key) = self.signing_key.as_deref()?;
        (*read == version).then_some(key)
    }

    pub fn evicted(&self, host: &Arc<str>) -> Option<EvictionState> {
        self.evicted.get(host).copied()
    }

    pub fn throttle(&self) -> &Throttle {
        &self.throttle
    }

    pub fn rounds(&self, task: Task) -> Option<&Rounds> {
        self.rounds.get(&task)
    }

    /// The newer fields of the status that we last wrote, while an older CRD prunes them.
    pub fn pruned(&self) -> Option<&Status> {
        self.pruned.as_deref()
    }

    pub fn stages(&self) -> &StageTimes {
        &self.stages
    }

    pub fn tbot_wait(&self) -> Option<TbotWait> {
        self.tbot_wait
    }

    pub fn is_namespace_terminating(&self) -> bool {
        self.is_namespace_terminating
    }

    /// Until this time tbot may recreate the staging Secret that we deleted.
    pub fn tbot_may_write_until(&self) -> Option<Time> {
        self.tbot_may_write_until
    }

    /// Whether this memory can be dropped, once the Cluster has nothing left to plan.
    pub fn is_idle(&self) -> bool {
        self.pending_calls.is_empty()
            && self.backoffs.is_empty()
            && self.tbot_may_write_until.is_none()
    }

    pub fn apply(&mut self, feedback: Feedback, now: Time) {
        match feedback {
            Feedback::Cluster(uid) if self.uid() == Some(uid) => {}
            Feedback::Cluster(uid) => self.start_afresh(uid),
            Feedback::Planned(seen, retained) => self.retain(seen, retained, now),
            Feedback::Started(Step::Call(call)) => self.start(call, now),
            Feedback::Started(Step::Request(_)) => {}
            Feedback::Finished(step, outcome, jitter) => self.finish(step, outcome, now, jitter),
            Feedback::Discarded(task) => self.pending_calls.remove(&task),
            Feedback::PassBegan => self.is_confirmed = false,
            Feedback::Confirmed(peers) => (self.is_confirmed, self.peers_cluster) = (true, peers),
            Feedback::Namesakes(ledgers, clusters) => {
                let count = self
                    .namesakes()
                    .map_or(1, |last| last.count.saturating_add(1));
                self.namesakes = Some(Box::new(PeersNamesakes {
                    ledgers,
                    clusters,
                    at: now,
                    count,
                }));
            }
            Feedback::GrantConfirmed(uid) => self.confirmed_grants.insert(uid, now),
            Feedback::PlaceholderWritten => self.stages.reach_placeholder(now),
            Feedback::ReadUncached(role, object) => {
                let before = self.uncached(role).map_or(0, |last| last.count);
                self.record_read(role, object, before.saturating_add(1), now);
            }
            Feedback::Cached(role) => self.uncached.remove(&role),
            Feedback::Deleted(role, at) => {
                self.last_intact
                    .retain(|held, last| (*held, &last.at) != (role, at));
                if role == Role::TbotOutput {
                    self.tbot_may_write_until = Some(schedule::after(now, TBOT_RESTART_TIME));
                }
                self.record_read(role, None, 1, now);
            }
            Feedback::UserValues(version, values) => self.user_values = Some((version, values)),
            Feedback::SigningKey(version, key) => self.signing_key = Some(Box::new((version, key))),
            Feedback::TokenDeleted(token) if token.is_secret() => self.register(token, None),
            // The other kind may have been made again since, so it is looked up too.
            Feedback::TokenDeleted(token) | Feedback::TokenUnlisted(token) => {
                if !self.is_unlisted(&token) {
                    self.unlisted_tokens.push(token);
                }
            }
            Feedback::AgentChanged => {
                (self.probes, self.tbot_wait) = (SmallMap::default(), None);
                self.retry_teleport(now);
            }
            Feedback::TeleportChanged => self.retry_teleport(now),
        }
    }

    /// A new UID is a new cluster. Only pending calls and the objects to take over are kept.
    fn start_afresh(&mut self, uid: &Uid) {
        let Self {
            pending_calls,
            mut last_intact,
            ..
        } = std::mem::take(self);
        last_intact.remove(&Role::Ledger);
        (self.uid, self.pending_calls, self.last_intact) =
            (Some(uid.clone()), pending_calls, last_intact);
    }

    fn retain(&mut self, seen: &Observed, retained: &Retained, now: Time) {
        self.backoffs
            .retain(|task, _| retained.wanted.contains(task));
        self.throttle.observe(&retained.writes, now);
        let stored = seen.recorded_status();
        (self.pruned).take_if(|it| {
            stored.health.is_some() && stored.revocation.is_some() >= it.revocation.is_some()
        });
        let wait = self.tbot_wait.unwrap_or(TbotWait {
            since: now,
            restarts: 0,
        });
        self.tbot_wait = retained.awaits_tbot.then_some(wait);
        self.tbot_may_write_until.take_if(|until| *until <= now);
        for (role, stored) in &retained.intact {
            self.last_intact.insert(*role, stored.clone());
        }
        self.uncached.retain(|role, read| {
            // Of someone else's object we keep which keys it has, never what they hold.
            if let Some(stored) = read
                .object
                .as_mut()
                .filter(|_| retained.foreign.contains(role))
            {
                let stored = Arc::make_mut(stored);
                stored.fields = std::mem::take(&mut stored.fields).blanked();
                (stored.content, stored.is_all_ours) = (Content::Plain, false);
            }
            !seen.objects.contains_key(role)
        });
        self.namesakes
            .take_if(|_| seen.objects.contains_key(&Role::Ledger));
        // If the Cluster comes back, its objects may have changed in the other shard's hands.
        if self.peers_cluster.is_some() && seen.subject.served().is_none() {
            (self.uncached, self.last_intact, self.published) = Default::default();
        }
        self.forget_tokens(seen);
        self.forget_grants(seen);
        let evictions = || {
            seen.other_ledgers
                .iter()
                .filter_map(|it| it.ledger())
                .flat_map(|it| &it.evictions)
        };
        self.evicted
            .retain(|host, _| evictions().any(|it| it.host == *host && it.is_due()));
        for (role, credential, reachable) in &retained.published {
            let kubeconfig = &credential.kubeconfig;
            self.issued
                .retain(|held, it| (held, &it.credential.kubeconfig) != (role, kubeconfig));
            self.published.insert(*role, credential.clone());
            // After a restart, trust the stored `Reachable`, but for this kubeconfig only.
            if !self.probes.has(role) && reachable.is_done() {
                self.record_probe(*role, kubeconfig, Some(now));
            }
        }
        if let Some(stages) = &retained.stages {
            self.stages.clone_from(stages);
        }
    }

    fn start(&mut self, call: &Call, now: Time) {
        self.pending_calls.insert(call.task(), now);
        // A token that is made again may exist from now on, even if no answer comes.
        if let Call::Tokens(calls) = call {
            let is_made = |token: &Token| {
                calls
                    .iter()
                    .any(|it| matches!(it, TokenCall::Create(made, _) if made == token))
            };
            self.registrations
                .retain(|token, _| token.is_secret() || !is_made(token));
        }
    }

    fn finish(&mut self, step: &Step, outcome: Outcome, now: Time, jitter: f64) {
        let (task, mut failure) = (step.task(), outcome.failure);
        self.pending_calls.remove(&task);
        for (token, registration) in outcome.registrations {
            self.register(token, registration);
        }
        self.locked.extend(outcome.locked);
        for (host, state) in outcome.evicted {
            self.evicted.insert(host, state);
        }
        match (step, outcome.issued) {
            (Step::Call(Call::Issue(request)), Some(issued)) => {
                match flaw(&issued.credential.kubeconfig, &request.cluster, now) {
                    Some(flaw) => failure = Some(Failure::Other(Reason::TeleportError.because(format_args!(
                        "Teleport issued a kubeconfig that is of no use: {flaw}. Check the clocks."
                    )))),
                    None => self.issued.insert(request.role, issued),
                }
            }
            (Step::Call(Call::Probe(role, kubeconfig)), _) => {
                self.record_probe(*role, kubeconfig, failure.is_none().then_some(now));
            }
            _ if failure.is_some() => {}
            (Step::Call(Call::Tbot(TbotChange::Restart)), _) => {
                if let Some(wait) = &mut self.tbot_wait {
                    (wait.since, wait.restarts) = (now, wait.restarts + 1);
                }
            }
            (Step::Request(Request::SetStatus(_, status)), _) => {
                self.pruned = Some(Box::new(Status {
                    health: status.health.clone(),
                    revocation: status.revocation.clone(),
                    observed_revoke: status.observed_revoke.clone(),
                    ..Status::default()
                }));
            }
            _ => {}
        }
        if let Some(failure) = failure {
            return self.back_off(task, failure, now, jitter);
        }
        self.backoffs.remove(&task);
        self.throttle.count(step, now);
        if let Some(rounds) = Rounds::after(step, self.rounds(task)) {
            self.rounds.insert(task, rounds);
        }
    }

    fn back_off(&mut self, task: Task, failure: Failure, now: Time, jitter: f64) {
        let failures = self
            .backoff(task)
            .map_or(1, |it| it.failures.saturating_add(1));
        let (retry_at, problem) = match failure {
            Failure::Conflict(_) if failures <= QUIET_CONFLICTS => (Some(now), None),
            Failure::Conflict(mut problem) | Failure::Other(mut problem) => {
                // The Cluster goes only with its own namespace. Others may come back, so retry.
                let is_elsewhere = matches!(task, Task::Object(role) if !role.is_beside_cluster());
                if problem.reason == Reason::NamespaceTerminating && is_elsewhere {
                    problem.reason = Reason::KubernetesError;
                }
                self.is_namespace_terminating |= problem.reason == Reason::NamespaceTerminating;
                let delay = match problem.reason.waiting() {
                    Waiting::Error => Some(retry::backoff(failures, MAX_BACKOFF, jitter)),
                    Waiting::Unwatchable => Some(retry::look_again(failures)),
                    Waiting::Watched | Waiting::Permanent => None,
                };
                (
                    delay.map(|delay| schedule::after(now, delay)),
                    Some(problem),
                )
            }
        };
        self.backoffs.insert(
            task,
            Backoff {
                failures,
                retry_at,
                problem,
            },
        );
    }

    /// Teleport's state has changed, so calls that failed there are retried at once.
    fn retry_teleport(&mut self, now: Time) {
        self.backoffs.retain(|task, backoff| {
            if matches!(
                task,
                Task::Tokens | Task::Revoke | Task::Evict | Task::Issue(_) | Task::Probe(_)
            ) {
                (backoff.failures, backoff.retry_at) = (0, Some(now));
            }
            true
        });
    }

    fn record_probe(&mut self, role: Role, kubeconfig: &Kubeconfig, worked_at: Option<Time>) {
        let probe = LastProbe {
            checksum: checksum(kubeconfig),
            worked_at,
        };
        self.probes.insert(role, probe);
    }

    fn record_read(&mut self, role: Role, object: Option<Arc<Stored>>, count: u32, at: Time) {
        (self.uncached).insert(role, UncachedRead { object, at, count });
    }

    /// For a secret token "no such token" is final: a slower reply that says otherwise is out of date.
    fn register(&mut self, token: Token, registration: Option<Registration>) {
        self.unlisted_tokens.retain(|unlisted| *unlisted != token);
        if !token.is_secret() || !self.is_revoked(&token) {
            self.registrations.insert(token, registration);
        }
    }

    /// Drops what was kept for grants that have gone, and for locks that a ledger now shows.
    fn forget_grants(&mut self, seen: &Observed) {
        let exists =
            |role: &Role| !matches!(role, Role::Grant(_)) || seen.grants.of_role(*role).is_some();
        self.uncached.retain(|role, _| exists(role));
        self.last_intact.retain(|role, _| exists(role));
        self.issued.retain(|role, _| exists(role));
        self.published.retain(|role, _| exists(role));
        let unlocked = || {
            let ledgers = (seen.objects.get(&Role::Ledger).into_iter()).chain(&seen.other_ledgers);
            (ledgers.flat_map(|it| it.certificates()))
                .filter(|it| it.state != CertificateState::Locked)
        };
        self.locked
            .retain(|instance| unlocked().any(|it| it.instance.as_ref() == Some(instance)));
        self.confirmed_grants.retain(|uid, _| {
            unlocked()
                .any(|it| it.grant.as_ref().and_then(|holder| holder.uid.as_ref()) == Some(uid))
        });
    }

    /// Drops Teleport's answers once the ledgers show them.
    fn forget_tokens(&mut self, seen: &Observed) {
        let Some(own) = self.last_intact.get(&Role::Ledger) else {
            return;
        };
        let entry = |token: &Token| {
            let ledgers = (seen.other_ledgers.iter().chain([own])).filter_map(|it| it.ledger());
            let mut entries = ledgers.flat_map(|it| it.all_tokens().chain(&it.revoked_tokens));
            entries.find(|entry| entry.token == *token)
        };
        self.registrations.retain(|token, registration| {
            entry(token).is_some_and(|entry| registration.is_none() || !entry.is_registered())
        });
        self.unlisted_tokens.retain(|token| entry(token).is_some());
    }
}
