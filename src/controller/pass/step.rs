//! What the controller does to bring a plan about.

use std::sync::Arc;

use crate::{
    api::{Field, GrantStatus, Key, Ledger, Role, Status, Uid, names::FINALIZER},
    model::{Cluster, Fields, Grant, ReferenceEdit, Stored},
    plan::{Call, Phase, Task},
};

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// A request to the API server, which the pass waits for.
    Request(Request),
    Call(Call),
}

/// Each change carries the object as it was planned on, whose revision is its precondition.
#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    /// Reads the Cluster from the API server, since a stale cache must not cause a clean-up.
    Confirm,
    /// Reads a grant that the cache lacks, before the certificates of this UID are locked.
    ConfirmGrant(Key, Uid),
    /// Reads an object that the watch would miss, because it lacks our label.
    Read(Role, Key),
    ReadUserValues,
    ReadSigningKey,
    /// Reads what other shards have under the Cluster's name.
    ReadNamesakes,
    Create(Role, Key, Fields),
    Update(Role, Arc<Stored>, Fields),
    Delete(Role, Arc<Stored>),
    /// These two are for an object that is not under the Cluster's present names.
    UpdateOther(Role, Arc<Stored>, Fields),
    DeleteOther(Role, Arc<Stored>),
    SetFinalizers(Arc<Cluster>, Vec<String>),
    /// Sets a label to the Cluster's own name.
    SetLabel(Arc<Cluster>, &'static str),
    EditReferences(ReferenceEdit),
    SetStatus(Arc<Stored>, Box<Status>),
    SetGrantStatus(Arc<Grant>, Box<GrantStatus>),
}

impl Step {
    pub fn request(&self) -> Option<&Request> {
        match self {
            Self::Request(request) => Some(request),
            Self::Call(_) => None,
        }
    }

    pub fn task(&self) -> Task {
        match self {
            Self::Request(request) => request.task(),
            Self::Call(call) => call.task(),
        }
    }

    pub fn leads_to_fill(&self) -> bool {
        matches!(self, Self::Call(Call::Issue(_))) || self.request().is_some_and(Request::fills)
    }

    pub fn is_read(&self) -> bool {
        matches!(
            self.task(),
            Task::Confirm
                | Task::ConfirmGrant
                | Task::Read(_)
                | Task::UserValues
                | Task::SigningKey
                | Task::Namesakes
        )
    }

    pub fn is_status(&self) -> bool {
        matches!(self.task(), Task::Status | Task::GrantStatus(_))
    }

    /// Whether it would do harm if the cache were wrong about the Cluster.
    pub fn is_cleanup(&self, phase: &Phase) -> bool {
        match self {
            Self::Request(Request::DeleteOther(Role::Ledger, _)) => true,
            Self::Call(Call::Revoke(due)) => phase.is_ending() && !due.tokens.is_empty(),
            Self::Call(call) => phase.is_ending() && matches!(call, Call::Tbot(_)),
            Self::Request(_) => phase.is_ending() && !self.is_read() && !self.is_status(),
        }
    }
}

impl Request {
    pub fn task(&self) -> Task {
        match self {
            Self::Confirm => Task::Confirm,
            Self::ConfirmGrant(..) => Task::ConfirmGrant,
            Self::Read(role, _) => Task::Read(*role),
            Self::ReadUserValues => Task::UserValues,
            Self::ReadSigningKey => Task::SigningKey,
            Self::ReadNamesakes => Task::Namesakes,
            Self::Create(role, ..) | Self::Update(role, ..) | Self::Delete(role, _) => {
                Task::Object(*role)
            }
            Self::UpdateOther(role, ..) | Self::DeleteOther(role, _) => Task::OtherObject(*role),
            Self::SetFinalizers(..) => Task::Finalizers,
            Self::SetLabel(..) => Task::Labels,
            Self::EditReferences(_) => Task::References,
            Self::SetStatus(..) => Task::Status,
            Self::SetGrantStatus(grant, _) => Task::GrantStatus(grant.id),
        }
    }

    /// An existing object, and what it holds afterwards.
    pub fn update(&self) -> Option<(&Stored, &Fields)> {
        match self {
            Self::Update(_, current, fields) | Self::UpdateOther(_, current, fields) => {
                Some((current, fields))
            }
            _ => None,
        }
    }

    pub fn deletion(&self) -> Option<&Stored> {
        match self {
            Self::Delete(_, current) | Self::DeleteOther(_, current) => Some(current),
            _ => None,
        }
    }

    /// Whether it puts a new kubeconfig in the Secret.
    pub fn fills(&self) -> bool {
        self.update().is_some_and(|(current, fields)| {
            let new = fields.get(Field::Kubeconfig);
            new.is_some() && new != current.fields.get(Field::Kubeconfig)
        })
    }

    /// Whether it withdraws a credential, records a deletion, or removes our references or our finalizer.
    pub fn withdraws(&self) -> bool {
        let records_the_end = |fields: &Fields| {
            let ledger = fields.get(Field::Ledger).map(Ledger::parse);
            fields.is_withdrawn() || matches!(ledger, Some(Ok(ledger)) if ledger.is_deleted())
        };
        match self {
            Self::Update(_, current, fields) | Self::UpdateOther(_, current, fields) => {
                (current.fields.holds_key() && !fields.holds_key()) || records_the_end(fields)
            }
            Self::Create(_, _, fields) => records_the_end(fields),
            Self::SetFinalizers(_, finalizers) => !finalizers.iter().any(|name| name == FINALIZER),
            Self::EditReferences(edit) => edit.add.is_empty(),
            _ => false,
        }
    }
}

impl From<Request> for Step {
    fn from(request: Request) -> Self {
        Self::Request(request)
    }
}

impl From<Call> for Step {
    fn from(call: Call) -> Self {
        Self::Call(call)
    }
}
