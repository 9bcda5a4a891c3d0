//! A real etcd and kube-apiserver on loopback, with RBAC and ServiceAccount tokens.

mod crd;
mod endpoint;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use http::{Method, Request, header};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject, ListParams, Patch};
use kube::{Api, Client};
use serde_json::{Value, json};

pub use self::crd::Crd;
pub use self::endpoint::Endpoint;
use crate::process::{Process, Scratch, Signal, run, tail};
use crate::wait::eventually;
use crate::{Tool, lock, net};

const START_UP: Duration = Duration::from_secs(240);
const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// Whom an API server names as the issuer of its ServiceAccount tokens.
#[derive(Clone, Copy)]
pub enum TokenIssuer {
    /// The name of its Service, which only pods can reach.
    InCluster,
    /// Its own address, as with a provider that publishes its keys.
    OwnAddress,
}

/// Holds nothing that belongs to a runtime, so tests can share one through a static.
pub struct ControlPlane {
    controller_manager: Mutex<Option<Process>>,
    api_server: Mutex<Option<Process>>,
    etcd: Mutex<Option<Process>>,
    etcd_address: SocketAddr,
    admin: Endpoint,
    serving_key: String,
    issuer: String,
    directory: Scratch,
}

impl ControlPlane {
    /// Starts one with no CRDs.
    pub async fn start() -> Result<Self> {
        Self::issuing_as(TokenIssuer::InCluster).await
    }

    /// The same, with this issuer of ServiceAccount tokens.
    pub async fn issuing_as(issuer: TokenIssuer) -> Result<Self> {
        Self::start_with(&rcgen::KeyPair::generate()?, issuer).await
    }

    /// The same, with this key for ServiceAccount tokens.
    pub async fn signing_with(accounts: &rcgen::KeyPair) -> Result<Self> {
        Self::start_with(accounts, TokenIssuer::InCluster).await
    }

    async fn start_with(accounts: &rcgen::KeyPair, issuer: TokenIssuer) -> Result<Self> {
        let directory = Scratch::new()?;
        let serving = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        let serving_key = serving.signing_key.serialize_pem();
        let mut token = [0; 16];
        aws_lc_rs::rand::fill(&mut token)
            .ok()
            .context("no entropy")?;
        let admin = Endpoint {
            address: net::free_address()?,
            ca: serving.cert.pem(),
            token: hex::encode(token),
        };
        directory.write("serving.crt", &admin.ca)?;
        directory.write("serving.key", &serving_key)?;
        directory.write("accounts.key", accounts.serialize_pem())?;
        directory.write("accounts.pub", accounts.public_key_pem())?;
        let users = format!("{},admin,admin,system:masters\n", admin.token);
        directory.write("tokens.csv", users)?;
        directory.write("kubeconfig", admin.kubeconfig())?;

        let issuer = match issuer {
            TokenIssuer::InCluster => "https://kubernetes.default.svc".to_owned(),
            TokenIssuer::OwnAddress => admin.url(),
        };
        let etcd_address = net::free_address()?;
        let plane = Self {
            controller_manager: Mutex::default(),
            api_server: Mutex::default(),
            etcd: Mutex::new(Some(start_etcd(&directory, etcd_address).await?)),
            etcd_address,
            admin,
            serving_key,
            issuer,
            directory,
        };
        plane.start_api_server().await?;
        Ok(plane)
    }

    /// The API server, as a member of `system:masters`.
    pub fn admin(&self) -> Endpoint {
        self.admin.clone()
    }

    /// A file with the administrator's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.directory.path().join("kubeconfig")
    }

    /// An administrator's client, for use on the current runtime only.
    pub fn client(&self) -> Result<Client> {
        self.admin.client()
    }

    pub(crate) fn serving_key(&self) -> &str {
        &self.serving_key
    }

    /// A token of an existing ServiceAccount, for [`Endpoint::with_token`].
    pub async fn service_account_token(&self, namespace: &str, name: &str) -> Result<String> {
        self.request_token(namespace, name, json!({})).await
    }

    /// `spec` is that of the TokenRequest.
    pub async fn request_token(&self, namespace: &str, name: &str, spec: Value) -> Result<String> {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token");
        let request = Request::post(path)
            .header(header::CONTENT_TYPE, "application/json")
            .body(json!({"spec": spec}).to_string().into_bytes())?;
        let reply: Value = self.client()?.request(request).await?;
        let token = reply["status"]["token"].as_str();
        Ok(token.context("the reply has no token")?.to_owned())
    }

    /// Kills the API server, as a crash would.
    pub fn stop_api_server(&self) {
        *lock(&self.api_server) = None;
    }

    /// Starts the API server, always on the same port, and waits until it is ready.
    pub async fn start_api_server(&self) -> Result<()> {
        let mut command = Tool::KubeApiserver.command().await?;
        command
            .current_dir(self.directory.path())
            // Trades memory for a shorter start.
            .env("GOGC", "300")
            .env("GOMEMLIMIT", "8GiB")
            .arg(format!("--etcd-servers=http://{}", self.etcd_address))
            .arg(format!("--secure-port={}", self.admin.address.port()))
            .arg(format!("--service-account-issuer={}", self.issuer))
            .args([
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                "--service-cluster-ip-range=10.0.0.0/24",
                "--tls-cert-file=serving.crt",
                "--tls-private-key-file=serving.key",
                "--token-auth-file=tokens.csv",
                "--authorization-mode=RBAC",
                "--service-account-key-file=accounts.pub",
                "--service-account-signing-key-file=accounts.key",
                // No controller makes the default ServiceAccounts that this plugin asks for.
                "--disable-admission-plugins=ServiceAccount",
                "--enable-priority-and-fairness=false",
            ]);
        let server = Process::spawn(&mut command)?;
        let client = self.client()?;
        let ready = async || {
            let request = Request::get("/readyz").body(Vec::new())?;
            Ok(client.request_text(request).await.map(drop)?)
        };
        await_start(Tool::KubeApiserver, &server, ready)
            .await
            .with_context(|| {
                let log = lock(&self.etcd).as_ref().map(Process::stderr);
                format!("etcd said:\n{}", tail(&log.unwrap_or_default(), 5))
            })?;
        *lock(&self.api_server) = Some(server);
        Ok(())
    }

    pub async fn restart_api_server(&self) -> Result<()> {
        self.stop_api_server();
        self.start_api_server().await
    }

    /// Discards all history, so that resuming an older watch gets 410. This restarts the API
    /// server, whose watch cache would otherwise go on serving what etcd has dropped.
    pub async fn compact(&self) -> Result<()> {
        let etcd = async |path, body: Value| {
            let (status, reply) =
                net::request(self.etcd_address, Method::POST, path, body.to_string()).await?;
            ensure!(status == 200, "etcd answered {path} with {status}: {reply}");
            Ok(serde_json::from_str::<Value>(&reply)?)
        };
        self.stop_api_server();
        // A write of our own, because etcd refuses to compact twice at one revision.
        let written = etcd("/v3/kv/put", json!({"key": "AA=="})).await?;
        let revision = &written["header"]["revision"];
        etcd("/v3/kv/compaction", json!({"revision": revision})).await?;
        self.start_api_server().await
    }

    /// Copies etcd's data directory, as a snapshot of its disk would.
    pub async fn back_up_etcd(&self) -> Result<()> {
        let signal = |signal| lock(&self.etcd).iter().for_each(|etcd| etcd.signal(signal));
        let mut copy = Command::new("cp");
        copy.current_dir(self.directory.path())
            .args(["-R", "etcd", "backup"]);
        signal(Signal::Stop);
        let copied = run(&mut copy).await;
        signal(Signal::Cont);
        copied?.checked().map(drop)
    }

    /// Restarts etcd from the backup, which this uses up, and the API server with it.
    /// resourceVersion goes back.
    pub async fn restore_etcd(&self) -> Result<()> {
        self.stop_api_server();
        *lock(&self.etcd) = None;
        let data = self.directory.path().join("etcd");
        std::fs::remove_dir_all(&data)?;
        std::fs::rename(self.directory.path().join("backup"), data)?;
        let etcd = start_etcd(&self.directory, self.etcd_address).await?;
        *lock(&self.etcd) = Some(etcd);
        self.start_api_server().await
    }

    /// Starts garbage and namespace collection. Install CRDs first: later ones take 30 s to be seen.
    pub async fn start_controller_manager(&self) -> Result<()> {
        self.run_controllers("garbage-collector-controller,namespace-controller")
            .await
    }

    /// Runs these controllers of kube-controller-manager, separated by commas.
    pub async fn run_controllers(&self, names: &str) -> Result<()> {
        let mut command = Tool::KubeControllerManager.command().await?;
        command.arg("--kubeconfig").arg(self.kubeconfig()).args([
            &format!("--controllers={names}"),
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=200",
            "--kube-api-burst=400",
        ]);
        *lock(&self.controller_manager) = Some(Process::spawn(&mut command)?);
        Ok(())
    }

    /// Installs a CRD and waits until its kind is served.
    pub async fn install(&self, crd: Crd) -> Result<()> {
        self.install_manifest(&crd.resource(), crd.manifest()?)
            .await
    }

    /// Installs the CRD of `resource` from YAML and waits until its kind is served.
    pub async fn install_manifest(&self, resource: &ApiResource, yaml: String) -> Result<()> {
        let name = crd::name_of(resource);
        let request = Request::patch(format!("{CRDS}/{name}?fieldManager=testbed&force=true"))
            .header(header::CONTENT_TYPE, "application/apply-patch+yaml")
            .body(yaml.into_bytes())?;
        let client = self.client()?;
        client.request_text(request).await?;
        let objects = Api::<DynamicObject>::all_with(client.clone(), resource);
        eventually(&format!("{name} to be served"), async || {
            let discovered = client.list_api_group_resources(&resource.api_version);
            let kinds = discovered.await?.resources;
            ensure!(kinds.iter().any(|kind| kind.name == resource.plural));
            objects.list(&ListParams::default().limit(1)).await?;
            backdate(&client, &name).await
        })
        .await;
        Ok(())
    }

    /// Removes a CRD, with its objects, and waits until it is gone.
    pub async fn uninstall(&self, crd: Crd) -> Result<()> {
        let name = crd::name_of(&crd.resource());
        let crds = Api::<CustomResourceDefinition>::all(self.client()?);
        crds.delete(&name, &Default::default()).await?;
        eventually(&format!("the CRD {name} to go"), async || {
            matches!(crds.get_opt(&name).await, Ok(None))
        })
        .await;
        Ok(())
    }
}

/// The API server delays by 2 s every create of a kind that was established less than 5 s ago.
async fn backdate(client: &Client, crd: &str) -> Result<()> {
    let crds = Api::<CustomResourceDefinition>::all(client.clone());
    let mut status = crds.get(crd).await?.status.unwrap_or_default();
    for condition in status.conditions.iter_mut().flatten() {
        condition.last_transition_time = Some(Time(Timestamp::UNIX_EPOCH));
    }
    let patch = Patch::Merge(json!({"status": status}));
    crds.patch_status(crd, &Default::default(), &patch).await?;
    Ok(())
}

async fn start_etcd(directory: &Scratch, address: SocketAddr) -> Result<Process> {
    let peer = format!("http://{}", net::free_address()?);
    let mut command = Tool::Etcd.command().await?;
    command
        .current_dir(directory.path())
        .args(["--data-dir=etcd", "--unsafe-no-fsync"])
        // A lone member still sits out an election before it serves.
        .args(["--heartbeat-interval=50", "--election-timeout=250"])
        .arg(format!("--listen-client-urls=http://{address}"))
        .arg(format!("--advertise-client-urls=http://{address}"))
        .arg(format!("--listen-peer-urls={peer}"))
        .arg(format!("--initial-advertise-peer-urls={peer}"))
        .arg(format!("--initial-cluster=default={peer}"));
    let etcd = Process::spawn(&mut command)?;
    let healthy = async || {
        let (status, body) = net::get(address, "/health").await?;
        ensure!(status == 200, "{body}");
        Ok(())
    };
    await_start(Tool::Etcd, &etcd, healthy).await?;
    Ok(etcd)
}

async fn await_start(
    tool: Tool,
    process: &Process,
    ready: impl AsyncFn() -> Result<()>,
) -> Result<()> {
    let deadline = Instant::now() + START_UP;
    loop {
        let error = match tokio::time::timeout(Duration::from_secs(10), ready()).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) => error,
            Err(elapsed) => elapsed.into(),
        };
        if process.exit_status().is_some() || Instant::now() > deadline {
            let log = tail(&process.stderr(), 20);
            bail!("{} did not start: {error:#}\n{log}", tool.name());
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
