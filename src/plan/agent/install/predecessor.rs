//! What a deleted Cluster of the same name has left for its installer. A successor takes none of it
//! over, since it describes another cluster and may still be on its way out.

use std::sync::Arc;

use super::flux;
use crate::{
    api::{Field, Role},
    model::{Cluster, Stored},
    plan::{Input, Part, Progress, ledger, want},
};

/// Done once nothing of a predecessor is left.
pub fn remove(input: &Input, cluster: &Cluster) -> Part {
    Part::all(left_over(input, cluster).map(|(role, stored)| {
        let removal = match role {
            Role::HelmRelease => flux::skip_uninstall(input, stored),
            _ => Part::done(),
        };
        removal
            .then(|| want::absent(input, role))
            .and(Progress::Pending)
    }))
}

pub fn has_left_objects(input: &Input, cluster: &Cluster) -> bool {
    left_over(input, cluster).next().is_some()
}

fn left_over<'a>(
    input: &'a Input,
    cluster: &'a Cluster,
) -> impl Iterator<Item = (Role, &'a Arc<Stored>)> {
    let roles = input.settings.agent.installer.roles().iter();
    roles
        .chain(&Role::VIEWER)
        .filter_map(|&role| Some((role, input.owned(role)?)))
        .filter(|(_, stored)| !stored.belongs_to(cluster))
        .filter(|(_, stored)| {
            let made_for = stored.fields.text(Field::ClusterUid).unwrap_or_default();
            // Kubernetes is about to collect an object that another Cluster still owns.
            let owner = stored.fields.owner.as_ref();
            let is_orphan = owner.is_some_and(|owner| owner.uid != cluster.revision.uid);
            stored.terminating || is_orphan || ledger::is_deleted_predecessor(input, made_for)
        })
}
