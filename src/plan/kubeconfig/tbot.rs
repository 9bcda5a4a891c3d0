//! The source `tbot`: the fleet's shared tbot writes a staging Secret, which berth checks and copies.

use std::{fmt::Display, time::Duration};

use super::{Offer, Request};
use crate::{
    api::{Field, Problem, Reason, Role, Source, names},
    credential::Kubeconfig,
    model::{Cluster, ReferenceEdit, Stored, values},
    plan::{
        Call, Credential, Input, Issued, Link, Origin, Ownership, Part, Progress, Task, TbotChange,
        agent::presence, flaw, reverts, want,
    },
};

pub(super) fn offer(input: &Input, request: &Request, current: Option<&Credential>) -> Offer {
    // A grant only copies what tbot writes for its Cluster, so it configures and restarts nothing.
    let is_passive = request.cluster.paused || request.role != Role::Kubeconfig;
    let prepared = if is_passive {
        Part::done()
    } else {
        prepare(input, request.cluster)
    };
    let output = staged(input, request.cluster);

    let newer = match &output {
        Ok(staged) if current.is_none_or(|held| held.kubeconfig != **staged) => Some(Issued {
            credential: Credential {
                kubeconfig: (*staged).clone(),
                origin: Origin::Staged,
                renewal: request.renewal.clone(),
            },
            level: request.level.clone(),
            instance: None,
        }),
        _ => None,
    };
    let restart_after = if output.is_err() {
        Some(input.settings.tbot_restart_after)
    } else if newer.is_none() && current.is_some_and(|held| request.asks_to_renew(held)) {
        Some(Duration::ZERO)
    } else {
        None
    };
    // tbot's own retries are minutes apart, so it is restarted when its output is late.
    let part = match restart_after {
        Some(first_after) if !is_passive && prepared.is_done() && presence::has_agent(input) => {
            let then_after = input.settings.tbot_restart_after;
            prepared.and(want::call(
                input,
                Call::Tbot(TbotChange::Restart {
                    first_after,
                    then_after,
                }),
            ))
        }
        _ => prepared,
    };

    let (bot, expiry) = match output {
        Ok(staged) => (Progress::Done, Some(staged.not_after())),
        Err(problem) => (part.progress.clone().or_blocked(|| problem), None),
    };
    Offer {
        bot,
        newer,
        delivery: part.with_progress(Progress::Done).with_deadlines(expiry),
    }
}

/// Stops tbot's output under another source.
pub(super) fn leave(input: &Input) -> Part {
    Part::from(input.reads_of_inherited(&[Role::TbotConfig]))
        .and(stop(input).unwrap_or_else(Part::from))
}

/// A kind of release that cannot be listed must not block a deletion. The rest goes once it can be.
pub fn remove(input: &Input) -> Part {
    stop(input).unwrap_or_default()
}

/// Whether this is a staging Secret that tbot made, without our labels, on finding it missing.
pub fn is_recreated_output(role: Role, stored: &Stored) -> bool {
    role == Role::TbotOutput
        && (stored.is_written_by_tbot() || stored.fields.has(Field::TbotWriteTest))
}

/// Why a Cluster of this name cannot be served.
pub fn unsupported_name(input: &Input) -> Option<Problem> {
    let collides =
        input.settings.source == Source::Tbot && names::collides_with_staging(&input.stem());
    collides.then(|| {
        Reason::NameUnsupported.because(
            "With --credentials tbot a name may not end in .tbot. Create the Cluster with another.",
        )
    })
}

fn staged<'a>(input: &'a Input, cluster: &Cluster) -> Result<&'a Kubeconfig, Problem> {
    let staging = input
        .owned(Role::TbotOutput)
        .filter(|staging| staging.belongs_to(cluster));
    match staging.and_then(|staging| staging.checked_kubeconfig()) {
        Some(Ok(staged)) => match flaw(staged, &input.teleport_name, input.now) {
            None => Ok(staged),
            Some(cause) => Err(invalid(input, &cause)),
        },
        Some(Err(error)) => Err(invalid(input, error)),
        None => Err(Reason::BotOutputPending.because(format_args!(
            "tbot has not written a kubeconfig to Secret {}. If the agent has joined, look at the \
             logs of {}.",
            input.place(Role::TbotOutput),
            names::TBOT
        ))),
    }
}

/// Stops tbot's output for this Cluster, and then deletes what belonged to it. Fails if tbot's
/// release cannot be listed.
fn stop(input: &Input) -> Result<Part, Problem> {
    let releases = &input.seen.tbot_releases;
    let config = input.reference(Role::TbotConfig);
    let is_absent = matches!(input.ownership(Role::TbotConfig), Ownership::Absent);
    let has_output = input
        .owned(Role::TbotOutput)
        .is_some_and(|staging| staging.is_labelled());
    let is_ours = input.owned(Role::TbotConfig).is_some() || (is_absent && has_output);
    // A reference to a ConfigMap that is gone would fail the whole fleet's tbot.
    if is_ours && let Some(problem) = releases.list_error() {
        return Err(problem.clone());
    }
    // With both objects deleted by hand, only the reference is left.
    let is_dangling = is_absent && !input.is_unread(Role::TbotConfig);
    let is_referenced = releases.any_refers_to(&config);
    if (is_referenced && (is_ours || is_dangling)) || (is_ours && input.is_running(Task::Tbot)) {
        return Ok(want::call(input, Call::Tbot(TbotChange::Unrefer(config))));
    }
    Ok(want::absent(input, Role::TbotConfig).and(want::absent(input, Role::TbotOutput)))
}

fn prepare(input: &Input, cluster: &Cluster) -> Part {
    let role = Role::TbotOutput;
    let fields = input.base_fields(role);
    let staging = match input.owned(role) {
        Some(staging) if is_left_over(staging, cluster) => want::absent(input, role),
        Some(staging) => want::present(input, role, fields.with_tbots_fields(&staging.fields)),
        None => want::present(input, role, fields),
    };
    let outputs = values::tbot_config(&input.teleport_name, &names::staging_output(&input.stem()));
    staging
        .and(want::values(input, Role::TbotConfig, outputs))
        .then(|| refer(input))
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
fn refer(input: &Input) -> Part {
    let releases = &input.seen.tbot_releases;
    let config = input.reference(Role::TbotConfig);
    let Some(release) = releases.found.first() else {
        return releases
            .unlisted
            .clone()
            .unwrap_or_else(|| release_missing(input))
            .into();
    };
    if release.refers_to(&config) {
        return Part::done();
    }
    if !presence::has_agent(input) && !matches!(input.seen.teleport.link, Link::Down(_)) {
        return Part::pending();
    }
    let edit = ReferenceEdit {
        add: vec![config.clone()],
        ..ReferenceEdit::of(release)
    };
    match reverts::refusal(
        input,
        Task::Tbot,
        &reverts::tbot_fingerprint(&config),
        &edit,
    ) {
        Some(problem) => problem.into(),
        None => want::call(input, Call::Tbot(TbotChange::Refer(config))),
    }
}

fn release_missing(input: &Input) -> Problem {
    let release = names::tbot_release(&input.settings.layout);
    Reason::BotReleaseMissing.because(format_args!(
        "There is no HelmRelease or App {release}. Install tbot, or use --credentials direct."
    ))
}

fn invalid(input: &Input, flaw: &dyn Display) -> Problem {
    Reason::BotOutputInvalid.because(format_args!(
        "The kubeconfig in Secret {} is not published: {flaw}. Look at the logs of {}.",
        input.place(Role::TbotOutput),
        names::TBOT
    ))
}
