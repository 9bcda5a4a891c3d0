//! Work that may be slow. It runs outside the pass, so that it never occupies a worker.

use std::sync::Arc;

use chrono::{SubsecRound, Utc};
use futures::future::join_all;
use tokio::sync::Semaphore;

use super::{Operator, link, queue::Lane};
use crate::{
    api::{
        names::{Key, Uid},
        reason::Reason,
    },
    credential::token::{Registration, Token},
    plan::{
        Credential, Origin, Outcome,
        memory::Failure,
        step::{Errand, TokenCall},
    },
    random,
    teleport::{self, Client},
};

/// Errands wait here, where no deadline runs, and one sort never waits for another.
pub struct Permits {
    tokens: Semaphore,
    certificates: Semaphore,
    probes: Semaphore,
}

impl Default for Permits {
    fn default() -> Self {
        Self {
            tokens: Semaphore::new(12),
            certificates: Semaphore::new(32),
            probes: Semaphore::new(16),
        }
    }
}

pub fn start(operator: &Arc<Operator>, key: Key, uid: Option<Uid>, errand: Errand) {
    let operator = operator.clone();
    operator.work.clone().spawn(async move {
        let outcome = Box::pin(run(&operator, &errand)).await;
        let lane = if outcome.issued.is_some() {
            Lane::Urgent
        } else {
            Lane::Routine
        };
        let mut world = operator.world();
        let record = world.record(&key);
        match &outcome.failure {
            Some(failure) => super::log_failure(
                &key,
                &errand,
                failure,
                record.memory.is_failing(errand.task()),
            ),
            None => tracing::debug!(cluster = %key, step = %errand, "done"),
        }
        if matches!(errand, Errand::Issue { .. }) && outcome.issued.is_none() {
            record.obtainable_since = None;
        }
        // What was fetched for an earlier Cluster of this name is not this one's.
        if record.memory.uid == uid {
            record
                .memory
                .finish(&errand, outcome, Utc::now(), random::fraction());
        } else {
            record.memory.running.remove(&errand.task());
        }
        operator.wake(&world, vec![(key, lane)]);
    });
}

pub async fn run(operator: &Operator, errand: &Errand) -> Outcome {
    let permits = &operator.permits;
    let result = match errand {
        Errand::Tokens(calls) => {
            let _permit = permits.tokens.acquire().await;
            match errand.only_looks_up() || operator.may_work() {
                true => tokens(operator, calls).await,
                false => Err(Failure::Conflict(
                    Reason::InProgress.because("this process is not the leader"),
                )),
            }
        }
        Errand::Issue {
            cluster,
            endpoint,
            issued_for,
            renewal,
        } => {
            let _permit = permits.certificates.acquire().await;
            let issue = async {
                let issued = client(operator)?
                    .issue_kubeconfig(cluster, endpoint, operator.options.kubeconfig_ttl)
                    .await;
                let origin = Origin::Issued {
                    at: Utc::now().trunc_subsecs(3),
                    issued_for: issued_for.as_str().into(),
                };
                let credential = Credential {
                    kubeconfig: issued.map_err(failure)?,
                    origin,
                    renewal: renewal.clone(),
                };
                Ok(Outcome {
                    issued: Some(credential),
                    ..Outcome::default()
                })
            };
            issue.await
        }
        Errand::Probe(kubeconfig) => {
            let _permit = permits.probes.acquire().await;
            let failed = |error| Failure::Other(Reason::ProbeFailed.because(error));
            teleport::probe(kubeconfig, &operator.options.teleport)
                .await
                .map(|()| Outcome::default())
                .map_err(failed)
        }
        Errand::Tbot(change) => operator
            .tbot
            .submit(change.clone())
            .await
            .map(|()| Outcome::default()),
    };
    result.unwrap_or_else(|failure| Outcome {
        failure: Some(failure),
        ..Outcome::default()
    })
}

async fn tokens(operator: &Operator, calls: &[TokenCall]) -> Result<Outcome, Failure> {
    let client = client(operator)?;
    let mut outcome = Outcome::default();
    for result in join_all(calls.iter().map(|call| token_call(&client, call))).await {
        match result {
            Ok(verdict) => outcome.verdicts.push(verdict),
            Err(error) => outcome.failure = Some(failure(error)),
        }
    }
    Ok(outcome)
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
    operator.world().teleport.client().map_err(Failure::Other)
}

fn failure(error: teleport::Error) -> Failure {
    Failure::Other(link::problem(&error))
}
