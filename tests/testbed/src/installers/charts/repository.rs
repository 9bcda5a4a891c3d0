//! Serves the charts to the real installers. It is their HTTPS proxy, and answers for every host
//! itself, so the repositories keep their names and nothing leaves the machine.

use std::net::SocketAddr;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use serde_json::json;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use super::{AGENT_CHART, Charts};
use crate::process::{Scratch, run};

type Authority = CertifiedIssuer<'static, KeyPair>;

pub struct Repositories {
    pub proxy: SocketAddr,
    /// The certificate that the installers must trust.
    pub ca: String,
    _task: AbortOnDropHandle<()>,
}

impl Repositories {
    pub async fn serve(charts: Arc<Charts>) -> Result<Self> {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "charts");
        let authority = Arc::new(Authority::self_signed(params, KeyPair::generate()?)?);
        let ca = authority.pem();
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let proxy = listener.local_addr()?;
        let task = tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(answer(stream, charts.clone(), authority.clone()));
            }
        });
        Ok(Self {
            proxy,
            ca,
            _task: AbortOnDropHandle::new(task),
        })
    }
}

async fn answer(stream: TcpStream, charts: Arc<Charts>, authority: Arc<Authority>) -> Result<()> {
    let mut stream = BufReader::new(stream);
    let target = read_target(&mut stream).await?;
    let host = target.trim_end_matches(":443");
    stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;

    let mut stream = BufReader::new(acceptor(host, &authority)?.accept(stream).await?);
    let url = format!("https://{host}{}", read_target(&mut stream).await?);
    let (status, body) = match file(&charts, &url).await {
        Ok(body) => ("200 OK", body),
        Err(error) => ("404 Not Found", error.to_string().into_bytes()),
    };
    let length = body.len();
    let head =
        format!("HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n");
    stream
        .write_all(&[head.into_bytes(), body].concat())
        .await?;
    Ok(stream.shutdown().await?)
}

/// Reads the head of a request, and returns what its first line asks for.
async fn read_target(stream: &mut (impl AsyncBufRead + Unpin)) -> Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head).await? > 0 {}
    Ok(head
        .split(' ')
        .nth(1)
        .context("the request is empty")?
        .into())
}

fn acceptor(host: &str, authority: &Authority) -> Result<TlsAcceptor> {
    let key = KeyPair::generate()?;
    let certificate = CertificateParams::new([host.to_owned()])?.signed_by(&key, authority)?;
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(
            vec![certificate.der().clone()],
            PrivateKeyDer::Pkcs8(key.serialize_der().into()),
        )?;
    Ok(Arc::new(config).into())
}

async fn file(charts: &Charts, url: &str) -> Result<Vec<u8>> {
    let (repository, name) = url.rsplit_once('/').context("the URL has no path")?;
    let versions = charts.versions(repository).context("no such repository")?;
    let archive_name = |version: &String| format!("{AGENT_CHART}-{version}.tgz");
    if name == "index.yaml" {
        let entries = Vec::from_iter(versions.iter().map(|version| {
            let urls = [archive_name(version)];
            json!({"apiVersion": "v2", "name": AGENT_CHART, "version": version, "urls": urls})
        }));
        let index = json!({"apiVersion": "v1", "entries": {AGENT_CHART: entries}});
        return Ok(index.to_string().into_bytes());
    }
    let version = versions
        .iter()
        .find(|version| archive_name(version) == name);
    let version = version.context("no such chart")?;
    charts.chart_at(version)?;
    let output = Scratch::new()?;
    let archive = output.path().join(name);
    let mut tar = Command::new("tar");
    tar.current_dir(charts.files.path())
        .arg("-czf")
        .arg(&archive)
        .arg(version);
    run(&mut tar).await?.checked()?;
    Ok(std::fs::read(archive)?)
}
