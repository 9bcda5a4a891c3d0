use std::net::Ipv4Addr;

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};
use tokio_util::task::AbortOnDropHandle;

use super::*;
use crate::credential::Kubeconfig;

const CREDENTIALS: &str = "me:hunter2";
const BASIC: &str = "Proxy-Authorization: Basic bWU6aHVudGVyMg==\r\n";
/// Resolves nowhere, so only the forward proxy leads there.
const HIDDEN: &str = "teleport.invalid:443";

/// Speaks CONNECT and SOCKS5, wants a password, and relays everything to one place.
pub struct ForwardProxy {
    address: SocketAddr,
    targets: Arc<Mutex<Vec<String>>>,
    _task: AbortOnDropHandle<()>,
}

impl ForwardProxy {
    pub async fn start(upstream: SocketAddr) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let address = listener.local_addr().unwrap();
        let targets = Arc::<Mutex<Vec<_>>>::default();
        let record = targets.clone();
        let task = tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let mut client = BufReader::new(client);
                let target = match client.fill_buf().await.unwrap() {
                    [5, ..] => Some(socks5(&mut client).await),
                    _ => connect(&mut client).await,
                };
                let Some(target) = target else { continue };
                record.lock().unwrap().push(target);
                let mut server = TcpStream::connect(upstream).await.unwrap();
                tokio::spawn(async move {
                    tokio::io::copy_bidirectional(&mut client, &mut server).await
                });
            }
        });
        Self {
            address,
            targets,
            _task: AbortOnDropHandle::new(task),
        }
    }

    pub fn url(&self, scheme: &str) -> String {
        format!("{scheme}://{CREDENTIALS}@{}", self.address)
    }

    fn take_targets(&self) -> Vec<String> {
        std::mem::take(&mut self.targets.lock().unwrap())
    }
}

async fn connect(client: &mut BufReader<TcpStream>) -> Option<String> {
    let mut head = String::new();
    while client.read_line(&mut head).await.unwrap() > "\r\n".len() {}
    if !head.contains(BASIC) {
        client.write_all(b"HTTP/1.1 407 No\r\n\r\n").await.unwrap();
        return None;
    }
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
    Some(head.strip_prefix("CONNECT ")?.split_once(' ')?.0.into())
}

async fn socks5(client: &mut BufReader<TcpStream>) -> String {
    const PASSWORD: u8 = 2;
    const CONNECT_TO_A_NAME: [u8; 4] = [5, 1, 0, 3];
    client.read_u8().await.unwrap();
    assert!(field(client).await.as_bytes().contains(&PASSWORD));
    client.write_all(&[5, PASSWORD]).await.unwrap();
    client.read_u8().await.unwrap();
    assert_eq!(
        [field(client).await, field(client).await].join(":"),
        CREDENTIALS
    );
    client.write_all(&[1, 0]).await.unwrap();
    assert_eq!(
        client.read_u32().await.unwrap().to_be_bytes(),
        CONNECT_TO_A_NAME
    );
    let target = format!(
        "{}:{}",
        field(client).await,
        client.read_u16().await.unwrap()
    );
    client
        .write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])
        .await
        .unwrap();
    target
}

/// Reads a length, then that many bytes.
async fn field(client: &mut BufReader<TcpStream>) -> String {
    let mut bytes = vec![0; client.read_u8().await.unwrap().into()];
    client.read_exact(&mut bytes).await.unwrap();
    String::from_utf8(bytes).unwrap()
}

#[tokio::test]
async fn auth_is_reached_through_connect_and_socks5() {
    let mut bed = Bed::start().await;
    let proxy = ForwardProxy::start(bed.teleport.proxy_addr()).await;
    bed.settings.proxy_addr = HIDDEN.parse().unwrap();
    for (variable, scheme) in [
        ("HTTPS_PROXY", "http"),
        ("http_proxy", "http"),
        ("HTTPS_PROXY", "socks5"),
    ] {
        bed.set_variables(&[(variable, &proxy.url(scheme)), ("NO_PROXY", ".example.com")]);
        bed.client().ping().await.unwrap();
        assert_eq!(proxy.take_targets(), [HIDDEN; 2], "detection, then Auth");
    }
}

#[tokio::test]
async fn the_upgrade_and_find_go_through_it_too() {
    let mut bed = Bed::start().await;
    let proxy = ForwardProxy::start(bed.teleport.balancer_addr()).await;
    bed.settings.proxy_addr = address(bed.teleport.balancer_addr());
    bed.set_variables(&[("HTTPS_PROXY", &proxy.url("http"))]);
    bed.client().ping().await.unwrap();
    bed.client().kube_endpoint().await.unwrap();
    assert_eq!(
        proxy.take_targets().len(),
        3,
        "detection, the upgrade, find"
    );
}

#[tokio::test]
async fn the_probe_goes_through_it_too() {
    let mut bed = Bed::start().await;
    let proxy = ForwardProxy::start(bed.teleport.proxy_addr()).await;
    bed.configure(|settings| settings.public_addr = HIDDEN.into());
    bed.set_variables(&[("HTTPS_PROXY", &proxy.url("http"))]);
    let text = bed
        .teleport
        .kubeconfig(CLUSTER, TimeDelta::hours(1))
        .unwrap();
    let result = probe(
        &Kubeconfig::parse(text.into()).unwrap(),
        &bed.settings.environment,
        bed.settings.timeout,
    )
    .await;
    assert_eq!(
        result,
        Err(ProbeError::Refused(
            http::StatusCode::NOT_FOUND,
            Cause::ClusterUnknown
        )),
        "no agent has joined"
    );
    assert_eq!(proxy.take_targets(), [HIDDEN]);
}

#[tokio::test]
async fn no_proxy_goes_round_it() {
    let mut bed = Bed::start().await;
    let proxy = ForwardProxy::start(bed.teleport.proxy_addr()).await;
    for exceptions in ["127.0.0.1", "example.com, 127.0.0.0/8", "*"] {
        bed.set_variables(&[
            ("HTTPS_PROXY", &proxy.url("http")),
            ("no_proxy", exceptions),
        ]);
        bed.client().ping().await.unwrap();
        assert!(proxy.take_targets().is_empty(), "{exceptions}");
    }
}

#[tokio::test]
async fn an_unusable_proxy_is_named_without_its_password_and_never_bypassed() {
    let mut bed = Bed::start().await;
    let proxy = ForwardProxy::start(bed.teleport.proxy_addr()).await;
    for (url, words) in [
        (
            proxy.url("http").replace("me:", "you:"),
            "authorization required",
        ),
        (proxy.url("ftp"), "HTTPS_PROXY"),
        (proxy.url("socks4"), "HTTPS_PROXY"),
    ] {
        bed.set_variables(&[("HTTPS_PROXY", &url)]);
        let result = bed.client().ping().await;
        assert!(!format!("{result:?} {:?}", bed.settings).contains("hunter2"));
        assert_fails(result, ErrorKind::Unreachable, words);
    }
    assert!(bed.teleport.hellos().is_empty());
}
