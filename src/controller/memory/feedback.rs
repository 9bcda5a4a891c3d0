//! What the memory learns from reads, from steps that have ended, and from Teleport's watch.

use std::sync::Arc;

use super::Memory;
use crate::{
    api::{EvictionState, Key, Problem, Reason, Role, Uid},
    controller::pass::{Request, Step},
    credential::{BotInstance, Jwks, Kubeconfig, Registration, Token},
    model::{Cluster, Stored, Time, UserValues},
    plan::{
        Call, Confirmation, Issued, LastProbe, LockState, SmallMap, Task, TbotChange, TokenCall,
        Versioned, flaw,
        reverts::{self, RepeatedEdit},
        shard::Namesakes,
    },
};

pub enum Feedback<'a> {
    PassBegan,
    /// The last field is jitter: a number from 0 to 1 that spreads the retries of a step that failed.
    Finished(&'a Step, Outcome, f64),
    /// A call was dropped, or was made for an earlier Cluster of this name.
    Discarded(Task),
    /// With the Cluster itself if the watch leaves it out.
    Confirmed(Confirmation, Option<Arc<Cluster>>),
    Namesakes(Namesakes),
    /// The API server agrees with the cache about the grant with this UID.
    GrantConfirmed(Uid),
    /// A read found an object that the cache cannot hold because it lacks our labels, or none.
    ReadUncached(Role, Option<Arc<Stored>>),
    /// The cache now holds the object.
    Cached(Role),
    UserValues(Versioned<Arc<UserValues>>),
    SigningKey(Versioned<Jwks>),
    TokenDeleted(Token),
    /// Teleport's list of tokens lacked this one.
    TokenUnlisted(Token),
    /// Teleport's list has these tokens for the cluster, and its ledgers do not.
    TokensUnrecorded(Vec<(Token, Registration)>),
    /// An agent under the cluster's name has come or gone.
    AgentChanged,
    /// No agent is left under the cluster's name.
    AgentLeft,
    /// The connection to Teleport or the operator's identity has changed.
    TeleportChanged,
}

/// How a step has ended. A call can achieve some things and still fail.
#[derive(Debug, Default)]
pub struct Outcome {
    /// What Teleport has under each token. `None` means that it has no such token.
    pub registrations: Vec<(Token, Option<Registration>)>,
    pub issued: Option<Issued>,
    pub locked: Vec<BotInstance>,
    /// What became of each host.
    pub evicted: Vec<(Arc<str>, EvictionState)>,
    pub failure: Option<Failure>,
}

#[derive(Clone, Debug)]
pub enum Failure {
    /// Someone else wrote first.
    Conflict(Problem),
    /// The API server did not answer in time.
    Timeout(Problem),
    Other(Problem),
}

impl From<Result<(), Failure>> for Outcome {
    fn from(result: Result<(), Failure>) -> Self {
        Self {
            failure: result.err(),
            ..Self::default()
        }
    }
}

impl Memory {
    pub fn apply(&mut self, feedback: Feedback, now: Time) {
        let gathered = &mut self.remembered.gathered;
        match feedback {
            Feedback::PassBegan => gathered.confirmation = None,
            Feedback::Finished(step, outcome, jitter) => self.finished(step, outcome, now, jitter),
            Feedback::Discarded(task) => self.retries.discard(task),
            Feedback::Confirmed(confirmation, unwatched) => {
                gathered.confirmation = Some(confirmation);
                gathered.other_shards.cluster = unwatched;
            }
            Feedback::Namesakes(found) => {
                gathered.other_shards.namesakes = Some(Box::new(found));
                self.retries.count_read(Task::Namesakes, now);
            }
            Feedback::GrantConfirmed(uid) => gathered.missing_grants.insert(uid, now),
            Feedback::ReadUncached(role, object) => {
                gathered.uncached.insert(role, object);
                self.retries.count_read(Task::Read(role), now);
            }
            Feedback::Cached(role) => {
                gathered.uncached.remove(&role);
                self.retries.count_read(Task::Read(role), now);
            }
            Feedback::UserValues(values) => gathered.user_values = Some(values),
            Feedback::SigningKey(key) => gathered.signing_key = Some(Box::new(key)),
            // A secret token is never made twice, so the news of its deletion is final.
            Feedback::TokenDeleted(token) if token.is_secret() => self.register(token, None),
            // berth renews a token that is no secret by deleting it and creating it again under the
            // same name. It may therefore exist again by now, so Teleport is asked first.
            Feedback::TokenDeleted(token) | Feedback::TokenUnlisted(token) => {
                let unlisted = &mut self.remembered.results.unlisted_tokens;
                if !unlisted.contains(&token) {
                    unlisted.push(token);
                }
            }
            Feedback::TokensUnrecorded(found) => self.remembered.results.unrecorded_tokens = found,
            Feedback::AgentChanged => {
                self.remembered.results.probes = SmallMap::default();
                self.retries.wait_for_tbot_afresh();
                self.retries.retry_teleport(now);
            }
            Feedback::AgentLeft => self.remembered.results.agent_left_at = Some(now),
            Feedback::TeleportChanged => self.retries.retry_teleport(now),
        }
    }

    /// What a call asks for may be so from now on, even if no answer comes.
    pub fn started(&mut self, step: &Step, now: Time) {
        let Step::Call(call) = step else {
            return;
        };
        self.retries.start(call.task(), now);
        let results = &mut self.remembered.results;
        match call {
            Call::Tokens(calls) => {
                for call in calls {
                    if let TokenCall::Create(token, _) = call
                        && !token.is_secret()
                    {
                        results.registrations.remove(token);
                    }
                }
            }
            Call::Revoke(due) => {
                for (instance, _) in &due.instances {
                    results.locks.insert(instance.clone(), LockState::Requested);
                }
            }
            _ => {}
        }
    }

    pub(super) fn record_probe(
        &mut self,
        role: Role,
        kubeconfig: &Kubeconfig,
        worked_at: Option<Time>,
    ) {
        let probe = LastProbe {
            checksum: kubeconfig.checksum().into(),
            worked_at,
        };
        self.remembered.results.probes.insert(role, probe);
    }

    fn finished(&mut self, step: &Step, outcome: Outcome, now: Time, jitter: f64) {
        let mut failure = outcome.failure;
        for (token, registration) in outcome.registrations {
            self.register(token, registration);
        }
        let results = &mut self.remembered.results;
        for instance in outcome.locked {
            results.locks.insert(instance, LockState::Made);
        }
        for (host, state) in outcome.evicted {
            results.evicted.insert(host, state);
        }
        if let (Step::Call(Call::Issue(request)), Some(issued)) = (step, outcome.issued) {
            match flaw(&issued.credential.kubeconfig, &request.cluster, now) {
                None => results.issued.insert(request.role, issued),
                Some(flaw) => {
                    let message = format!(
                        "Teleport issued a kubeconfig that is of no use: {flaw}. Check the clocks."
                    );
                    failure = Some(Failure::Other(Reason::TeleportError.because(message)));
                }
            }
        }
        if let Step::Call(Call::Probe(role, kubeconfig)) = step {
            self.record_probe(*role, kubeconfig, failure.is_none().then_some(now));
        }

        match failure {
            Some(failure) => self.retries.fail(step.task(), failure, now, jitter),
            None => self.succeeded(step, now),
        }
    }

    fn succeeded(&mut self, step: &Step, now: Time) {
        self.retries.succeed(step, now);
        match step {
            Step::Request(Request::Delete(role, stored)) => self.deleted(*role, &stored.at, now),
            Step::Request(Request::EditReferences(edit)) => {
                self.edited(step.task(), reverts::fingerprint(edit))
            }
            Step::Call(Call::Tbot(TbotChange::Refer(config))) => {
                self.edited(step.task(), reverts::tbot_fingerprint(config));
            }
            Step::Call(Call::Tbot(TbotChange::Unrefer(_))) => {
                self.remembered.results.edits.remove(&step.task())
            }
            _ => {}
        }
    }

    fn deleted(&mut self, role: Role, at: &Key, now: Time) {
        let last_good = &mut self.remembered.last_good.objects;
        last_good.retain(|held, last| (*held, &last.at) != (role, at));
        self.remembered.gathered.uncached.insert(role, None);
        self.retries.deleted(role, now);
    }

    fn edited(&mut self, task: Task, fingerprint: String) {
        let edits = &mut self.remembered.results.edits;
        let same = edits
            .get(&task)
            .filter(|last| last.fingerprint == fingerprint);
        let rounds = same.map_or(1, |last| last.rounds.saturating_add(1));
        edits.insert(
            task,
            RepeatedEdit {
                fingerprint,
                rounds,
            },
        );
    }

    /// For a secret token "no such token" is final: a slower reply that says otherwise is out of date.
    fn register(&mut self, token: Token, registration: Option<Registration>) {
        let results = &mut self.remembered.results;
        results
            .unlisted_tokens
            .retain(|unlisted| *unlisted != token);
        if !token.is_secret() || !results.is_deleted(&token) {
            results.registrations.insert(token, registration);
        }
    }
}
