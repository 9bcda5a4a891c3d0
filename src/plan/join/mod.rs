//! Join tokens. Each goes to the ledger before Teleport or a tenant gets it, so that a crash at any
//! point leaves no token that berth does not know of.

mod kubernetes;
mod ledger;
mod recovery;
pub mod retirement;
mod rotation;
#[cfg(test)]
mod tests;

use self::rotation::Rotation;
use super::core::{Planner, Progress};
use crate::{
    api::{Entry, Field, KubernetesToken, Ledger, Purpose, Reason, Role},
    model::{Cluster, Time},
};

pub use self::{
    kubernetes::{Method, choose as choose_method},
    ledger::{drop_dead, is_in_use, predecessors},
    rotation::Desired,
};

/// The tokens that belong in the Cluster's Secrets and values.
pub struct Tokens {
    node: Option<Entry>,
    pub agent: Option<AgentToken>,
    /// Whether Teleport has a living token of each purpose.
    registered: Progress,
    /// The calls to Teleport that are due.
    pub called: Progress,
    /// Whether the node token is in its Secret.
    pub node_published: Progress,
}

pub enum AgentToken {
    Secret(Entry),
    Kubernetes(KubernetesToken),
}

pub fn plan(
    planner: &mut Planner,
    cluster: &Cluster,
    desired: &Desired,
    finalizer: &Progress,
) -> Tokens {
    let Rotation {
        ledger,
        progress,
        mut calls,
    } = rotation::plan(planner, cluster, desired);
    planner.after_confirmation(|planner| {
        calls.extend(ledger::predecessors(planner).flat_map(|it| retirement::advance(planner, it)))
    });
    // Wait for the finalizer, or a deletion at this moment would leave the tokens unrevoked.
    let called = match finalizer {
        Progress::Pending => Progress::Pending,
        Progress::Done | Progress::Blocked(_) => ledger::call(planner, calls),
    };
    let Some(ledger) = ledger else {
        return Tokens {
            node: None,
            agent: None,
            registered: progress.and(Progress::Pending),
            called,
            node_published: Progress::Pending,
        };
    };

    let agent = for_agent(planner, &ledger, desired.method);
    let has_valid = |purpose| ledger.of(purpose).any(Entry::is_registered);
    let is_valid = (has_valid(Purpose::Node) || !planner.settings.makes_node_token)
        && agent.as_ref().is_some_and(|agent| match agent {
            AgentToken::Secret(_) => has_valid(Purpose::Agent),
            AgentToken::Kubernetes(token) => kubernetes::is_valid(planner, token),
        });
    let registered = match desired.method {
        _ if is_valid => Progress::Done,
        Method::Undecided(waiting) => waiting.clone().and(progress).and(Progress::Pending),
        _ => progress.and(Progress::Pending),
    };
    if let Method::Undecided(Progress::Blocked(problem)) = desired.method {
        planner
            .health_problem
            .get_or_insert_with(|| problem.clone());
    }
    let node = ledger.published(Purpose::Node);
    Tokens {
        node_published: publish_node_token(planner, node),
        node: node.filter(|_| planner.settings.makes_node_token).cloned(),
        agent,
        registered,
        called,
    }
}

/// The agent changes its join method only once Teleport has the token for the new one.
fn for_agent(planner: &Planner, ledger: &Ledger, method: &Method) -> Option<AgentToken> {
    let secret = ledger
        .published(Purpose::Agent)
        .cloned()
        .map(AgentToken::Secret);
    let by_key = ledger
        .kubernetes_token
        .as_deref()
        .cloned()
        .map(AgentToken::Kubernetes);
    let is_used = |it: &AgentToken| is_in_use(planner, it.entry());
    let (wanted, other) = match method {
        Method::Kubernetes { .. } => (by_key, secret),
        Method::Undecided(_) if by_key.as_ref().is_some_and(is_used) => (by_key, secret),
        _ => (secret, by_key),
    };
    match wanted {
        Some(wanted) if other.is_none() || wanted.entry().is_registered() || is_used(&wanted) => {
            Some(wanted)
        }
        _ => other.filter(is_used).or(wanted),
    }
}

/// With node tokens switched off, a Secret that machines may still mount is emptied and kept.
fn publish_node_token(planner: &mut Planner, entry: Option<&Entry>) -> Progress {
    let token = match entry {
        Some(entry) => entry.token.expose(),
        None if planner.settings.makes_node_token => return Progress::Pending,
        None if planner.owned(Role::NodeToken).is_some() => "",
        None => return Progress::Done,
    };
    planner.ensure(
        Role::NodeToken,
        planner
            .base_fields(Role::NodeToken)
            .with(Field::JoinToken, token),
    )
}

pub fn remove(planner: &mut Planner) -> Progress {
    planner.remove(Role::NodeToken)
}

/// Updates only `exported_until`, for a paused or deleted Cluster whose exports are still renewed.
pub fn reserve_name(planner: &mut Planner, exported_until: Option<Time>) {
    if let Some(mut next) = planner
        .ledger()
        .filter(|it| it.exported_until < exported_until)
        .cloned()
    {
        next.exported_until = exported_until;
        ledger::write(planner, &next);
    }
}

impl AgentToken {
    pub fn entry(&self) -> &Entry {
        match self {
            Self::Secret(entry) | Self::Kubernetes(KubernetesToken { entry, .. }) => entry,
        }
    }
}

impl Tokens {
    fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.node
            .iter()
            .chain(self.agent.as_ref().map(AgentToken::entry))
    }

    /// The earliest expiry of the tokens in use. `before` counts until the newest are published.
    pub fn expiry(&self, planner: &Planner, before: Option<Time>) -> Option<Time> {
        let is_current =
            |it: &Entry| is_in_use(planner, it) && (it.token.is_secret() || it.is_registered());
        let is_behind = self.entries().next().is_none() || !self.entries().all(is_current);
        let expiries = self.entries().map(|entry| entry.expires_at);
        expiries.chain(before.filter(|_| is_behind)).min()
    }

    /// Whether each token was made for this request to renew.
    pub fn answer(&self, renewal: Option<&str>) -> bool {
        self.registered.is_done()
            && self
                .entries()
                .all(|it| it.is_registered() && it.renewal.as_deref() == renewal)
    }

    /// Whether Teleport has the tokens. `roles` is the progress of choosing the agent's roles,
    /// which the agent's first token has to wait for.
    pub fn validity(&self, roles: &Progress) -> Progress {
        let unmet = self.registered.clone().and(self.called.clone());
        let registering =
            || Reason::InProgress.because("Join tokens are being registered in Teleport.");
        match (&self.node, &self.agent) {
            _ if self.registered.is_done() => Progress::Done,
            (_, Some(_)) => unmet.or_blocked(registering),
            (Some(_), None) => roles.clone().and(unmet).or_blocked(registering),
            (None, None) => unmet.and(roles.clone()),
        }
    }
}
