//! Whose kubeconfig a command is about: a Cluster's own, or a grant's.

use std::fmt;

use super::{connection::Namespace, error::Error, objects, output::note, value};
use crate::{api::Key, kubernetes::Client};

#[derive(Debug, clap::Args)]
#[group(id = "target")]
pub struct Args {
    /// The name of the Cluster. If you may not read its kubeconfig Secret, and it has exactly one
    /// KubeconfigGrant, berth uses that grant's Secret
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

    /// Returns the grant to use after `error`, or else that error. A tenant may not read the
    /// fleet's Secrets, so a tenant who names a Cluster means that Cluster's grant.
    pub async fn instead(&self, client: &Client, error: Error) -> Result<Self, Error> {
        let key = match self {
            Self::Cluster(key) if error.is_denied() => key,
            _ => return Err(error),
        };
        match &objects::grants_of(client, key).await?[..] {
            [] => Err(error),
            [grant] => {
                note(format_args!("using KubeconfigGrant {}", grant.key));
                Ok(Self::Grant(grant.key.clone()))
            }
            several => {
                let names: Vec<&str> = several.iter().map(|grant| &*grant.key.name).collect();
                Err(Error::Usage(format!(
                    "Cluster {key} has the grants {}; choose one with --grant, in place of the \
                     Cluster's name",
                    names.join(", ")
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
