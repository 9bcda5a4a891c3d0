//! What the ledgers of other namespaces mean for a name without a suffix, which several clusters can
//! have one after another.

use std::sync::Arc;

use super::{history, records::Record};
use crate::{
    api::Reason,
    model::Time,
    plan::{Input, Part, schedule},
};

/// A namespace whose Cluster was enrolled under this name, and exists or is being restored.
pub fn namespace_with_prior_claim(input: &Input) -> Option<Arc<str>> {
    let exists = |record: &Record| {
        let mut namesakes = input.seen.namesakes.iter();
        namesakes.any(|namesake| *namesake.revision.uid == *record.cluster_uid())
    };
    let (namespace, _) = of_other_namespaces(input).find(|(_, record)| {
        !record.ledger.is_deleted() && (exists(record) || record.awaits_its_cluster(input.now))
    })?;
    Some(namespace)
}

pub fn restore_deadlines(input: &Input) -> Vec<Time> {
    of_other_namespaces(input)
        .filter_map(|(_, record)| record.restore_deadline())
        .collect()
}

/// Teleport pins a certificate to a name, so a kubeconfig that another namespace got would open this
/// cluster as soon as its agent joins.
pub(super) fn wait_for_earlier_kubeconfigs(input: &Input) -> Result<(), Part> {
    let working = of_other_namespaces(input).filter_map(|(namespace, record)| {
        let listed = record.ledger.kubeconfigs_work_until(input.now);
        let unlisted = history::unknown_until(input, &record).filter(|until| *until > input.now);
        Some((listed.max(unlisted)?, namespace))
    });
    let Some((until, namespace)) = working.max() else {
        return Ok(());
    };
    let problem = Reason::NameReserved.because(format_args!(
        "A kubeconfig of this name was issued for namespace {namespace}, and would open this \
         cluster. The name is free once that has expired ({}) or is locked.",
        schedule::timestamp(until)
    ));
    Err(Part::from(problem).with_deadlines([until]))
}

fn of_other_namespaces<'a>(
    input: &Input<'a>,
) -> impl Iterator<Item = (Arc<str>, Record<'a>)> + use<'a> {
    let key = &input.seen.key;
    input.seen.other_ledgers.iter().filter_map(move |stored| {
        let holder = stored.made_for(&key.name).filter(|holder| holder != key)?;
        Some((holder.namespace, Record::earlier(stored)?))
    })
}
