//! Whether a real request through Teleport works with the published kubeconfig.

use super::secret;
use crate::{
    api::{ConditionType, Reason, Role, Status},
    credential::Kubeconfig,
    model::Cluster,
    plan::{Call, Credential, Input, Part, Progress, Task, agent::presence, schedule, want},
};

/// Each kubeconfig is probed until it works, and then again within each `--probe-interval`.
pub fn plan(input: &Input, cluster: &Cluster, published: Option<&Credential>) -> Part {
    let Some(Credential { kubeconfig, .. }) = published else {
        return secret::pending().into();
    };
    let teleport = &input.seen.teleport;
    if teleport.agents.is_some() && teleport.outage().is_none() && !presence::has_agent(input) {
        return presence::own_agent(input).into();
    }

    let role = Role::Kubeconfig;
    let probe = || want::call(input, Call::Probe(role, kubeconfig.clone()));
    let unprobed = || Reason::InProgress.because("The new kubeconfig has not been probed yet.");
    let worked_at = match input.results.probes.get(&role) {
        Some(last) if last.checksum == kubeconfig.checksum() => last.worked_at,
        // The last probe was of another kubeconfig, so its result does not apply.
        Some(_) => return probe().with_progress(unprobed()),
        None if input.status().kubeconfig_expires_at != Some(kubeconfig.not_after()) => {
            return probe().or_blocked(unprobed);
        }
        None if is_vouched_for(input.status(), kubeconfig)
            && !input.is_running(Task::Probe(role)) =>
        {
            Some(input.now)
        }
        None => None,
    };

    let share = 0.5 + 0.5 * schedule::spread(&cluster.revision.uid);
    let next =
        worked_at.map(|at| schedule::after(at, input.settings.probe_interval.mul_f64(share)));
    match next {
        Some(next) if next > input.now => Part::from(Progress::Done).with_deadlines([next]),
        _ => probe(),
    }
}

/// After a restart berth trusts the status, so that the whole fleet is not probed at once.
pub fn is_vouched_for(status: &Status, kubeconfig: &Kubeconfig) -> bool {
    status.is(ConditionType::Reachable)
        && status.kubeconfig_expires_at == Some(kubeconfig.not_after())
}
