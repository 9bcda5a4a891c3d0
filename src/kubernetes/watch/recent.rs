//! A watch that begins a little in the past. It may miss events, and ends at the first error.

use std::{pin::Pin, time::Duration};

use kube::core::{
    ApiResource,
    params::{ListParams, WatchParams},
};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, Lines};

use super::{
    Source,
    list::NOBODY,
    object::{Change, Header, Line},
    reader,
};
use crate::kubernetes::{
    Client,
    client::{collection, named},
    error::Action,
};

/// In etcd's revisions. The server refuses a start before what it remembers, so each is tried in turn.
const STEPS_BACK: [u64; 4] = [1000, 100, 10, 1];
const REFUSAL_TIME: Duration = Duration::from_millis(3);

/// Of the objects' metadata only.
pub struct Recent {
    pub resource: ApiResource,
    lines: Lines<Pin<Box<dyn AsyncBufRead + Send>>>,
    first: Option<String>,
}

impl Recent {
    pub async fn open(client: &Client, source: Source) -> Option<Self> {
        let resource = source.kind.resolve(client).await.ok()??;
        let action = Action {
            verb: "watch",
            resource: &resource.plural,
            namespace: None,
            name: None,
        };
        let collection = collection(&resource, None);
        let empty = ListParams::default().match_any().fields(&named(NOBODY));
        let list: Header = client
            .call(action, collection.list_metadata(&empty))
            .await
            .ok()?;
        let now: u64 = list.metadata.resource_version.parse().ok()?;

        let params = WatchParams {
            label_selector: source.labels,
            ..WatchParams::default()
        };
        for version in STEPS_BACK
            .into_iter()
            .filter_map(|it| now.checked_sub(it))
            .filter(|it| *it > 0)
        {
            let request = collection.watch_metadata(&params, &version.to_string());
            let body: Pin<Box<dyn AsyncBufRead + Send>> =
                Box::pin(reader(client.open(action, request).await.ok()?));
            let mut lines = body.lines();
            // A refusal comes with the headers, or just after them.
            let first = tokio::time::timeout(REFUSAL_TIME, lines.next_line())
                .await
                .ok()
                .transpose()
                .ok()?
                .flatten();
            if first.as_ref().is_none_or(|it| {
                serde_json::from_str::<Line>(it).is_ok_and(|it| it.r#type != Change::Error)
            }) {
                return Some(Self {
                    resource: resource.clone(),
                    lines,
                    first,
                });
            }
        }
        None
    }

    /// `None` once the watch has ended, and `Some(None)` for an event with no such object. Cancel-safe.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Option<Option<T>> {
        let text = match self.first.take() {
            Some(text) => text,
            None => self.lines.next_line().await.ok()??,
        };
        let line: Line = serde_json::from_str(&text).ok()?;
        Some(serde_json::from_str(line.object.get()).ok())
    }
}
