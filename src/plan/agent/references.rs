//! The references to the agent's values from a HelmRelease or App that a user made.

use serde_json::Value;

use super::release_status;
use crate::{
    api::{Problem, Reason, Role, names},
    model::{Maker, Reference, ReferenceEdit, Release, ReleaseState},
    plan::core::{Ownership, Planner, Progress, Request, reverts},
};

/// Also true when there is no release, since then nothing needs the reference.
pub fn is_referenced(planner: &Planner, role: Role) -> bool {
    let releases = &planner.seen.agent_releases;
    let is_absent = releases.unlisted.is_none() || !planner.settings.manage_references;
    (releases.found.first()).map_or(is_absent, |release| {
        release.refers_to(&planner.reference(role))
    })
}

/// Points the release at the objects of these roles, and relays its verdict.
pub fn plan(planner: &mut Planner, roles: &[Role]) -> Progress {
    let releases = &planner.seen.agent_releases;
    let is_managed = planner.settings.manage_references;
    let Some(release) = releases.found.first() else {
        return match &releases.unlisted {
            _ if !is_managed => Progress::Done,
            Some(problem) => problem.clone().into(),
            None => release_missing(planner).into(),
        };
    };
    // A reference to an object that is missing would fail the release.
    if (roles.iter()).any(|&role| planner.owned(role).is_none()) {
        return Progress::Pending;
    }
    let wanted: Vec<_> = roles.iter().map(|&it| planner.reference(it)).collect();
    let missing: Vec<_> = (wanted.iter().filter(|it| !release.refers_to(it)).cloned()).collect();
    if is_managed && !missing.is_empty() {
        let edit = ReferenceEdit {
            add: missing,
            ..ReferenceEdit::of(release)
        };
        return try_edit(planner, edit).unwrap_or_else(Progress::Blocked);
    }
    // A release that is deployed without our references must get its values some other way.
    let missing = match release.state {
        ReleaseState::Deployed => &[],
        _ => &missing[..],
    };
    match unused(planner, release, &wanted, missing) {
        Some(advice) => Reason::AgentValuesUnused
            .because(format_args!("{release} {advice}."))
            .into(),
        None => release_status::of_release(planner, release, &release.state),
    }
}

/// Takes out the references to these objects from the releases of `makers`, and then deletes them.
pub fn remove(planner: &mut Planner, roles: &[Role], makers: &[Maker]) -> Progress {
    // Someone else's object under our name keeps its reference.
    let enrolled = [Role::Ledger, Role::Kubeconfig]
        .iter()
        .any(|&it| planner.owned(it).is_some())
        || (planner.seen.subject.served()).is_some_and(|it| it.is_enrolled());
    let is_ours = |role: &&Role| {
        matches!(
            (planner.ownership(**role), enrolled),
            (Ownership::Ours(_), _) | (Ownership::Absent, true)
        )
    };
    let references: Vec<_> = roles
        .iter()
        .filter(is_ours)
        .map(|&role| planner.reference(role))
        .collect();
    let releases = (planner.seen.agent_releases.found.iter())
        .filter(|release| planner.settings.manage_references && makers.contains(&release.maker));
    for release in releases {
        let remove: Vec<_> = references
            .iter()
            .filter(|entry| release.refers_to(entry))
            .cloned()
            .collect();
        if remove.is_empty() {
            continue;
        }
        let edit = ReferenceEdit {
            remove,
            ..ReferenceEdit::of(release)
        };
        match try_edit(planner, edit) {
            Ok(progress) => return progress,
            // A deletion goes ahead even if GitOps keeps restoring the reference.
            Err(_) if planner.cluster().is_none_or(|it| it.deleted_at.is_some()) => {}
            Err(problem) => return problem.into(),
        }
    }
    Progress::all(roles.iter().map(|&role| planner.remove(role)))
}

/// Fails if the same edit keeps being reverted.
fn try_edit(planner: &mut Planner, edit: ReferenceEdit) -> Result<Progress, Problem> {
    let step = Request::EditReferences(edit.clone()).into();
    reverts::refusal(planner, &step, &edit).map_or_else(|| Ok(planner.attempt(step)), Err)
}

fn release_missing(planner: &Planner) -> Problem {
    Reason::AgentReleaseMissing.because(format_args!(
        "There is no HelmRelease or App {} to hand the agent its values. Create one, or run berth with --install-agent or --manage-references=false.",
        names::agent_release(&planner.settings.layout, &planner.seen.key)
    ))
}

/// Why the agent would not get our values from this release, and what to change.
fn unused(
    planner: &Planner,
    release: &Release,
    wanted: &[Reference],
    missing: &[Reference],
) -> Option<String> {
    let inline = release.inline.as_deref();
    let other_name = (inline.into_iter().flat_map(|it| &it.cluster_names))
        .any(|name| *name != planner.teleport_name);
    if let Some(entry) = wanted.iter().find(|it| release.misread.contains(it)) {
        Some(format!(
            "does not read the key that berth writes. In spec.valuesFrom, give the entry for {} `valuesKey: values` and no targetPath",
            entry.name
        ))
    } else if !missing.is_empty() {
        let entries: Value = missing.iter().map(|it| release.entry(it)).collect();
        Some(format!(
            "does not read berth's values. Add to spec.{}: {entries}",
            release.kind.list()
        ))
    } else if other_name {
        Some(format!(
            "overrides the name {}. Take kubeClusterName out of spec.values",
            planner.teleport_name
        ))
    } else {
        let key = inline?.blanked?;
        Some(format!(
            "overrides berth's {key} with nothing. Take it out of spec.values"
        ))
    }
}
