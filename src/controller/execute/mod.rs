//! Carries out the steps of a plan, and reports how they ended. It decides nothing.

pub mod call;
pub mod events;
mod eviction;
mod failure;
mod request;
pub mod tbot;

pub use self::request::request;
