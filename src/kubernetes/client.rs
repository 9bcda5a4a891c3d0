//! Requests to the API server, each with a timeout. The operator's client never retries.
//!
//! Bodies are read here and never by kube, which logs those that it cannot parse.

use std::{convert::Infallible, fmt::Display, sync::Arc, time::Duration};

use bytes::Bytes;
use chrono::Utc;
use http::{
    Method, Response,
    header::{CONTENT_TYPE, RETRY_AFTER},
};
use kube::{
    client::Body,
    core::{
        ApiResource, DynamicObject, Request, Resource, Status,
        params::{DeleteParams, GetParams, ListParams, Preconditions},
        request,
    },
};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use tokio::time::{Instant, sleep, timeout};

use super::{
    error::{Action, Cause, Error, Refusal, describe},
    leadership::Leadership,
    throttle::Throttle,
    transport::{SetupError, Transport},
};
use crate::{
    api::{Key, names::FIELD_MANAGER},
    telemetry::Metrics,
};

const JSON: &str = "application/json";
const MERGE_PATCH: &str = "application/merge-patch+json";
const JSON_PATCH: &str = "application/json-patch+json";
const WARM_CONNECTIONS: usize = 4;
const WARM_INTERVAL: Duration = Duration::from_secs(20);

type BuiltRequest = Result<http::Request<Vec<u8>>, request::Error>;

#[derive(Clone)]
pub struct Client {
    transport: Transport,
    pub(super) timeout: Duration,
    pub(super) throttle: Throttle,
    pub(super) metrics: Arc<Metrics>,
    leadership: Leadership,
}

impl Client {
    /// Has a pool of connections of its own, which its clones share.
    pub fn new(
        config: &kube::Config,
        timeout: Duration,
        metrics: Arc<Metrics>,
    ) -> Result<Self, SetupError> {
        Ok(Self {
            transport: Transport::new(config)?,
            timeout,
            throttle: Throttle::OPERATOR,
            metrics,
            leadership: Leadership::always(),
        })
    }

    /// Refuses to send a write while this process does not lead.
    pub fn fenced(self, leadership: Leadership) -> Self {
        Self { leadership, ..self }
    }

    /// Makes the client wait out `Retry-After` and send the request again. Commands need this,
    /// because they have no queue that would retry for them.
    pub fn with_retries(self) -> Self {
        let throttle = Throttle::COMMAND;
        Self { throttle, ..self }
    }

    pub(super) fn without_pool(mut self) -> Self {
        self.transport.pooled = self.transport.fresh.clone();
        self
    }

    /// Keeps a few connections open, so that a write after an idle period needs no handshake.
    pub async fn keep_warm(self) -> Infallible {
        loop {
            let pings = (0..WARM_CONNECTIONS).map(|_| self.get_path::<IgnoredAny>("/version"));
            futures::future::join_all(pings).await;
            sleep(WARM_INTERVAL).await;
        }
    }

    /// `None` only if the server says that this very object is missing.
    pub async fn get<T: DeserializeOwned>(
        &self,
        resource: &ApiResource,
        key: &Key,
    ) -> Result<Option<T>, Error> {
        let request = collection_of(resource, key).get(&key.name, &GetParams::default());
        match self.call(action("get", resource, key), request).await {
            Err(error) if error.refusal() == Some(Refusal::NoSuchObject) => Ok(None),
            result => result.map(Some),
        }
    }

    pub async fn create<T: DeserializeOwned>(
        &self,
        resource: &ApiResource,
        key: &Key,
        object: &impl Display,
    ) -> Result<T, Error> {
        let request = write(
            Method::POST,
            &collection_of(resource, key).url_path,
            JSON,
            object,
        );
        self.call(action("create", resource, key), request).await
    }

    pub async fn merge_patch<T: DeserializeOwned>(
        &self,
        resource: &ApiResource,
        key: &Key,
        patch: &impl Display,
    ) -> Result<T, Error> {
        let request = write(Method::PATCH, &path(resource, key), MERGE_PATCH, patch);
        self.call(action("patch", resource, key), request).await
    }

    pub async fn json_patch<T: DeserializeOwned>(
        &self,
        resource: &ApiResource,
        key: &Key,
        patch: &impl Display,
    ) -> Result<T, Error> {
        let request = write(Method::PATCH, &path(resource, key), JSON_PATCH, patch);
        self.call(action("patch", resource, key), request).await
    }

    pub async fn replace<T: DeserializeOwned>(
        &self,
        resource: &ApiResource,
        key: &Key,
        object: &impl Display,
    ) -> Result<T, Error> {
        let request = write(Method::PUT, &path(resource, key), JSON, object);
        self.call(action("update", resource, key), request).await
    }

    pub async fn replace_status<T: DeserializeOwned>(
        &self,
        resource: &ApiResource,
        key: &Key,
        object: &impl Display,
    ) -> Result<T, Error> {
        let request = write(
            Method::PUT,
            &(path(resource, key) + "/status"),
            JSON,
            object,
        );
        self.call(action("update the status of", resource, key), request)
            .await
    }

    /// Fails with a conflict unless the UID and the resourceVersion both match.
    pub async fn delete(
        &self,
        resource: &ApiResource,
        key: &Key,
        uid: &str,
        resource_version: &str,
    ) -> Result<(), Error> {
        let params = DeleteParams::default().preconditions(Preconditions {
            uid: Some(uid.to_owned()),
            resource_version: Some(resource_version.to_owned()),
        });
        let request = collection_of(resource, key).delete(&key.name, &params);
        let IgnoredAny = self.call(action("delete", resource, key), request).await?;
        Ok(())
    }

    /// Whether the cluster-scoped object exists and matches. The server judges the selector.
    pub async fn exists_with_labels(
        &self,
        resource: &ApiResource,
        name: &str,
        selector: &str,
    ) -> Result<bool, Error> {
        #[derive(Deserialize)]
        struct List {
            items: Option<Vec<IgnoredAny>>,
        }
        let params = ListParams::default()
            .fields(&name_selector(name))
            .labels(selector);
        let action = Action {
            verb: "list",
            resource: &resource.plural,
            namespace: None,
            name: Some(name),
        };
        let list: List = self
            .call(action, collection(resource, None).list_metadata(&params))
            .await?;
        Ok(list.items.is_some_and(|items| !items.is_empty()))
    }

    pub async fn get_path<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        let action = Action {
            verb: "get",
            resource: path,
            namespace: None,
            name: None,
        };
        let request = http::Request::get(path).body(Vec::new());
        self.call(action, request.map_err(request::Error::BuildRequest))
            .await
    }

    /// The timeout covers only the headers: the caller must bound its wait for the body.
    pub(super) async fn open(
        &self,
        action: Action<'_>,
        request: BuiltRequest,
    ) -> Result<Body, Error> {
        self.exchange(action, request, |body| async { Ok(body) })
            .await
    }

    /// Reads the whole answer within the timeout.
    pub(super) async fn fetch(
        &self,
        action: Action<'_>,
        request: BuiltRequest,
    ) -> Result<Bytes, Error> {
        self.exchange(action, request, Body::collect_bytes).await
    }

    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        action: Action<'_>,
        request: BuiltRequest,
    ) -> Result<T, Error> {
        let body = self.fetch(action, request).await?;
        serde_json::from_slice(&body).map_err(|_| action.failed(Cause::Unreadable))
    }

    async fn exchange<T, F>(
        &self,
        action: Action<'_>,
        request: BuiltRequest,
        read: impl Fn(Body) -> F + Copy,
    ) -> Result<T, Error>
    where
        F: Future<Output = kube::Result<T>>,
    {
        let request = request
            .map_err(|error| action.failed(Cause::Transport(error.to_string())))?
            .map(Bytes::from);
        let mut resends = self.throttle.resends;
        loop {
            self.throttle.admit(action).await?;
            let refusal = match self.send(action, request.clone(), read).await {
                Err(error) if error.asks_for_pause() => error,
                result => return result,
            };
            Throttle::note(action, &refusal);
            if resends == 0 {
                return Err(refusal);
            }
            resends -= 1;
        }
    }

    async fn send<T, F>(
        &self,
        action: Action<'_>,
        request: http::Request<Bytes>,
        read: impl FnOnce(Body) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = kube::Result<T>>,
    {
        let method = request.method().clone();
        if method != Method::GET && !self.leadership.is_leader() {
            return Err(action.failed(Cause::NotLeader));
        }
        let started = Instant::now();
        let answer = timeout(self.timeout, async {
            let response = self.transport.pooled.send(request.map(Body::from)).await?;
            let code = response.status();
            let result = if code.is_success() {
                Ok(read(response.into_body()).await?)
            } else {
                let pause = response.headers().get(RETRY_AFTER).and_then(|header| {
                    self.throttle
                        .pause(code.as_u16(), header.to_str().ok()?, Utc::now())
                });
                Err(action.refused(&status_of(response).await?, pause))
            };
            kube::Result::Ok((code, result))
        });
        let record = |code: &str| {
            self.metrics
                .kube_request(method.as_str(), code, started.elapsed())
        };
        match answer.await {
            Ok(Ok((code, result))) => {
                record(code.as_str());
                result
            }
            Ok(Err(error)) => {
                record("error");
                Err(action.failed(Cause::Transport(describe(&error))))
            }
            Err(_) => {
                record("timeout");
                Err(action.failed(Cause::Timeout(self.timeout)))
            }
        }
    }
}

/// Errors from a load balancer, from flow control or for an unknown path have no Status body.
async fn status_of(response: Response<Body>) -> kube::Result<Status> {
    let code = response.status().as_u16();
    let body = response.into_body().collect_bytes().await?;
    let status: Status = serde_json::from_slice(&body).unwrap_or_default();
    Ok(status.with_code(code))
}

pub(super) fn collection(resource: &ApiResource, namespace: Option<&str>) -> Request {
    Request::new(DynamicObject::url_path(resource, namespace))
}

/// The field selector for one name.
pub(super) fn name_selector(name: &str) -> String {
    let name = name
        .replace('\\', r"\\")
        .replace(',', r"\,")
        .replace('=', r"\=");
    format!("metadata.name={name}")
}

/// The collection in which the object at `key` is.
fn collection_of(resource: &ApiResource, key: &Key) -> Request {
    collection(resource, Some(&key.namespace))
}

fn action<'a>(verb: &'static str, resource: &'a ApiResource, key: &'a Key) -> Action<'a> {
    Action {
        verb,
        resource: &resource.plural,
        namespace: Some(&key.namespace),
        name: Some(&key.name),
    }
}

/// `body` must display as JSON. Field validation is turned off, since it would only produce
/// warnings that we do not read.
fn write(
    method: Method,
    path: &str,
    media_type: &'static str,
    body: &impl Display,
) -> BuiltRequest {
    http::Request::builder()
        .method(method)
        .uri(format!(
            "{path}?fieldManager={FIELD_MANAGER}&fieldValidation=Ignore"
        ))
        .header(CONTENT_TYPE, media_type)
        .body(body.to_string().into())
        .map_err(request::Error::BuildRequest)
}

/// Names come from the API server or from checked flags, and need no escaping.
fn path(resource: &ApiResource, key: &Key) -> String {
    format!("{}/{}", collection_of(resource, key).url_path, key.name)
}
