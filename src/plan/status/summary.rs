//! How a Cluster counts in the fleet's gauges.

use crate::{
    api::{Reason, State, TeleportVersion},
    model::Time,
    plan::rollout::Standing,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Summary {
    pub state: State,
    /// `None` when ready.
    pub reason: Option<Reason>,
    pub since: Time,
    /// `None` when healthy.
    pub unhealthy: Option<Unhealthy>,
    /// When its kubeconfig turned `expired`.
    pub kubeconfig_expired_at: Option<Time>,
    pub kubeconfig_expires_at: Option<Time>,
    pub tokens_expire_at: Option<Time>,
    pub agent_version: Option<TeleportVersion>,
    /// `None` unless berth installs the agent.
    pub rollout: Option<Standing>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Unhealthy {
    pub reason: Reason,
    pub since: Time,
}

impl Summary {
    pub fn is_out_of_scope(&self) -> bool {
        self.unhealthy
            .is_some_and(|problem| problem.reason == Reason::OutOfScope)
    }
}
