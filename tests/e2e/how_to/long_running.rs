//! The how-to for clients that outlast a certificate. A real `kubectl proxy` is that client.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use chrono::{DateTime, TimeDelta, Utc};
use futures::StreamExt;
use serde_json::Value;
use testbed::process::Process;
use testbed::proxy::TcpProxy;
use testbed::world::Object;
use testbed::{Tool, eventually, net};
use tokio_util::task::AbortOnDropHandle;

use super::assert_mentions;
use super::page::Steps;
use super::site::Site;
use crate::enrolment::claims;
use crate::teams::{gets_locked, is_locked, replacement};

const PAGE: &str = "docs/how-to/long-running.md";
const BRIEF: TimeDelta = TimeDelta::seconds(10);

/// One `kubectl proxy`, whose connections to Teleport the test can close.
struct Client {
    address: SocketAddr,
    link: TcpProxy,
    process: Process,
}

impl Client {
    async fn start(site: &Site, kubeconfig: &Path) -> Self {
        let home = site.world.files.path();
        let link = TcpProxy::start(site.world.link.address()).await.unwrap();
        let address = net::free_address().unwrap();
        let mut kubectl = Tool::Kubectl.command().await.unwrap();
        kubectl
            .env_clear()
            .env("PATH", home.join("bin"))
            .env("HOME", home)
            .env("KUBECONFIG", kubeconfig)
            .args(["proxy", "--port", &address.port().to_string()])
            .arg(format!("--server=https://{}", link.address()))
            .arg(format!("--tls-server-name={}", server_name(kubeconfig)));
        let process = Process::spawn(&mut kubectl).unwrap();
        let client = Self {
            address,
            link,
            process,
        };
        client.gets_through().await;
        client
    }

    async fn status(&self) -> Option<u16> {
        let reply = net::get(self.address, "/api/v1/namespaces/org-acme").await;
        reply.ok().map(|(status, _)| status)
    }

    /// Only a handshake checks a certificate's expiry, so this closes the open connections first.
    async fn gets_through(&self) {
        self.link.cut();
        eventually("kubectl proxy to get through", async || {
            match self.status().await {
                Some(200) => Ok(()),
                other => Err((other, self.process.stderr())),
            }
        })
        .await;
    }

    async fn outlasts_three_certificates(&self, secret: &Object) {
        for _ in 0..3 {
            let expiry = eventually("a certificate", async || {
                let secret = secret.get().await?;
                secret
                    .annotation("berth.dev/expires-at")?
                    .parse::<DateTime<Utc>>()
                    .ok()
            })
            .await;
            eventually("the certificate to expire", async || {
                Utc::now() > expiry + TimeDelta::seconds(1)
            })
            .await;
            self.gets_through().await;
        }
    }
}

/// kubectl drops the file's `tls-server-name` when it is given `--server`.
fn server_name(kubeconfig: &Path) -> String {
    let file: Value = serde_saphyr::from_str(&fs::read_to_string(kubeconfig).unwrap()).unwrap();
    let name = &file["clusters"][0]["cluster"]["tls-server-name"];
    name.as_str().unwrap().to_owned()
}

fn limit_lifetime(site: &Site, lifetime: TimeDelta) {
    let teleport = &site.world.teleport;
    teleport
        .configure(|settings| settings.max_ttl = lifetime)
        .unwrap();
}

#[tokio::test]
async fn a_running_client_outlasts_a_revocation_and_three_certificates() {
    let site = Site::installed(crate::world().private()).await;
    let world = &site.world;
    let mut steps = Steps::of(PAGE);
    site.prod().await;
    world.open_levels("org-acme", &["default"]).await;
    // This outlasts every wait below, so that it is not the expiry that makes the client ask again.
    limit_lifetime(&site, TimeDelta::seconds(150));
    let grant = world.grant("e2e").ask("prod", "default").await;

    let shown = site.follow(&mut steps, "On a laptop or in CI").await;
    assert_mentions(&shown, &["kube-system"]);
    // The next test follows these.
    steps.take("In a pod");
    steps.take("In a pod");
    let first = grant.kubeconfig().await;
    let client = Client::start(&site, &world.files.path().join("prod.kubeconfig")).await;

    limit_lifetime(&site, BRIEF);
    grant.annotate("berth.dev/revoke", Some("1")).await;
    gets_locked(world, &first).await;
    let second = replacement(&grant.secret, &first).await;
    assert!(!is_locked(world, &second));
    client.gets_through().await;
    assert!(Utc::now() < claims(&first).expires);

    // For comparison, this client has an embedded certificate.
    let current = grant.kubeconfig().await;
    let fresh = replacement(&grant.secret, &current).await;
    let embedded = world.files.write("embedded.kubeconfig", fresh).unwrap();
    let embedded = Client::start(&site, &embedded).await;

    client.outlasts_three_certificates(&grant.secret).await;
    embedded.link.cut();
    assert_ne!(embedded.status().await, Some(200));
}

/// Does what a kubelet does for a volume: it writes each revision whole, and then moves a link.
async fn keep_mounted(secret: Object, items: Vec<Value>, mount: PathBuf) {
    let mut revisions = secret.revisions();
    while let Some(revision) = revisions.next().await {
        let Some(revision) = revision.filter(|secret| secret.state() == Some("ready")) else {
            continue;
        };
        let folder = mount.with_extension(revision.version());
        fs::create_dir_all(&folder).unwrap();
        for item in &items {
            let content = revision.data(item["key"].as_str().unwrap()).unwrap();
            fs::write(folder.join(item["path"].as_str().unwrap()), content).unwrap();
        }
        let link = mount.with_extension("next");
        symlink(&folder, &link).unwrap();
        fs::rename(&link, &mount).unwrap();
    }
}

#[tokio::test]
async fn a_client_in_a_pod_outlasts_three_certificates() {
    let site = Site::installed(crate::world().private()).await;
    let world = &site.world;
    let mut steps = Steps::of(PAGE);
    steps.take("On a laptop or in CI");
    site.prod().await;
    world.open_levels("org-acme", &["default"]).await;
    limit_lifetime(&site, BRIEF);

    site.follow(&mut steps, "In a pod").await;
    let manifests: Vec<Value> = serde_saphyr::from_multiple(&site.file("soak.yaml")).unwrap();
    let pod = &manifests[1]["spec"]["template"]["spec"];
    let in_sandbox = |path: &Value| {
        let relative = path.as_str().unwrap().trim_start_matches('/');
        world.files.path().join(relative)
    };
    let mount = in_sandbox(&pod["containers"][0]["volumeMounts"][0]["mountPath"]);
    let kubeconfig = in_sandbox(&pod["containers"][0]["env"][0]["value"]);
    let volume = &pod["volumes"][0]["secret"];
    let secret = world.secret("org-acme", volume["secretName"].as_str().unwrap());
    let items = volume["items"].as_array().unwrap().clone();
    let _kubelet = AbortOnDropHandle::new(tokio::spawn(keep_mounted(secret.clone(), items, mount)));
    eventually("the mount", async || kubeconfig.exists()).await;

    let client = Client::start(&site, &kubeconfig).await;
    client.outlasts_three_certificates(&secret).await;
}
