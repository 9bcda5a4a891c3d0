//! Sends the requests of kube's watcher through berth's own client.
//!
//! That gives them berth's timeouts, its metrics, `Retry-After`, and errors that quote no Secret.
//! The watcher also reopens a watch without telling its caller, so this is the only place that sees
//! a watch open, go silent and close.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use bytes::Bytes;
use futures::stream;
use http::{HeaderValue, Request, Response, header::ACCEPT};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Frame;
use kube::{client::Body, core::ApiResource};
use tokio::time::{Instant, sleep_until, timeout};

use super::{
    Source,
    health::Health,
    history::{self, History},
};
use crate::kubernetes::{
    Client, Error,
    error::{Action, Cause},
};

const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
/// The watcher reopens a closed watch at once. A watch therefore lasts at least this long, so that
/// a proxy that closes every watch does not cause a busy loop.
const SHORTEST_LIFE: Duration = Duration::from_millis(500);
/// If a resumed watch delivers an event within this time, the check for a restore is skipped.
const RESTORE_CHECK_DELAY: Duration = Duration::from_secs(2);

type Answer = UnsyncBoxBody<Bytes, Error>;

/// Serves one list of a kind, and the watches that follow it.
pub struct Connection {
    client: Client,
    source: Source,
    resource: Arc<ApiResource>,
    silence: Duration,
    health: Arc<Health>,
    history: Mutex<History>,
}

/// A watch whose events are being read.
struct OpenWatch {
    connection: Arc<Connection>,
    body: Body,
    opened_at: Instant,
    /// The resourceVersion that it was opened at, while a restore of etcd is not ruled out.
    doubted_version: Option<String>,
}

impl Connection {
    pub fn new(
        client: Client,
        source: Source,
        resource: Arc<ApiResource>,
        silence: Duration,
        health: Arc<Health>,
    ) -> Arc<Self> {
        Arc::new(Self {
            client,
            source,
            resource,
            silence,
            health,
            history: Mutex::new(History::Sound),
        })
    }

    /// The client to give to the watcher. Its requests fail with berth's own `Error`.
    pub fn kube_client(self: Arc<Self>) -> kube::Client {
        let service = tower::service_fn(move |request| self.clone().send(request));
        // The default namespace is never used, since every request has its whole path.
        kube::Client::new(service, "")
    }

    fn action(&self, verb: &'static str) -> Action<'_> {
        self.source.action(verb, &self.resource)
    }

    async fn send(self: Arc<Self>, request: Request<Body>) -> Result<Response<Answer>, Error> {
        // Neither a list nor a watch has a body.
        let mut request = request.map(|_| Vec::new());
        let is_watch = query_value(&request, "watch") == Some("true");
        if self.source.metadata_only {
            let media_type = if is_watch { METADATA } else { METADATA_LIST };
            request
                .headers_mut()
                .insert(ACCEPT, HeaderValue::from_static(media_type));
        }
        let answer = if is_watch {
            self.watch(request).await?
        } else {
            self.list_page(request).await?
        };
        Ok(Response::new(answer))
    }

    /// Reads the page whole, within the timeout of a request.
    async fn list_page(&self, request: Request<Vec<u8>>) -> Result<Answer, Error> {
        let mut page = self.client.fetch(self.action("list"), Ok(request)).await?;
        // kube would refuse the whole page for one object with bytes that are not UTF-8.
        if str::from_utf8(&page).is_err() {
            page = String::from_utf8_lossy(&page).into_owned().into();
        }
        Ok(Full::new(page)
            .map_err(|never| match never {})
            .boxed_unsync())
    }

    async fn watch(self: Arc<Self>, request: Request<Vec<u8>>) -> Result<Answer, Error> {
        let version = query_value(&request, "resourceVersion").map(str::to_owned);
        let body = self.open_watch(request).await?;
        // If this watch ends without an event, the next one must check for a restore.
        let earlier = std::mem::replace(&mut *self.history(), History::Doubted);
        let doubted_version = match earlier {
            History::Sound => None,
            History::Doubted => version,
            History::Broken => return Err(self.action("watch").failed(Cause::HistoryLost)),
        };
        self.health.watching();
        let watch = OpenWatch {
            connection: self,
            body,
            opened_at: Instant::now(),
            doubted_version,
        };
        let frames = stream::try_unfold(watch, |mut watch| async move {
            let frame = watch.next_frame().await?;
            Ok(frame.map(|frame| (frame, watch)))
        });
        Ok(StreamBody::new(frames).boxed_unsync())
    }

    async fn open_watch(&self, request: Request<Vec<u8>>) -> Result<Body, Error> {
        let mut client = self.client.clone().without_pool();
        client.timeout = client.timeout.min(self.silence);
        let opened = client.open(self.action("watch"), Ok(request)).await;
        if let Err(error) = &opened {
            let mut history = self.history();
            *history = history.after_refusal(error);
        }
        opened
    }

    fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl OpenWatch {
    /// `None` once the server has closed the watch.
    async fn next_frame(&mut self) -> Result<Option<Frame<Bytes>>, Error> {
        let read = self.read().await;
        let connection = &self.connection;
        match read {
            Ok(Some(frame)) => {
                self.doubted_version = None;
                *connection.history() = History::Sound;
                connection.health.heard();
                Ok(Some(frame))
            }
            Ok(None) => {
                if self.opened_at.elapsed() >= SHORTEST_LIFE {
                    connection.health.delivered();
                } else {
                    sleep_until(self.opened_at + SHORTEST_LIFE).await;
                }
                Ok(None)
            }
            Err(cause) => {
                *connection.history() = History::Doubted;
                Err(connection.action("watch").failed(cause))
            }
        }
    }

    async fn read(&mut self) -> Result<Option<Frame<Bytes>>, Cause> {
        let Connection {
            client,
            source,
            resource,
            silence,
            ..
        } = &*self.connection;
        let restored = async {
            let Some(version) = &self.doubted_version else {
                return std::future::pending().await;
            };
            sleep_until(self.opened_at + RESTORE_CHECK_DELAY.min(*silence / 4)).await;
            history::until_restored(client, source, resource, version).await;
        };
        tokio::select! {
            read = timeout(*silence, self.body.frame()) => match read {
                Ok(frame) => frame.transpose().map_err(|_| Cause::Unreadable),
                Err(_) => Err(Cause::Timeout(*silence)),
            },
            () = restored => Err(Cause::HistoryLost),
        }
    }
}

fn query_value<'a, B>(request: &'a Request<B>, key: &str) -> Option<&'a str> {
    let mut pairs = request.uri().query()?.split('&');
    pairs.find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
}
