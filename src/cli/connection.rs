//! The flags that kubectl has: which cluster to talk to, and which namespace to look in.

use std::{path::PathBuf, sync::Arc, time::Duration};

use super::{error::Error, value};
use crate::{
    kubernetes::{Client, Query, config},
    telemetry::Metrics,
};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, clap::Args)]
pub struct Connection {
    /// The kubeconfig of the management cluster [default: KUBECONFIG, ~/.kube/config, or the pod]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The context to use from it
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

#[derive(Debug, clap::Args)]
pub struct Namespace {
    /// The Cluster's namespace [default: that of the context]
    #[arg(short, long, value_parser = value::namespace)]
    namespace: Option<String>,
}

#[derive(Debug, clap::Args)]
pub struct Namespaces {
    #[command(flatten)]
    one: Namespace,
    /// Look in every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
}

impl Connection {
    /// The flags that send another command to the same cluster. Helm has its own `context_flag`.
    pub fn flags(&self, context_flag: &str) -> Vec<String> {
        let mut flags = Vec::new();
        if let Some(path) = &self.kubeconfig {
            flags.push(format!("--kubeconfig={}", path.display()));
        }
        if let Some(context) = &self.context {
            flags.push(format!("{context_flag}={context}"));
        }
        flags
    }

    pub async fn open(&self) -> Result<Client, Error> {
        Ok(self.open_in_namespace().await?.0)
    }

    pub async fn open_in_namespace(&self) -> Result<(Client, String), Error> {
        let config = config::load(self.kubeconfig.as_deref(), self.context.as_deref()).await?;
        Ok((client(&config)?, config.default_namespace))
    }

    /// Returns the kubeconfig files and the context that are in use. In a pod there may be neither.
    pub fn files_and_context(&self) -> Result<(Vec<PathBuf>, Option<String>), Error> {
        let files = config::files(self.kubeconfig.as_deref())?;
        let context = match &self.context {
            Some(name) if !name.is_empty() => Some(name.clone()),
            _ => config::current_context(&files)?,
        };
        Ok((files, context))
    }
}

pub fn client(config: &kube::Config) -> Result<Client, Error> {
    let client = Client::new(config, REQUEST_TIMEOUT, Arc::new(Metrics::new()))?;
    Ok(client.with_retries())
}

impl Namespace {
    pub fn or<'a>(&'a self, usual: &'a str) -> &'a str {
        self.namespace.as_deref().unwrap_or(usual)
    }
}

impl Namespaces {
    pub fn query<'a>(&'a self, usual: &'a str, name: Option<&'a str>) -> Query<'a> {
        let namespace = (!self.all_namespaces).then(|| self.one.or(usual));
        Query {
            namespace,
            name,
            ..Query::default()
        }
    }
}
