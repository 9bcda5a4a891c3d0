//! From a report to the status of the ClusterAccess.

use chrono::SubsecRound;

use super::{
    health,
    report::{Report, rank},
};
use crate::{
    api::{
        AgentStatus, Condition, ConditionType, HEALTHY, Problem, READY, Reason, Role, Stage,
        StageTime, Status, Truth, with_chart_values,
    },
    model::{Cluster, Stored, Time},
    plan::{Input, Progress, agent::presence, rollout::Standing},
};

/// An Event's note may hold 1 kB.
const MAX_MESSAGE: usize = 900;

const STAGE_CONDITIONS: [ConditionType; 6] = [
    ConditionType::TokensReady,
    ConditionType::AgentConfigured,
    ConditionType::AgentJoined,
    ConditionType::BotReady,
    ConditionType::KubeconfigReady,
    ConditionType::Reachable,
];

pub fn next(
    input: &Input,
    cluster: &Cluster,
    report: &Report,
    revoked: Option<Progress>,
    unhealthy: Option<&Problem>,
) -> Status {
    let before = input.status();
    let generation = input
        .owned(Role::Access)
        .map_or(1, |access| Stored::generation(access));
    let condition = |kind, progress| {
        condition(
            kind,
            progress,
            before.condition(kind),
            generation,
            input.now,
        )
    };

    let exported = report
        .has(ConditionType::Exported)
        .then_some(ConditionType::Exported);
    let kinds = STAGE_CONDITIONS.into_iter().chain(exported);
    let mut conditions: Vec<_> = kinds
        .map(|kind| condition(kind, report.get(kind)))
        .collect();
    if let Some(remark) = &report.tokens_remark
        && report.get(ConditionType::TokensReady).is_done()
    {
        conditions[0].message.clone_from(remark);
    }
    let ready = report
        .blocker
        .clone()
        .or_else(|| first_stuck_stage(&conditions));
    conditions.insert(0, condition(ConditionType::Ready, ready.into()));
    let health = match report.get(ConditionType::Healthy) {
        Progress::Pending => health::judge(input, &conditions, unhealthy),
        reported => reported,
    };
    conditions.push(condition(ConditionType::Healthy, health));

    let observed_revoke = match revoked {
        Some(Progress::Done) => cluster.revoke.clone(),
        _ => before.observed_revoke.clone(),
    };
    conditions.extend(revoked.map(|progress| condition(ConditionType::Revoked, progress)));

    // Without a ledger, the Cluster's tokens may yet show that it has another suffix.
    let is_name_known = input.known_ledger().is_some() || input.seen.names.is_reusable();
    let secrets = report.secrets.clone();
    Status {
        observed_generation: Some(generation),
        observed_renew: report
            .renewed
            .clone()
            .or_else(|| before.observed_renew.clone()),
        observed_revoke,
        cluster_uid: Some(cluster.revision.uid.to_string()),
        teleport_name: if is_name_known {
            Some(input.teleport_name.clone())
        } else {
            before.teleport_name.clone()
        },
        kubeconfig_secret_ref: secrets.kubeconfig.map(Into::into),
        node_token_secret_ref: secrets.node_token.map(Into::into),
        agent_token_secret_ref: secrets.agent_token.map(Into::into),
        kubeconfig_expires_at: report
            .published
            .as_ref()
            .map(|held| held.kubeconfig.not_after()),
        tokens_expire_at: report.tokens_expire_at,
        agent: agent_status(input, report),
        stages: Stage::ALL
            .into_iter()
            .filter_map(|stage| stage_time(input, report, stage))
            .collect(),
        conditions,
    }
}

fn agent_status(input: &Input, report: &Report) -> Option<AgentStatus> {
    let before = input.status().agent.clone().unwrap_or_default();
    // After a restart the last values stay until Teleport has answered.
    if input.seen.teleport.agents.is_none() && input.status().agent.is_some() {
        return Some(before);
    }
    let status = AgentStatus {
        version: presence::version(input).map(|version| version.to_string()),
        join_method: report.join_method.or(before.join_method),
        rollout: report.rollout.and_then(Standing::state),
    };
    (status != AgentStatus::default()).then_some(status)
}

fn stage_time(input: &Input, report: &Report, stage: Stage) -> Option<StageTime> {
    let recorded = input
        .status()
        .stages
        .iter()
        .find(|recorded| recorded.name == stage);
    let reached_at = recorded
        .map(|recorded| recorded.reached_at)
        .or_else(|| input.last_good.stages.get(&stage).copied())
        .or_else(|| report.stage(stage).is_done().then_some(input.now))?;
    Some(StageTime {
        name: stage,
        reached_at: reached_at.trunc_subsecs(3),
    })
}

/// Ready means valid tokens and a usable kubeconfig. A stage that only leads there counts until then.
fn first_stuck_stage(conditions: &[Condition]) -> Option<Problem> {
    let is_true = |kind| {
        conditions
            .iter()
            .any(|condition| condition.kind == kind && condition.status == Truth::True)
    };
    let has_kubeconfig = is_true(ConditionType::KubeconfigReady);
    let counts = |condition: &&Condition| match condition.kind {
        ConditionType::TokensReady | ConditionType::KubeconfigReady => true,
        ConditionType::AgentConfigured => !has_kubeconfig && !is_true(ConditionType::AgentJoined),
        ConditionType::AgentJoined | ConditionType::BotReady => !has_kubeconfig,
        ConditionType::Ready
        | ConditionType::Reachable
        | ConditionType::Exported
        | ConditionType::Healthy
        | ConditionType::Revoked
        | ConditionType::Stalled
        | ConditionType::Unknown => false,
    };
    conditions
        .iter()
        .filter(counts)
        .filter_map(Condition::as_problem)
        .min_by_key(rank)
}

pub fn condition(
    kind: ConditionType,
    progress: Progress,
    before: Option<&Condition>,
    generation: i64,
    now: Time,
) -> Condition {
    let (status, reason, message) = match (progress, before) {
        (Progress::Done, _) if kind == ConditionType::Healthy => {
            (Truth::True, HEALTHY.into(), String::new())
        }
        (Progress::Done, _) => (Truth::True, READY.into(), String::new()),
        (Progress::Blocked(problem), _) => (
            Truth::False,
            problem.reason.to_string().into(),
            with_chart_values(&problem.message),
        ),
        (Progress::Pending, Some(before)) if !before.problem().is_some_and(Reason::is_fatal) => {
            (before.status, before.reason.clone(), before.message.clone())
        }
        (Progress::Pending, _) => (
            Truth::False,
            Reason::InProgress.to_string().into(),
            "Under way.".to_owned(),
        ),
    };
    let unchanged = before.filter(|before| before.status == status);
    Condition {
        kind,
        status,
        reason,
        message: message[..message.floor_char_boundary(MAX_MESSAGE)].to_owned(),
        last_transition_time: unchanged
            .map_or(now.trunc_subsecs(0), |before| before.last_transition_time),
        observed_generation: Some(generation),
    }
}
