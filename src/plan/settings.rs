//! The flags that decisions depend on.

use std::time::Duration;

use crate::api::names::{Layout, Role};

#[derive(Clone, Debug)]
pub struct Settings {
    pub layout: Layout,
    pub proxy_addr: String,
    pub source: Source,
    pub token_ttl: Duration,
    pub teleport_version: Option<String>,
    pub agent_token_in: TokenHome,
    pub manage_references: bool,
    pub adopt: bool,
    pub exports: Vec<Export>,
    pub watch_filter: Option<String>,
    pub tbot_restart_after: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Source {
    Direct,
    Tbot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "lower")]
pub enum TokenHome {
    Secret,
    ConfigMap,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Export {
    Flux,
    Argocd,
}

impl Source {
    pub fn label(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Tbot => "tbot",
        }
    }
}

impl Export {
    pub const ALL: [Self; 2] = [Self::Flux, Self::Argocd];

    pub fn role(self) -> Role {
        match self {
            Self::Flux => Role::FluxExport,
            Self::Argocd => Role::ArgoExport,
        }
    }
}

impl Settings {
    /// The value of `berth.dev/instance` on what this installation makes.
    pub fn instance(&self) -> String {
        format!(
            "{}/{}",
            self.layout.namespace,
            self.watch_filter.as_deref().unwrap_or_default()
        )
    }

    /// Only instances that all have a filter can share a fleet. So a mark without one, or any mark
    /// when we have none, is this installation's from before its filter was changed.
    pub fn is_own_instance(&self, mark: &str) -> bool {
        mark.split_once('/').is_some_and(|(namespace, filter)| {
            *namespace == *self.layout.namespace
                && (filter.is_empty()
                    || self.watch_filter.as_deref().is_none_or(|own| own == filter))
        })
    }
}
