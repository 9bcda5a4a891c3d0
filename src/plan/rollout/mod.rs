//! Takes a fleet-wide change to one agent, when its turn has come.
//!
//! The ledger records the setup that the Cluster's release is made from, and [`settings_in_force`]
//! puts that in the place of the flags. So the other features know nothing of a rollout, and a
//! Cluster that waits for its turn still gets new tokens and its own values.

mod setup;
mod turns;
mod version;

use chrono::TimeDelta;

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
    api::{AgentRelease, AgentSetup, ConditionType, Field, Reason, Role, TeleportVersion},
    credential::digest,
    model::{Cluster, ReleaseState, Time},
};

/// How long an agent may take to come back, and how long one must be away to count as down.
const PATIENCE: TimeDelta = TimeDelta::minutes(5);
/// An agent gets a change only if a probe has just passed, since a dead one stays listed for long.
const FRESH_PROBE: TimeDelta = TimeDelta::seconds(30);
/// The rollout's probes are kept apart from the routine ones, which a restart takes on trust.
pub const PROBE: Role = Role::AgentConfig;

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
        if let Some(version) = choice.at_once {
            release.setup.chart_version = version;
        } else if undoes_failed_trial(input, &release, &choice.version) {
            release.setup.chart_version = choice.version;
        }
    }

    let rollout = match release.changing_since {
        _ if release.setup != wanted => take_to(input, release, wanted),
        // A part of the change has followed the number, as a new join token does. A pod that reports
        // that number may lack it, so the number is raised again.
        Some(since) if release.config != config_digest(input) => {
            let raised = AgentRelease {
                changing_since: Some(since),
                ..changed(input, release, wanted)
            };
            at(raised, Standing::Updating, Part::done())
        }
        Some(since) => await_return(input, release, since),
        None => at(release, Standing::Current, Part::done()),
    };
    Rollout {
        part: refusal.and(rollout.part),
        ..rollout
    }
}

/// A paused Cluster takes no turn, but finishes the one that it has begun.
pub(super) fn while_paused(input: &Input) -> Rollout {
    let Some(release) = recorded(input).cloned() else {
        return Rollout::default();
    };
    match release.changing_since {
        Some(since) => await_return(input, release, since),
        None => at(release, Standing::Current, Part::done()),
    }
}

pub(super) fn recorded<'a>(input: &'a Input) -> Option<&'a AgentRelease> {
    setup::recorded(input.seen, input.last_good)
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
        change: last_reported_change(input),
        changing_since: None,
        was_down: false,
        config: None,
    })
}

/// Whether the installer has failed to take the agent away from the version that is wanted again.
/// Going back changes nothing that runs, so it needs no turn.
fn undoes_failed_trial(input: &Input, release: &AgentRelease, version: &str) -> bool {
    let wanted = TeleportVersion::parse(version);
    release.changing_since.is_none()
        && wanted.is_some()
        && !is_installer_content(input)
        && presence::has_agent(input)
        && presence::own_records(input).all(|replica| replica.labels.version == wanted)
}

fn last_reported_change(input: &Input) -> u32 {
    let reported = presence::own_records(input).filter_map(|agent| agent.labels.change);
    reported.max().unwrap_or(0)
}

fn take_to(input: &Input, release: AgentRelease, wanted: AgentSetup) -> Rollout {
    // An agent that is in the middle of a change has its turn already, so an undoing reaches it first.
    if release.changing_since.is_some() {
        return at(
            changed(input, release, wanted),
            Standing::Updating,
            Part::done(),
        );
    }
    if !matches!(input.seen.teleport.link, Link::Up(_)) {
        return at(release, Standing::Unready, Part::done());
    }
    // An agent that has never joined has nothing to lose, like that of a new Cluster.
    if !presence::has_agent(input) && !input.was_filled(Role::Kubeconfig) {
        let release = AgentRelease {
            setup: wanted,
            ..release
        };
        return at(release, Standing::Current, Part::done());
    }
    match in_trouble_since(input) {
        Some(since) => take_to_broken_agent(input, release, wanted, since + PATIENCE),
        None => take_to_working_agent(input, release, wanted),
    }
}

/// Since when the agent has not worked, or has not been getting its values.
fn in_trouble_since(input: &Input) -> Option<Time> {
    let is_trouble = |reason: Reason| {
        !matches!(
            reason,
            Reason::InProgress | Reason::AgentVersionRefused | Reason::AgentUpdateStuck
        )
    };
    [
        ConditionType::AgentJoined,
        ConditionType::Reachable,
        ConditionType::AgentConfigured,
    ]
    .into_iter()
    .filter_map(|kind| input.status().condition(kind))
    .filter(|condition| condition.problem().is_some_and(is_trouble))
    .map(|condition| condition.last_transition_time)
    .min()
}

/// Until the ledger has stored the change, it is the turn that holds the agent's place. So the
/// standing stays as it is here.
fn take_to_working_agent(input: &Input, release: AgentRelease, wanted: AgentSetup) -> Rollout {
    if !presence::has_agent(input) || kubeconfig::current(input, Role::Kubeconfig).is_none() {
        return at(release, Standing::Unready, Part::done());
    }
    match input
        .results
        .probes
        .get(&PROBE)
        .map(|probe| probe.worked_at)
    {
        Some(None) => at(release, Standing::Unready, probe(input)),
        _ if !input.seen.has_rollout_turn => at(release, Standing::Next, Part::done()),
        Some(Some(worked_at)) if input.now - worked_at < FRESH_PROBE => {
            let release = AgentRelease {
                was_down: false,
                ..release
            };
            at(
                changed(input, release, wanted),
                Standing::Next,
                Part::done(),
            )
        }
        _ => at(release, Standing::Next, probe(input)),
    }
}

/// The change may be what mends the agent. It takes turns all the same, because a fault in Teleport
/// can make the whole fleet look broken.
fn take_to_broken_agent(
    input: &Input,
    release: AgentRelease,
    wanted: AgentSetup,
    due: Time,
) -> Rollout {
    if due > input.now {
        at(
            release,
            Standing::Unready,
            Part::done().with_deadlines([due]),
        )
    } else if input.seen.has_rollout_turn {
        let release = AgentRelease {
            was_down: true,
            ..release
        };
        at(
            changed(input, release, wanted),
            Standing::Last,
            Part::done(),
        )
    } else {
        at(release, Standing::Last, Part::done())
    }
}

/// The number is one that no running pod reports, even if an earlier ledger was lost.
fn changed(input: &Input, release: AgentRelease, wanted: AgentSetup) -> AgentRelease {
    AgentRelease {
        setup: wanted,
        change: release
            .change
            .max(last_reported_change(input))
            .wrapping_add(1),
        changing_since: Some(input.now),
        was_down: release.was_down,
        config: config_digest(input),
    }
}

fn config_digest(input: &Input) -> Option<String> {
    Some(digest([input.text(Role::AgentConfig, Field::Values)?]))
}

/// Flux goes on with the chart that it has when a repository fails, so the agent alone proves nothing.
fn is_installer_content(input: &Input) -> bool {
    [Role::HelmRepository, Role::HelmRelease]
        .into_iter()
        .filter_map(|role| input.owned(role)?.release_state())
        .all(|state| {
            matches!(
                state,
                ReleaseState::Deployed | ReleaseState::Unreported { .. }
            )
        })
}

/// The agent is back when all of its replicas report the change, and a probe has passed since.
fn await_return(input: &Input, mut release: AgentRelease, since: Time) -> Rollout {
    let mut replicas = presence::own_records(input);
    let reports_change = presence::has_agent(input)
        && is_installer_content(input)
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
    if release.was_down {
        release.changing_since = None;
        return at(release, Standing::Updating, Part::done());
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
