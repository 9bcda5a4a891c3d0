//! The progress of each feature after a plan, before it is worded as a status.

use crate::{
    api::{ConditionType, JoinMethod, Key, Problem, Reason, Role, Stage, State},
    model::Time,
    plan::{Credential, Input, Progress, rollout::Standing},
};

#[derive(Clone, Debug)]
pub struct Report {
    pub state: State,
    /// A problem that blocks every stage.
    pub blocker: Option<Problem>,
    conditions: Vec<(ConditionType, Progress)>,
    pub secrets: Secrets,
    pub published: Option<Credential>,
    pub tokens_expire_at: Option<Time>,
    /// The message of `TokensReady` while that is true.
    pub tokens_remark: Option<String>,
    /// The value of `berth.dev/renew`, once it has been carried out.
    pub renewed: Option<String>,
    pub join_method: Option<JoinMethod>,
    pub rollout: Option<Standing>,
}

#[derive(Clone, Debug, Default)]
pub struct Secrets {
    pub kubeconfig: Option<Key>,
    pub node_token: Option<Key>,
    pub agent_token: Option<Key>,
}

impl Secrets {
    pub fn of(input: &Input) -> Self {
        let place = |role| input.settings.uses(role).then(|| input.place(role));
        Self {
            kubeconfig: place(Role::Kubeconfig),
            node_token: place(Role::NodeToken),
            agent_token: place(Role::AgentToken),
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
            join_method: None,
            rollout: None,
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

    /// The first progress that is set for a condition is the one that counts.
    pub fn set(&mut self, kind: ConditionType, progress: Progress) {
        self.conditions.push((kind, progress));
    }

    pub fn has(&self, kind: ConditionType) -> bool {
        self.conditions
            .iter()
            .any(|(reported, _)| *reported == kind)
    }

    pub fn get(&self, kind: ConditionType) -> Progress {
        match self
            .conditions
            .iter()
            .find(|(reported, _)| *reported == kind)
        {
            Some((_, progress)) => progress.clone(),
            None => self.blocked_or_pending(),
        }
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
            Stage::Placeholder => self.blocked_or_pending(),
            Stage::Tokens => self.get(ConditionType::TokensReady),
            Stage::AgentJoined => self.get(ConditionType::AgentJoined),
            Stage::Bot => self.get(ConditionType::BotReady),
            Stage::Kubeconfig => self.get(ConditionType::KubeconfigReady),
        }
    }

    fn blocked_or_pending(&self) -> Progress {
        self.blocker
            .clone()
            .map_or(Progress::Pending, Progress::Blocked)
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
