//! A TCP proxy that stands for the network between `berth` and Teleport.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    Up,
    /// Open connections are closed, and new ones as soon as they arrive.
    Refuse,
    /// Connections stay open and carry nothing until the link is up again.
    BlackHole,
}

pub struct TcpProxy {
    address: SocketAddr,
    upstream: watch::Sender<SocketAddr>,
    link: watch::Sender<Link>,
    cuts: watch::Sender<()>,
    _listener: AbortOnDropHandle<()>,
}

impl TcpProxy {
    pub async fn start(upstream: SocketAddr) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let (link, cuts) = (watch::Sender::new(Link::Up), watch::Sender::new(()));
        let upstream = watch::Sender::new(upstream);
        let listening = listen(listener, upstream.subscribe(), link.clone(), cuts.clone());
        Ok(Self {
            address,
            upstream,
            link,
            cuts,
            _listener: AbortOnDropHandle::new(tokio::spawn(listening)),
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn set(&self, link: Link) {
        self.link.send_replace(link);
        if link == Link::Refuse {
            self.cut();
        }
    }

    /// Sends new connections elsewhere.
    pub fn redirect(&self, upstream: SocketAddr) {
        self.upstream.send_replace(upstream);
    }

    /// Closes the connections that are open now.
    pub fn cut(&self) {
        self.cuts.send_replace(());
    }
}

async fn listen(
    listener: TcpListener,
    upstream: watch::Receiver<SocketAddr>,
    link: watch::Sender<Link>,
    cuts: watch::Sender<()>,
) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        let (link, mut cut) = (link.subscribe(), cuts.subscribe());
        let upstream = *upstream.borrow();
        if *link.borrow() != Link::Refuse {
            connections.spawn(async move {
                tokio::select! {
                    biased;
                    _ = cut.changed() => {}
                    _ = relay(client, upstream, link) => {}
                }
            });
        }
    }
}

async fn relay(
    mut client: TcpStream,
    upstream: SocketAddr,
    mut link: watch::Receiver<Link>,
) -> anyhow::Result<()> {
    let mut server = TcpStream::connect(upstream).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let copy = tokio::io::copy_bidirectional(&mut client, &mut server);
    tokio::pin!(copy);
    loop {
        let up = *link.borrow_and_update() == Link::Up;
        tokio::select! {
            biased;
            changed = link.changed() => changed?,
            copied = &mut copy, if up => return Ok(copied.map(drop)?),
        }
    }
}
