//! Carries out the steps of a plan, and reports how they ended. It decides nothing.

pub mod call;
pub mod events;
mod eviction;
mod executor;
mod failure;
mod issue;
mod journal;
mod read;
mod request;
mod revoke;
pub mod tbot;
mod write;

pub use self::{
    executor::Executor,
    request::{Ended, requests},
};
