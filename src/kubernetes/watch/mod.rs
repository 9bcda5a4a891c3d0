//! Lists and watches one kind for as long as the process lives, with discovery and recovery.

mod discovery;
mod health;
mod history;
mod list;
mod object;
mod page;
mod stream;

use std::{io, sync::Arc, time::Duration};

use futures::TryStreamExt;
use http_body_util::BodyExt;
use kube::{client::Body, core::ApiResource};
use serde::de::DeserializeOwned;
use tokio::{io::AsyncBufRead, sync::oneshot, time::sleep};
use tokio_util::io::StreamReader;

use self::health::{Health, Restart};
use super::{
    Client, Error, ErrorKind,
    client::name_selector,
    error::{Action, Refusal},
};
use crate::api::{Discovery, Key, retry};

pub struct Source {
    /// The `kind` of its metrics.
    pub label: &'static str,
    pub kind: Discovery,
    pub namespace: Option<String>,
    pub labels: Option<String>,
    pub fields: Option<String>,
    pub metadata_only: bool,
    /// Relists are always `Current`, so that the store never goes back in time.
    pub first_list: Freshness,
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
            first_list: Freshness::Current,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freshness {
    Current,
    /// From the API server's watch cache: slightly stale, and much cheaper.
    Cached,
}

pub trait Sink: Send + Sync + 'static {
    type Object: DeserializeOwned + Send + 'static;

    fn on(&self, event: Event<Self::Object>);
}

/// The watch runs beside the list, so `Applied` and `Deleted` may come before `ListDone`, and
/// before an older `Listed` of the same object.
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
    let health = Health::new(source.label, client.metrics.clone());
    let mut next_list = source.first_list;
    let follower = Follower {
        client,
        source,
        silence,
        sink,
        health,
    };
    loop {
        let resource = follower.resource().await;
        let freshness = std::mem::replace(&mut next_list, Freshness::Current);
        let error = match follower.list_and_watch(&resource, freshness).await {
            // The server's cache may be cold, or switched off.
            Ended::List(error) if freshness == Freshness::Cached => {
                sleep(error.pause()).await;
                continue;
            }
            Ended::List(error) if error.kind() == ErrorKind::BadRequest => return error,
            Ended::List(error) | Ended::Watch(error) => error,
        };
        let is_expired = error.refusal() == Some(Refusal::Expired);
        let is_uninstalled =
            error.kind() == ErrorKind::NotFound && follower.source.kind.is_custom();
        if is_expired {
            follower.health.restarted(Restart::Expired);
        }
        // An expired version and a removed CRD are routine, unless they keep recurring.
        if !(is_expired || is_uninstalled) || !follower.health.tolerate() {
            follower.fail(error).await;
        }
    }
}

struct Follower<S> {
    client: Client,
    source: Source,
    silence: Duration,
    sink: Arc<S>,
    health: Health,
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
                Err(error) => self.fail(error).await,
            }
        }
    }

    async fn list_and_watch(&self, resource: &Arc<ApiResource>, freshness: Freshness) -> Ended {
        self.health.listing();
        self.sink.on(Event::ListStarted(resource.clone()));
        let (found_version, version) = oneshot::channel();
        let list = async {
            self.list(resource, freshness, found_version).await?;
            self.health.listed();
            self.sink.on(Event::ListDone);
            Ok(())
        };
        let watch = async {
            match version.await {
                Ok(version) => self.watch(resource, version).await,
                Err(_list_failed) => std::future::pending().await,
            }
        };
        tokio::select! {
            Err(error) = list => Ended::List(error),
            error = watch => Ended::Watch(error),
        }
    }

    async fn fail(&self, error: Error) {
        let pause = self.health.failed(&error).max(error.pause());
        self.sink.on(Event::Failed(error));
        sleep(pause).await;
    }

    fn action<'a>(&'a self, verb: &'static str, resource: &'a ApiResource) -> Action<'a> {
        Action {
            verb,
            resource: &resource.plural,
            namespace: self.source.namespace.as_deref(),
            name: None,
        }
    }
}

fn reader(body: Body) -> impl AsyncBufRead + Send + Unpin {
    StreamReader::new(body.into_data_stream().map_err(io::Error::other))
}
