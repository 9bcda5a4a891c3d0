//! Locks, which make Teleport refuse a certificate before it expires.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use tonic::Code;

use super::{
    Client, Error,
    client::{PAGE_SIZE, next_page},
    error::{Failure, Method},
    proto::{GetLocksRequest, ListLocksRequest},
    timestamp,
    tokens::CLUSTER_LABEL,
    types::{LockFilter, LockSpecV2, LockTarget, LockV2, Metadata},
};
use crate::{api::MANAGEMENT_CLUSTER_LABEL, credential::BotInstance};

/// The pace of locks. Teleport sends each new one to every proxy and agent.
pub const LOCKS_PER_MINUTE: u32 = 600;

/// A lock that shuts out one replica of a deleted cluster's agent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostLock {
    pub host: String,
    pub cluster: String,
    pub management_cluster: String,
}

impl HostLock {
    pub fn name(&self) -> String {
        format!("berth-agent-{}", self.host)
    }
}

impl Client {
    /// Stops all that came from one join. Repeating it changes nothing.
    pub async fn lock(
        &self,
        instance: &BotInstance,
        until: DateTime<Utc>,
        message: &str,
    ) -> Result<(), Error> {
        let target = LockTarget {
            bot_instance_id: instance.0.to_string(),
            ..LockTarget::default()
        };
        let name = lock_name(instance);
        match self
            .upsert_lock(name, HashMap::new(), target, Some(until), message.into())
            .await
        {
            // An older server skips the field that it does not know, and finds the target empty.
            Err(error) if error.is_answer(Code::InvalidArgument) => {
                Err(Failure::TooOldToLock.of(Method::UpsertLock))
            }
            result => result,
        }
    }

    /// An agent's certificate lasts ten years, so only a test gives `until`.
    pub async fn lock_host(
        &self,
        lock: &HostLock,
        until: Option<DateTime<Utc>>,
    ) -> Result<(), Error> {
        let target = LockTarget {
            server_id: lock.host.clone(),
            ..LockTarget::default()
        };
        let labels = [
            (CLUSTER_LABEL, &lock.cluster),
            (MANAGEMENT_CLUSTER_LABEL, &lock.management_cluster),
        ];
        let labels = labels
            .map(|(key, value)| (key.into(), value.clone()))
            .into();
        let message = format!(
            "berth shut this agent out, since its cluster {} was deleted",
            lock.cluster
        );
        self.upsert_lock(lock.name(), labels, target, until, message)
            .await
    }

    /// Those that any berth has made, and that are in force.
    pub async fn host_locks(&self) -> Result<Vec<HostLock>, Error> {
        let host_lock = |lock: LockV2| {
            let mut labels = lock.metadata?.labels;
            Some(HostLock {
                host: lock.spec?.target?.server_id,
                cluster: labels.remove(CLUSTER_LABEL)?,
                management_cluster: labels.remove(MANAGEMENT_CLUSTER_LABEL)?,
            })
        };
        self.locks_in_force(host_lock).await
    }

    /// The bot instances that any berth has locked, and whose locks are in force.
    pub async fn locked_instances(&self) -> Result<Vec<BotInstance>, Error> {
        self.locks_in_force(|lock| {
            let instance = BotInstance(lock.spec?.target?.bot_instance_id.into());
            (lock.metadata?.name == lock_name(&instance)).then_some(instance)
        })
        .await
    }

    /// A revoked fleet has many locks, so only what `pick` makes of each page is kept.
    async fn locks_in_force<T>(&self, pick: fn(LockV2) -> Option<T>) -> Result<Vec<T>, Error> {
        match self.locks_by_page(pick).await {
            Err(error) if error.is_answer(Code::Unimplemented) => {
                let request = GetLocksRequest {
                    in_force_only: true,
                };
                let all = self
                    .call(Method::GetLocks, self.auth().get_locks(request))
                    .await?;
                Ok(all.locks.into_iter().filter_map(pick).collect())
            }
            result => result,
        }
    }

    async fn locks_by_page<T>(&self, pick: fn(LockV2) -> Option<T>) -> Result<Vec<T>, Error> {
        let mut picked = Vec::new();
        let mut next = Some(String::new());
        while let Some(page_token) = next {
            let request = ListLocksRequest {
                page_size: PAGE_SIZE,
                page_token: page_token.clone(),
                filter: Some(LockFilter {
                    in_force_only: true,
                }),
            };
            let page = self
                .call(Method::ListLocks, self.auth().list_locks(request))
                .await?;
            picked.extend(page.locks.into_iter().filter_map(pick));
            next = next_page(Method::ListLocks, &page_token, page.next_page_token)?;
        }
        Ok(picked)
    }

    async fn upsert_lock(
        &self,
        name: String,
        labels: HashMap<String, String>,
        target: LockTarget,
        until: Option<DateTime<Utc>>,
        message: String,
    ) -> Result<(), Error> {
        // Teleport scans every lock on each request, so the record expires along with its force.
        let expires = until.map(timestamp);
        let lock = LockV2 {
            kind: "lock".into(),
            version: "v2".into(),
            metadata: Some(Metadata {
                name,
                namespace: super::NAMESPACE.into(),
                labels,
                expires,
                ..Metadata::default()
            }),
            spec: Some(LockSpecV2 {
                target: Some(target),
                message,
                expires,
            }),
        };
        self.call(Method::UpsertLock, self.auth().upsert_lock(lock))
            .await
    }
}

fn lock_name(instance: &BotInstance) -> String {
    format!("berth-{}", instance.0)
}
