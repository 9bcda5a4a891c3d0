//! A StatefulSet does not replace a pod that is not ready, so an upgrade alone never brings corrected
//! values to a broken agent. berth therefore reinstalls such an agent, once for each change.

use chrono::{SecondsFormat, TimeDelta};

use crate::{
    api::{ConditionType, Field, Role, Truth},
    model::{Fields, ReleaseState, Stored, Time},
    plan::{Input, Link, Part, Progress, agent::presence, want},
};

/// An agent that has been away for less may only be starting.
const LEAST_ABSENCE: TimeDelta = TimeDelta::minutes(3);
/// CAAPH's two objects report a change one after the other, so the first report proves too little.
const LEAST_AGE_OF_CHANGE: TimeDelta = TimeDelta::seconds(10);
/// An agent that outlasts a change by this much has taken it. Teleport keeps the record of an agent
/// that has died for up to 15 minutes.
const PROOF_OF_DELIVERY: TimeDelta = TimeDelta::minutes(20);

/// Adds the annotations that say what the release is to install, and since when.
pub fn stamped(input: &Input, role: Role, fields: Fields, configuration: &str) -> Fields {
    let now = input.now.to_rfc3339_opts(SecondsFormat::Millis, true);
    let changed_at = match input.owned(role) {
        None => None,
        Some(stored) if stored.fields.text(Field::Configuration) == Some(configuration) => {
            stored.fields.text(Field::ChangedAt)
        }
        Some(_) => Some(now.as_str()),
    };
    fields
        .with(Field::Configuration, configuration)
        .with_optional(Field::ChangedAt, changed_at)
}

/// Deletes the release if it is due. Its successor has seen no change, and so is never deleted.
pub fn plan(input: &Input, role: Role) -> Part {
    let Some(due_at) = input.owned(role).and_then(|release| due_at(input, release)) else {
        return Part::done();
    };
    if input.now < due_at {
        Part::done().with_deadlines([due_at])
    } else {
        want::absent(input, role).and(Progress::Pending)
    }
}

fn due_at(input: &Input, release: &Stored) -> Option<Time> {
    let changed_at: Time = release.fields.text(Field::ChangedAt)?.parse().ok()?;
    let away_since = away_since(input)?;
    if away_since > changed_at + PROOF_OF_DELIVERY || !has_reached_cluster(input, release) {
        return None;
    }
    Some((away_since + LEAST_ABSENCE).max(changed_at + LEAST_AGE_OF_CHANGE))
}

/// `None` unless Teleport itself says that there is no agent.
fn away_since(input: &Input) -> Option<Time> {
    let teleport = &input.seen.teleport;
    let is_known = matches!(teleport.link, Link::Up(_)) && teleport.agents.is_some();
    let joined = input.status().condition(ConditionType::AgentJoined)?;
    let is_away = is_known && !presence::has_agent(input) && joined.status == Truth::False;
    is_away.then_some(joined.last_transition_time)
}

/// An uninstall that cannot reach the cluster stays pending, and may hit a working agent later.
fn has_reached_cluster(input: &Input, release: &Stored) -> bool {
    let deployed = Some(&ReleaseState::Deployed);
    release.release_state() == deployed
        && (release.claims(Role::HelmRelease) || input.seen.caaph_release.as_deref() == deployed)
}
