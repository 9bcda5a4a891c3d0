//! The channel to Auth, and what every call has in common.

use std::{
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use http::Uri;
use hyper_util::rt::TokioIo;
use tokio::sync::Semaphore;
use tonic::{
    Code, Response, Status,
    transport::{Channel, Endpoint},
};
use tower::service_fn;

use super::{
    Error, NetError, Settings,
    error::{Failure, Method, code_name},
    net::{auth::Dialer, web::USER_AGENT},
    proto::{PingRequest, auth_service_client::AuthServiceClient},
};
use crate::credential::Identity;

pub(super) const MAX_CALLS: usize = 32;
/// Separate from [`MAX_CALLS`], so that a flood of token calls never delays a kubeconfig.
const MAX_ISSUING_CALLS: usize = 32;
/// Teleport hangs up on a client that pings more often than once a minute.
const PING_INTERVAL: Duration = Duration::from_secs(65);
const PING_TIMEOUT: Duration = Duration::from_secs(20);
/// Room for a server that can only send all of its tokens in one message.
const MAX_RESPONSE_BYTES: usize = 32 << 20;

pub(super) const PAGE_SIZE: i32 = 1000;

/// Told the method, the name of the gRPC code and the duration of each call.
pub type Observer = Arc<dyn Fn(&'static str, &'static str, Duration) + Send + Sync>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pong {
    pub cluster_name: String,
    pub server_version: String,
    pub proxy_public_addr: String,
}

/// Bound to one identity, since a connection keeps the certificate that it was opened with.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    channel: Channel,
    settings: Settings,
    identity: Arc<Identity>,
    observer: Observer,
    calls: Semaphore,
    issuing_calls: Semaphore,
}

impl Client {
    /// Dials on the first call, and again after a connection is lost. Needs a Tokio runtime.
    pub fn new(
        settings: &Settings,
        identity: Arc<Identity>,
        observer: Observer,
    ) -> Result<Self, Error> {
        let dialer = Arc::new(Dialer::new(settings, &identity).map_err(Error::setup)?);
        let connector = service_fn(move |_| {
            let dialer = dialer.clone();
            async move { dialer.dial().await.map(TokioIo::new) }
        });
        // The scheme `http` keeps tonic from adding TLS to the dialer's own.
        let channel = Endpoint::from_static("http://teleport.cluster.local")
            .origin(Uri::from_static("https://teleport.cluster.local"))
            .user_agent(USER_AGENT)
            .map_err(|error| Error::setup(NetError::new("setting the user agent", error)))?
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .keep_alive_while_idle(true)
            .connect_with_connector_lazy(connector);
        Ok(Self(Arc::new(Shared {
            channel,
            settings: settings.clone(),
            identity,
            observer,
            calls: Semaphore::new(MAX_CALLS),
            issuing_calls: Semaphore::new(MAX_ISSUING_CALLS),
        })))
    }

    pub fn identity(&self) -> &Arc<Identity> {
        &self.0.identity
    }

    /// Shows that Auth can be reached, but tests none of the bot's rights.
    pub async fn ping(&self) -> Result<Pong, Error> {
        let pong = self
            .call(Method::Ping, self.auth().ping(PingRequest {}))
            .await?;
        Ok(Pong {
            cluster_name: pong.cluster_name,
            server_version: pong.server_version,
            proxy_public_addr: pong.proxy_public_addr,
        })
    }

    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }

    pub(super) fn auth(&self) -> AuthServiceClient<Channel> {
        AuthServiceClient::new(self.0.channel.clone()).max_decoding_message_size(MAX_RESPONSE_BYTES)
    }

    /// Once the bot's user or one of its roles is deleted, Teleport answers every call with
    /// NotFound. So NotFound means a missing resource only if a ping still succeeds.
    pub(super) async fn call<T>(
        &self,
        method: Method,
        call: impl Future<Output = Result<Response<T>, Status>>,
    ) -> Result<T, Error> {
        let failure = match self.attempt(method, call).await {
            Ok(answer) => return Ok(answer),
            Err(Failure::Answered(Code::NotFound)) if method == Method::Ping => Failure::BotGone,
            Err(Failure::Answered(Code::NotFound)) => {
                let mut auth = self.auth();
                match self.attempt(Method::Ping, auth.ping(PingRequest {})).await {
                    Ok(_) => Failure::Answered(Code::NotFound),
                    Err(Failure::Answered(Code::NotFound)) => Failure::BotGone,
                    Err(unconfirmed) => return Err(unconfirmed.of(Method::Ping)),
                }
            }
            Err(failure) => failure,
        };
        Err(failure.of(method))
    }

    /// Runs a call under a permit and the deadline, which covers the wait for the permit.
    async fn attempt<T>(
        &self,
        method: Method,
        call: impl Future<Output = Result<Response<T>, Status>>,
    ) -> Result<T, Failure> {
        let Shared {
            settings,
            observer,
            calls,
            issuing_calls,
            ..
        } = &*self.0;
        let permits = if method == Method::GenerateUserCerts {
            issuing_calls
        } else {
            calls
        };
        let started = Instant::now();
        let permitted = async {
            let _permit = permits.acquire().await;
            Ok(call.await?.into_inner())
        };
        let result = tokio::time::timeout(settings.timeout, permitted)
            .await
            .unwrap_or(Err(Failure::TimedOut(settings.timeout)));
        let code = result.as_ref().err().map_or(Code::Ok, Failure::code);
        observer(method.name(), code_name(code), started.elapsed());
        result
    }
}

/// Where the next page starts, if there is one.
pub(super) fn next_page(
    method: Method,
    start_key: &str,
    next_key: String,
) -> Result<Option<String>, Error> {
    match next_key.as_str() {
        "" => Ok(None),
        next if next == start_key => {
            Err(Failure::Unexpected("the server repeats a page").of(method))
        }
        _ => Ok(Some(next_key)),
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Client").field(self.identity()).finish()
    }
}
