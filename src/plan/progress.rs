//! When each stage was reached, and whether this process saw it happen.

use super::{memory::Notes, observed::Time, planner::Finding, status::Report};
use crate::api::access::{Stage, Status};

#[derive(Clone, Debug, Default)]
pub struct Progress {
    reached: Notes<Stage, Time>,
    /// Stages known not to have been reached yet. Only these are timed.
    awaited: Vec<Stage>,
    adopted: bool,
}

/// Where a Cluster comes from, as far as one pass can tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum History {
    /// Nobody has done anything for it yet.
    New,
    Legacy,
    Other,
}

impl Progress {
    pub fn reached_at(&self, stage: Stage) -> Option<Time> {
        self.reached.get(&stage).copied()
    }

    pub fn placed(&mut self, history: History, now: Time) -> Vec<Stage> {
        if history != History::New || self.reached.has(&Stage::Placeholder) {
            return Vec::new();
        }
        self.reached.insert(Stage::Placeholder, now);
        self.awaited = Stage::ALL.to_vec();
        vec![Stage::Placeholder]
    }

    /// Returns the stages to time: each once per Cluster, not again after a restart or an adoption.
    pub fn advance(
        &mut self,
        report: &Report,
        recorded: &Status,
        history: History,
        now: Time,
    ) -> Vec<Stage> {
        self.adopted |= history == History::Legacy;
        let mut timed = Vec::new();
        for stage in Stage::ALL {
            if self.reached.has(&stage)
                || recorded
                    .stages
                    .iter()
                    .any(|recorded| recorded.name == stage)
            {
                continue;
            }
            let is_awaited = self.awaited.contains(&stage);
            match report.stage(stage) {
                Finding::Met => {
                    self.reached.insert(stage, now);
                    timed.extend((is_awaited && !self.adopted).then_some(stage));
                }
                Finding::Working if history != History::New => {}
                Finding::Working | Finding::Stuck(_) => {
                    self.awaited.extend((!is_awaited).then_some(stage))
                }
            }
        }
        timed
    }
}
