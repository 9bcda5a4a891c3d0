//! Finds the API server and our credentials for it.

use std::{env, path::Path};

use kube::config::{InClusterError, KubeConfigOptions, Kubeconfig, KubeconfigError};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The parser's own words quote the file, which holds keys.
    #[error("the kubeconfig is not valid YAML, or not a kubeconfig")]
    Malformed,
    #[error("the kubeconfig has no context named {0:?}")]
    NoSuchContext(String),
    #[error("the kubeconfig has no current context")]
    NoCurrentContext,
    #[error("cannot use the kubeconfig: {0}")]
    Kubeconfig(KubeconfigError),
    #[error("found no kubeconfig: set KUBECONFIG, or run in a pod")]
    Nowhere,
    #[error("cannot use the pod's service account: {0}")]
    Pod(#[from] InClusterError),
}

impl From<KubeconfigError> for Error {
    fn from(error: KubeconfigError) -> Self {
        match error {
            KubeconfigError::Parse(_) => Self::Malformed,
            KubeconfigError::LoadContext(name) => Self::NoSuchContext(name),
            KubeconfigError::CurrentContextNotSet => Self::NoCurrentContext,
            error => Self::Kubeconfig(error),
        }
    }
}

/// Uses the first there is of `path`, `KUBECONFIG`, `~/.kube/config` and the pod. One that is there
/// but bad is an error: going on to the next could reach another cluster.
pub async fn load(path: Option<&Path>, context: Option<&str>) -> Result<kube::Config, Error> {
    match find(path)? {
        Some(kubeconfig) => {
            let options = KubeConfigOptions {
                context: context.map(str::to_owned),
                ..KubeConfigOptions::default()
            };
            Ok(kube::Config::from_custom_kubeconfig(kubeconfig, &options).await?)
        }
        None if context.is_none() && env::var_os("KUBERNETES_SERVICE_HOST").is_some() => {
            Ok(kube::Config::incluster()?)
        }
        None => Err(Error::Nowhere),
    }
}

fn find(path: Option<&Path>) -> Result<Option<Kubeconfig>, KubeconfigError> {
    if let Some(path) = path {
        return Kubeconfig::read_from(path).map(Some);
    }
    if let Some(kubeconfig) = Kubeconfig::from_env()? {
        return Ok(Some(kubeconfig));
    }
    let usual = env::home_dir().map(|home| home.join(".kube/config"));
    usual
        .filter(|path| path.exists())
        .map(Kubeconfig::read_from)
        .transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_bad_kubeconfig_is_not_quoted() {
        let path = env::temp_dir().join(format!("berth-kubeconfig-{}", std::process::id()));
        std::fs::write(&path, "users: [{name: me, user: hunter2").unwrap();
        let error = load(Some(&path), None).await.unwrap_err();
        std::fs::remove_file(path).unwrap();
        assert!(matches!(error, Error::Malformed), "{error}");
    }
}
