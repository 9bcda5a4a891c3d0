//! Detects that etcd was restored while a watch was disconnected.
//!
//! A restored etcd counts from an earlier resourceVersion. A watch from a later one is accepted and
//! stays silent, and once the count has caught up nothing shows which events were lost.

use std::{future::pending, time::Duration};

use kube::core::{ApiResource, params::ListParams};
use serde::Deserialize;
use tokio::time::sleep;
use tracing::warn;

use super::{Follower, Sink, object::Metadata};
use crate::{
    api::retry,
    kubernetes::{Error, client::collection},
};

/// If a resumed watch delivers an event within this time, the check for a restore is skipped.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum History {
    /// The last watch delivered an event or a bookmark, and closed cleanly.
    Sound,
    /// Check the server's current resourceVersion, with one small request.
    Doubted,
    /// The server was unavailable, as it is during every restore, so relist.
    Broken,
}

impl History {
    /// After a watch could not be opened.
    pub fn after_refusal(self, error: &Error) -> Self {
        if error.is_outage() {
            Self::Broken
        } else {
            self.max(Self::Doubted)
        }
    }
}

impl<S: Sink> Follower<S> {
    /// Returns only if the server's resourceVersion turns out to be below `held`.
    pub(super) async fn until_rewound(&self, resource: &ApiResource, held: &str) {
        sleep(GRACE.min(self.silence / 4)).await;
        let mut looks = 0u32;
        let current = loop {
            match self.current_version(resource).await {
                Ok(current) => break current,
                Err(_) => looks = looks.saturating_add(1),
            }
            sleep(retry::look_again(looks)).await;
        };
        if !is_before(&current, held) {
            return pending().await;
        }
        let kind = self.source.label;
        warn!(
            kind,
            held, current, "resourceVersion went back, as after a restore of etcd"
        );
    }

    /// With no label selector, so that the server reads one object however many there are.
    async fn current_version(&self, resource: &ApiResource) -> Result<String, Error> {
        #[derive(Deserialize)]
        struct List {
            metadata: Metadata,
        }
        let mut params = ListParams::default().limit(1);
        params.field_selector = self.source.fields.clone();
        let action = self.action("list", resource);
        let request = collection(resource, action.namespace).list_metadata(&params);
        let list: List = self.client.call(action, request).await?;
        Ok(list.metadata.resource_version)
    }
}

fn is_before(version: &str, other: &str) -> bool {
    match (version.parse::<u64>(), other.parse::<u64>()) {
        (Ok(version), Ok(other)) => version < other,
        _ => false,
    }
}
