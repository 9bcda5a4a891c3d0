//! Locks, which make Teleport refuse a certificate before it expires.

use chrono::{DateTime, Utc};
use tonic::Code;

use super::{
    Client, Error,
    error::{Failure, Method},
    timestamp,
    types::{LockSpecV2, LockTarget, LockV2, Metadata},
};
use crate::credential::BotInstance;

impl Client {
    /// Stops all that came from one join. Repeating it changes nothing.
    pub async fn lock(
        &self,
        instance: &BotInstance,
        until: DateTime<Utc>,
        message: &str,
    ) -> Result<(), Error> {
        // Teleport scans every lock on each request, so the record expires along with its force.
        let expires = Some(timestamp(until));
        let lock = LockV2 {
            kind: "lock".into(),
            version: "v2".into(),
            metadata: Some(Metadata {
                name: format!("berth-{}", instance.0),
                namespace: super::NAMESPACE.into(),
                expires,
                ..Metadata::default()
            }),
            spec: Some(LockSpecV2 {
                target: Some(LockTarget {
                    bot_instance_id: instance.0.to_string(),
                    ..LockTarget::default()
                }),
                message: message.into(),
                expires,
            }),
        };
        match self
            .call(Method::UpsertLock, self.auth().upsert_lock(lock))
            .await
        {
            // An older server skips the field that it does not know, and finds the target empty.
            Err(error) if error.is_answer(Code::InvalidArgument) => {
                Err(Failure::TooOldToLock.of(Method::UpsertLock))
            }
            result => result,
        }
    }
}
