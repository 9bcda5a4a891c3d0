//! Detects that etcd was restored while a watch was disconnected.
//!
//! A restored etcd counts from an earlier resourceVersion. A watch from a later one is accepted and
//! stays silent, and once the count has caught up nothing shows which events were lost.

use std::future::pending;

use kube::core::{ApiResource, params::ListParams};
use tokio::time::sleep;
use tracing::warn;

use super::{Source, object::Header};
use crate::{
    api::retry,
    kubernetes::{Client, Error, client::collection},
};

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

/// Returns only if the server's resourceVersion turns out to be below `held`.
pub async fn until_restored(client: &Client, source: &Source, resource: &ApiResource, held: &str) {
    let mut looks = 0u32;
    let current = loop {
        match current_version(client, source, resource).await {
            Ok(current) => break current,
            Err(_) => looks = looks.saturating_add(1),
        }
        sleep(retry::look_again(looks)).await;
    };
    if !is_before(&current, held) {
        return pending().await;
    }
    let kind = source.label;
    warn!(
        kind,
        held, current, "resourceVersion went back, as after a restore of etcd"
    );
}

/// Asks with no label selector, so that the server reads one object however many there are.
async fn current_version(
    client: &Client,
    source: &Source,
    resource: &ApiResource,
) -> Result<String, Error> {
    let mut params = ListParams::default().limit(1);
    params.field_selector = source.fields.clone();
    let action = source.action("list", resource);
    let request = collection(resource, action.namespace).list_metadata(&params);
    let list: Header = client.call(action, request).await?;
    Ok(list.metadata.resource_version)
}

fn is_before(version: &str, other: &str) -> bool {
    match (version.parse::<u64>(), other.parse::<u64>()) {
        (Ok(version), Ok(other)) => version < other,
        _ => false,
    }
}
