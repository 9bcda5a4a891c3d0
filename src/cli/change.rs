//! Sends the writes that commands make, and reports those that fail.

use std::collections::HashSet;

use futures::{StreamExt, stream};
use serde::de::IgnoredAny;

use super::{error::Error, output::note};
use crate::{
    api::Key,
    kubernetes::{self, Client, ErrorKind},
    model::{Action, Change, Revision},
};

pub const CONCURRENCY: usize = 16;
const CONFLICT_RETRIES: usize = 8;

pub struct Refused {
    pub at: Key,
    pub error: kubernetes::Error,
}

impl Refused {
    pub fn is_conflict(&self) -> bool {
        self.error.kind() == ErrorKind::Conflict
    }
}

/// Makes changes that do not depend on each other. One that fails stops no other.
pub async fn apply(client: &Client, changes: &[Change]) -> Vec<Refused> {
    let applying = stream::iter(changes).map(async |change| {
        let error = send(client, change).await.err()?;
        let at = change.at.clone();
        Some(Refused { at, error })
    });
    let applied: Vec<_> = applying.buffer_unordered(CONCURRENCY).collect().await;
    applied.into_iter().flatten().collect()
}

pub fn places(refused: &[Refused]) -> HashSet<Key> {
    refused.iter().map(|refused| refused.at.clone()).collect()
}

/// For `retry_on_conflict`: returns a conflict, if any, and leaves other failures to the retry.
pub fn conflict_or_report(refused: Vec<Refused>) -> Result<(), Error> {
    match refused.iter().find(|refused| refused.is_conflict()) {
        Some(conflict) => Err(conflict.error.clone().into()),
        None => report_failures(refused),
    }
}

/// Prints each failure but the last, which it returns.
pub fn report_failures(mut refused: Vec<Refused>) -> Result<(), Error> {
    let last = refused.pop();
    for Refused { error, .. } in refused {
        note(format_args!("error: {error}"));
    }
    last.map_or(Ok(()), |last| Err(last.error.into()))
}

/// `attempt` must read the objects afresh each time.
pub async fn retry_on_conflict<T>(
    mut attempt: impl AsyncFnMut() -> Result<T, Error>,
) -> Result<T, Error> {
    for _ in 0..CONFLICT_RETRIES {
        match attempt().await {
            Err(Error::Kubernetes(error)) if error.kind() == ErrorKind::Conflict => {}
            result => return result,
        }
    }
    attempt().await
}

async fn send(client: &Client, change: &Change) -> Result<(), kubernetes::Error> {
    let Change { resource, at, .. } = change;
    let result = match &change.action {
        Action::CreateIfAbsent(object) => {
            if client.get::<IgnoredAny>(resource, at).await?.is_some() {
                return Ok(());
            }
            return client
                .create(resource, at, object)
                .await
                .map(|IgnoredAny| ());
        }
        Action::Patch(patch) => client
            .merge_patch(resource, at, patch)
            .await
            .map(|IgnoredAny| ()),
        Action::JsonPatch(patch) => client
            .json_patch(resource, at, patch)
            .await
            .map(|IgnoredAny| ()),
        Action::ReplaceStatus(object) => client
            .replace_status(resource, at, object)
            .await
            .map(|IgnoredAny| ()),
        Action::Delete(Revision { uid, version }) => {
            client.delete(resource, at, uid, &version.to_string()).await
        }
    };
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    }
}
