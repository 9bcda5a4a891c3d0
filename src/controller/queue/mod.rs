//! The queues for Clusters, Events, joins, locks and changes to the shared tbot.

mod clusters;
mod events;
mod joins;
mod paced;
mod permits;
mod tbot;

pub use self::{clusters::*, events::*, joins::*, paced::*, permits::Permits, tbot::*};
