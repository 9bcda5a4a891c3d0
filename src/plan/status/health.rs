//! Whether a kubeconfig that is ready also works, and is being renewed.

use crate::{
    api::{Condition, ConditionType, Problem, Reason, Status},
    plan::{Input, Link, Progress, agent::presence},
};

/// `conditions` are those about to be written.
pub fn judge(input: &Input, conditions: &[Condition], unhealthy: Option<&Problem>) -> Progress {
    let problem = |kind| {
        conditions
            .iter()
            .find(|condition| condition.kind == kind)?
            .as_problem()
    };
    if let Some(unready) = problem(ConditionType::Ready) {
        return unready.into();
    }
    let agent = problem(ConditionType::AgentJoined).map(|problem| match problem.reason {
        Reason::AgentNotJoined => presence::lost(input),
        _ => problem,
    });
    let mut failed_probe = problem(ConditionType::Reachable);
    let probing = failed_probe.take_if(|problem| problem.reason == Reason::InProgress);
    let cause = agent
        .or_else(|| presence::second_agent(input))
        .or_else(|| problem(ConditionType::BotReady))
        .or_else(|| unhealthy.cloned())
        .or(failed_probe);

    match (&input.seen.teleport.link, cause) {
        // The kubeconfigs may well work without berth's own connection, until a probe shows otherwise.
        (Link::Down(outage), None)
            if outage.reason == Reason::TeleportUnreachable
                && !input.seen.teleport.is_proxy_down =>
        {
            Progress::Done
        }
        (Link::Down(outage), _) => outage.clone().into(),
        (_, Some(cause)) => cause.into(),
        // Keep the last health while a renewed kubeconfig is probed, or each renewal would flap it.
        (_, None) if probing.is_some() && was_decided_by_probe(input.status()) => Progress::Pending,
        (_, None) => probing.into(),
    }
}

fn was_decided_by_probe(status: &Status) -> bool {
    let health = status.condition(ConditionType::Healthy);
    health.is_some_and(|health| matches!(health.problem(), None | Some(Reason::ProbeFailed)))
}
