//! The real Flux, Cluster API and CAAPH, from the folder that `BERTH_TEST_PROGRAMS` names.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use kube::api::{ApiResource, GroupVersionKind};
use serde_json::Value;

use super::charts::{Charts, Repositories, manifests};
use super::management::name;
use super::{Installer, entries, text};
use crate::process::{Process, Scratch, Signal, tail};
use crate::world::Object;
use crate::{World, lock, net};

const VARIABLE: &str = "BERTH_TEST_PROGRAMS";
const CLUSTER_API: &str = "cluster-api-manager";

pub(super) struct Programs {
    processes: Mutex<BTreeMap<&'static str, Process>>,
    repositories: Repositories,
    files: Scratch,
}

/// Whether the real programs take the place of the stand-ins.
pub fn are_real() -> bool {
    std::env::var_os(VARIABLE).is_some()
}

/// A program, or a file of CRDs, in the folder.
pub fn program_path(name: &str) -> Result<PathBuf> {
    let path = PathBuf::from(std::env::var_os(VARIABLE).context(VARIABLE)?).join(name);
    ensure!(
        path.exists(),
        "{VARIABLE} is set, but {} is missing",
        path.display()
    );
    Ok(path)
}

impl Programs {
    /// They serve the world's tenant namespace only.
    pub async fn start(world: &World, installer: Installer, charts: Arc<Charts>) -> Result<Self> {
        let programs = Self {
            processes: Mutex::default(),
            repositories: Repositories::serve(charts).await?,
            files: Scratch::new()?,
        };
        match installer {
            Installer::Flux => programs.start_flux(world).await?,
            Installer::Caaph => programs.start_caaph(world).await?,
        }
        Ok(programs)
    }

    async fn start_flux(&self, world: &World) -> Result<()> {
        install_crds(world, "flux.yaml").await?;
        let common = || -> Result<Vec<String>> {
            Ok(vec![
                "--watch-all-namespaces=false".into(),
                "--metrics-addr=0".into(),
                format!("--health-addr={}", net::free_address()?),
            ])
        };
        let storage = net::free_address()?;
        let mut flags = common()?;
        flags.extend([
            format!("--storage-path={}", self.files.path().display()),
            format!("--storage-addr={storage}"),
            format!("--storage-adv-addr={storage}"),
        ]);
        self.spawn(world, "source-controller", flags)?;
        self.spawn(world, "helm-controller", common()?)
    }

    /// Nothing calls the webhooks, but neither program starts without serving them.
    async fn start_caaph(&self, world: &World) -> Result<()> {
        install_crds(world, "cluster-api.yaml").await?;
        let serving = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        self.files.write("tls.crt", serving.cert.pem())?;
        self.files
            .write("tls.key", serving.signing_key.serialize_pem())?;
        self.start_cluster_api(world, None)?;
        self.spawn(world, "caaph-manager", self.managers_flags(world)?)
    }

    /// Ends the manager that runs, if any.
    pub fn start_cluster_api(&self, world: &World, watch_filter: Option<&str>) -> Result<()> {
        lock(&self.processes).remove(CLUSTER_API);
        let mut flags = self.managers_flags(world)?;
        let phases = "StorageVersionMigration,CleanupManagedFields";
        flags.push(format!("--skip-crd-migration-phases={phases}"));
        flags.extend(watch_filter.map(|value| format!("--watch-filter={value}")));
        self.spawn(world, CLUSTER_API, flags)
    }

    pub fn signal_cluster_api(&self, signal: Signal) {
        lock(&self.processes)[CLUSTER_API].signal(signal);
    }

    fn managers_flags(&self, world: &World) -> Result<Vec<String>> {
        Ok(vec![
            format!("--namespace={}", world.tenant),
            format!("--webhook-port={}", net::free_address()?.port()),
            format!("--webhook-cert-dir={}", self.files.path().display()),
            format!("--health-addr={}", net::free_address()?),
            "--diagnostics-address=0".into(),
        ])
    }

    fn spawn(&self, world: &World, program: &'static str, flags: Vec<String>) -> Result<()> {
        let mut command = Command::new(program_path(program)?);
        command
            .args(flags)
            .env_clear()
            .env("HOME", self.files.path())
            .env("KUBECONFIG", world.plane.kubeconfig())
            .env("RUNTIME_NAMESPACE", &world.tenant)
            .env("HTTPS_PROXY", format!("http://{}", self.repositories.proxy))
            .env(
                "SSL_CERT_FILE",
                self.files
                    .write(&format!("{program}.pem"), &self.repositories.ca)?,
            );
        lock(&self.processes).insert(program, Process::spawn(&mut command)?);
        Ok(())
    }
}

/// A test that fails shows what the programs last said.
impl Drop for Programs {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for (program, process) in lock(&self.processes).iter() {
                eprintln!("{program} said:\n{}", tail(&process.stderr(), 15));
            }
        }
    }
}

/// Installs those that the world lacks.
async fn install_crds(world: &World, file: &str) -> Result<()> {
    let kind = GroupVersionKind::gvk("apiextensions.k8s.io", "v1", "CustomResourceDefinition");
    for crd in manifests(&std::fs::read_to_string(program_path(file)?)?)? {
        let stored = Object::new(
            world.client.clone(),
            ApiResource::from_gvk(&kind),
            "",
            name(&crd),
        );
        if stored.get().await.is_none() {
            world
                .plane
                .install_manifest(&resource(&crd)?, crd.to_string())
                .await?;
        }
    }
    Ok(())
}

fn resource(crd: &Value) -> Result<ApiResource> {
    let spec = &crd["spec"];
    let stored = entries(&spec["versions"])
        .iter()
        .find(|version| version["storage"] == true);
    let version = text(&stored.context("the CRD stores no version")?["name"]);
    let kind = GroupVersionKind::gvk(text(&spec["group"]), version, text(&spec["names"]["kind"]));
    Ok(ApiResource::from_gvk_with_plural(
        &kind,
        text(&spec["names"]["plural"]),
    ))
}
