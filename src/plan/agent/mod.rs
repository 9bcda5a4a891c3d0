//! The agent of a Cluster: its values, and the release that installs it with them.

mod account;
mod config;
mod install;
pub mod presence;
mod references;
mod release_status;
mod user_values;

use std::sync::Arc;

use serde_json::Value;

use self::install::ReleaseInputs;
pub use self::{
    account::namespace,
    install::{is_ours as is_installed_by_berth, roles_to_read},
};
use super::{
    Input, Part, Progress, TokenHome, adoption,
    join::{AgentToken, Tokens},
    ledger, want,
};
use crate::{
    api::{Entry, Field, Role},
    credential::{Roles, Token},
    input::{helm, yaml},
    model::{
        Cluster, Granted, Maker, RolesByLayout, UserValues,
        values::{self, Layout},
    },
};

/// The tenant's values, and the roles that are granted for them.
pub struct TenantsChoices {
    user_values: Arc<UserValues>,
    granted: Granted,
}

pub struct AgentPlan {
    /// Whether the token has been written to where the agent reads it.
    pub token_published: Progress,
    /// Whether the token has the roles that the agent's values ask for.
    pub roles: Progress,
    /// Its progress is the condition `AgentConfigured`.
    pub configured: Part,
}

impl TenantsChoices {
    pub fn uses_updater(&self) -> Option<bool> {
        self.user_values.uses_updater
    }
    pub fn roles(&self) -> Roles {
        Roles::Agent(self.granted.roles)
    }
}

/// Fails while the user values are unknown or unreadable.
pub fn tenants_choices(input: &Input, cluster: &Cluster) -> Result<TenantsChoices, Progress> {
    let user_values = user_values::read(input, cluster)?;
    let settings = &input.settings.agent;
    let layout = layout(input, cluster);
    let mut request = user_values.roles.read_by(layout);
    if install::is_ours(input) {
        request = request.over(&RolesByLayout::of(&settings.fleet_values).read_by(layout));
    }
    let release = input.seen.agent_releases.found.first();
    if let Some(inline) = release.and_then(|release| release.inline.as_ref()) {
        request = inline.roles.read_by(layout).over(&request);
    }
    Ok(TenantsChoices {
        granted: request.within(settings.allowed_roles),
        user_values,
    })
}

/// Where the agent's chart reads its values. `None` for a user's release of unknown version.
fn layout(input: &Input, cluster: &Cluster) -> Option<Layout> {
    if !install::is_ours(input) {
        let release = input.seen.agent_releases.found.first()?;
        return release.chart_version.as_deref().map(Layout::of_chart);
    }
    // A version that is not known yet will be Teleport's, and so will the chart.
    let version = install::chart_version(input, cluster).and_then(|version| version.parse().ok());
    Some(version.as_ref().map_or(Layout::Top, Layout::of_chart))
}

pub fn plan(
    input: &Input,
    cluster: &Cluster,
    tokens: &Tokens,
    choices: &Result<TenantsChoices, Progress>,
) -> AgentPlan {
    let (token_published, configured) = match &tokens.agent {
        Some(token) => configure(input, cluster, token, choices.as_ref().ok()),
        None => (Progress::Pending, Part::pending()),
    };
    let roles = match (choices, &tokens.agent) {
        (Err(unknown), _) => unknown.clone(),
        // The values name the old roles until there is a token for the new ones.
        (Ok(choices), Some(token)) if token.entry().roles != choices.roles() => {
            tokens.under_way.clone().and(Progress::Pending)
        }
        (Ok(_), _) => Progress::Done,
    };
    let refusal = choices
        .as_ref()
        .ok()
        .and_then(|choices| choices.granted.refusal.clone());
    let refused_version = config::refused_version(input, layout(input, cluster));
    let configured = Part::from(release_status::of_cluster(input, cluster))
        .and(refusal.map_or(roles.clone(), Progress::Blocked))
        .and(install::correct_label(input, cluster))
        .and(install::remove_predecessors(input, cluster))
        .and(configured)
        .and(Progress::from(refused_version));
    AgentPlan {
        token_published,
        roles,
        configured,
    }
}

/// Removes the agent's values and token. Our own release keeps its references to them, or Helm would
/// upgrade the agent to no values.
pub fn remove_values(input: &Input) -> Part {
    references::remove(
        input,
        &[Role::AgentConfig, Role::AgentToken],
        &[Maker::User],
    )
}

/// Returns whether the token is published, and all that the agent needs.
fn configure(
    input: &Input,
    cluster: &Cluster,
    token: &AgentToken,
    choices: Option<&TenantsChoices>,
) -> (Progress, Part) {
    let entry = token.entry();
    let (secret_token, join_values) = match token {
        AgentToken::Secret(entry) => (
            Some(&entry.token),
            install::is_ours(input).then(config::join_by_our_token),
        ),
        AgentToken::Kubernetes(token) => {
            let user_values = choices.map(|choices| &*choices.user_values);
            match account::values(input, cluster, token, user_values) {
                Some(values) => (None, Some(values)),
                None if ledger::is_in_use(input, entry) => {
                    return (Progress::Done, Part::pending());
                }
                None => return (Progress::Pending, Part::pending()),
            }
        }
    };
    let mut identity = config::identity(input, cluster, entry.roles);
    if let Some(join_values) = join_values {
        helm::merge(&mut identity, join_values);
    }
    if install::is_ours(input) {
        helm::merge(&mut identity, config::token_mounted_by_chart());
    }

    let secret = token_secret(input, entry, secret_token);
    let config = config_map(input, &identity, secret_token, &secret.progress);
    let home = input.settings.agent_token_in;
    let (sources, unwanted): (&[Role], &[Role]) = match home {
        TokenHome::Secret => (&[Role::AgentConfig, Role::AgentToken], &[]),
        TokenHome::ConfigMap if config.is_done() => (&[Role::AgentConfig], &[Role::AgentToken]),
        TokenHome::ConfigMap => (&[Role::AgentConfig], &[]),
    };
    let release = if install::is_ours(input) {
        // New values wait for the token that has their roles.
        let choices = choices.filter(|choices| choices.roles() == entry.roles);
        let user_values = choices.map(|choices| &*choices.user_values);
        install::plan(
            input,
            cluster,
            ReleaseInputs {
                secret_token,
                identity,
                sources,
                user_values,
            },
        )
    } else {
        let user_values = choices.map(|choices| &*choices.user_values);
        let displaced = user_values::displaced_token(input, user_values);
        references::plan(input, sources).and(Progress::from(displaced))
    };
    let retired = references::remove(input, unwanted, &[Maker::User, Maker::Berth]);

    let token_published = match (home, secret_token) {
        (TokenHome::Secret, Some(_)) => secret.progress.clone(),
        _ => config.progress.clone(),
    };
    (
        token_published,
        config.and(secret).and(release).and(retired),
    )
}

/// For an agent that joins with no secret, the Secret stays and is empty, so that no release's
/// reference to it has to change with the join method.
fn token_secret(input: &Input, entry: &Entry, secret_token: Option<&Token>) -> Part {
    if input.settings.agent_token_in == TokenHome::ConfigMap {
        return Part::done();
    }
    // The secret token stays until the values name the one that replaces it.
    if secret_token.is_none()
        && input.owned(Role::AgentToken).is_some()
        && !ledger::is_in_use(input, entry)
    {
        return Part::pending();
    }
    want::values(
        input,
        Role::AgentToken,
        yaml::render(&config::token(secret_token)),
    )
}

fn config_map(
    input: &Input,
    identity: &Value,
    secret_token: Option<&Token>,
    secret: &Progress,
) -> Part {
    let stored = input.text(Role::AgentConfig, Field::Values);
    let mut values = identity.clone();
    if secret_token.is_some() {
        // An agent that joins by its account goes on doing so until it can read the secret token.
        if !secret.is_done() && stored.and_then(values::token_name_in).is_some() {
            return Part::pending();
        }
        // A token leaves the ConfigMap only once the agent can read it from the Secret.
        let secret_is_in_use =
            secret.is_done() && references::is_referenced(input, Role::AgentToken);
        if input.settings.agent_token_in == TokenHome::ConfigMap
            || (!secret_is_in_use && stored.and_then(values::token_in).is_some())
        {
            helm::merge(&mut values, config::token(secret_token));
        }
    }
    let fields = input
        .watched_by_flux(Role::AgentConfig)
        .with(Field::Values, yaml::render(&values))
        .with_optional(Field::UserValuesOf, user_values::last_seen_under(input))
        .with_optional(
            Field::AdoptedVersion,
            adoption::pinned_version(input).as_deref(),
        );
    want::present(input, Role::AgentConfig, fields)
}
