//! Locks kubeconfigs and deletes tokens in Teleport.

use chrono::{DateTime, Utc};
use futures::future::join_all;

use super::call::{client, failed, fence};
use crate::{
    api::Key,
    controller::{
        memory::{Failure, Outcome},
        operator::Operator,
        queue::Need,
    },
    credential::{BotInstance, Token},
    plan::Revocations,
};

/// A Cluster's locks queue together, so that a fleet's revocation finishes one Cluster after another.
/// This is half of a namespace's permits, so that one Cluster cannot hold them all.
const LOCKS_AT_ONCE: usize = 4;

/// Tokens do not wait for the locks' turns.
pub async fn run(
    operator: &Operator,
    key: &Key,
    due: &Revocations,
    outcome: &mut Outcome,
) -> Result<(), Failure> {
    let locking = async {
        for batch in due.instances.chunks(LOCKS_AT_ONCE) {
            let locks = batch
                .iter()
                .map(|(instance, until)| lock(operator, key, instance, *until));
            let answers = join_all(locks).await;
            outcome.locked.extend(answers.iter().flatten().cloned());
            answers
                .into_iter()
                .try_for_each(|answer| answer.map(drop))?;
        }
        Ok(())
    };
    let deleting = async {
        for token in &due.tokens {
            delete(operator, key, token).await?;
            outcome.registrations.push((token.clone(), None));
        }
        Ok(())
    };
    let (locked, deleted) = tokio::join!(locking, deleting);
    locked.and(deleted)
}

pub async fn turn_to_lock(operator: &Operator, key: &Key) {
    operator
        .locks
        .turn(&key.namespace, &mut Need::Urgent.fixed())
        .await;
}

/// A permit is taken only after the turn, so that a backlog of locks holds none.
async fn lock(
    operator: &Operator,
    key: &Key,
    instance: &BotInstance,
    until: DateTime<Utc>,
) -> Result<BotInstance, Failure> {
    turn_to_lock(operator, key).await;
    let _permit = operator.limits.revocations.acquire(&key.namespace).await;
    fence(operator)?;
    let message = format!("berth revoked this kubeconfig of Cluster {key}");
    let client = client(operator)?;
    Box::pin(client.lock(instance, until, &message))
        .await
        .map_err(failed)?;
    operator.state().teleport.locks.made(instance);
    Ok(instance.clone())
}

async fn delete(operator: &Operator, key: &Key, token: &Token) -> Result<(), Failure> {
    let _permit = operator.limits.revocations.acquire(&key.namespace).await;
    fence(operator)?;
    let client = client(operator)?;
    Box::pin(client.delete_token(token)).await.map_err(failed)
}
