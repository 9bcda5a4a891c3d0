//! The release that berth makes itself, with `--install-agent`.
//!
//! Deleting a release uninstalls the agent. So these objects are owned by the Cluster, and berth
//! deletes them only at the very end of a deletion.

mod caaph;
mod flux;
mod release;
mod resource_set;
mod viewer;

use super::presence;
use crate::{
    api::{Installer, Problem, Reason, Role, names},
    model::{Cluster, Maker},
    plan::core::{Ownership, Planner, Progress},
};

pub use self::release::Inputs;

/// Whether berth installs this Cluster's agent. A release that is already there stays in charge.
pub fn is_ours(planner: &Planner) -> bool {
    let mut releases = planner.seen.agent_releases.found.iter();
    match planner.settings.agent.installer {
        Installer::None => false,
        Installer::Flux => releases.next().is_none_or(|it| it.maker == Maker::Berth),
        Installer::Caaph => releases.next().is_none(),
    }
}

pub fn plan(planner: &mut Planner, cluster: &Cluster, inputs: Inputs) -> Progress {
    let (role, install): (_, fn(&mut Planner, &Cluster, Inputs) -> Progress) =
        match planner.settings.agent.installer {
            Installer::None => return Progress::Done,
            Installer::Flux => (Role::HelmRelease, flux::plan),
            Installer::Caaph => (Role::HelmChartProxy, caaph::plan),
        };
    match blocker(planner, cluster, role, &inputs) {
        Some(problem) => problem.into(),
        None => install(planner, cluster, inputs).and(viewer::plan(planner, cluster)),
    }
}

pub use caaph::correct_label;

/// Of the release that berth makes. `None` while it cannot be told.
pub fn chart_version(planner: &Planner, cluster: &Cluster) -> Option<String> {
    let role = *planner.settings.agent.installer.roles().last()?;
    Some(release::Chart::choose(planner, cluster, role).ok()?.version)
}

/// Removes what an installer reads, and leaves the agent running.
pub fn remove_values(planner: &mut Planner) -> Progress {
    remove(planner, |role| !role.kind().is_installer_kind())
}

/// Only at the end of a deletion, when the Cluster's machines and kubeconfig are gone.
pub fn uninstall(planner: &mut Planner) -> Progress {
    remove(planner, |role| role.kind().is_installer_kind())
}

/// Covers every installer, since `--install-agent` may have changed.
fn remove(planner: &mut Planner, is_meant: fn(Role) -> bool) -> Progress {
    let roles = Installer::ALL
        .into_iter()
        .flat_map(Installer::roles)
        .chain(&Role::VIEWER);
    Progress::all((roles.filter(|role| is_meant(**role))).map(|&role| planner.remove(role)))
}

/// Why the release, which has this role, cannot be made yet.
fn blocker(planner: &Planner, cluster: &Cluster, role: Role, inputs: &Inputs) -> Option<Problem> {
    let roles = planner.settings.agent.installer.roles();
    let unknown = roles
        .iter()
        .filter(|it| **it != Role::ResourceSet || inputs.secret_token.is_some())
        .find_map(|&role| match planner.ownership(role) {
            Ownership::Unknown(problem) => Some(problem.clone()),
            _ => None,
        });
    if unknown.is_some() || planner.owned(role).is_some() {
        return unknown;
    }
    let name = planner.place(role).name;
    if !names::is_label_value(&name) {
        return Some(Reason::NameTooLong.because(format_args!(
            "The installer puts the name {name} in a label, which holds 63 characters. Create the Cluster with a name that is {} shorter.",
            name.len().saturating_sub(63)
        )));
    }
    // A second agent under that name would get a share of the other cluster's requests.
    let conflict = presence::name_conflict(planner);
    // An installer that starts too early backs off for up to 15 minutes.
    let booting = || {
        (!cluster.is_initialized).then(|| {
            Reason::ControlPlaneNotInitialized.because(
                "The agent is installed once Cluster API has initialised the control plane.",
            )
        })
    };
    let list_error = planner.seen.agent_releases.list_error().cloned();
    conflict.or(list_error).or_else(booting)
}
