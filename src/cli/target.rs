//! Whose kubeconfig a command is about: a Cluster's own, or a grant's.

use std::fmt;

use super::{connection::Namespace, error::Error, objects, output::note, value};
use crate::{api::Key, kubernetes::Client};

#[derive(Debug, clap::Args)]
#[group(id = "target")]
pub struct Args {
    /// The Cluster. If its own Secret may not be read, its only grant stands in
    #[arg(value_parser = value::any_name, required_unless_present = "grant")]
    name: Option<String>,

    /// A KubeconfigGrant, in place of a Cluster
    #[arg(long, value_parser = value::any_name, value_name = "NAME", conflicts_with = "name")]
    grant: Option<String>,

    #[command(flatten)]
    namespace: Namespace,
}

#[derive(Clone, Debug)]
pub enum Target {
    Cluster(Key),
    Grant(Key),
}

impl Args {
    pub fn target(&self, usual_namespace: &str) -> Target {
        let key = |name: &str| Key::new(self.namespace.or(usual_namespace), name);
        match &self.grant {
            Some(grant) => Target::Grant(key(grant)),
            None => Target::Cluster(key(self.name.as_deref().unwrap_or_default())),
        }
    }
}

impl Target {
    pub fn key(&self) -> &Key {
        let (Self::Cluster(key) | Self::Grant(key)) = self;
        key
    }

    /// A tenant may not read the fleet's Secrets, so after that denial the Cluster's grant is meant.
    /// Any other error comes back.
    pub async fn instead(&self, client: &Client, error: Error) -> Result<Self, Error> {
        let (Self::Cluster(key), true) = (self, error.is_denied()) else {
            return Err(error);
        };
        match &objects::grants_of(client, key).await?[..] {
            [] => Err(error),
            [grant] => {
                note(format_args!("using KubeconfigGrant {}", grant.key));
                Ok(Self::Grant(grant.key.clone()))
            }
            several => {
                let names = Vec::from_iter(several.iter().map(|it| &*it.key.name)).join(", ");
                Err(Error::Usage(format!(
                    "Cluster {key} has the grants {names}; choose one with --grant, in place of the Cluster's name"
                )))
            }
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster(key) => write!(f, "Cluster {key}"),
            Self::Grant(key) => write!(f, "KubeconfigGrant {key}"),
        }
    }
}
