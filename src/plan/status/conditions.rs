//! From a report to the status of the ClusterAccess.

use chrono::SubsecRound;

use super::{
    health,
    report::{Report, rank},
};
use crate::{
    api::{Condition, ConditionType, HEALTHY, READY, Reason, Stage, StageTime, Status, Truth},
    model::{Cluster, Time},
    plan::{
        core::{Planner, Progress},
        revocation,
    },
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
    planner: &Planner,
    cluster: &Cluster,
    report: &Report,
    before: &Status,
    generation: i64,
) -> Status {
    let now = planner.now;
    let condition = |kind, it| condition(kind, it, before.condition(kind), generation, now);
    let reported = report.conditions.iter().map(|(kind, _)| *kind);
    let exported = reported.filter(|kind| *kind == ConditionType::Exported);
    let mut conditions: Vec<_> = STAGE_CONDITIONS
        .into_iter()
        .chain(exported)
        .map(|kind| condition(kind, report.get(kind)))
        .collect();
    if let (Some(remark), Progress::Done) = (
        &report.tokens_remark,
        report.get(ConditionType::TokensReady),
    ) {
        conditions[0].message.clone_from(remark);
    }
    let ready = Progress::from(report.blocker.clone()).then(|| readiness(&conditions));
    conditions.insert(0, condition(ConditionType::Ready, ready));
    let health = match report.get(ConditionType::Healthy) {
        Progress::Pending => health::judge(planner, &conditions, before),
        found => found,
    };

    let reached_at = |stage| {
        let recorded = before.stages.iter().find(|it| it.name == stage);
        let known =
            (recorded.map(|it| it.reached_at)).or(planner.memory.stages().reached_at(stage));
        let at = known.or_else(|| report.stage(stage).is_done().then_some(now))?;
        Some(StageTime {
            name: stage,
            reached_at: at.trunc_subsecs(3),
        })
    };
    let secrets = report.secrets.clone();
    let revoked = revocation::progress(planner, cluster);
    let observed_revoke = match revoked {
        Some(Progress::Done) => &cluster.revoke,
        _ => &before.observed_revoke,
    };
    conditions.push(condition(ConditionType::Healthy, health));
    conditions.extend(revoked.map(|it| condition(ConditionType::Revoked, it)));
    Status {
        observed_generation: Some(generation),
        observed_renew: (report.renewed.as_ref().or(before.observed_renew.as_ref())).cloned(),
        observed_revoke: observed_revoke.clone(),
        cluster_uid: Some(cluster.revision.uid.to_string()),
        teleport_name: Some(planner.teleport_name.clone()),
        kubeconfig_secret_ref: secrets.kubeconfig.map(Into::into),
        node_token_secret_ref: secrets.node_token.map(Into::into),
        agent_token_secret_ref: secrets.agent_token.map(Into::into),
        kubeconfig_expires_at: (report.published.as_ref()).map(|it| it.kubeconfig.not_after()),
        tokens_expire_at: report.tokens_expire_at,
        stages: Stage::ALL.into_iter().filter_map(reached_at).collect(),
        conditions,
    }
}

/// Ready means valid tokens and a usable kubeconfig. Otherwise, gives the first stuck stage.
fn readiness(conditions: &[Condition]) -> Progress {
    let is_true = |kind| (conditions.iter()).any(|it| it.kind == kind && it.status == Truth::True);
    let in_the_way = |condition: &&Condition| match condition.kind {
        ConditionType::TokensReady | ConditionType::KubeconfigReady => true,
        ConditionType::AgentConfigured => {
            !is_true(ConditionType::KubeconfigReady) && !is_true(ConditionType::AgentJoined)
        }
        ConditionType::AgentJoined | ConditionType::BotReady => {
            !is_true(ConditionType::KubeconfigReady)
        }
        ConditionType::Ready
        | ConditionType::Reachable
        | ConditionType::Exported
        | ConditionType::Revoked
        | ConditionType::Unknown
        | ConditionType::Healthy => false,
    };
    let problems = conditions
        .iter()
        .filter(in_the_way)
        .filter_map(|condition| Some(condition.problem()?.because(&condition.message)));
    problems.min_by_key(rank).into()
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
            problem.message,
        ),
        (Progress::Pending, Some(before))
            if before.problem().is_none_or(|reason| !reason.is_fatal()) =>
        {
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
