//! The public contract as types: names, labels, reasons, the CRD and the ledger's format.

mod access;
mod agent;

mod chart_values;
mod field;
mod grant;
pub mod kind;
mod ledger;
mod level;
pub mod names;
mod reason;
mod reserved;
pub mod retry;
mod role;
mod version;

pub use self::{
    access::*,
    agent::*,
    chart_values::*,
    field::*,
    grant::*,
    kind::{Discovery, Kind, ReleaseKind},
    ledger::*,
    level::*,
    names::{Key, Layout, Names, Naming, State, Uid},
    reason::*,
    reserved::*,
    role::*,
    version::*,
};
