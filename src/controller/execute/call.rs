//! Runs slow calls in the background, outside the pass, so that they never occupy a worker.
//!
//! A whole fleet's calls may wait for their turns at once, and a future is as large as its largest
//! step. So each step that talks to Teleport is boxed, and takes its memory only once it begins.

use std::sync::Arc;

use chrono::Utc;
use futures::future::join_all;
use tokio::{sync::watch, task::AbortHandle};

use tracing::Instrument;

use super::{eviction, failure, issue, journal, request::grant_span, revoke};
use crate::{
    api::{EvictionState, Key, Reason, Uid},
    controller::{
        memory::{Failure, Feedback, Outcome},
        operator::Operator,
        pass,
        queue::{Lane, Need},
        state::Record,
        watch::teleport::problem,
    },
    credential::{Registration, Token},
    plan::{Call, Observed, TokenCall, Urgency},
    random,
    teleport::{self, Client},
};

/// A call that is under way. It goes on when this is dropped.
pub struct RunningCall {
    need: watch::Sender<Need>,
    task: AbortHandle,
    /// The Cluster that it was made for.
    uid: Option<Uid>,
}

pub fn start(operator: &Arc<Operator>, seen: &Observed, record: &mut Record, call: Call) {
    let task = call.task();
    let (need, current_need) = watch::channel(need_of(&call));
    let running = run_and_report(operator.clone(), seen.key.clone(), call, current_need);
    let spawned = operator
        .work
        .spawn(running.instrument(grant_span(seen, task)));
    let uid = record.memory.uid().cloned();
    record.calls.insert(
        task,
        RunningCall {
            need,
            task: spawned.abort_handle(),
            uid,
        },
    );
}

/// Gives each call that waits the need that it has now, and drops those that nobody wants any more.
/// One that is dropped while it waits for a join spends none.
pub fn follow_plan(record: &mut Record, wanted: &[Call]) {
    let memory = &mut record.memory;
    record.calls.retain(|task, running| {
        let still_wanted = wanted.iter().find(|call| call.task() == *task);
        match still_wanted {
            Some(call) if running.uid.as_ref() == memory.uid() => {
                let need = need_of(call);
                running
                    .need
                    .send_if_modified(|current| std::mem::replace(current, need) != need);
                true
            }
            _ if pass::may_be_dropped(*task) => {
                running.task.abort();
                memory.apply(Feedback::Discarded(*task), Utc::now());
                false
            }
            _ => true,
        }
    });
}

async fn run_and_report(
    operator: Arc<Operator>,
    key: Key,
    call: Call,
    need: watch::Receiver<Need>,
) {
    let outcome = Box::pin(run(&operator, &key, &call, need)).await;
    let is_awaited = outcome.issued.is_some() || !outcome.locked.is_empty();
    let lane = if is_awaited {
        Lane::Urgent
    } else {
        Lane::Routine
    };
    let task = call.task();
    let is_issue = matches!(call, Call::Issue(_));
    let step = &call.into();
    journal::record(&key, step, &outcome);

    let mut state = operator.state();
    let record = state.record(&key);
    // The call may have been dropped just as it ended, and another may have its place by now.
    let Some(running) = record
        .calls
        .get(&task)
        .filter(|running| running.task.id() == tokio::task::id())
    else {
        return;
    };
    let is_for_this_cluster = running.uid.as_ref() == record.memory.uid();
    record.calls.remove(&task);
    if is_issue && outcome.issued.is_none() {
        record.obtainable_since = None;
    }
    failure::log(&key, step, &outcome, &record.memory);
    let feedback = if is_for_this_cluster {
        Feedback::Finished(step, outcome, random::fraction())
    } else {
        Feedback::Discarded(task)
    };
    record.memory.apply(feedback, Utc::now());
    operator.wake(&state, vec![(key, lane)]);
}

fn need_of(call: &Call) -> Need {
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
    let limits = &operator.limits;
    match call {
        Call::Tokens(calls) => {
            let _permit = limits.tokens.acquire(&key.namespace).await;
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
        Call::Revoke(due) => revoke::run(operator, key, due, outcome).await,
        Call::Evict(cluster, due) => {
            for eviction in due {
                // Only an agent that has returned is locked.
                if eviction.state == EvictionState::Returned {
                    revoke::turn_to_lock(operator, key).await;
                }
            }
            let _permit = limits.revocations.acquire(&key.namespace).await;
            fence(operator)?;
            let client = client(operator)?;
            let evicting = eviction::run(operator, &client, cluster, due, &mut outcome.evicted);
            Box::pin(evicting).await.map_err(failed)
        }
        Call::Probe(_, kubeconfig) => {
            let _permit = limits.probes.acquire(&key.namespace).await;
            let settings = &operator.options.teleport;
            let probing = teleport::probe(kubeconfig, &settings.environment, settings.timeout);
            Box::pin(probing)
                .await
                .map_err(|error| Failure::Other(Reason::ProbeFailed.because(error)))
        }
        Call::Tbot(change) => operator.tbot.submit(change.clone()).await,
    }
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
    })
}

pub(super) fn client(operator: &Operator) -> Result<Client, Failure> {
    operator.state().teleport.client().map_err(Failure::Other)
}

pub(super) fn failed(error: teleport::Error) -> Failure {
    Failure::Other(problem(&error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_waits_for_its_turn_holds_little_memory() {
        fn size_of_future<A, B, C, D, F>(_: impl Fn(A, B, C, D) -> F) -> usize {
            size_of::<F>()
        }
        let bytes = size_of_future(run);
        assert!(bytes <= 2048, "{bytes}");
    }
}
