//! The join tokens as machines and the agent get them. They come from the stored ledger alone.

mod method;

pub use self::method::{Method, choose as choose_method, needs_signing_key};
use super::{
    Input, Part, Progress, Task,
    ledger::{self, Ledgers},
    want,
};
use crate::{
    api::{Entry, EntryState, Field, JoinMethod, KubernetesToken, Ledger, Reason, Role, TokenKind},
    model::Time,
};

/// The tokens that belong in the Cluster's Secrets and values.
pub struct Tokens {
    /// With node tokens switched off, an earlier one stays until it expires.
    node: Option<Entry>,
    pub agent: Option<AgentToken>,
    has_ledger: bool,
    wants_node_token: bool,
    /// Whether Teleport has a living token of each kind.
    registered: Progress,
    /// How far the ledger's write and the calls to Teleport have got.
    pub under_way: Progress,
}

pub enum AgentToken {
    Secret(Entry),
    Kubernetes(KubernetesToken),
}

impl AgentToken {
    pub fn method(&self) -> JoinMethod {
        match self {
            Self::Secret(_) => JoinMethod::Token,
            Self::Kubernetes(_) => JoinMethod::Kubernetes,
        }
    }
    pub fn entry(&self) -> &Entry {
        match self {
            Self::Secret(entry) | Self::Kubernetes(KubernetesToken { entry, .. }) => entry,
        }
    }
}

impl Tokens {
    pub(super) fn in_ledger(input: &Input, method: &Method, ledgers: &Ledgers) -> Self {
        let unfinished = ledgers.written.clone().and(Progress::Pending);
        let mut tokens = Self {
            node: None,
            agent: None,
            has_ledger: false,
            wants_node_token: input.settings.makes_node_token,
            registered: unfinished.clone(),
            under_way: ledgers.token_calls.clone().and(ledgers.written.clone()),
        };
        let (Some(stored), Some(next)) = (input.ledger(), &ledgers.own) else {
            return tokens;
        };
        // A token is published once it is stored, and withdrawn as soon as it is known to be dead.
        let mut usable = stored.clone();
        usable.tokens.retain(|entry| next.holds(&entry.token));
        usable
            .kubernetes_token
            .take_if(|token| token.entry.expires_at <= input.now);

        tokens.has_ledger = true;
        tokens.node = usable.published(TokenKind::Node).cloned();
        tokens.agent = for_agent(input, &usable, method);
        let is_registered = |kind| usable.secret_tokens(kind).any(Entry::is_registered);
        let node_can_join = is_registered(TokenKind::Node) || !tokens.wants_node_token;
        let agent_can_join = match &tokens.agent {
            Some(AgentToken::Secret(_)) => is_registered(TokenKind::Agent),
            Some(AgentToken::Kubernetes(token)) => is_accepted(input, token),
            None => false,
        };
        tokens.registered = match method {
            _ if node_can_join && agent_can_join => Progress::Done,
            Method::Undecided(waiting) => waiting.clone().and(unfinished),
            _ => unfinished,
        };
        tokens
    }

    /// The earliest expiry of the tokens in use. The last report counts until the newest are published.
    pub fn expiry(&self, input: &Input) -> Option<Time> {
        let is_current = |entry: &Entry| {
            ledger::is_in_use(input, entry) && (entry.token.is_secret() || entry.is_registered())
        };
        let newest = self.wanted().map(|entry| entry.expires_at).min();
        if newest.is_some() && self.wanted().all(is_current) {
            return newest;
        }
        newest
            .into_iter()
            .chain(input.status().tokens_expire_at)
            .min()
    }

    /// Whether each token was made for this request to renew.
    pub fn answer(&self, renewal: Option<&str>) -> bool {
        self.registered.is_done()
            && self
                .wanted()
                .all(|entry| entry.is_registered() && entry.renewal.as_deref() == renewal)
    }

    /// Whether Teleport has the tokens. `roles` is the progress of choosing the agent's roles, which
    /// the agent's first token has to wait for.
    pub fn validity(&self, roles: &Progress) -> Progress {
        if self.registered.is_done() {
            return Progress::Done;
        }
        let unmet = self.registered.clone().and(self.under_way.clone());
        let registering =
            || Reason::InProgress.because("Join tokens are being registered in Teleport.");
        if self.agent.is_some() {
            unmet.or_blocked(registering)
        } else if self.wanted().next().is_some() {
            roles.clone().and(unmet).or_blocked(registering)
        } else {
            unmet.and(roles.clone())
        }
    }

    fn wanted(&self) -> impl Iterator<Item = &Entry> {
        let node = if self.wants_node_token {
            self.node.as_ref()
        } else {
            None
        };
        node.into_iter()
            .chain(self.agent.as_ref().map(AgentToken::entry))
    }
}

/// With node tokens switched off, a Secret that machines may still mount is emptied and kept.
pub fn publish_node_token(input: &Input, tokens: &Tokens) -> Part {
    let token = match &tokens.node {
        Some(entry) => entry.token.expose(),
        None if tokens.wants_node_token || !tokens.has_ledger => return Part::pending(),
        None if input.owned(Role::NodeToken).is_some() => "",
        None => return Part::done(),
    };
    let fields = input
        .base_fields(Role::NodeToken)
        .with(Field::JoinToken, token);
    want::present(input, Role::NodeToken, fields)
}

/// The agent changes its join method only once Teleport has the token for the new one.
fn for_agent(input: &Input, ledger: &Ledger, method: &Method) -> Option<AgentToken> {
    let secret = ledger
        .published(TokenKind::Agent)
        .cloned()
        .map(AgentToken::Secret);
    let by_key = ledger
        .kubernetes_token
        .as_deref()
        .cloned()
        .map(AgentToken::Kubernetes);
    let is_used = |token: &AgentToken| ledger::is_in_use(input, token.entry());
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

/// berth replaces this token by deleting it first, so it may be gone once a call has failed.
fn is_accepted(input: &Input, token: &KubernetesToken) -> bool {
    match token.entry.state {
        EntryState::Registered => true,
        EntryState::Successor => !input.attempts.failures.has(&Task::Tokens),
        EntryState::First => false,
    }
}
