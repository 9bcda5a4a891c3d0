//! Setting a world up.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};

use super::{Conventions, Names, World, cluster_access, kubeconfig_grant};
use crate::process::{Scratch, run};
use crate::proxy::{ApiProxy, TcpProxy};
use crate::teleport::{IdentitySpec, Teleport};
use crate::{ControlPlane, Crd, TokenIssuer};

const USUAL_CRDS: &[Crd] = &[Crd::Cluster, Crd::HelmRelease, Crd::App];
/// Only the shared control plane has these unasked, since each CRD lengthens a start.
const INSTALLER_CRDS: &[Crd] = &[
    Crd::HelmRepository,
    Crd::HelmChartProxy,
    Crd::HelmReleaseProxy,
    Crd::ClusterResourceSet,
];
/// Every `berth` lists what earlier worlds left behind. After this many, a fresh start is cheaper.
const WORLDS_PER_PLANE: usize = 40;

pub struct Builder {
    binary: PathBuf,
    plane: Plane,
    crds: Vec<Crd>,
    collect_garbage: bool,
    credentials: &'static str,
    conventions: Conventions,
    names: Option<Names>,
    issuer: TokenIssuer,
    original: Option<Original>,
}

/// What a twin takes from the world that it copies.
struct Original {
    id: String,
    teleport: Teleport,
    link: Arc<TcpProxy>,
    jwt_file: PathBuf,
}

enum Plane {
    Shared,
    Private,
    Given(Arc<ControlPlane>),
}

impl Builder {
    pub(super) fn new(binary: &Path) -> Self {
        Self {
            binary: binary.into(),
            plane: Plane::Shared,
            crds: USUAL_CRDS.into(),
            collect_garbage: false,
            credentials: "direct",
            conventions: Conventions::Explicit,
            names: Some(Names::Global),
            issuer: TokenIssuer::InCluster,
            original: None,
        }
    }

    /// A control plane of its own, to restart or to change CRDs on. It costs seconds of CPU.
    pub fn private(self) -> Self {
        Self {
            plane: Plane::Private,
            ..self
        }
    }

    /// The control plane of another world.
    pub fn beside(self, other: &World) -> Self {
        Self {
            plane: Plane::Given(other.plane.clone()),
            ..self
        }
    }

    /// A second management cluster: a private control plane with the namespaces, the settings and
    /// the Teleport of `other`. Its berth joins with the ServiceAccount token of the other's.
    pub fn twin_of(self, other: &World) -> Self {
        let original = Original {
            id: other.id.clone(),
            teleport: other.teleport.clone(),
            link: other.link.clone(),
            jwt_file: other.jwt_file(),
        };
        Self {
            original: Some(original),
            credentials: other.credentials,
            conventions: other.conventions,
            names: other.names,
            ..self.private()
        }
    }

    /// A private control plane that names its own address as the issuer of its tokens.
    pub fn own_issuer(self) -> Self {
        Self {
            issuer: TokenIssuer::OwnAddress,
            ..self.private()
        }
    }

    /// A private control plane with only these CRDs, besides berth's own.
    pub fn crds(self, crds: &[Crd]) -> Self {
        Self {
            crds: crds.into(),
            ..self.private()
        }
    }

    /// A private control plane that collects garbage and deleted namespaces.
    pub fn collect_garbage(self) -> Self {
        Self {
            collect_garbage: true,
            ..self.private()
        }
    }

    /// Makes `berth` use the tbot source.
    pub fn tbot_source(self) -> Self {
        Self {
            credentials: "tbot",
            ..self
        }
    }

    /// Runs `berth` as the chart's defaults do. Teleport has what `berth bootstrap` prints, berth
    /// joins by itself, and no setting about names, tokens or roles is given.
    pub fn defaults(self) -> Self {
        Self {
            conventions: Conventions::Defaults,
            names: None,
            ..self
        }
    }

    /// Sets `--cluster-names`, and the names that a [`Cluster`](super::Cluster) expects. Call it
    /// after [`Builder::defaults`].
    pub fn names(self, names: Names) -> Self {
        Self {
            names: Some(names),
            ..self
        }
    }

    /// Everything but `berth` itself, which [`World::start_berth`] starts.
    pub async fn start(self) -> World {
        let world = self.try_start().await;
        world.unwrap_or_else(|error| panic!("the testbed did not start: {error:#}"))
    }

    pub async fn try_start(self) -> Result<World> {
        static WORLDS: AtomicUsize = AtomicUsize::new(0);

        let plane = match &self.plane {
            Plane::Shared => self.shared_control_plane().await?,
            Plane::Private => self.control_plane().await?,
            Plane::Given(plane) => plane.clone(),
        };
        let client = plane.client()?;
        let (id, teleport, link) = match &self.original {
            Some(original) => (
                original.id.clone(),
                original.teleport.clone(),
                original.link.clone(),
            ),
            None => {
                let (teleport, link) = start_teleport(client.clone()).await?;
                let number = WORLDS.fetch_add(1, Ordering::Relaxed);
                (format!("w{number}"), teleport, Arc::new(link))
            }
        };
        let world = World {
            client,
            teleport,
            link,
            api: ApiProxy::start(&plane).await?,
            operator: format!("{id}-berth"),
            output: format!("{id}-access"),
            tenant: format!("{id}-tenant"),
            files: Scratch::new()?,
            sentinels: Mutex::default(),
            workload_planes: Mutex::default(),
            binary: self.binary,
            credentials: self.credentials,
            conventions: self.conventions,
            names: self.names,
            uids: Mutex::default(),
            plane,
            id,
        };
        for suffix in ["berth", "access", "tenant"] {
            world.create_namespace(suffix).await;
        }
        match (self.conventions, &self.original) {
            (Conventions::Explicit, _) => {
                world.issue_identity(&IdentitySpec::default()).await;
            }
            (Conventions::Defaults, None) => world.bootstrap().await,
            (Conventions::Defaults, Some(original)) => {
                std::fs::copy(&original.jwt_file, world.jwt_file())?;
            }
        }
        Ok(world)
    }

    async fn shared_control_plane(&self) -> Result<Arc<ControlPlane>> {
        static SEATS: tokio::sync::Mutex<Vec<Arc<ControlPlane>>> =
            tokio::sync::Mutex::const_new(Vec::new());
        let mut seats = SEATS.lock().await;
        if let Some(plane) = seats.pop() {
            return Ok(plane);
        }
        let plane = self.control_plane().await?;
        futures::future::try_join_all(INSTALLER_CRDS.iter().map(|crd| plane.install(*crd))).await?;
        *seats = vec![plane.clone(); WORLDS_PER_PLANE - 1];
        Ok(plane)
    }

    async fn control_plane(&self) -> Result<Arc<ControlPlane>> {
        let plane = ControlPlane::issuing_as(self.issuer).await?;
        let printed = run(Command::new(&self.binary).arg("crds")).await?;
        let manifest = printed.checked().context("`berth crds` failed")?;
        let ours = [cluster_access(), kubeconfig_grant()];
        let installs = (ours.iter().zip(manifest.split("\n---\n")))
            .map(|(kind, yaml)| plane.install_manifest(kind, yaml.into()));
        futures::future::try_join_all(installs).await?;
        futures::future::try_join_all(self.crds.iter().map(|crd| plane.install(*crd))).await?;
        if self.collect_garbage {
            plane.start_controller_manager().await?;
        }
        Ok(Arc::new(plane))
    }
}

async fn start_teleport(api_server: kube::Client) -> Result<(Teleport, TcpProxy)> {
    let teleport = Teleport::start().await?;
    let link = TcpProxy::start(teleport.proxy_addr()).await?;
    teleport.configure(|settings| settings.public_addr = link.address().to_string())?;
    teleport.forward_to(api_server);
    Ok((teleport, link))
}
