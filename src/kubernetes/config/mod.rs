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
    load_from(&files(path)?, context).await
}

/// Reads these files and no others. With no files, it uses the pod's ServiceAccount.
pub async fn load_from(files: &[PathBuf], context: Option<&str>) -> Result<kube::Config, Error> {
    let context = context.filter(|name| !name.is_empty());
    if files.is_empty() {
        if context.is_some() || env::var_os("KUBERNETES_SERVICE_HOST").is_none() {
            return Err(Error::Nowhere);
        }
        return Ok(kube::Config::incluster()?);
    }
    let options = KubeConfigOptions {
        context: context.map(str::to_owned),
        ..KubeConfigOptions::default()
    };
    let config = kube::Config::from_custom_kubeconfig(merge(files)?, &options).await?;
    match fault::overlooked(&config) {
        Some(fault) => Err(Error::Kubeconfig(fault.into())),
        None => Ok(config),
    }
}

/// Returns the files that [`load`] reads. As in kubectl, a listed file may be absent.
pub fn files(path: Option<&Path>) -> Result<Vec<PathBuf>, Error> {
    if let Some(path) = path {
        return Ok(vec![path.into()]);
    }
    let list = env::var_os("KUBECONFIG").unwrap_or_default();
    let mut listed: Vec<_> = env::split_paths(&list)
        .filter(|path| !path.as_os_str().is_empty())
        .collect();
    if listed.is_empty() {
        let usual = env::home_dir().map(|home| home.join(".kube/config"));
        return Ok(usual.into_iter().filter(|path| !is_absent(path)).collect());
    }
    listed.retain(|path| !is_absent(path));
    if listed.is_empty() {
        return Err(Error::AllAbsent(list.display().to_string()));
    }
    Ok(listed)
}

pub fn current_context(files: &[PathBuf]) -> Result<Option<String>, Error> {
    Ok(merge(files)?.current_context)
}

fn is_absent(path: &Path) -> bool {
    path.metadata()
        .is_err_and(|error| error.kind() == ErrorKind::NotFound)
}

/// As in kubectl, the first file to set a value wins.
fn merge(files: &[PathBuf]) -> Result<Kubeconfig, Error> {
    let mut merged = Kubeconfig::default();
    for path in files {
        merged = merged.merge(read(path)?)?;
    }
    Ok(merged)
}

fn read(path: &Path) -> Result<Kubeconfig, Error> {
    match Kubeconfig::read_from(path) {
        Ok(kubeconfig) => Ok(without_line_breaks(without_empty_values(kubeconfig))),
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

/// kubectl accepts base64 that is wrapped in lines, and kube does not.
fn without_line_breaks(mut file: Kubeconfig) -> Kubeconfig {
    let joined = |text: &str| text.replace(['\r', '\n'], "");
    for cluster in file
        .clusters
        .iter_mut()
        .flat_map(|named| &mut named.cluster)
    {
        let authority = &mut cluster.certificate_authority_data;
        *authority = authority.as_deref().map(joined);
    }
    for user in file
        .auth_infos
        .iter_mut()
        .flat_map(|named| &mut named.auth_info)
    {
        user.client_certificate_data = user.client_certificate_data.as_deref().map(joined);
        // The key is a `SecretString`, which is readable here only by serialising it.
        if let Some(key) = serde_json::json!(user)["client-key-data"].as_str() {
            user.client_key_data = Some(joined(key).into());
        }
    }
    file
}
