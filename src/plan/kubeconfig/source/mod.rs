//! Where kubeconfigs come from. A source is a module here, and an arm in [`ask`].

mod direct;
mod interface;
mod tbot;

use crate::{
    api::Source,
    plan::core::{Planner, Progress},
};

pub use self::interface::{SourceInput, SourceOutput};
pub use self::tbot::{recreated_output, refusal};

pub fn ask(planner: &mut Planner, input: SourceInput) -> SourceOutput {
    match planner.settings.source {
        // The shared tbot has only the rights of the level `default`.
        Source::Tbot if input.level.is_default() => tbot::plan(planner, input),
        Source::Direct | Source::Tbot => direct::plan(planner, input),
    }
}

/// Removes what another source had for this Cluster. Done when only the chosen source writes.
pub fn take_charge(planner: &mut Planner) -> Progress {
    match planner.settings.source {
        Source::Tbot => Progress::Done,
        _ => tbot::leave(planner),
    }
}

/// Removes the objects of every source but `kept`.
pub fn remove(planner: &mut Planner, kept: Option<Source>) -> Progress {
    match kept {
        Some(Source::Tbot) => Progress::Done,
        _ => tbot::remove(planner),
    }
}
