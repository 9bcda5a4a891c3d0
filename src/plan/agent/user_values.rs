//! The values that a tenant keeps in a ConfigMap beside its Cluster.

use std::sync::Arc;

use super::presence;
use crate::{
    api::{Field, Problem, Reason, Role, names},
    model::{Cluster, UserValues},
    plan::{Input, Progress, Task, ledger},
};

/// Fails while they are unknown, unreadable or left behind.
pub fn read(input: &Input, cluster: &Cluster) -> Result<Arc<UserValues>, Progress> {
    let Some(version) = input.seen.user_values.clone()? else {
        return match left_behind_by(input, cluster) {
            Some(_) => Err(missing(input).into()),
            None => Ok(Arc::default()),
        };
    };
    let read = input
        .gathered
        .user_values
        .as_ref()
        .and_then(|read| read.at(version));
    Ok(read
        .ok_or_else(|| input.progress_of(Task::UserValues))?
        .clone()?)
}

/// The Cluster's UID when it last had user values. This is recorded on an object that moves with the
/// Cluster, which the tenant's ConfigMap does not.
pub fn last_seen_under<'a>(input: &'a Input) -> Option<&'a str> {
    let cluster = input.cluster()?;
    match input.seen.user_values {
        Ok(Some(_)) => Some(&cluster.revision.uid),
        Ok(None) => left_behind_by(input, cluster),
        Err(_) => input.text(Role::AgentConfig, Field::UserValuesOf),
    }
}

/// The UID under which the Cluster had user values before a move or a restore.
fn left_behind_by<'a>(input: &'a Input, cluster: &Cluster) -> Option<&'a str> {
    input
        .text(Role::AgentConfig, Field::UserValuesOf)
        .filter(|uid| **uid != *cluster.revision.uid)
        .filter(|uid| !ledger::is_deleted_predecessor(input, uid))
}

fn missing(input: &Input) -> Problem {
    Reason::UserValuesMissing.because(format_args!(
        "This Cluster had ConfigMap {} before it was moved or restored, so its agent keeps the \
         values that it has. Create the ConfigMap again, or an empty one to drop those values.",
        names::user_values(&input.seen.key)
    ))
}

/// In a user's release berth cannot overrule a key that displaces its token. The user may deliver
/// the token in another way, so the key is named only while there is no agent.
pub fn displaced_token(input: &Input, user_values: Option<&UserValues>) -> Option<Problem> {
    if presence::has_agent(input) {
        return None;
    }
    let release = input.seen.agent_releases.found.first()?;
    let inline = release
        .inline
        .as_ref()
        .and_then(|inline| inline.displaces_token);
    let (key, place) = match inline {
        Some(key) => (key, format!("spec.values of {release}")),
        None => {
            let at = names::user_values(&input.seen.key);
            (user_values?.displaces_token?, format!("ConfigMap {at}"))
        }
    };
    Some(Reason::AgentTokenDisplaced.because(format_args!(
        "The key {key} in {place} keeps berth's join token from the agent. Take it out."
    )))
}
