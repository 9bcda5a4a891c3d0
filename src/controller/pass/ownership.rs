//! Who owns each object that has one of a Cluster's names.

use std::sync::Arc;

use crate::{
    api::{Field, Role},
    model::Stored,
    plan::{self, Objects, Observed, Ownership, Refusal, Remembered, Settings, Subject, adoption},
};

pub fn of_all(settings: &Settings, seen: &Observed, remembered: &Remembered) -> Objects {
    let ownership = |role: Role| match remembered.gathered.found(seen, role) {
        Some(stored) => Some(of(settings, seen, remembered, role, stored)),
        None => {
            let (_, problem) = seen
                .unlisted
                .iter()
                .find(|(kind, _)| *kind == role.kind())?;
            Some(Ownership::Unknown(problem.clone()))
        }
    };
    seen.roles()
        .filter_map(|role| Some((role, ownership(role)?)))
        .collect()
}

fn of(
    settings: &Settings,
    seen: &Observed,
    remembered: &Remembered,
    role: Role,
    stored: &Arc<Stored>,
) -> Ownership {
    let is_known = remembered.last_good.knows(role, stored);
    if let Some(grant) = seen.grants.of_role(role) {
        // The name counts too, since a restore gives the grant another UID.
        let is_named = stored.fields.text(Field::Grant) == Some(&grant.key.name);
        return if is_named || is_known || grant.owns(stored) {
            Ownership::Ours(stored.clone())
        } else {
            Ownership::Foreign(Refusal::NOT_FOR_THIS_GRANT)
        };
    }

    if !is_known {
        match stored.made_for(&seen.key.name) {
            // An object beside a Cluster is that Cluster's, even if its labels were tampered with.
            Some(cluster) if cluster == seen.key || role.is_beside_cluster() => {}
            Some(cluster) => return Ownership::Namesake(cluster),
            None if plan::is_recreated_tbot_output(role, stored) => {}
            None => {
                if let Err(refusal) =
                    adoption::take_over(settings, seen, &remembered.gathered, role, stored)
                {
                    return Ownership::Foreign(refusal);
                }
            }
        }
    }
    if is_for_this_instance(settings, seen, role, stored, is_known) {
        Ownership::Ours(stored.clone())
    } else {
        Ownership::Foreign(Refusal::NOT_OURS)
    }
}

/// For a Cluster that berth does not serve, only the instance that made an object may remove it.
fn is_for_this_instance(
    settings: &Settings,
    seen: &Observed,
    role: Role,
    stored: &Stored,
    is_known: bool,
) -> bool {
    // An object without our labels, outside the Cluster's namespace, could be a rival's.
    let is_contested =
        !seen.rivals.is_empty() && !role.is_beside_cluster() && !stored.is_labelled();
    match (&seen.subject, stored.instance()) {
        (Subject::InScope(cluster), _) if cluster.deleted_at.is_none() => true,
        (Subject::InScope(_), _) | (Subject::Gone, None) => !is_contested || is_known,
        (subject, Some(instance)) => {
            settings.may_act_for(instance, subject.cluster().map(Arc::as_ref))
        }
        (_, None) => is_known,
    }
}
