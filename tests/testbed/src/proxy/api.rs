//! A proxy in front of the API server that records every request and can make any go wrong.

use std::collections::{BTreeMap, HashSet};
use std::future::pending;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use bytes::Bytes;
use http::{Response, header};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Incoming;
use hyper::client::conn::http1::SendRequest;
use hyper_util::rt::TokioIo;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_rustls::{TlsAcceptor, TlsConnector};
use tokio_util::task::AbortOnDropHandle;

use super::rule::Fault;
use super::{Match, Request, Rule, Verb};
use crate::{ControlPlane, Endpoint, lock};

type Body = UnsyncBoxBody<Bytes, anyhow::Error>;

pub struct ApiProxy {
    endpoint: Endpoint,
    shared: Arc<Shared>,
    _listener: AbortOnDropHandle<()>,
}

struct Shared {
    upstream: SocketAddr,
    acceptor: TlsAcceptor,
    connector: TlsConnector,
    state: Mutex<State>,
    changes: watch::Sender<()>,
}

/// Requests are known by their position in the log.
#[derive(Default)]
struct State {
    log: Vec<Request>,
    rules: BTreeMap<usize, Rule>,
    rules_made: usize,
    silenced: HashSet<usize>,
    cut: HashSet<usize>,
}

/// A rule in force. Dropping it lifts the rule.
#[must_use = "the rule is lifted when this is dropped"]
pub struct Injected {
    shared: Arc<Shared>,
    id: usize,
}

impl Injected {
    /// How many requests the rule has hit.
    pub fn hits(&self) -> usize {
        lock(&self.shared.state).rules[&self.id].hits
    }
}

impl Drop for Injected {
    fn drop(&mut self) {
        self.shared.change(|state| state.rules.remove(&self.id));
    }
}

impl ApiProxy {
    pub async fn start(plane: &ControlPlane) -> Result<Self> {
        let admin = plane.admin();
        let certificate = CertificateDer::from_pem_slice(admin.ca.as_bytes())?;
        let key = PrivateKeyDer::from_pem_slice(plane.serving_key().as_bytes())?;
        let mut roots = rustls::RootCertStore::empty();
        roots.add(certificate.clone())?;
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let server = rustls::ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate], key)?;
        let client = rustls::ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let shared = Arc::new(Shared {
            upstream: admin.address,
            acceptor: Arc::new(server).into(),
            connector: Arc::new(client).into(),
            state: Mutex::default(),
            changes: watch::Sender::new(()),
        });
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        Ok(Self {
            endpoint: Endpoint { address, ..admin },
            _listener: AbortOnDropHandle::new(tokio::spawn(shared.clone().listen(listener))),
            shared,
        })
    }

    /// The API server through this proxy, as the administrator. Other tokens pass too.
    pub fn endpoint(&self) -> Endpoint {
        self.endpoint.clone()
    }

    /// The matching requests so far, in order of arrival.
    pub fn requests(&self, pattern: Match) -> Vec<Request> {
        self.requests_since(0, pattern)
    }

    /// The present place in the record, for [`ApiProxy::requests_since`].
    pub fn mark(&self) -> usize {
        lock(&self.shared.state).log.len()
    }

    pub fn requests_since(&self, mark: usize, pattern: Match) -> Vec<Request> {
        let state = lock(&self.shared.state);
        let since = state.log[mark..].iter();
        since.filter(|r| pattern.matches(r)).cloned().collect()
    }

    /// Of the rules that would hit a request, the oldest does.
    pub fn inject(&self, rule: Rule) -> Injected {
        let id = self.shared.change(|state| {
            state.rules_made += 1;
            state.rules.insert(state.rules_made, rule);
            state.rules_made
        });
        Injected {
            shared: self.shared.clone(),
            id,
        }
    }

    /// The matching watches that are open now deliver nothing more and never end. New ones work.
    pub fn silence_watches(&self, pattern: Match) {
        self.shared.change(|state| {
            let watches = state.watches(&pattern);
            state.silenced.extend(watches);
        });
    }

    /// Breaks the connections of the matching watches; events held back are lost with them.
    pub fn cut_watches(&self, pattern: Match) {
        self.shared.change(|state| {
            let watches = state.watches(&pattern);
            state.cut.extend(watches);
        });
    }
}

impl State {
    fn watches(&self, pattern: &Match) -> Vec<usize> {
        let chosen = |request: &Request| request.verb == Verb::Watch && pattern.matches(request);
        let ids = 0..self.log.len();
        ids.filter(|id| chosen(&self.log[*id])).collect()
    }

    /// Records a request, and returns its position with the rule that hits it.
    fn admit(&mut self, request: Request) -> (usize, Option<(usize, Fault)>) {
        let mut rules = self.rules.iter_mut();
        let hit = rules.find_map(|(id, rule)| rule.strikes(&request).then_some((*id, rule.fault)));
        self.log.push(request);
        (self.log.len() - 1, hit)
    }

    fn may_deliver(&self, watch: usize) -> bool {
        let holds =
            |rule: &Rule| rule.fault == Fault::Hold && rule.pattern.matches(&self.log[watch]);
        !self.silenced.contains(&watch) && !self.rules.values().any(holds)
    }
}

impl Shared {
    fn change<T>(&self, edit: impl FnOnce(&mut State) -> T) -> T {
        let result = edit(&mut lock(&self.state));
        self.changes.send_replace(());
        result
    }

    async fn until(&self, holds: impl Fn(&State) -> bool) {
        let mut changes = self.changes.subscribe();
        while !holds(&lock(&self.state)) {
            let _ = changes.changed().await;
        }
    }

    async fn listen(self: Arc<Self>, listener: TcpListener) {
        let mut connections = JoinSet::new();
        while let Ok((stream, _)) = listener.accept().await {
            while connections.try_join_next().is_some() {}
            connections.spawn(self.clone().serve(stream));
        }
    }

    /// Pairs the client's connection with one to the server, so that each fails as the other does.
    async fn serve(self: Arc<Self>, client: TcpStream) -> Result<()> {
        let server = TcpStream::connect(self.upstream).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (client, server) = tokio::try_join!(
            self.acceptor.accept(client),
            self.connector.connect(self.upstream.ip().into(), server),
        )?;
        let (sender, upstream) =
            hyper::client::conn::http1::handshake(TokioIo::new(server)).await?;
        let sender = tokio::sync::Mutex::new(sender);
        let service = hyper::service::service_fn(|request| self.answer(request, &sender));
        let downstream = hyper::server::conn::http1::Builder::new()
            .serve_connection(TokioIo::new(client), service);
        tokio::pin!(downstream);
        tokio::select! {
            served = &mut downstream => return Ok(served?),
            _ = upstream => downstream.as_mut().graceful_shutdown(),
        }
        Ok(downstream.await?)
    }

    async fn answer(
        self: &Arc<Self>,
        request: http::Request<Incoming>,
        server: &tokio::sync::Mutex<SendRequest<Full<Bytes>>>,
    ) -> Result<Response<Body>> {
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        let record = Request::new(&head.method, &head.uri, &head.headers, body.clone());
        let verb = record.verb;
        let (id, hit) = lock(&self.state).admit(record);
        match hit {
            Some((_, Fault::Fail(status))) => {
                lock(&self.state).log[id].status = Some(status);
                return refusal(status);
            }
            Some((_, Fault::PutOff { status, seconds })) => {
                lock(&self.state).log[id].status = Some(status);
                let body = Full::from("Too many requests, please try again later.\n");
                return Ok(Response::builder()
                    .status(status)
                    .header(header::RETRY_AFTER, seconds)
                    .header(header::CONTENT_TYPE, "text/plain; charset=utf-8")
                    .body(body.map_err(Into::into).boxed_unsync())?);
            }
            Some((_, Fault::Hang)) => pending().await,
            Some((rule, Fault::Hold)) => self.until(|state| !state.rules.contains_key(&rule)).await,
            Some((_, Fault::Delay { least_ms, most_ms })) => {
                tokio::time::sleep(Duration::from_millis(fastrand::u64(least_ms..=most_ms))).await;
            }
            Some((_, Fault::LoseReply)) | None => {}
        }

        let mut server = server.lock().await;
        server.ready().await?;
        let request = http::Request::from_parts(head, Full::new(body));
        let response = server.send_request(request).await?;
        if let Some((_, Fault::LoseReply)) = hit {
            bail!("the reply is lost");
        }
        lock(&self.state).log[id].status = Some(response.status().as_u16());
        Ok(response.map(|body| match verb {
            Verb::Watch => self.clone().relay_watch(id, body),
            _ => body.map_err(Into::into).boxed_unsync(),
        }))
    }

    fn relay_watch(self: Arc<Self>, id: usize, events: Incoming) -> Body {
        let frames = futures::stream::unfold(
            (self, events),
            move |(shared, mut events)| async move {
                let next = async {
                    let frame = events.frame().await;
                    shared.until(|state| state.may_deliver(id)).await;
                    frame
                };
                let frame = tokio::select! {
                    biased;
                    () = shared.until(|state| state.cut.contains(&id)) => Err(anyhow!("the watch is cut")),
                    frame = next => frame?.map_err(Into::into),
                };
                Some((frame, (shared, events)))
            },
        );
        StreamBody::new(frames).boxed_unsync()
    }
}

fn refusal(code: u16) -> Result<Response<Body>> {
    let reason = match code {
        403 => "Forbidden",
        404 => "NotFound",
        409 => "Conflict",
        410 => "Expired",
        429 => "TooManyRequests",
        503 => "ServiceUnavailable",
        _ => "InternalError",
    };
    let status = json!({
        "apiVersion": "v1",
        "kind": "Status",
        "status": "Failure",
        "code": code,
        "reason": reason,
        "message": "injected by the fault proxy",
    });
    let body = Full::from(status.to_string()).map_err(Into::into);
    Ok(Response::builder()
        .status(code)
        .header(header::CONTENT_TYPE, "application/json")
        .body(body.boxed_unsync())?)
}
