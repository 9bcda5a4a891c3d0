//! Finds the API server and our credentials for it.

pub(super) mod fault;

use std::{
    env,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use kube::config::{InClusterError, KubeConfigOptions, Kubeconfig, KubeconfigError};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the kubeconfig {} is not valid YAML, or not a kubeconfig{place}", .path.display())]
    Malformed { path: PathBuf, place: String },
    #[error("the kubeconfig has no context named {0:?}")]
    NoSuchContext(String),
    #[error("the kubeconfig has no current context; set `current-context`, or give --context")]
    NoCurrentContext,
    #[error("cannot use the kubeconfig: {0}")]
    Kubeconfig(String),
    #[error("found no kubeconfig: none of the files in KUBECONFIG exists: {0}")]
    AllAbsent(String),
    #[error("found no kubeconfig: set KUBECONFIG, or run in a pod")]
    Nowhere,
    #[error("cannot use the pod's service account: {0}")]
    Pod(#[from] InClusterError),
}

impl From<KubeconfigError> for Error {
    fn from(error: KubeconfigError) -> Self {
        match error {
            KubeconfigError::LoadContext(name) => Self::NoSuchContext(name),
            KubeconfigError::CurrentContextNotSet => Self::NoCurrentContext,
            error => Self::Kubeconfig(fault::of_loading(&error)),
        }
    }
}

/// Uses the first that exists of `path`, `KUBECONFIG`, `~/.kube/config` and the in-cluster config.
/// An invalid one is an error, since falling back to the next could reach another cluster.
pub async fn load(path: Option<&Path>, context: Option<&str>) -> Result<kube::Config, Error> {
    let context = context.filter(|name| !name.is_empty());
    match find(path)? {
        Some(kubeconfig) => {
            let options = KubeConfigOptions {
                context: context.map(str::to_owned),
                ..KubeConfigOptions::default()
            };
            let config = kube::Config::from_custom_kubeconfig(kubeconfig, &options).await?;
            match fault::overlooked(&config) {
                Some(fault) => Err(Error::Kubeconfig(fault.into())),
                None => Ok(config),
            }
        }
        None if context.is_none() && env::var_os("KUBERNETES_SERVICE_HOST").is_some() => {
            Ok(kube::Config::incluster()?)
        }
        None => Err(Error::Nowhere),
    }
}

fn find(path: Option<&Path>) -> Result<Option<Kubeconfig>, Error> {
    if let Some(path) = path {
        return read(path).map(Some);
    }
    let list = env::var_os("KUBECONFIG").unwrap_or_default();
    let listed: Vec<_> = env::split_paths(&list)
        .filter(|path| !path.as_os_str().is_empty())
        .collect();
    if listed.is_empty() {
        return merge(env::home_dir().map(|home| home.join(".kube/config")));
    }
    let absent = || Error::AllAbsent(list.display().to_string());
    merge(listed)?.ok_or_else(absent).map(Some)
}

/// As in kubectl, the first file to set a value wins, and one that is absent is passed over.
fn merge(paths: impl IntoIterator<Item = PathBuf>) -> Result<Option<Kubeconfig>, Error> {
    let is_absent = |path: &Path| {
        path.metadata()
            .is_err_and(|error| error.kind() == ErrorKind::NotFound)
    };
    let mut merged: Option<Kubeconfig> = None;
    for path in paths.into_iter().filter(|path| !is_absent(path)) {
        merged = Some(merged.unwrap_or_default().merge(read(&path)?)?);
    }
    Ok(merged)
}

fn read(path: &Path) -> Result<Kubeconfig, Error> {
    match Kubeconfig::read_from(path) {
        Ok(kubeconfig) => Ok(without_empty_values(kubeconfig)),
        Err(KubeconfigError::Parse(error)) => Err(Error::Malformed {
            place: fault::place(&error, &std::fs::read_to_string(path).unwrap_or_default()),
            path: path.into(),
        }),
        Err(error) => Err(error.into()),
    }
}

/// kubectl writes empty strings for unset values, which kube would take literally.
fn without_empty_values(mut file: Kubeconfig) -> Kubeconfig {
    let clusters = file
        .clusters
        .iter_mut()
        .filter_map(|named| named.cluster.as_mut());
    let contexts = file
        .contexts
        .iter_mut()
        .filter_map(|named| named.context.as_mut());
    let values = [
        &mut file.current_context,
        &mut file.kind,
        &mut file.api_version,
    ]
    .into_iter()
    .chain(contexts.map(|context| &mut context.namespace))
    .chain(clusters.flat_map(|cluster| {
        [
            &mut cluster.certificate_authority_data,
            &mut cluster.tls_server_name,
        ]
    }));
    for value in values {
        value.take_if(|text| text.is_empty());
    }
    file
}
