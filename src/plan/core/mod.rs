//! What every feature plans with. It imports no feature.

mod credential;
mod describe;
mod feedback;
mod grants;
mod identities;
mod memory;
mod objects;
mod observed;
mod ownership;
mod planner;
mod progress;
pub mod reverts;
mod rounds;
pub mod schedule;
mod settings;
pub mod simulate;
mod small_map;
mod stages;
mod step;
mod teleport;
mod throttle;

pub use self::{
    credential::*, feedback::*, grants::*, identities::*, memory::*, observed::*, ownership::*,
    planner::*, progress::*, settings::*, stages::*, step::*, teleport::*,
};
