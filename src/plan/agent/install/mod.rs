//! The release that berth makes itself, with `--install-agent`.

mod caaph;
mod flux;
mod predecessor;
mod reinstall;
mod release;
mod resource_set;
mod token_delivery;
mod viewer;

pub use self::{
    caaph::correct_label, predecessor::remove as remove_predecessors, release::ReleaseInputs,
};
use super::presence;
use crate::{
    api::{Installer, Problem, Reason, Role, names},
    model::{Cluster, Maker},
    plan::{Input, Ownership, Part, Task},
};

/// Whether berth installs this Cluster's agent. A release that is already there stays in charge.
pub fn is_ours(input: &Input) -> bool {
    let release = input.seen.agent_releases.found.first();
    match input.settings.agent.installer {
        Installer::None => false,
        Installer::Flux => release.is_none_or(|release| release.maker == Maker::Berth),
        Installer::Caaph => release.is_none(),
    }
}

/// Our watch misses a user's HelmChartProxy, whose chart would fail on our Secret. So that is looked
/// for before anything is sent to the cluster.
pub fn roles_to_read(input: &Input, cluster: &Cluster) -> Vec<Role> {
    let is_due = input.settings.agent.installer == Installer::Caaph
        && is_ours(input)
        && cluster.is_initialized;
    if is_due {
        vec![Role::HelmChartProxy]
    } else {
        Vec::new()
    }
}

pub fn plan(input: &Input, cluster: &Cluster, inputs: ReleaseInputs) -> Part {
    let Some(role) = release_role(input) else {
        return Part::done();
    };
    if let Some(problem) = blocker(input, cluster, role, &inputs) {
        return problem.into();
    }
    if predecessor::has_left_objects(input, cluster) {
        return Part::pending();
    }
    // Without the finalizer, a deletion at this moment would leave the agent installed.
    let awaits_finalizer =
        !cluster.is_enrolled() && !input.attempts.failures.has(&Task::Finalizers);
    if awaits_finalizer && input.owned(role).is_none() {
        return Part::pending();
    }
    let release = match role {
        Role::HelmChartProxy => caaph::plan(input, cluster, inputs),
        _ => flux::plan(input, cluster, inputs),
    };
    // The viewers' binding is of no use without an agent, so its writes do not hold the release up.
    if input.owned(role).is_none() {
        return release;
    }
    release
        .then(|| reinstall::plan(input, role))
        .and(viewer::plan(input, cluster))
}

/// The chart version of the release that berth makes. `None` while it cannot be told.
pub fn chart_version(input: &Input, cluster: &Cluster) -> Option<String> {
    Some(
        release::Chart::choose(input, cluster, release_role(input)?)
            .ok()?
            .version,
    )
}

fn release_role(input: &Input) -> Option<Role> {
    input.settings.agent.installer.roles().last().copied()
}

/// Why the release, which has this role, cannot be made yet.
fn blocker(
    input: &Input,
    cluster: &Cluster,
    role: Role,
    inputs: &ReleaseInputs,
) -> Option<Problem> {
    for &needed in input.settings.agent.installer.roles() {
        if let Ownership::Unknown(problem) = input.ownership(needed)
            && (needed != Role::ResourceSet || inputs.secret_token.is_some())
        {
            return Some(problem.clone());
        }
    }
    if input
        .owned(role)
        .is_some_and(|release| release.belongs_to(cluster))
    {
        return None;
    }
    let name = input.place(role).name;
    if !names::is_label_value(&name) {
        return Some(Reason::NameTooLong.because(format_args!(
            "The installer puts the name {name} in a label, which holds 63 characters. Create the \
             Cluster with a name of at most {} characters.",
            (cluster.key.name.len() + 63).saturating_sub(name.len())
        )));
    }
    // A second agent under that name would get a share of the other cluster's requests.
    let conflict = presence::name_conflict(input);
    let list_error = input.seen.agent_releases.list_error().cloned();
    // An installer that starts too early backs off for up to 15 minutes.
    let booting = (!cluster.is_initialized).then(|| {
        Reason::ControlPlaneNotInitialized
            .because("The agent is installed once Cluster API has initialised the control plane.")
    });
    conflict.or(list_error).or(booting)
}
