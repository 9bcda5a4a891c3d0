//! Takes a fleet-wide change to one agent, when its turn has come.
//!
//! The ledger records the setup that the Cluster's release is made from, and [`settings_in_force`]
//! puts that in the place of the flags. So the other features know nothing of a rollout, and a
//! Cluster that waits for its turn still gets new tokens and its own values.

mod setup;
mod turns;
mod version;

use chrono::TimeDelta;

use self::version::Pace;
pub use self::{
    setup::settings_in_force,
    turns::{Limit, Standing, is_halted, next_turns},
};
use super::{
    Call, Input, Link, Ownership, Part, Progress,
    agent::{self, presence},
    kubeconfig, want,
};
use crate::{
    api::{AgentRelease, AgentSetup, ConditionType, Reason, Role, Truth},
    model::{Cluster, Time},
};

/// How long an agent may take to come back, and how long one must be away to count as down.
const PATIENCE: TimeDelta = TimeDelta::minutes(5);
/// An agent gets a change only if a probe has just passed, since a dead one stays listed for long.
const FRESH_PROBE: TimeDelta = TimeDelta::seconds(30);
/// The rollout's probes are kept apart from the routine ones, which a restart takes on trust.
const PROBE: Role = Role::AgentConfig;

#[derive(Default)]
pub(super) struct Rollout {
    /// What the ledger is to record. `None` unless berth installs the agent.
    pub release: Option<AgentRelease>,
    pub standing: Option<Standing>,
    /// Its progress is a part of the condition `AgentConfigured`.
    pub part: Part,
}

pub(super) fn plan(input: &Input, cluster: &Cluster) -> Rollout {
    if !agent::is_installed_by_berth(input) {
        return Rollout::default();
    }
    let choice = version::choose(input, cluster);
    let refusal = Part::from(Progress::from(choice.as_ref().err().cloned()));
    let choice = choice.ok().flatten();

    let Some(mut release) = recorded(input).cloned() else {
        let version = choice.map(|choice| choice.version);
        return Rollout {
            release: first_release(input, version),
            standing: None,
            part: refusal,
        };
    };
    let mut wanted = release.setup.clone();
    if let Some(choice) = choice {
        wanted = setup::wanted(input.flags, &choice.version);
        if choice.pace == Pace::AtOnce {
            release.setup.chart_version = choice.version;
        }
    }

    let rollout = match release.changing_since {
        _ if release.setup != wanted => take_to(input, release, wanted),
        Some(since) => await_return(input, release, since),
        None => at(release, Standing::Current, Part::done()),
    };
    Rollout {
        part: refusal.and(rollout.part),
        ..rollout
    }
}

/// A paused Cluster takes no turn, but keeps the one that it has begun.
pub(super) fn standing_while_paused(input: &Input) -> Option<Standing> {
    Some(match recorded(input)?.changing_since {
        Some(since) if since + PATIENCE <= input.now => Standing::Stuck,
        Some(_) => Standing::Updating,
        None => Standing::Current,
    })
}

fn recorded<'a>(input: &'a Input) -> Option<&'a AgentRelease> {
    input.known_ledger()?.agent.as_deref()
}

/// A release that outlived its ledger, or is from before ledgers had this record, keeps its version
/// until its turn.
fn first_release(input: &Input, chosen: Option<String>) -> Option<AgentRelease> {
    let mut roles = input.settings.agent.installer.roles().iter();
    if roles.any(|role| {
        *role != Role::ResourceSet && matches!(input.ownership(*role), Ownership::Unknown(_))
    }) {
        return None;
    }
    let version = version::of_release(input).map(str::to_owned).or(chosen)?;
    Some(AgentRelease {
        setup: setup::wanted(input.flags, &version),
        change: 0,
        changing_since: None,
    })
}

fn take_to(input: &Input, release: AgentRelease, wanted: AgentSetup) -> Rollout {
    // An agent that is in the middle of a change has its turn already, so an undoing reaches it first.
    if release.changing_since.is_some() {
        return send(input, &release, wanted);
    }
    if !matches!(input.seen.teleport.link, Link::Up(_)) {
        return at(release, Standing::Unready, Part::done());
    }
    if !presence::has_agent(input) {
        return take_to_absent_agent(input, release, wanted);
    }
    match input
        .results
        .probes
        .get(&PROBE)
        .map(|probe| probe.worked_at)
    {
        Some(None) => at(release, Standing::Unready, probe(input)),
        _ if kubeconfig::current(input, Role::Kubeconfig).is_none() => {
            at(release, Standing::Unready, Part::done())
        }
        _ if !input.seen.has_rollout_turn => at(release, Standing::Next, Part::done()),
        Some(Some(worked_at)) if input.now - worked_at < FRESH_PROBE => {
            // Until the ledger has stored the change, it is the turn that holds this agent's place.
            Rollout {
                standing: Some(Standing::Next),
                ..send(input, &release, wanted)
            }
        }
        _ => at(release, Standing::Next, probe(input)),
    }
}

/// Nobody waits for an agent that was down already, but the change may be what mends it.
fn take_to_absent_agent(input: &Input, release: AgentRelease, wanted: AgentSetup) -> Rollout {
    let changed = AgentRelease {
        setup: wanted,
        ..release.clone()
    };
    if !input.was_filled(Role::Kubeconfig) {
        return at(changed, Standing::Current, Part::done());
    }
    let joined = input.status().condition(ConditionType::AgentJoined);
    let lost = joined.filter(|joined| joined.status == Truth::False);
    let down_at = lost.map(|lost| lost.last_transition_time + PATIENCE);
    if down_at.is_none_or(|down_at| down_at > input.now) {
        at(
            release,
            Standing::Unready,
            Part::done().with_deadlines(down_at),
        )
    } else if input.seen.has_rollout_turn {
        at(changed, Standing::Last, Part::done())
    } else {
        at(release, Standing::Last, Part::done())
    }
}

fn send(input: &Input, release: &AgentRelease, wanted: AgentSetup) -> Rollout {
    let changed = AgentRelease {
        setup: wanted,
        change: release.change.wrapping_add(1),
        changing_since: Some(input.now),
    };
    at(changed, Standing::Updating, Part::done())
}

/// The agent is back when all of its replicas report the change, and a probe has passed since.
fn await_return(input: &Input, mut release: AgentRelease, since: Time) -> Rollout {
    let mut replicas = presence::own_records(input);
    let reports_change = presence::has_agent(input)
        && replicas.all(|replica| replica.labels.change == Some(release.change));
    let mut part = Part::done();
    if reports_change {
        let last_probe = input.results.probes.get(&PROBE);
        if last_probe.is_some_and(|probe| probe.worked_at >= Some(since)) {
            release.changing_since = None;
            return at(release, Standing::Updating, part);
        }
        part = probe(input);
    }
    let deadline = since + PATIENCE;
    if deadline > input.now {
        return at(release, Standing::Updating, part.with_deadlines([deadline]));
    }
    let problem = Reason::AgentUpdateStuck.because(
        "The agent has not come back after a fleet-wide change, and holds one of the places that \
         --agent-rollout allows. Look at its pods, and mend or undo the change.",
    );
    at(release, Standing::Stuck, part.and(problem))
}

/// A failed probe shows in the standing, and is no fault of the agent's configuration.
fn probe(input: &Input) -> Part {
    match kubeconfig::current(input, Role::Kubeconfig) {
        Some(held) => Part {
            calls: want::call(input, Call::Probe(PROBE, held.kubeconfig)).calls,
            ..Part::done()
        },
        None => Part::done(),
    }
}

fn at(release: AgentRelease, standing: Standing, part: Part) -> Rollout {
    Rollout {
        release: Some(release),
        standing: Some(standing),
        part,
    }
}
