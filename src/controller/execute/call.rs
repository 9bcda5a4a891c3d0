//! Runs slow calls in the background, outside the pass, so that they never occupy a worker.

use std::sync::Arc;

use chrono::{SubsecRound, Utc};
use futures::future::join_all;

use super::{eviction, failure};
use crate::{
    api::{Key, Reason, Role, Uid},
    controller::{
        operator::Operator,
        queue::Lane,
        watch::{self, bots},
    },
    credential::{Registration, Token},
    plan::core::{
        Call, CertificateRequest, Failure, Feedback, Issued, Outcome, Revocations, TokenCall,
    },
    random,
    teleport::{self, Client, KubeconfigOrder},
};

pub fn start(operator: &Arc<Operator>, key: Key, uid: Option<Uid>, call: Call) {
    let operator = operator.clone();
    operator.work.clone().spawn(async move {
        let outcome = Box::pin(run(&operator, &key, &call)).await;
        let lane = match outcome.issued.is_some() || !outcome.locked.is_empty() {
            true => Lane::Urgent,
            false => Lane::Routine,
        };
        let mut state = operator.state();
        let record = state.record(&key);
        if matches!(call, Call::Issue(_)) && outcome.issued.is_none() {
            record.obtainable_since = None;
        }
        let (step, jitter) = (&call.into(), random::fraction());
        failure::log(&key, step, &outcome, &record.memory);
        // The Cluster may have been recreated during the call, and must not get the old result.
        let feedback = match record.memory.uid() == uid.as_ref() {
            true => Feedback::Finished(step, outcome, jitter),
            false => Feedback::Discarded(step.task()),
        };
        record.memory.apply(feedback, Utc::now());
        operator.wake(&state, vec![(key, lane)]);
    });
}

pub async fn run(operator: &Operator, key: &Key, call: &Call) -> Outcome {
    let mut outcome = Outcome::default();
    outcome.failure = attempt(operator, key, call, &mut outcome).await.err();
    outcome
}

/// Some token calls may succeed while others fail, so their answers go into `outcome`.
async fn attempt(
    operator: &Operator,
    key: &Key,
    call: &Call,
    outcome: &mut Outcome,
) -> Result<(), Failure> {
    let (permits, options) = (&operator.permits, &operator.options);
    match call {
        Call::Tokens(calls) => {
            let _permit = permits.tokens.acquire().await;
            if !call.only_looks_up() {
                fence(operator)?;
            }
            let (client, mut result) = (client(operator)?, Ok(()));
            for answer in join_all(calls.iter().map(|call| token_call(&client, call))).await {
                match answer {
                    Ok(answer) => outcome.registrations.push(answer),
                    Err(error) => result = Err(failed(error)),
                }
            }
            result
        }
        Call::Issue(request) => {
            outcome.issued = Some(issue(operator, key, request).await?);
            Ok(())
        }
        Call::Revoke(due) => revoke(operator, key, due, outcome).await,
        Call::Evict(cluster, due) => {
            let _permit = permits.revocations.acquire().await;
            fence(operator)?;
            let client = client(operator)?;
            eviction::run(operator, &client, cluster, due, &mut outcome.evicted)
                .await
                .map_err(failed)
        }
        Call::Probe(_, kubeconfig) => {
            let _permit = permits.probes.acquire().await;
            let probed = teleport::probe(
                kubeconfig,
                &options.teleport.environment,
                options.teleport.timeout,
            )
            .await;
            probed.map_err(|error| Failure::Other(Reason::ProbeFailed.because(error)))
        }
        Call::Tbot(change) => operator.tbot.submit(change.clone()).await,
    }
}

async fn issue(operator: &Operator, key: &Key, it: &CertificateRequest) -> Result<Issued, Failure> {
    let answered =
        |kubeconfig, instance| it.answered(kubeconfig, instance, Utc::now().trunc_subsecs(3));
    if !operator.settings().can_lock(&it.level) {
        let _permit = operator.permits.certificates.acquire().await;
        let client = client(operator)?;
        let issued = client
            .issue_kubeconfig(&it.cluster, &it.endpoint, it.ttl)
            .await;
        return Ok(answered(issued.map_err(failed)?, None));
    }
    let limit = operator.settings().limits.joins_per_minute;
    if matches!(it.role, Role::Grant(_)) && !operator.joins.admit_grant(&key.namespace, limit) {
        return Err(Failure::Other(Reason::LimitReached.because(format_args!(
            "The grants of this namespace have had {limit} kubeconfigs within a minute, which is all that --max-grant-joins allows. This one follows."
        ))));
    }
    let bot = (bots::fresh(operator, &it.level, &key.namespace, it.urgency).await)
        .map_err(Failure::Other)?;
    let (instance, client) = (bot.instance().clone(), client(operator)?);
    let order = KubeconfigOrder {
        cluster: &it.cluster,
        endpoint: &it.endpoint,
        host_cas_pem: client.identity().host_cas_pem(),
        ttl: it.ttl,
    };
    Ok(answered(
        bot.kubeconfig(order).await.map_err(failed)?,
        Some(instance),
    ))
}

/// One call after another, since a fleet's revocation has many of these under way.
async fn revoke(
    operator: &Operator,
    key: &Key,
    due: &Revocations,
    outcome: &mut Outcome,
) -> Result<(), Failure> {
    let _permit = operator.permits.revocations.acquire().await;
    fence(operator)?;
    let (client, message) = (
        client(operator)?,
        format!("berth revoked this kubeconfig of Cluster {key}"),
    );
    let locking = async {
        for (instance, until) in &due.instances {
            client.lock(instance, *until, &message).await?;
            tracing::info!(cluster = %key, instance = &*instance.0, "locked a kubeconfig");
            outcome.locked.push(instance.clone());
        }
        Ok(())
    };
    let deleting = async {
        for token in &due.tokens {
            client.delete_token(token).await?;
            outcome.registrations.push((token.clone(), None));
        }
        Ok(())
    };
    let (locked, deleted) = tokio::join!(locking, deleting);
    locked.and(deleted).map_err(failed)
}

fn fence(operator: &Operator) -> Result<(), Failure> {
    let problem = || Reason::InProgress.because("this process is not the leader");
    (operator.may_work().then_some(())).ok_or_else(|| Failure::Conflict(problem()))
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

fn client(operator: &Operator) -> Result<Client, Failure> {
    operator.state().teleport.client().map_err(Failure::Other)
}

fn failed(error: teleport::Error) -> Failure {
    Failure::Other(watch::teleport::problem(&error))
}
