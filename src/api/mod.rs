//! The public contract as types: names, labels, reasons, the CRD and the ledger's format.

mod access;
mod agent;
mod certificate;
mod eviction;
mod field;
mod grant;
pub mod kind;
mod ledger;
mod level;
pub mod names;
mod reason;
pub mod retry;
mod role;

pub use self::{
    access::*,
    agent::*,
    certificate::*,
    eviction::*,
    field::*,
    grant::*,
    kind::{Discovery, Kind, ReleaseKind},
    ledger::*,
    level::*,
    names::{Key, Layout, Names, Naming, State, Uid},
    reason::*,
    role::*,
};
