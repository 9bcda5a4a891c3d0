//! What a plan can ask for.

mod call;
mod part;
mod progress;
mod task;
pub mod want;

use std::sync::Arc;

pub use self::{call::*, part::*, progress::*, task::*};
use crate::{
    api::{GrantStatus, Role, Status},
    model::{Fields, Grant, ReferenceEdit, Stored},
};

/// One piece of the desired state. If a plan names an object twice, the later entry wins.
#[derive(Clone, Debug, PartialEq)]
pub enum Desired {
    /// The object of this role holds these fields.
    Present(Role, Fields),
    /// The same, for an empty kubeconfig Secret that claims its name. It has a lane of its own.
    Placeholder(Role, Fields),
    Absent(Role),
    /// Someone else's object has the name, and the plan waits for it to go.
    InTheWay(Role),
    /// An object of ours that is not under the Cluster's present names, such as an earlier
    /// Cluster's ledger, holds these fields. With `None` it is deleted.
    Other(Role, Arc<Stored>, Option<Fields>),
    Finalizers(Vec<String>),
    /// The Cluster has this label, with its own name as the value.
    Label(&'static str),
    References(ReferenceEdit),
    Status(Box<Status>),
    GrantStatus(Arc<Grant>, Box<GrantStatus>),
}
