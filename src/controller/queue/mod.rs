//! The queues for Clusters, Events, joins and changes to the shared tbot.

mod clusters;
mod events;
mod joins;
mod tbot;

pub use self::{clusters::*, events::*, joins::*, tbot::*};
