//! The source `tbot`: the fleet's shared tbot writes a staging Secret, which we check and copy.

use std::time::Duration;

use super::interface::{SourceInput, SourceOutput};
use crate::{
    api::{Field, Problem, Reason, Role, Source, names},
    model::{Cluster, ReferenceEdit, Stored, values},
    plan::{
        adoption,
        agent::presence,
        core::{
            Call, Credential, Issued, Link, Origin, Ownership, Planner, Progress, Task, TbotChange,
            flaw, reverts, schedule,
        },
    },
};

const MAX_RESTARTS: u32 = 3;

pub fn plan(planner: &mut Planner, input: SourceInput) -> SourceOutput {
    let (cluster, current, renewal) = (input.cluster, input.current, input.renewal);
    // A grant only copies what tbot writes for its Cluster, so it configures and restarts nothing.
    let is_passive = cluster.paused || input.role != Role::Kubeconfig;
    let prepared = if is_passive {
        Progress::Done
    } else {
        prepare(planner, cluster)
    };
    let staging = planner
        .owned(Role::TbotOutput)
        .filter(|staging| staging.belongs_to(cluster));
    let output = match staging.and_then(|staging| staging.checked_kubeconfig()) {
        Some(Ok(staged)) => match flaw(staged, &planner.teleport_name, planner.now) {
            None => Ok(staged),
            Some(cause) => Err(invalid(planner, &cause)),
        },
        Some(Err(error)) => Err(invalid(planner, error)),
        _ => Err(Reason::BotOutputPending.because(format_args!(
            "tbot has not written a kubeconfig to Secret {}. If the agent has joined, look at the logs of {}.",
            planner.place(Role::TbotOutput),
            names::TBOT
        ))),
    };
    let is_new = |staged: &&_| current.is_none_or(|held| held.kubeconfig != **staged);
    let newer = output
        .as_ref()
        .ok()
        .copied()
        .filter(is_new)
        .map(|staged| Credential {
            kubeconfig: staged.clone(),
            origin: Origin::Staged,
            renewal: renewal.map(str::to_owned),
        });

    let restart = match &output {
        _ if is_passive || !prepared.is_done() => Progress::Done,
        Err(_) => restart_if_late(planner, planner.settings.tbot_restart_after),
        Ok(_) if newer.is_none() && current.is_some_and(|held| input.asks_to_renew(held)) => {
            restart_if_late(planner, Duration::ZERO)
        }
        Ok(_) => Progress::Done,
    };
    let bot = match output {
        Ok(staged) => {
            planner.wait_until(staged.not_after());
            Progress::Done
        }
        Err(problem) => prepared.and(restart).or_blocked(|| problem),
    };
    let newer = newer.map(|credential| Issued {
        credential,
        level: input.level.clone(),
        instance: None,
    });
    SourceOutput {
        bot,
        newer,
        delivery: Progress::Done,
    }
}

/// Stops tbot's output under another source.
pub fn leave(planner: &mut Planner) -> Progress {
    adoption::read_objects(planner, &[Role::TbotConfig])
        .and(stop(planner).unwrap_or_else(Progress::Blocked))
}

/// Polls, because tbot recreates a deleted output, without our label, until it has restarted.
pub fn remove(planner: &mut Planner) -> Progress {
    let until = planner.memory.tbot_may_write_until();
    if until.is_some_and(|until| !planner.wait_until(until).is_done())
        && matches!(planner.ownership(Role::TbotOutput), Ownership::Absent)
    {
        planner.poll(Role::TbotOutput);
    }
    // An unlistable release kind must not block a deletion. The rest goes once it can be listed.
    stop(planner).unwrap_or(Progress::Done)
}

/// Whether this is a staging Secret that tbot made, without our labels, on finding it missing.
pub fn recreated_output(role: Role, stored: &Stored) -> bool {
    role == Role::TbotOutput
        && (stored.is_written_by_tbot() || stored.fields.has(Field::TbotWriteTest))
}

/// Why a Cluster of this name cannot be served.
pub fn refusal(planner: &Planner) -> Option<Problem> {
    (planner.settings.source == Source::Tbot && names::collides_with_staging(&planner.stem())).then(
        || {
            Reason::NameUnsupported.because(
            "With --credentials tbot a name may not end in .tbot. Create the Cluster with another.",
        )
        },
    )
}

/// Stops tbot's output for this Cluster, and then deletes what belonged to it. Fails if tbot's
/// release cannot be listed.
fn stop(planner: &mut Planner) -> Result<Progress, Problem> {
    let config = planner.reference(Role::TbotConfig);
    let is_ours = match planner.ownership(Role::TbotConfig) {
        Ownership::Ours(_) => true,
        Ownership::Absent => planner
            .owned(Role::TbotOutput)
            .is_some_and(|staging| staging.is_labelled()),
        _ => false,
    };
    let referenced = || {
        planner
            .seen
            .tbot_releases
            .found
            .iter()
            .any(|release| release.refers_to(&config))
    };
    // A reference to a ConfigMap that is gone would fail the whole fleet's tbot.
    if let Some(problem) = planner.seen.tbot_releases.list_error().filter(|_| is_ours) {
        return Err(problem.clone());
    }
    // With both objects deleted by hand, only the reference is left, and it fails every tbot upgrade.
    let is_gone = matches!(planner.ownership(Role::TbotConfig), Ownership::Absent)
        && planner.memory.uncached(Role::TbotConfig).is_some();
    if (is_gone && referenced())
        || (is_ours && (referenced() || planner.memory.is_running(Task::Tbot)))
    {
        return Ok(planner.attempt(Call::Tbot(TbotChange::Unrefer(config))));
    }
    Ok(planner
        .remove(Role::TbotConfig)
        .and(planner.remove(Role::TbotOutput)))
}

fn prepare(planner: &mut Planner, cluster: &Cluster) -> Progress {
    let fields = planner.base_fields(Role::TbotOutput);
    let staging = match planner.owned(Role::TbotOutput) {
        Some(staging) if is_left_over(staging, cluster) => planner.remove(Role::TbotOutput),
        Some(staging) => {
            planner.ensure(Role::TbotOutput, fields.with_tbots_fields(&staging.fields))
        }
        None => planner.ensure(Role::TbotOutput, fields),
    };
    let outputs = values::tbot_config(
        &planner.teleport_name,
        &names::staging_output(&planner.stem()),
    );
    let objects = staging.and(planner.ensure_values(Role::TbotConfig, outputs));
    if objects.is_done() {
        refer(planner)
    } else {
        objects
    }
}

/// Whether it was written for an earlier Cluster of this name.
fn is_left_over(staging: &Stored, cluster: &Cluster) -> bool {
    if staging.fields.has(Field::ClusterUid) {
        !staging.belongs_to(cluster)
    } else {
        staging.created_at < cluster.created_at
    }
}

/// Waits for the agent: a new reference restarts tbot, which gives up in seconds if there is none.
fn refer(planner: &mut Planner) -> Progress {
    let (releases, teleport) = (&planner.seen.tbot_releases, &planner.seen.teleport);
    let config = planner.reference(Role::TbotConfig);
    let Some(release) = releases.found.first() else {
        let missing = || {
            let release = names::tbot_release(&planner.settings.layout);
            Reason::BotReleaseMissing.because(format_args!("There is no HelmRelease or App {release}. Install tbot, or use --credentials direct."))
        };
        return releases.unlisted.clone().unwrap_or_else(missing).into();
    };
    if release.refers_to(&config) {
        Progress::Done
    } else if presence::has_agent(planner) || matches!(teleport.link, Link::Down(_)) {
        let step = Call::Tbot(TbotChange::Refer(config.clone())).into();
        let edit = ReferenceEdit {
            add: vec![config],
            ..ReferenceEdit::of(release)
        };
        reverts::refusal(planner, &step, &edit)
            .map_or_else(|| planner.attempt(step), Progress::Blocked)
    } else {
        Progress::Pending
    }
}

/// Restarts tbot if the agent has joined but the output is late: tbot's retries are minutes apart.
fn restart_if_late(planner: &mut Planner, timeout: Duration) -> Progress {
    if !presence::has_agent(planner) {
        return Progress::Done;
    }
    planner.retained.awaits_tbot = true;
    let (since, restarts) = planner
        .memory
        .tbot_wait()
        .map_or((planner.now, 0), |wait| (wait.since, wait.restarts));
    let timeout = match restarts {
        0 => timeout,
        1..MAX_RESTARTS => planner
            .settings
            .tbot_restart_after
            .saturating_mul(1 << restarts),
        _ => return Progress::Done,
    };
    if planner
        .wait_until(schedule::after(since, timeout))
        .is_done()
    {
        planner.attempt(Call::Tbot(TbotChange::Restart))
    } else {
        Progress::Done
    }
}

fn invalid(planner: &Planner, flaw: &dyn std::fmt::Display) -> Problem {
    Reason::BotOutputInvalid.because(format_args!(
        "The kubeconfig in Secret {} is not published: {flaw}. Look at the logs of {}.",
        planner.place(Role::TbotOutput),
        names::TBOT
    ))
}
