//! Finds the real programs that the tests run, and installs those that are missing.

mod envtest;

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::process::run;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tool {
    Etcd,
    KubeApiserver,
    KubeControllerManager,
    Kubectl,
    Helm,
    Actionlint,
    CargoDeny,
    Jq,
    Prometheus,
    Promtool,
    SshKeygen,
    Lua,
}

#[derive(Clone, Copy)]
enum Source {
    CondaForge {
        prefix: &'static str,
        packages: &'static [&'static str],
    },
    Envtest,
    Debian {
        package: &'static str,
    },
}

const KUBERNETES: Source = Source::CondaForge {
    prefix: "kubernetes-1.34.3",
    packages: &[
        "kubernetes-server=1.34.3",
        "kubernetes-client=1.34.3",
        "etcd",
    ],
};

impl Tool {
    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::KubeApiserver => "kube-apiserver",
            Self::KubeControllerManager => "kube-controller-manager",
            Self::Kubectl => "kubectl",
            Self::Helm => "helm",
            Self::Actionlint => "actionlint",
            Self::CargoDeny => "cargo-deny",
            Self::Jq => "jq",
            Self::Prometheus => "prometheus",
            Self::Promtool => "promtool",
            Self::SshKeygen => "ssh-keygen",
            Self::Lua => "lua",
        }
    }

    fn sources(self) -> &'static [Source] {
        match self {
            Self::Etcd | Self::KubeApiserver | Self::Kubectl => &[KUBERNETES, Source::Envtest],
            Self::KubeControllerManager => &[KUBERNETES],
            Self::Helm => &[Source::CondaForge {
                prefix: "helm",
                packages: &["kubernetes-helm"],
            }],
            Self::Actionlint => &[Source::CondaForge {
                prefix: "actionlint",
                packages: &["actionlint"],
            }],
            Self::CargoDeny => &[Source::CondaForge {
                prefix: "cargo-deny",
                packages: &["cargo-deny"],
            }],
            Self::SshKeygen => &[Source::CondaForge {
                prefix: "openssh",
                packages: &["openssh"],
            }],
            Self::Jq => &[Source::CondaForge {
                prefix: "jq",
                packages: &["jq"],
            }],
            Self::Lua => &[Source::CondaForge {
                prefix: "lua",
                packages: &["lua"],
            }],
            Self::Prometheus | Self::Promtool => &[Source::Debian {
                package: "prometheus",
            }],
        }
    }

    /// A command for the program; see [`Tool::path`].
    pub async fn command(self) -> Result<Command> {
        Ok(Command::new(self.path().await?))
    }

    /// The program in `KUBEBUILDER_ASSETS`, on `PATH` or in the cache, installed there if need be.
    pub async fn path(self) -> Result<PathBuf> {
        let assets = env::var_os("KUBEBUILDER_ASSETS").map(PathBuf::from);
        let path = env::var_os("PATH").unwrap_or_default();
        let directories = assets.into_iter().chain(env::split_paths(&path));
        match self.find_in(directories) {
            Some(program) => Ok(program),
            None => self.cached_in(&cache_directory()?).await,
        }
    }

    fn find_in(self, directories: impl IntoIterator<Item = PathBuf>) -> Option<PathBuf> {
        directories
            .into_iter()
            .map(|directory| directory.join(self.name()))
            .find(|program| program.is_file())
    }

    async fn cached_in(self, cache: &Path) -> Result<PathBuf> {
        let _lock = lock_cache(cache).await?;
        let installed = || {
            let sources = self.sources().iter();
            self.find_in(sources.filter_map(|source| source.programs(cache)))
        };
        let mut failures = String::new();
        for source in self.sources() {
            if installed().is_some() {
                break;
            }
            eprintln!("installing {} into {}", self.name(), cache.display());
            if let Err(error) = source.install(cache).await {
                failures += &format!("\n- {}: {error:#}", source.describe());
            }
        }
        installed().with_context(|| {
            format!(
                "{} is missing. Put it on PATH, or make one of these work:{failures}",
                self.name()
            )
        })
    }
}

impl Source {
    /// Written last, so that an interrupted installation is started again.
    const COMPLETE: &str = ".complete";

    fn describe(self) -> String {
        match self {
            Self::CondaForge { packages, .. } => {
                format!("micromamba, for conda-forge's {}", packages.join(" "))
            }
            Self::Envtest => "curl and tar, for controller-runtime's envtest archive".into(),
            Self::Debian { package } => format!("apt-get, for Debian's package {package}"),
        }
    }

    /// The installation's directory in the cache, and the programs' directory inside that.
    fn layout(self) -> (&'static str, &'static str) {
        match self {
            Self::CondaForge { prefix, .. } => (prefix, "bin"),
            Self::Envtest => (envtest::RELEASE, envtest::PROGRAMS),
            Self::Debian { package } => (package, "usr/bin"),
        }
    }

    fn programs(self, cache: &Path) -> Option<PathBuf> {
        let (root, programs) = self.layout();
        let root = cache.join(root);
        let complete = root.join(Self::COMPLETE).exists();
        complete.then(|| root.join(programs))
    }

    async fn install(self, cache: &Path) -> Result<()> {
        let root = cache.join(self.layout().0);
        if root.exists() {
            fs::remove_dir_all(&root)?;
        }
        match self {
            Self::CondaForge { packages, .. } => from_conda_forge(packages, &root).await?,
            Self::Envtest => envtest::Archive::for_this_machine()?.unpack(&root).await?,
            Self::Debian { package } => from_debian(package, &root).await?,
        }
        Ok(fs::write(root.join(Self::COMPLETE), "")?)
    }
}

fn cache_directory() -> Result<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|base| base.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("neither XDG_CACHE_HOME nor HOME is set")?;
    Ok(base.join("berth-testbed"))
}

/// Keeps other threads and processes out of the cache until the file is dropped.
async fn lock_cache(cache: &Path) -> Result<File> {
    fs::create_dir_all(cache).with_context(|| format!("cannot create {}", cache.display()))?;
    let file = File::create(cache.join("lock"))?;
    Ok(tokio::task::spawn_blocking(move || file.lock().map(|()| file)).await??)
}

async fn from_conda_forge(packages: &[&str], root: &Path) -> Result<()> {
    let mut create = Command::new("micromamba");
    create
        .args(["create", "--yes", "--quiet", "--override-channels"])
        .args(["--channel", "conda-forge", "--prefix"])
        .arg(root)
        .args(packages);
    run(&mut create).await?.checked().map(drop)
}

/// Unpacks the package without installing it. With package lists of its own, apt needs no root.
async fn from_debian(package: &str, root: &Path) -> Result<()> {
    let apt = root.join("apt");
    fs::create_dir_all(apt.join("lists/partial"))?;
    let apt_get = async |arguments: &[&str]| {
        let mut command = Command::new("apt-get");
        command
            .current_dir(&apt)
            .arg(format!("-oDir::State::Lists={}/lists", apt.display()))
            .arg(format!("-oDir::Cache={}", apt.display()))
            .args(arguments);
        run(&mut command).await
    };
    // One unreachable repository fails the update, yet the package may be in another.
    let update = apt_get(&["update"]).await?;
    let download = apt_get(&["download", package]).await?;
    ensure!(
        download.status.success(),
        "{}{}",
        update.stderr,
        download.stderr
    );
    let archive = fs::read_dir(&apt)?
        .filter_map(|entry| Some(entry.ok()?.path()))
        .find(|path| path.extension().is_some_and(|extension| extension == "deb"))
        .context("apt-get downloaded nothing")?;
    let mut extract = Command::new("dpkg-deb");
    extract.arg("--extract").arg(archive).arg(root);
    run(&mut extract).await?.checked()?;
    Ok(fs::remove_dir_all(apt)?)
}
