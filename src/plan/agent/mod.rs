//! The agent of a Cluster: its values, and the release that installs it with them.

mod account;
mod config;
mod install;
pub mod presence;
mod references;
mod release_status;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use self::{config::AgentValues, install::Inputs};
use super::{
    adoption,
    core::{Planner, Progress, Request, Task, TokenHome},
    join::{self, AgentToken, Tokens},
};
use crate::{
    api::{Field, Role},
    credential::Roles,
    input::{helm, yaml},
    model::{Cluster, Granted, Maker, RoleRequest, UserValues, values},
};

/// The tenant's values, and the roles granted for them.
pub struct Given {
    pub user_values: Arc<UserValues>,
    pub granted: Granted,
}

pub struct Agent {
    /// Whether the token has been written to where the agent reads it.
    pub token_published: Progress,
    /// Whether the token has the roles that the agent's values ask for.
    pub roles: Progress,
    pub configured: Progress,
}

impl Given {
    pub fn roles(&self) -> Roles {
        Roles::Agent(self.granted.roles)
    }
}

/// Fails while the user values are unknown or unreadable.
pub fn given(planner: &mut Planner) -> Result<Given, Progress> {
    let user_values = match planner
        .seen
        .user_values
        .clone()?
        .map(|version| planner.memory.user_values(version))
    {
        None => Arc::default(),
        Some(Some(values)) => values.clone()?,
        Some(None) => return Err(planner.attempt(Request::ReadUserValues)),
    };
    let settings = &planner.settings.agent;
    let mut request = user_values.roles.clone();
    if install::is_ours(planner) {
        request = request.over(&RoleRequest::of(&settings.fleet_values));
    }
    let release = planner.seen.agent_releases.found.first();
    if let Some(inline) = release.and_then(|release| release.inline.as_ref()) {
        request = inline.roles.over(&request);
    }
    Ok(Given {
        granted: request.within(settings.allowed_roles),
        user_values,
    })
}

pub fn plan(
    planner: &mut Planner,
    cluster: &Cluster,
    tokens: &Tokens,
    given: &Result<Given, Progress>,
) -> Agent {
    let (token_published, configured) = match &tokens.agent {
        Some(token) => configure(planner, cluster, token, given.as_ref().ok()),
        None => (Progress::Pending, Progress::Pending),
    };
    let roles = match (given, tokens.agent.as_ref().map(AgentToken::entry)) {
        (Err(unknown), _) => unknown.clone(),
        // The values name the old roles until there is a token for the new ones.
        (Ok(given), Some(token)) if token.roles != given.roles() => {
            (tokens.called.clone()).and(planner.progress_of(Task::Object(Role::Ledger)))
        }
        (Ok(_), _) => Progress::Done,
    };
    let refusal = given
        .as_ref()
        .ok()
        .and_then(|it| it.granted.refusal.clone());
    let configured = release_status::of_cluster(cluster)
        .and(refusal.map_or(roles.clone(), Progress::Blocked))
        .and(install::correct_label(planner, cluster))
        .and(configured);
    Agent {
        token_published,
        roles,
        configured,
    }
}

/// Removes the agent's values and token. Our own release keeps its references to them, or Helm
/// would upgrade the agent to no values.
pub fn remove_values(planner: &mut Planner) -> Progress {
    references::remove(
        planner,
        &[Role::AgentConfig, Role::AgentToken],
        &[Maker::User],
    )
    .and(install::remove_values(planner))
}

pub use self::{account::namespace, install::uninstall};

/// Returns whether the token is published, and whether all else is.
fn configure(
    planner: &mut Planner,
    cluster: &Cluster,
    token: &AgentToken,
    given: Option<&Given>,
) -> (Progress, Progress) {
    let home = planner.settings.agent_token_in;
    let (secret_token, by_account) = match token {
        AgentToken::Secret(entry) => (Some(&entry.token), None),
        AgentToken::Kubernetes(token) => {
            match account::values(planner, cluster, token, given.map(|it| &*it.user_values)) {
                Some(values) => (None, Some(values)),
                None if join::is_in_use(planner, &token.entry) => {
                    return (Progress::Done, Progress::Pending);
                }
                None => return (Progress::Pending, Progress::Pending),
            }
        }
    };
    let token = token.entry();
    // The Secret stays, empty, so that no release's reference to it has to change with the join method.
    let secret = match (home, secret_token) {
        (TokenHome::ConfigMap, _) => Progress::Done,
        (_, None)
            if planner.owned(Role::AgentToken).is_some() && !join::is_in_use(planner, token) =>
        {
            Progress::Pending
        }
        _ => planner.ensure_values(Role::AgentToken, yaml::render(&config::token(secret_token))),
    };

    // A token leaves the ConfigMap only once the agent can read it from the Secret.
    let config_map = planner
        .owned(Role::AgentConfig)
        .and_then(|stored| stored.fields.text(Field::Values));
    let secret_in_use = secret.is_done() && references::is_referenced(planner, Role::AgentToken);
    let inline = home == TokenHome::ConfigMap
        || (!secret_in_use && config_map.and_then(values::token_in).is_some());
    let is_installed = install::is_ours(planner);
    let adopted_version = adoption::pinned_version(planner);
    let mut identity = config::identity(&AgentValues {
        settings: planner.settings,
        cluster,
        roles: token.roles,
        teleport_name: &planner.teleport_name,
        teleport_version: (planner.settings.teleport_version.as_deref())
            .or(adopted_version.as_deref()),
    });
    if let Some(join) = by_account.or_else(|| is_installed.then(config::join_by_our_token)) {
        helm::merge(&mut identity, join);
    }
    let mut config = identity.clone();
    if inline && secret_token.is_some() {
        helm::merge(&mut config, config::token(secret_token));
    }
    let config = (planner.watched_by_flux(Role::AgentConfig))
        .with(Field::Values, yaml::render(&config))
        .with_optional(Field::AdoptedVersion, adopted_version.as_deref());
    // An agent that joins by its account goes on doing so until it can read the secret token.
    let is_early = secret_token.is_some()
        && !secret.is_done()
        && config_map.and_then(values::token_name_in).is_some();
    let config = match is_early {
        true => Progress::Pending,
        false => planner.ensure(Role::AgentConfig, config),
    };

    let (sources, unwanted): (&[Role], &[Role]) = match home {
        TokenHome::Secret => (&[Role::AgentConfig, Role::AgentToken], &[]),
        TokenHome::ConfigMap if config.is_done() => (&[Role::AgentConfig], &[Role::AgentToken]),
        TokenHome::ConfigMap => (&[Role::AgentConfig], &[]),
    };
    let release = if is_installed {
        // New values wait for the token that has their roles.
        let given = given.filter(|given| given.roles() == token.roles);
        let inputs = Inputs {
            secret_token,
            identity,
            sources,
            user_values: given.map(|given| &*given.user_values),
        };
        install::plan(planner, cluster, inputs)
    } else {
        references::plan(planner, sources)
    };
    let retired = references::remove(planner, unwanted, &[Maker::User, Maker::Berth]);
    let token_published = match (home, secret_token) {
        (TokenHome::Secret, Some(_)) => secret.clone(),
        _ => config.clone(),
    };
    (
        token_published,
        config.and(secret).and(release).and(retired),
    )
}
