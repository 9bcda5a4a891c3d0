//! What the process keeps about one Cluster between plans.
//!
//! A plan reads the part that is [`Remembered`]. The retries and the stage timer are the
//! controller's own.

mod feedback;
mod forget;
mod retries;
mod stages;
mod throttle;

pub use self::{
    feedback::{Failure, Feedback, Outcome},
    forget::Planned,
    retries::Hold,
    stages::Provenance,
};
use self::{retries::Retries, stages::StageTimer};
use crate::{
    api::{Role, Uid},
    plan::Remembered,
};

#[derive(Clone, Debug, Default)]
pub struct Memory {
    /// The Cluster that this is about. It stays set after the Cluster has gone.
    uid: Option<Uid>,
    pub remembered: Remembered,
    pub retries: Retries,
    stages: StageTimer,
}

impl Memory {
    pub fn uid(&self) -> Option<&Uid> {
        self.uid.as_ref()
    }

    /// A new UID is a new cluster. Only the calls under way and the objects to take over are kept.
    pub fn be_about(&mut self, uid: &Uid) {
        if self.uid() == Some(uid) {
            return;
        }
        let earlier = std::mem::take(self);
        self.uid = Some(uid.clone());
        self.retries = earlier.retries.only_running();
        self.remembered.last_good.objects = earlier.remembered.last_good.objects;
        self.remembered.last_good.objects.remove(&Role::Ledger);
    }
}
