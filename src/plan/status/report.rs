//! The progress of each feature after a plan, before it is worded as a status.

use crate::{
    api::{ConditionType, Key, Problem, Reason, Role, Stage, State},
    model::Time,
    plan::core::{Credential, Planner, Progress, TokenHome},
};

#[derive(Clone, Debug)]
pub struct Report {
    pub state: State,
    /// A problem that blocks every stage.
    pub blocker: Option<Problem>,
    pub(super) conditions: Vec<(ConditionType, Progress)>,
    pub secrets: Secrets,
    pub published: Option<Credential>,
    pub tokens_expire_at: Option<Time>,
    /// The message of `TokensReady` while that is true.
    pub tokens_remark: Option<String>,
    /// The value of `berth.dev/renew`, once it has been carried out.
    pub renewed: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Secrets {
    pub kubeconfig: Option<Key>,
    pub node_token: Option<Key>,
    pub agent_token: Option<Key>,
}

impl Secrets {
    pub fn of(planner: &Planner) -> Self {
        Self {
            kubeconfig: Some(planner.place(Role::Kubeconfig)),
            node_token: (planner.settings.makes_node_token).then(|| planner.place(Role::NodeToken)),
            agent_token: (planner.settings.agent_token_in == TokenHome::Secret)
                .then(|| planner.place(Role::AgentToken)),
        }
    }
}

impl Report {
    pub fn new(state: State) -> Self {
        Self {
            state,
            blocker: None,
            conditions: Vec::new(),
            secrets: Secrets::default(),
            published: None,
            tokens_expire_at: None,
            tokens_remark: None,
            renewed: None,
        }
    }

    pub fn blocked(problem: Problem) -> Self {
        let state = if problem.reason.is_fatal() {
            State::Failed
        } else {
            State::Pending
        };
        Self {
            blocker: Some(problem),
            ..Self::new(state)
        }
    }

    pub fn set(&mut self, kind: ConditionType, progress: Progress) {
        self.conditions.push((kind, progress));
    }

    /// Ignores `AgentConfigured` once the agent has joined, since it then blocks no kubeconfig.
    pub fn first_problem(&self) -> Option<&Problem> {
        let has_joined = self.get(ConditionType::AgentJoined).is_done();
        self.conditions
            .iter()
            .filter(|(kind, _)| *kind != ConditionType::AgentConfigured || !has_joined)
            .filter_map(|(_, progress)| progress.problem())
            .min_by_key(|problem| rank(problem))
    }

    pub fn stage(&self, stage: Stage) -> Progress {
        match stage {
            Stage::Placeholder if self.secrets.kubeconfig.is_some() => Progress::Done,
            Stage::Placeholder => self
                .blocker
                .clone()
                .map_or(Progress::Pending, Progress::Blocked),
            Stage::Tokens => self.get(ConditionType::TokensReady),
            Stage::AgentJoined => self.get(ConditionType::AgentJoined),
            Stage::Bot => self.get(ConditionType::BotReady),
            Stage::Kubeconfig => self.get(ConditionType::KubeconfigReady),
        }
    }

    pub fn get(&self, kind: ConditionType) -> Progress {
        let found = self
            .conditions
            .iter()
            .find(|(found, _)| *found == kind)
            .map(|(_, progress)| progress.clone());
        found
            .or_else(|| self.blocker.clone().map(Progress::Blocked))
            .unwrap_or(Progress::Pending)
    }
}

/// Fatal problems rank first, so that a stage which only waits does not hide them.
pub(super) fn rank(problem: &Problem) -> u8 {
    match problem.reason {
        reason if reason.is_fatal() => 0,
        Reason::InProgress => 2,
        _ => 1,
    }
}
