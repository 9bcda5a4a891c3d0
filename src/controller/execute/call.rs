//! Runs slow calls in the background, outside the pass, so that they never occupy a worker.

use std::sync::Arc;

use chrono::Utc;
use futures::future::join_all;
use tokio::{sync::watch, task::AbortHandle};

use super::{eviction, failure, issue};
use crate::{
    api::{EvictionState, Key, Reason, Uid},
    controller::{
        operator::Operator,
        queue::{Lane, Need},
        watch::teleport::problem,
    },
    credential::{Registration, Token},
    plan::core::{Call, Failure, Feedback, Outcome, Revocations, TokenCall, Urgency},
    random,
    teleport::{self, Client},
};

/// A call that is under way. It goes on when this is dropped.
pub struct RunningCall {
    need: watch::Sender<Need>,
    task: AbortHandle,
}

#[expect(dead_code, reason = "the pass does not promote or abort calls yet")]
impl RunningCall {
    /// Moves the call ahead of all renewals, if it still waits for a join.
    pub fn promote(&self) {
        self.need.send_replace(Need::Urgent);
    }

    /// Ends the call with no feedback. One that waits for a join leaves the queue, and spends none.
    pub fn abort(&self) {
        self.task.abort();
    }
}

pub fn start(operator: &Arc<Operator>, key: Key, uid: Option<Uid>, call: Call) -> RunningCall {
    let (need, current_need) = watch::channel(first_need(&call));
    let operator = operator.clone();
    let task = operator.work.clone().spawn(async move {
        let outcome = Box::pin(run(&operator, &key, &call, current_need)).await;
        let lane = if outcome.issued.is_some() || !outcome.locked.is_empty() {
            Lane::Urgent
        } else {
            Lane::Routine
        };
        let mut state = operator.state();
        let record = state.record(&key);
        if matches!(call, Call::Issue(_)) && outcome.issued.is_none() {
            record.obtainable_since = None;
        }
        let step = &call.into();
        failure::log(&key, step, &outcome, &record.memory);
        // The Cluster may have been recreated during the call, and must not get the old result.
        let feedback = if record.memory.uid() == uid.as_ref() {
            Feedback::Finished(step, outcome, random::fraction())
        } else {
            Feedback::Discarded(step.task())
        };
        record.memory.apply(feedback, Utc::now());
        operator.wake(&state, vec![(key, lane)]);
    });
    RunningCall {
        need,
        task: task.abort_handle(),
    }
}

fn first_need(call: &Call) -> Need {
    match call {
        Call::Issue(request) if request.urgency == Urgency::Renewal => Need::Renewal,
        _ => Need::Urgent,
    }
}

/// `need` orders the call among those that wait for a join, and may change while it waits. The
/// future may be dropped at any point: each call can be repeated, and an unfinished kubeconfig's
/// key is dropped with it.
pub async fn run(
    operator: &Operator,
    key: &Key,
    call: &Call,
    need: watch::Receiver<Need>,
) -> Outcome {
    let mut outcome = Outcome::default();
    outcome.failure = attempt(operator, key, call, need, &mut outcome).await.err();
    outcome
}

/// Some token calls may succeed while others fail, so their answers go into `outcome`.
async fn attempt(
    operator: &Operator,
    key: &Key,
    call: &Call,
    need: watch::Receiver<Need>,
    outcome: &mut Outcome,
) -> Result<(), Failure> {
    let permits = &operator.permits;
    match call {
        Call::Tokens(calls) => {
            let _permit = permits.tokens.acquire().await;
            if !call.only_looks_up() {
                fence(operator)?;
            }
            let client = client(operator)?;
            let mut result = Ok(());
            for answer in join_all(calls.iter().map(|call| token_call(&client, call))).await {
                match answer {
                    Ok(answer) => outcome.registrations.push(answer),
                    Err(error) => result = Err(failed(error)),
                }
            }
            result
        }
        Call::Issue(request) => {
            outcome.issued = Some(issue::run(operator, key, request, need).await?);
            Ok(())
        }
        Call::Revoke(due) => revoke(operator, key, due, outcome).await,
        Call::Evict(cluster, due) => {
            for eviction in due {
                // Only an agent that has returned is locked.
                if eviction.state == EvictionState::Returned {
                    turn_to_lock(operator, key).await;
                }
            }
            let _permit = permits.revocations.acquire().await;
            fence(operator)?;
            let client = client(operator)?;
            eviction::run(operator, &client, cluster, due, &mut outcome.evicted)
                .await
                .map_err(failed)
        }
        Call::Probe(_, kubeconfig) => {
            let _permit = permits.probes.acquire().await;
            let settings = &operator.options.teleport;
            let probed = teleport::probe(kubeconfig, &settings.environment, settings.timeout).await;
            probed.map_err(|error| Failure::Other(Reason::ProbeFailed.because(error)))
        }
        Call::Tbot(change) => operator.tbot.submit(change.clone()).await,
    }
}

/// Tokens do not wait for the locks' turns. A permit is taken only after the turn, so that one
/// namespace's backlog of locks cannot hold all permits.
async fn revoke(
    operator: &Operator,
    key: &Key,
    due: &Revocations,
    outcome: &mut Outcome,
) -> Result<(), Failure> {
    let permits = &operator.permits.revocations;
    let message = format!("berth revoked this kubeconfig of Cluster {key}");
    let locking = async {
        for (instance, until) in &due.instances {
            turn_to_lock(operator, key).await;
            let _permit = permits.acquire().await;
            fence(operator)?;
            let client = client(operator)?;
            client
                .lock(instance, *until, &message)
                .await
                .map_err(failed)?;
            tracing::info!(cluster = %key, instance = &*instance.0, "locked a kubeconfig");
            operator.state().teleport.locks.made(instance);
            outcome.locked.push(instance.clone());
        }
        Ok(())
    };
    let deleting = async {
        for token in &due.tokens {
            let _permit = permits.acquire().await;
            fence(operator)?;
            client(operator)?
                .delete_token(token)
                .await
                .map_err(failed)?;
            outcome.registrations.push((token.clone(), None));
        }
        Ok(())
    };
    let (locked, deleted) = tokio::join!(locking, deleting);
    locked.and(deleted)
}

async fn turn_to_lock(operator: &Operator, key: &Key) {
    operator
        .locks
        .turn(&key.namespace, &mut Need::Urgent.fixed())
        .await;
}

/// Only the leader may change anything in Teleport.
pub(super) fn fence(operator: &Operator) -> Result<(), Failure> {
    if operator.may_work() {
        return Ok(());
    }
    let problem = Reason::InProgress.because("this process is not the leader");
    Err(Failure::Conflict(problem))
}

async fn token_call(
    client: &Client,
    call: &TokenCall,
) -> Result<(Token, Option<Registration>), teleport::Error> {
    Ok(match call {
        TokenCall::Create(token, registration) => {
            client.create_token(token, registration).await?;
            (token.clone(), Some(registration.clone()))
        }
        TokenCall::LookUp(token) => (token.clone(), client.get_token(token).await?),
        TokenCall::Revoke(token) => {
            client.delete_token(token).await?;
            (token.clone(), None)
        }
    })
}

pub(super) fn client(operator: &Operator) -> Result<Client, Failure> {
    operator.state().teleport.client().map_err(Failure::Other)
}

pub(super) fn failed(error: teleport::Error) -> Failure {
    Failure::Other(problem(&error))
}
