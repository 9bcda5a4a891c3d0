//! Lists and watches one kind for as long as the process lives.
//!
//! kube's `watcher` lists in pages, decodes the events and resumes a watch where it ended. This
//! module adds discovery and backoff, and decides when only a new list can be trusted.

mod connection;
mod discovery;
mod failure;
mod health;
mod history;
mod object;

use std::{pin::pin, sync::Arc, time::Duration};

use futures::StreamExt;
use kube::{Api, core::ApiResource, runtime::watcher};
use serde::de::DeserializeOwned;
use tokio::time::sleep;

use self::{connection::Connection, failure::Failure, health::Health, object::RawObject};
use super::{
    Client, Error, ErrorKind,
    client::name_selector,
    error::{Action, Refusal},
};
use crate::api::{Discovery, Key, retry};

/// Each kind has one page in memory at a time, and twice over while kube decodes it.
const PAGE_SIZE: u32 = 200;
/// How much sooner than `silence` the server is asked to close a watch, at most. kube quietly
/// reopens a watch five seconds after the server should have closed it, so a longer margin would
/// keep berth from counting a silent watch.
const MAX_CLOSING_MARGIN: Duration = Duration::from_secs(4);

#[derive(Clone)]
pub struct Source {
    /// The `kind` of its metrics.
    pub label: &'static str,
    pub kind: Discovery,
    pub namespace: Option<String>,
    pub labels: Option<String>,
    pub fields: Option<String>,
    pub metadata_only: bool,
}

impl Source {
    /// The one object at `key`, of a kind that needs no discovery.
    pub fn object(label: &'static str, resource: ApiResource, key: &Key) -> Self {
        Self {
            label,
            kind: Discovery::Builtin(resource),
            namespace: Some(key.namespace.to_string()),
            labels: None,
            fields: Some(name_selector(&key.name)),
            metadata_only: false,
        }
    }

    fn action<'a>(&'a self, verb: &'static str, resource: &'a ApiResource) -> Action<'a> {
        Action {
            verb,
            resource: &resource.plural,
            namespace: self.namespace.as_deref(),
            name: None,
        }
    }
}

pub trait Sink: Send + Sync + 'static {
    type Object: DeserializeOwned + Send + 'static;

    fn on(&self, event: Event<Self::Object>);
}

/// `Applied` and `Deleted` come only after `ListDone`. A list that fails has no `ListDone`.
pub enum Event<T> {
    /// No event from an earlier list or watch follows this one.
    ListStarted(Arc<ApiResource>),
    Listed(T),
    ListDone,
    Applied(T),
    Deleted(T),
    /// There is no such CRD.
    Absent,
    /// Retried automatically. A watch resumes where it was, unless the server was unavailable.
    Failed(Error),
}

/// Notices within `silence` if the watch goes quiet. Returns only when the server rejects the list
/// as malformed, which no retry can mend.
pub async fn follow<S: Sink>(
    client: Client,
    source: Source,
    silence: Duration,
    sink: Arc<S>,
) -> Error {
    let health = Arc::new(Health::new(source.label, client.metrics.clone()));
    let follower = Follower {
        client,
        source,
        silence,
        sink,
        health,
    };
    loop {
        let resource = follower.resource().await;
        let error = match follower.list_and_watch(&resource).await {
            Ended::List(error) if error.kind() == ErrorKind::BadRequest => return error,
            Ended::List(error) | Ended::Watch(error) => error,
        };
        let is_expired = error.refusal() == Some(Refusal::Expired);
        let is_uninstalled =
            error.kind() == ErrorKind::NotFound && follower.source.kind.is_custom();
        // An expired version and a removed CRD are routine, unless they keep recurring.
        let is_routine = (is_expired || is_uninstalled) && follower.health.tolerate();
        if !is_routine {
            follower.back_off(error).await;
        }
    }
}

struct Follower<S> {
    client: Client,
    source: Source,
    silence: Duration,
    sink: Arc<S>,
    health: Arc<Health>,
}

enum Ended {
    List(Error),
    Watch(Error),
}

impl<S: Sink> Follower<S> {
    /// Waits until the server has the kind.
    async fn resource(&self) -> Arc<ApiResource> {
        let mut looks = 0u32;
        loop {
            match self.source.kind.resolve(&self.client).await {
                Ok(Some(resource)) => return Arc::new(resource),
                Ok(None) => {
                    if self.health.absent() {
                        self.sink.on(Event::Absent);
                    }
                    looks = looks.saturating_add(1);
                    sleep(retry::look_again(looks)).await;
                }
                Err(error) => self.back_off(error).await,
            }
        }
    }

    /// Runs one watcher, and returns when a new list is needed.
    async fn list_and_watch(&self, resource: &Arc<ApiResource>) -> Ended {
        let mut events = pin!(watcher(self.api(resource), self.watcher_config()));
        loop {
            let error = match events.next().await.expect("a watcher never ends") {
                Ok(event) => {
                    self.deliver(event, resource);
                    continue;
                }
                Err(error) => error,
            };
            let longest_pause = self.client.throttle.longest_pause;
            match Failure::of(error, &self.source, resource, longest_pause) {
                Failure::List(error) => return Ended::List(error),
                Failure::WatchLost(error) => {
                    self.health.restarted(&error);
                    return Ended::Watch(error);
                }
                Failure::WatchInterrupted(error) => {
                    self.health.restarted(&error);
                    self.back_off(error).await;
                }
            }
        }
    }

    fn api(&self, resource: &Arc<ApiResource>) -> Api<RawObject> {
        let connection = Connection::new(
            self.client.clone(),
            self.source.clone(),
            resource.clone(),
            self.silence,
            self.health.clone(),
        );
        let client = connection.kube_client();
        match &self.source.namespace {
            Some(namespace) => Api::namespaced_with(client, namespace, resource.as_ref()),
            None => Api::all_with(client, resource.as_ref()),
        }
    }

    fn watcher_config(&self) -> watcher::Config {
        // The server closes a healthy watch before `silence`, so a timeout means a dead connection.
        let lifetime = self.silence - MAX_CLOSING_MARGIN.min(self.silence / 5);
        let seconds = u32::try_from(lifetime.as_secs()).unwrap_or(u32::MAX);
        watcher::Config {
            label_selector: self.source.labels.clone(),
            field_selector: self.source.fields.clone(),
            timeout: Some(seconds.max(1)),
            page_size: Some(PAGE_SIZE),
            ..watcher::Config::default()
        }
    }

    fn deliver(&self, event: watcher::Event<RawObject>, resource: &Arc<ApiResource>) {
        let kind = self.source.label;
        let event = match event {
            watcher::Event::Init => {
                self.health.listing();
                Some(Event::ListStarted(resource.clone()))
            }
            watcher::Event::InitApply(object) => object.parse(kind).map(Event::Listed),
            watcher::Event::InitDone => {
                self.health.heard();
                Some(Event::ListDone)
            }
            watcher::Event::Apply(object) => {
                self.health.delivered();
                object.parse(kind).map(Event::Applied)
            }
            watcher::Event::Delete(object) => {
                self.health.delivered();
                // The sink may hold an earlier revision, so it hears of every deletion.
                let deleted = object.parse(kind).or_else(|| object.parse_header());
                deleted.map(Event::Deleted)
            }
        };
        if let Some(event) = event {
            self.sink.on(event);
        }
    }

    /// Reports the error, and waits until the next try is due.
    async fn back_off(&self, error: Error) {
        let pause = self.health.failed(&error).max(error.pause());
        self.sink.on(Event::Failed(error));
        sleep(pause).await;
    }
}
