//! What a credential source is asked, and what it answers.

use std::time::Duration;

use crate::{
    api::{Level, Role},
    model::Cluster,
    plan::{
        agent::presence,
        core::{Credential, Issued, Planner, Progress},
    },
};

#[derive(Clone, Copy)]
pub struct SourceInput<'a> {
    pub cluster: &'a Cluster,
    pub role: Role,
    pub current: Option<&'a Credential>,
    /// A digest of the Cluster's `berth.dev/renew`.
    pub renewal: Option<&'a str>,
    pub level: &'a Level,
    /// `None` for `--kubeconfig-ttl`.
    pub ttl: Option<Duration>,
    /// Done if another certificate may be had.
    pub permission: &'a Progress,
}

pub struct SourceOutput {
    /// The condition `BotReady`.
    pub bot: Progress,
    /// A usable kubeconfig that should replace the current one.
    pub newer: Option<Issued>,
    /// Why a kubeconfig that is wanted now is not coming.
    pub delivery: Progress,
}

impl SourceInput<'_> {
    /// Whether `held` predates the latest request to renew.
    pub fn asks_to_renew(&self, held: &Credential) -> bool {
        self.renewal.is_some() && held.renewal.as_deref() != self.renewal
    }

    /// Whether the Secret has had no kubeconfig, and one for its name might open another cluster.
    pub fn must_wait_for_own_agent(&self, planner: &Planner) -> bool {
        self.current.is_none()
            && !planner.was_filled(self.role)
            && presence::forbids_first_kubeconfig(planner)
    }
}
