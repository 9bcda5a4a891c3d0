//! Whether a kubeconfig that is ready also works, and is being renewed.

use crate::{
    api::{Condition, ConditionType, Reason, Status},
    plan::{
        agent::presence,
        core::{Link, Planner, Progress},
    },
};

/// `conditions` are those about to be written.
pub fn judge(planner: &Planner, conditions: &[Condition], before: &Status) -> Progress {
    let problem = |kind| {
        let condition = conditions.iter().find(|it| it.kind == kind)?;
        Some(condition.problem()?.because(&condition.message))
    };
    if let Some(unready) = problem(ConditionType::Ready) {
        return unready.into();
    }
    let agent = problem(ConditionType::AgentJoined).map(|it| match it.reason {
        Reason::AgentNotJoined => presence::lost(planner),
        _ => it,
    });
    let mut probe = problem(ConditionType::Reachable);
    let probing = probe.take_if(|it| it.reason == Reason::InProgress);
    let cause = agent
        .or_else(|| presence::second_agent(planner))
        .or_else(|| problem(ConditionType::BotReady))
        .or_else(|| planner.health_problem.clone())
        .or(probe);
    match (&planner.seen.teleport.link, cause) {
        // A brief loss of the connection must not rewrite the status of the whole fleet.
        (Link::Down(outage), None) if outage.reason == Reason::TeleportUnreachable => {
            Progress::Done
        }
        (Link::Down(outage), _) => outage.clone().into(),
        (_, Some(cause)) => cause.into(),
        // Keep the last health while a renewed kubeconfig is probed, or each renewal would flap it.
        (_, None) if is_by_probe(before) && probing.is_some() => Progress::Pending,
        (_, None) => probing.map_or(Progress::Done, Progress::Blocked),
    }
}

fn is_by_probe(status: &Status) -> bool {
    status
        .condition(ConditionType::Healthy)
        .is_some_and(|it| matches!(it.problem(), None | Some(Reason::ProbeFailed)))
}
