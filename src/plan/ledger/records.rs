//! The ledgers that a plan is responsible for.

use std::{sync::Arc, time::Duration};

use crate::{
    api::{Field, Ledger, LedgerError, Role, names},
    model::{Content, Stored, Time},
    plan::{Input, Part, Phase, schedule, want},
};

/// How long a ledger that was restored from a backup waits for its Cluster to be restored too.
const RESTORE_TIMEOUT: Duration = Duration::from_secs(600);

/// A ledger, with the Secret that holds it.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    /// `None` for a ledger that is new, or that only memory has.
    pub stored: Option<&'a Arc<Stored>>,
    pub ledger: &'a Ledger,
    /// Whether it is the ledger of the Cluster that exists now.
    pub is_own: bool,
}

impl<'a> Record<'a> {
    pub(super) fn earlier(stored: &'a Arc<Stored>) -> Option<Self> {
        Some(Self {
            stored: Some(stored),
            ledger: stored.ledger()?,
            is_own: false,
        })
    }

    pub fn cluster_uid(&self) -> &'a str {
        self.stored
            .and_then(|stored| names::ledger_uid(&stored.at))
            .unwrap_or_default()
    }

    /// Whether `berth revoke` has asked, on the ledger itself, for all certificates to be locked.
    pub fn is_marked_for_revocation(&self) -> bool {
        self.stored
            .is_some_and(|stored| stored.fields.has(Field::Revoke))
    }

    /// When the Secret was made, if it is a copy from a backup. It then lacks whatever was issued
    /// after that backup.
    pub fn restored_at(&self) -> Option<Time> {
        let stored = self.stored?;
        let is_copy = *self.ledger.secret_uid.as_ref()? != stored.revision.uid;
        is_copy.then_some(stored.created_at)
    }

    /// A backup may restore a ledger before its Cluster. This is until when it waits for that.
    pub fn restore_deadline(&self) -> Option<Time> {
        if self.ledger.is_deleted() {
            return None;
        }
        Some(schedule::after(self.restored_at()?, RESTORE_TIMEOUT))
    }

    pub fn awaits_its_cluster(&self, now: Time) -> bool {
        self.restore_deadline()
            .is_some_and(|deadline| deadline > now)
    }
}

/// The ledgers that this instance kept for earlier Clusters of this namespace and name.
pub fn predecessors<'a>(input: &Input<'a>) -> impl Iterator<Item = Record<'a>> + use<'a> {
    secrets_of_predecessors(input).filter_map(Record::earlier)
}

/// Whether berth saw the deletion of the earlier Cluster with this UID. Any other earlier UID is that
/// of a Cluster that vanished, or this same Cluster's from before a move or a restore.
pub fn is_deleted_predecessor(input: &Input, uid: &str) -> bool {
    predecessors(input).any(|record| record.ledger.is_deleted() && record.cluster_uid() == uid)
}

/// An earlier Cluster's ledger that cannot be read records nothing, so it goes.
pub fn remove_damaged(input: &Input) -> Part {
    if input.phase == Phase::Unknown {
        return Part::done();
    }
    let is_damaged = |stored: &&Arc<Stored>| {
        let is_newer = matches!(stored.content, Content::Ledger(Err(LedgerError::Newer(_))));
        stored.ledger().is_none() && !is_newer && !stored.terminating
    };
    let damaged = secrets_of_predecessors(input).filter(is_damaged);
    Part::all(damaged.map(|stored| want::other(input, Role::Ledger, stored, None)))
}

fn secrets_of_predecessors<'a>(
    input: &Input<'a>,
) -> impl Iterator<Item = &'a Arc<Stored>> + use<'a> {
    let settings = input.settings;
    let key = &input.seen.key;
    input.seen.other_ledgers.iter().filter(move |stored| {
        stored.made_for(&key.name).as_ref() == Some(key)
            && !settings.is_managed_by_another_instance(stored)
    })
}
