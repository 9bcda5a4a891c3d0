//! Which stages this process has seen a Cluster reach, so that each is timed once.

use super::Memory;
use crate::{
    api::{Stage, Status},
    model::Time,
    plan::Progress,
};

#[derive(Clone, Debug, Default)]
pub struct StageTimer {
    /// The stages that are known not to have been reached yet. Only these are timed.
    awaited: Vec<Stage>,
    is_adopted: bool,
}

/// Who has worked on a Cluster before. Only the stages of a new one are timed in full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provenance {
    New,
    Adopted,
    Enrolled,
}

impl Memory {
    /// For a new Cluster, whose other stages are all still to come.
    pub fn reach_placeholder(&mut self, now: Time) {
        self.remembered
            .last_good
            .stages
            .insert(Stage::Placeholder, now);
        self.stages.awaited = Stage::ALL.to_vec();
    }

    /// Returns the stages to time: each once for a Cluster, and not again after a restart or an adoption.
    pub fn reach_stages(
        &mut self,
        stages: &[(Stage, Progress)],
        recorded: &Status,
        provenance: Provenance,
        now: Time,
    ) -> Vec<Stage> {
        let reached = &mut self.remembered.last_good.stages;
        let timer = &mut self.stages;
        timer.is_adopted |= provenance == Provenance::Adopted;

        let mut timed = Vec::new();
        for (stage, progress) in stages {
            if reached.has(stage)
                || recorded
                    .stages
                    .iter()
                    .any(|recorded| recorded.name == *stage)
            {
                continue;
            }
            let is_awaited = timer.awaited.contains(stage);
            match progress {
                Progress::Done => {
                    reached.insert(*stage, now);
                    if is_awaited && !timer.is_adopted {
                        timed.push(*stage);
                    }
                }
                Progress::Pending if provenance != Provenance::New => {}
                Progress::Pending | Progress::Blocked(_) if !is_awaited => {
                    timer.awaited.push(*stage)
                }
                Progress::Pending | Progress::Blocked(_) => {}
            }
        }
        timed
    }
}
