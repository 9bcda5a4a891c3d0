//! A stand-in for Teleport: real TLS and gRPC on loopback, with Teleport's routing and checks.
//!
//! ```text
//! balancer port ─► WebSocket upgrade ─┐
//! proxy port ─────────────────────────┴► by SNI and ALPN ─► web | JoinService | Auth | Kubernetes proxy
//! Auth port ─► Auth                      Kubernetes port (TLS routing off) ─► Kubernetes proxy
//! ```
//!
//! It does not enforce Teleport's limit on HTTP/2 keepalive pings, and speaks no SSH.

mod auth;
mod bots;
mod calls;
pub mod client;
mod controls;
mod credentials;
mod join;
mod join_https;
mod join_service;
mod jwt;
mod kubernetes;
mod locks;
mod mint;
mod pki;
mod router;
mod settings;
mod ssh;
mod store;
mod token;
mod trust;
mod web;
pub mod wire;

use std::{
    collections::{BTreeMap, HashMap},
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::Result;
use tokio::{net::TcpListener, sync::watch, task::JoinSet};
use tokio_util::sync::CancellationToken;

pub use self::{
    bots::{Access, BotToken},
    calls::{Call, Fault, Hello, Method, Port},
    credentials::{BOT_USER, Flaw, Identity, IdentitySpec},
    join::{Join, JoinRoute},
    locks::Lock,
    pki::{Claims, KeyKind},
    settings::{BOT_ROLE, Defect, HttpsJoin, JoinService, Right, Settings},
    store::Record,
    token::{Deleter, Deletion, Token, Trust},
};
use self::{
    pki::Authority,
    store::{ANNOUNCE_TTL, Store},
    trust::{Authorities, Generation, Servers},
};
use crate::{lock, process::Scratch};

/// The Teleport cluster's name.
pub const CLUSTER_NAME: &str = "teleport.example.com";
pub const SERVER_VERSION: &str = "18.7.6";
/// A host name that the web certificate covers, but that is not the proxy's public address.
pub const ALIAS: &str = "alias.invalid";

/// A handle on a running stand-in, which stops when the last handle is dropped.
#[derive(Clone)]
pub struct Teleport {
    shared: Arc<Shared>,
    running: Arc<Running>,
}

impl Teleport {
    /// Starts on the current runtime.
    pub async fn start() -> Result<Self> {
        let bind = || TcpListener::bind("127.0.0.1:0");
        let (proxy, auth, balancer, kubernetes) = tokio::try_join!(bind(), bind(), bind(), bind())?;
        let authorities = Authorities {
            current: Generation::new(CLUSTER_NAME)?,
            previous: None,
            web: Authority::new("Testbed web CA")?.into(),
        };
        let files = Scratch::new()?;
        let web_ca = files.write("web-ca.pem", authorities.web.pem())?;

        let settings = Settings::new(proxy.local_addr()?.to_string());
        let shared = Arc::new(Shared {
            proxy_addr: proxy.local_addr()?,
            auth_addr: auth.local_addr()?,
            balancer_addr: balancer.local_addr()?,
            kubernetes_addr: kubernetes.local_addr()?,
            setup: Mutex::new(Setup::new(settings, authorities)?),
            state: Mutex::default(),
            changes: watch::Sender::new(()),
        });
        let mut tasks = JoinSet::new();
        for (listener, port) in [
            (proxy, Port::Proxy),
            (auth, Port::Auth),
            (balancer, Port::Balancer),
            (kubernetes, Port::Kubernetes),
        ] {
            tasks.spawn(router::listen(shared.clone(), listener, port));
        }
        tasks.spawn(keep_time(shared.clone()));
        tasks.spawn(keep_agents_alive(shared.clone()));
        let running = Arc::new(Running {
            shared: shared.clone(),
            tasks,
            web_ca,
            _files: files,
        });
        Ok(Self { shared, running })
    }

    /// The proxy's web port.
    pub fn proxy_addr(&self) -> SocketAddr {
        self.shared.proxy_addr
    }

    /// The address that the proxy advertises.
    pub fn public_addr(&self) -> String {
        self.shared.setup().settings.public_addr.clone()
    }

    pub fn auth_addr(&self) -> SocketAddr {
        self.shared.auth_addr
    }

    /// A layer-7 balancer before the proxy: it ends TLS, so only the WebSocket upgrade reaches Auth.
    pub fn balancer_addr(&self) -> SocketAddr {
        self.shared.balancer_addr
    }

    /// The Kubernetes proxy's own port, which serves while TLS routing is off.
    pub fn kubernetes_addr(&self) -> SocketAddr {
        self.shared.kubernetes_addr
    }

    /// The CA of the web certificate, for `SSL_CERT_FILE`.
    pub fn web_ca_file(&self) -> &Path {
        &self.running.web_ca
    }
}

struct Running {
    shared: Arc<Shared>,
    tasks: JoinSet<()>,
    web_ca: PathBuf,
    _files: Scratch,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.tasks.abort_all();
        self.shared.state().connections.cancel();
    }
}

/// Replaced as a whole, so that a connection or call sees one consistent set-up.
struct Setup {
    settings: Settings,
    authorities: Authorities,
    servers: Servers,
}

impl Setup {
    fn new(settings: Settings, authorities: Authorities) -> Result<Arc<Self>> {
        let servers = Servers::new(&authorities, &settings)?;
        Ok(Arc::new(Self {
            settings,
            authorities,
            servers,
        }))
    }
}

#[derive(Default)]
struct State {
    store: Store,
    calls: Vec<Call>,
    hellos: Vec<Hello>,
    pongs: usize,
    faults: HashMap<Method, (Fault, usize)>,
    is_bot_deleted: bool,
    locks: BTreeMap<String, Lock>,
    joins: Vec<Join>,
    join_limiter: join_https::Limiter,
    /// Cancelled while Teleport is down.
    connections: CancellationToken,
    api_server: Option<kube::Client>,
}

struct Shared {
    proxy_addr: SocketAddr,
    auth_addr: SocketAddr,
    balancer_addr: SocketAddr,
    kubernetes_addr: SocketAddr,
    setup: Mutex<Arc<Setup>>,
    state: Mutex<State>,
    changes: watch::Sender<()>,
}

impl Shared {
    fn setup(&self) -> Arc<Setup> {
        lock(&self.setup).clone()
    }

    fn has(&self, defect: Defect) -> bool {
        self.setup().settings.defect == Some(defect)
    }

    fn set_up(&self, edit: impl FnOnce(&mut Settings, &mut Authorities)) -> Result<()> {
        let mut setup = lock(&self.setup);
        let mut settings = setup.settings.clone();
        let mut authorities = setup.authorities.clone();
        edit(&mut settings, &mut authorities);
        *setup = Setup::new(settings, authorities)?;
        Ok(())
    }

    /// The state, with no expired token in it.
    fn state(&self) -> MutexGuard<'_, State> {
        let mut state = lock(&self.state);
        if state.store.expire_tokens() {
            self.changes.send_replace(());
        }
        state
    }

    /// Changes the state, and wakes those who wait on it.
    fn change<T>(&self, edit: impl FnOnce(&mut State) -> T) -> T {
        let result = edit(&mut self.state());
        self.changes.send_replace(());
        result
    }

    fn spawn_connection(&self, serve: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(
            self.state()
                .connections
                .clone()
                .run_until_cancelled_owned(serve),
        );
    }
}

/// Tells watchers of expired tokens.
async fn keep_time(shared: Arc<Shared>) {
    let mut expiry = tokio::time::interval(Duration::from_millis(100));
    loop {
        expiry.tick().await;
        drop(shared.state());
    }
}

/// Each agent announces itself three times in its record's life, and they do so one after another.
async fn keep_agents_alive(shared: Arc<Shared>) {
    let mut due = tokio::time::Instant::now();
    let mut last = String::new();
    loop {
        // Few agents beat more often than they must, so that a fleet that grows is noticed.
        due += ANNOUNCE_TTL / 3 / shared.state().store.replica_count().max(10) as u32;
        tokio::time::sleep_until(due).await;
        last = shared.state().store.heartbeat_after(&last);
    }
}

#[cfg(test)]
mod tests;
