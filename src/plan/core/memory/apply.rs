//! What each piece of feedback adds to the memory, backoff included.

use std::{sync::Arc, time::Duration};

use super::{Backoff, LastProbe, Memory, PeersNamesakes, UncachedRead};
use crate::{
    api::{Reason, Role, Uid, Waiting, retry},
    credential::{Kubeconfig, Registration, Token},
    model::{Stored, Time},
    plan::core::{
        credential::{checksum, flaw},
        feedback::{Failure, Feedback, Outcome},
        rounds::Rounds,
        schedule,
        small_map::SmallMap,
        step::{Call, Step, Task, TbotChange, TokenCall},
    },
};

const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// Conflicts are routine, so this many in a row are retried at once and not reported.
const QUIET_CONFLICTS: u32 = 3;
/// tbot restarts well within this time after its configuration has changed.
const TBOT_RESTART_TIME: Duration = Duration::from_secs(300);

impl Memory {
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
            Feedback::Confirmed(answer) => (self.is_confirmed, self.confirmation) = (true, answer),
            Feedback::Namesakes(found) => {
                let count = self
                    .namesakes()
                    .map_or(1, |last| last.count.saturating_add(1));
                self.namesakes = Some(Box::new(PeersNamesakes {
                    found,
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

    pub(super) fn record_probe(
        &mut self,
        role: Role,
        kubeconfig: &Kubeconfig,
        worked_at: Option<Time>,
    ) {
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
}
