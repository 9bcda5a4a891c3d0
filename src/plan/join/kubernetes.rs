//! `--agent-join=kubernetes`: a token that is no secret, and that trusts the cluster's own key.

use chrono::SubsecRound;

use super::ledger;
use crate::{
    api::{AgentJoin, Entry, EntryState, KubernetesToken, Reason, names},
    credential::{Registration, Roles, Token, Trust},
    model::{Cluster, digest},
    plan::core::{Planner, Progress, Request, Task, TokenCall, schedule},
};

/// How this Cluster's agent is to join.
pub enum Method {
    Secret,
    /// A secret token too, for this reason.
    Fallback(String),
    Kubernetes {
        trust: Trust,
        audience: String,
    },
    /// The agent keeps the token that it has, if any.
    Undecided(Progress),
}

/// `namespace` is the agent's in the workload cluster, or else the method that its release forces.
pub fn choose(planner: &mut Planner, cluster: &Cluster, namespace: Result<&str, Method>) -> Method {
    let annotated = cluster.agent_join.clone().and_then(Result::ok);
    let has_secret = planner.ledger().is_some_and(|ledger| {
        ledger.kubernetes_token.is_none() && ledger.published(crate::api::Purpose::Agent).is_some()
    });
    let has_key = planner
        .ledger()
        .is_some_and(|ledger| ledger.kubernetes_token.is_some());
    let is_installed = planner.settings.agent.installer != crate::api::Installer::None;
    let join = match annotated.unwrap_or(planner.settings.agent.join) {
        AgentJoin::Auto
            if has_key || (!has_secret && is_installed && cluster.signs_with_known_key) =>
        {
            AgentJoin::Kubernetes
        }
        chosen => chosen,
    };
    match (join, namespace) {
        (AgentJoin::Token | AgentJoin::Auto, _) => Method::Secret,
        (AgentJoin::Kubernetes, Err(forced)) => forced,
        (AgentJoin::Kubernetes, Ok(namespace)) => {
            by_key(planner, cluster, namespace).unwrap_or_else(Method::Undecided)
        }
    }
}

fn by_key(planner: &mut Planner, cluster: &Cluster, namespace: &str) -> Result<Method, Progress> {
    let jwks = match planner
        .seen
        .signing_key
        .clone()?
        .map(|it| planner.memory.signing_key(it))
    {
        Some(Some(key)) => key.clone()?,
        Some(None) => return Err(planner.attempt(Request::ReadSigningKey)),
        None if cluster.is_initialized => {
            return Ok(Method::Fallback(format!(
                "there is no Secret {} with the label {}, as with a managed control plane.",
                names::signing_key(&cluster.key),
                names::CLUSTER_API_LABEL
            )));
        }
        None => {
            let at = names::signing_key(&cluster.key);
            return Err(Reason::ControlPlaneNotInitialized
                .because(format_args!(
                    "The agent's token waits for the control plane's Secret {at}."
                ))
                .into());
        }
    };
    let recorded = planner.ledger().and_then(|it| it.kubernetes_token.as_ref());
    let audience = match (&planner.seen.teleport.identity, recorded) {
        (Ok(identity), _) => identity.teleport_cluster().to_owned(),
        (Err(_), Some(recorded)) => recorded.audience.clone(),
        (Err(problem), None) => return Err(problem.clone().into()),
    };
    let account = format!("{namespace}:{}", names::AGENT_ACCOUNT);
    Ok(Method::Kubernetes {
        trust: Trust { jwks, account },
        audience,
    })
}

impl Method {
    /// What the status says, although all is well.
    pub fn remark(&self) -> Option<String> {
        match self {
            Self::Fallback(cause) => Some(format!("The agent joins with a secret token: {cause}")),
            _ => None,
        }
    }
}

/// What the ledger should record next. A token that is no longer wanted stays until it expires.
pub(super) fn advance(
    planner: &mut Planner,
    cluster: &Cluster,
    held: Option<Box<KubernetesToken>>,
    method: &Method,
    roles: Option<Roles>,
    renewal: Option<&str>,
) -> Option<Box<KubernetesToken>> {
    let mut held = held.filter(|it| !planner.wait_until(it.entry.expires_at).is_done());
    if let Some(held) = &mut held
        && let Some(answer) = planner.memory.registration(&held.entry.token)
    {
        held.entry.state = match (
            answer.as_ref().is_some_and(|it| is_recorded(held, it)),
            held.entry.state,
        ) {
            (true, _) => EntryState::Registered,
            (false, EntryState::Registered) => EntryState::First,
            (false, unregistered) => unregistered,
        };
    }
    let roles = roles.or(held.as_ref().map(|it| it.entry.roles));
    let (Method::Kubernetes { trust, audience }, Some(roles)) = (method, roles) else {
        return held;
    };
    let (now, trust) = (planner.now, digest_of(trust));
    let is_current = |it: &KubernetesToken| {
        (&it.trust, &it.audience, it.entry.roles, &it.entry.cluster)
            == (&trust, audience, roles, &planner.teleport_name)
            && renewal.is_none_or(|renewal| it.entry.renewal.as_deref() == Some(renewal))
    };
    if let Some(KubernetesToken { entry, .. }) = held.as_deref().filter(|it| is_current(it))
        && !is_renewal_due(planner, entry)
    {
        return held;
    }
    let entry = Entry {
        token: Token::of_cluster(&cluster.revision.uid),
        roles,
        cluster: planner.teleport_name.clone(),
        state: match held.is_some_and(|it| it.entry.is_registered()) {
            true => EntryState::Successor,
            false => EntryState::First,
        },
        issued_at: now.trunc_subsecs(0),
        expires_at: schedule::after(now, planner.settings.token_ttl).trunc_subsecs(0),
        renewal: renewal.map(str::to_owned),
    };
    Some(Box::new(KubernetesToken {
        entry,
        audience: audience.clone(),
        trust,
    }))
}

/// Not during an outage, when the ledger should go on showing the token that Teleport has.
fn is_renewal_due(planner: &mut Planner, entry: &Entry) -> bool {
    let is_due = entry.is_registered() && planner.wait_until(ledger::renewal_time(entry)).is_done();
    let outage = planner.seen.teleport.outage().filter(|_| is_due);
    if let Some(problem) = outage {
        planner.health_problem.get_or_insert(problem.clone());
    }
    is_due && outage.is_none()
}

/// The token that a successor replaces may be gone once a call has failed.
pub(super) fn is_valid(planner: &Planner, token: &KubernetesToken) -> bool {
    match token.entry.state {
        EntryState::Registered => true,
        EntryState::Successor => planner.memory.problem(Task::Tokens).is_none(),
        EntryState::First => false,
    }
}

pub(super) fn call(
    planner: &Planner,
    held: &KubernetesToken,
    method: &Method,
) -> Option<TokenCall> {
    let (entry, memory) = (&held.entry, planner.memory);
    let answer = memory.registration(&entry.token).and_then(Option::as_ref);
    match method {
        _ if entry.is_registered() => memory
            .is_unlisted(&entry.token)
            .then(|| TokenCall::LookUp(entry.token.clone())),
        _ if answer.is_some_and(|it| is_recorded(held, it)) => None,
        Method::Kubernetes { trust, .. } if digest_of(trust) == held.trust => {
            let trust = Some(trust.clone());
            Some(TokenCall::Create(
                entry.token.clone(),
                Registration {
                    trust,
                    ..ledger::registration(planner, entry)
                },
            ))
        }
        _ => None,
    }
}

fn is_recorded(held: &KubernetesToken, found: &Registration) -> bool {
    (found.roles, found.expires_at) == (Some(held.entry.roles), Some(held.entry.expires_at))
        && found
            .trust
            .as_ref()
            .is_some_and(|it| digest_of(it) == held.trust)
}

fn digest_of(trust: &Trust) -> String {
    digest([&*trust.jwks.0, &trust.account])
}
