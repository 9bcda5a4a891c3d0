//! The references to the agent's values from a HelmRelease or App that a user made.

use serde_json::Value;

use super::release_status;
use crate::{
    api::{Problem, Reason, Role, names},
    model::{Maker, Reference, ReferenceEdit, Release, ReleaseState},
    plan::{Desired, Input, Ownership, Part, Task, reverts, want},
};

/// Also true when there is no release, since then nothing needs the reference.
pub fn is_referenced(input: &Input, role: Role) -> bool {
    let releases = &input.seen.agent_releases;
    match releases.found.first() {
        Some(release) => release.refers_to(&input.reference(role)),
        None => releases.unlisted.is_none() || !input.settings.manage_references,
    }
}

/// Points the release at the objects of these roles, and relays its verdict.
pub fn plan(input: &Input, roles: &[Role]) -> Part {
    let releases = &input.seen.agent_releases;
    let is_managed = input.settings.manage_references;
    let Some(release) = releases.found.first() else {
        if !is_managed {
            return Part::done();
        }
        return releases
            .unlisted
            .clone()
            .unwrap_or_else(|| release_missing(input))
            .into();
    };
    // A reference to an object that is missing would fail the release.
    if roles.iter().any(|role| input.owned(*role).is_none()) {
        return Part::pending();
    }

    let wanted: Vec<_> = roles.iter().map(|role| input.reference(*role)).collect();
    let mut missing: Vec<_> = wanted
        .iter()
        .filter(|reference| !release.refers_to(reference))
        .cloned()
        .collect();
    if is_managed && !missing.is_empty() {
        let addition = ReferenceEdit {
            add: missing,
            ..ReferenceEdit::of(release)
        };
        return edit(input, addition).unwrap_or_else(Part::from);
    }
    // A release that is deployed without our references must get its values some other way.
    if release.state == ReleaseState::Deployed {
        missing.clear();
    }
    match why_unused(input, release, &wanted, &missing) {
        Some(advice) => Reason::AgentValuesUnused
            .because(format_args!("{release} {advice}."))
            .into(),
        None => release_status::of_release(input, release, &release.state),
    }
}

/// Takes out the references to these objects from the releases of `makers`, and then deletes them.
pub fn remove(input: &Input, roles: &[Role], makers: &[Maker]) -> Part {
    let references: Vec<_> = roles
        .iter()
        .filter(|role| is_or_was_ours(input, **role))
        .map(|role| input.reference(*role))
        .collect();
    for release in &input.seen.agent_releases.found {
        let remove: Vec<_> = references
            .iter()
            .filter(|reference| release.refers_to(reference))
            .cloned()
            .collect();
        if remove.is_empty()
            || !input.settings.manage_references
            || !makers.contains(&release.maker)
        {
            continue;
        }
        match edit(
            input,
            ReferenceEdit {
                remove,
                ..ReferenceEdit::of(release)
            },
        ) {
            Ok(part) => return part,
            // A deletion goes ahead even if GitOps keeps restoring the reference.
            Err(_) if input.phase.is_ending() => {}
            Err(problem) => return problem.into(),
        }
    }
    Part::all(roles.iter().map(|role| want::absent(input, *role)))
}

/// Someone else's object under our name keeps its reference.
fn is_or_was_ours(input: &Input, role: Role) -> bool {
    let was_enrolled = input.owned(Role::Ledger).is_some()
        || input.owned(Role::Kubeconfig).is_some()
        || input
            .seen
            .subject
            .served()
            .is_some_and(|cluster| cluster.is_enrolled());
    match input.ownership(role) {
        Ownership::Ours(_) => true,
        Ownership::Absent => was_enrolled,
        _ => false,
    }
}

/// Fails if the same edit keeps being reverted.
fn edit(input: &Input, edit: ReferenceEdit) -> Result<Part, Problem> {
    match reverts::refusal(input, Task::References, &reverts::fingerprint(&edit), &edit) {
        Some(problem) => Err(problem),
        None => Ok(want::unmet(
            input,
            Task::References,
            Desired::References(edit),
        )),
    }
}

fn release_missing(input: &Input) -> Problem {
    Reason::AgentReleaseMissing.because(format_args!(
        "There is no HelmRelease or App {} to hand the agent its values. Create one, or run berth \
         with --install-agent or --manage-references=false.",
        names::agent_release(&input.settings.layout, &input.seen.key)
    ))
}

/// Why the agent would not get our values from this release, and what to change.
fn why_unused(
    input: &Input,
    release: &Release,
    wanted: &[Reference],
    missing: &[Reference],
) -> Option<String> {
    if let Some(entry) = wanted
        .iter()
        .find(|reference| release.misread.contains(reference))
    {
        return Some(format!(
            "does not read the key that berth writes. In spec.valuesFrom, give the entry for {} \
             `valuesKey: values` and no targetPath",
            entry.name
        ));
    }
    if !missing.is_empty() {
        let entries: Value = missing
            .iter()
            .map(|reference| release.entry(reference))
            .collect();
        return Some(format!(
            "does not read berth's values. Add to spec.{}: {entries}",
            release.kind.list()
        ));
    }
    let inline = release.inline.as_deref()?;
    if inline
        .cluster_names
        .iter()
        .any(|name| *name != input.teleport_name)
    {
        let name = &input.teleport_name;
        return Some(format!(
            "overrides the name {name}. Take kubeClusterName out of spec.values"
        ));
    }
    let key = inline.blanked?;
    Some(format!(
        "overrides berth's {key} with nothing. Take it out of spec.values"
    ))
}
