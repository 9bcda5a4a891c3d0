//! How a Cluster's agent proves itself to Teleport: with a secret token, or with its ServiceAccount.

use crate::{
    api::{AgentJoin, Field, Problem, Reason, Role, TokenKind, names},
    credential::{Jwks, Trust},
    model::{Cluster, values},
    plan::{Input, Progress, Task, agent, ledger},
};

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

/// What the flag, the annotation and the Cluster's past ask for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Choice {
    Secret,
    /// Someone asked for the join with no secret.
    Key,
    /// `auto` for a new Cluster, which gets a secret token if anything is wrong with the key.
    KeyIfUsable,
    /// `auto` for a Cluster that joins with no secret, and never gets one behind its owner's back.
    KeyAsBefore,
}

impl Method {
    /// What the status says, although all is well.
    pub fn remark(&self) -> Option<String> {
        match self {
            Self::Fallback(cause) => Some(format!("The agent joins with a secret token: {cause}")),
            _ => None,
        }
    }

    /// Why the agent's token cannot be renewed.
    pub fn problem(&self) -> Option<Problem> {
        match self {
            Self::Undecided(progress) => progress.problem().cloned(),
            _ => None,
        }
    }
}

pub fn needs_signing_key(input: &Input, cluster: &Cluster) -> bool {
    choice(input, cluster).is_ok_and(|choice| choice != Choice::Secret)
}

pub fn choose(input: &Input, cluster: &Cluster) -> Method {
    let chosen = match choice(input, cluster) {
        Ok(Choice::Secret) => return Method::Secret,
        Ok(chosen) => chosen,
        Err(problem) => return Method::Undecided(problem.into()),
    };
    by_key(input, cluster, chosen).unwrap_or_else(|instead| instead)
}

fn choice(input: &Input, cluster: &Cluster) -> Result<Choice, Problem> {
    let asked = match &cluster.agent_join {
        None => input.settings.agent.join,
        Some(Ok(annotated)) => *annotated,
        Some(Err(text)) => {
            return Err(Reason::AnnotationInvalid.because(format_args!(
                "The annotation {} is {text:?}. Set it to auto, token or kubernetes.",
                names::AGENT_JOIN_ANNOTATION
            )));
        }
    };
    Ok(match asked {
        AgentJoin::Token => Choice::Secret,
        AgentJoin::Kubernetes => Choice::Key,
        AgentJoin::Auto => enrolled_with(input).unwrap_or_else(|| {
            if cluster.signs_with_known_key && agent::is_installed_by_berth(input) {
                Choice::KeyIfUsable
            } else {
                Choice::Secret
            }
        }),
    })
}

/// The method that the agent's values have, or that the ledger has a token for.
fn enrolled_with(input: &Input) -> Option<Choice> {
    let ledger = input.known_ledger();
    let by_key = ledger.and_then(|ledger| ledger.kubernetes_token.as_ref());
    let secret = ledger.and_then(|ledger| ledger.published(TokenKind::Agent));
    match (by_key, secret) {
        (Some(by_key), Some(_)) if ledger::is_in_use(input, &by_key.entry) => {
            Some(Choice::KeyAsBefore)
        }
        (_, Some(_)) => Some(Choice::Secret),
        (Some(_), None) => Some(Choice::KeyAsBefore),
        // The ledger has no token after a move, a revocation or a long absence of berth.
        (None, None) => {
            let values = input.text(Role::AgentConfig, Field::Values)?;
            Some(values::token_name_in(values).map_or(Choice::Secret, |_| Choice::KeyAsBefore))
        }
    }
}

/// Fails with the method to use in its place.
fn by_key(input: &Input, cluster: &Cluster, chosen: Choice) -> Result<Method, Method> {
    let namespace = agent::namespace(input, cluster)?;
    let jwks = signing_key(input, cluster, chosen)?;
    let recorded = input
        .ledger()
        .and_then(|ledger| ledger.kubernetes_token.as_ref());
    let audience = match (&input.seen.teleport.identity, recorded) {
        (Ok(identity), _) => identity.teleport_cluster().to_owned(),
        (Err(_), Some(recorded)) => recorded.audience.clone(),
        (Err(problem), None) => return Err(Method::Undecided(problem.clone().into())),
    };
    let account = format!("{namespace}:{}", names::AGENT_ACCOUNT);
    Ok(Method::Kubernetes {
        trust: Trust { jwks, account },
        audience,
    })
}

fn signing_key(input: &Input, cluster: &Cluster, chosen: Choice) -> Result<Jwks, Method> {
    let blocked = |problem: Problem| Method::Undecided(problem.into());
    let Some(version) = input.seen.signing_key.clone().map_err(blocked)? else {
        return Err(without_key(cluster, chosen));
    };
    match input
        .gathered
        .signing_key
        .as_ref()
        .and_then(|read| read.at(version))
    {
        None => Err(Method::Undecided(input.progress_of(Task::SigningKey))),
        Some(Ok(jwks)) => Ok(jwks.clone()),
        Some(Err(problem)) if chosen == Choice::KeyIfUsable => {
            Err(Method::Fallback(problem.message.clone()))
        }
        Some(Err(problem)) => Err(blocked(problem.clone())),
    }
}

fn without_key(cluster: &Cluster, chosen: Choice) -> Method {
    let secret = names::signing_key(&cluster.key);
    let label = names::CLUSTER_API_LABEL;
    let problem = if !cluster.is_initialized {
        Reason::ControlPlaneNotInitialized.because(format_args!(
            "The agent's token waits for the control plane's Secret {secret}."
        ))
    } else if chosen == Choice::KeyAsBefore {
        Reason::SigningKeyInvalid.because(format_args!(
            "The agent joins by the key in Secret {secret}, which is missing or lacks the label \
             {label}. Restore it, or annotate the Cluster with {}=token.",
            names::AGENT_JOIN_ANNOTATION
        ))
    } else {
        return Method::Fallback(format!(
            "there is no Secret {secret} with the label {label}, as with a managed control plane."
        ));
    };
    Method::Undecided(problem.into())
}
