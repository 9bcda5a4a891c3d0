//! Reopens the watch whenever it ends, from the last resourceVersion seen.

use std::time::Duration;

use kube::core::{ApiResource, Status, params::WatchParams};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt},
    time::{Instant, sleep_until, timeout},
};

use super::{
    Event, Follower, Restart, Sink,
    history::History,
    object::{self, Change, Header, Line},
    reader,
};
use crate::kubernetes::{
    Client, Error, ErrorKind,
    client::collection,
    error::{Action, Cause, Refusal},
};

/// Far more than etcd stores in one value.
const MAX_EVENT_BYTES: u64 = 64 << 20;
/// Closing sooner than this does not count as success, and the next watch waits out the rest.
const SHORTEST_LIFE: Duration = Duration::from_millis(500);

impl<S: Sink> Follower<S> {
    /// Returns when a relist is needed.
    pub(super) async fn watch(&self, resource: &ApiResource, mut version: String) -> Error {
        let mut client = self.client.clone().without_pool();
        client.timeout = client.timeout.min(self.silence);
        let mut history = History::Sound;
        loop {
            let opened = Instant::now();
            let streamed = self.stream(&client, resource, &mut version, &mut history);
            let error = match streamed.await {
                Ok(()) if opened.elapsed() >= SHORTEST_LIFE => {
                    self.health.delivered();
                    continue;
                }
                Ok(()) => {
                    sleep_until(opened + SHORTEST_LIFE).await;
                    continue;
                }
                Err(error) => error,
            };
            if error.refusal() == Some(Refusal::Expired)
                || matches!(error.kind(), ErrorKind::NotFound | ErrorKind::BadRequest)
            {
                return error;
            }
            history = history.max(History::Doubted);
            self.health.restarted(if error.is_timeout() {
                Restart::Silent
            } else {
                Restart::Error
            });
            self.fail(error).await;
        }
    }

    async fn stream(
        &self,
        client: &Client,
        resource: &ApiResource,
        version: &mut String,
        history: &mut History,
    ) -> Result<(), Error> {
        let action = self.action("watch", resource);
        // The server closes a healthy watch before `silence`, so a timeout means a dead connection.
        let seconds = (self.silence * 4 / 5).as_secs().clamp(1, u32::MAX.into());
        let mut params = WatchParams::default().timeout(seconds as u32);
        params.label_selector = self.source.labels.clone();
        params.field_selector = self.source.fields.clone();
        let collection = collection(resource, action.namespace);
        let request = if self.source.metadata_only {
            collection.watch_metadata(&params, version)
        } else {
            collection.watch(&params, version)
        };
        let opened = client.open(action, request).await;
        let mut body = reader(opened.inspect_err(|error| *history = history.after_refusal(error))?);
        // If this watch ends without an event, the next one must check for a restore.
        let mut is_doubted = match std::mem::replace(history, History::Doubted) {
            History::Sound => false,
            History::Doubted => true,
            History::Broken => return Err(action.failed(Cause::HistoryLost)),
        };
        self.health.watching();
        loop {
            let mut line = Vec::new();
            let mut limited = (&mut body).take(MAX_EVENT_BYTES);
            let read = tokio::select! {
                read = timeout(self.silence, limited.read_until(b'\n', &mut line)) => read,
                () = self.until_rewound(resource, version), if is_doubted => {
                    return Err(action.failed(Cause::HistoryLost));
                }
            };
            match read {
                Ok(Ok(0)) => return Ok(()),
                Ok(Ok(_)) => *version = self.deliver(action, &line)?,
                Ok(Err(_)) => return Err(action.failed(Cause::Unreadable)),
                Err(_) => return Err(action.failed(Cause::Timeout(self.silence))),
            }
            is_doubted = false;
            *history = History::Sound;
            self.health.delivered();
        }
    }

    /// Returns the resourceVersion to go on from.
    fn deliver(&self, action: Action<'_>, line: &[u8]) -> Result<String, Error> {
        let unreadable = |_| action.failed(Cause::Unreadable);
        let Line { r#type, object } = serde_json::from_slice(line).map_err(unreadable)?;
        let header = Header::of(object);
        let parse = || object::parse(self.source.label, object);
        let event = match r#type {
            Change::Error => {
                let status: Status = serde_json::from_str(object.get()).map_err(unreadable)?;
                let seconds = status
                    .details
                    .as_ref()
                    .map_or(0, |details| details.retry_after_seconds);
                let pause = Duration::from_secs(seconds.into());
                let pause = pause.min(self.client.throttle.longest_pause);
                return Err(action.refused(&status, Some(pause)));
            }
            // Resuming from an empty version would skip deletions.
            _ if header.metadata.resource_version.is_empty() => {
                return Err(action.failed(Cause::Unreadable));
            }
            Change::Added | Change::Modified => parse().map(Event::Applied),
            // Report it even if it does not parse, since the sink may hold an earlier revision.
            Change::Deleted => parse().or_else(|| header.to_object()).map(Event::Deleted),
            Change::Bookmark => None,
        };
        if let Some(event) = event {
            self.sink.on(event);
        }
        Ok(header.metadata.resource_version)
    }
}
