//! berth's finalizer on the Cluster, which lets it see the deletion and revoke the tokens.

use super::{Input, Part, Subject, adoption, want};
use crate::{api::names, model::Cluster};

/// It follows the ledger, so a Cluster that has the finalizer and no ledger has a past that berth
/// has lost the record of.
pub fn add(input: &Input, cluster: &Cluster) -> Part {
    if input.ledger().is_none() {
        return if cluster.is_enrolled() {
            Part::done()
        } else {
            Part::pending()
        };
    }
    let Some(mut finalizers) = adoption::finalizers_once_adopted(input, cluster) else {
        return Part::done();
    };
    if !cluster.is_enrolled() {
        finalizers.push(names::FINALIZER.to_owned());
    }
    want::finalizers(input, finalizers)
}

/// For a Cluster that berth stops managing, and that may live on.
pub fn remove(input: &Input, cluster: &Cluster) -> Part {
    want::finalizers(input, cluster.finalizers_without(names::FINALIZER))
}

/// For the end of a deletion.
pub fn finish(input: &Input, cluster: &Cluster) -> Part {
    want::finalizers(input, others(input, cluster))
}

/// Whether our objects stay after our finalizer is removed: because other finalizers keep the
/// Cluster, or because outside our scope only the objects prove that the finalizer is ours.
pub fn is_outlived_by_objects(input: &Input, cluster: &Cluster) -> bool {
    !others(input, cluster).is_empty() || matches!(input.seen.subject, Subject::OutOfScope(_))
}

fn others(input: &Input, cluster: &Cluster) -> Vec<String> {
    let mut others = cluster.finalizers_without(names::FINALIZER);
    others.retain(|name| !adoption::answers_for(input.settings, name));
    others
}
