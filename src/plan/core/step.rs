//! What a plan can ask for.

use std::{sync::Arc, time::Duration};

use super::credential::{Credential, Issued, Origin};
use crate::{
    api::{
        Eviction, Field, GrantId, GrantStatus, Key, Ledger, LedgerState, Level, Role, Status, Uid,
        names::FINALIZER,
    },
    credential::{BotInstance, KubeEndpoint, Kubeconfig, Registration, Token},
    model::{Cluster, Fields, Grant, Reference, ReferenceEdit, Release, Stored, Time},
};

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// A request to the API server, which the pass waits for.
    Request(Request),
    /// Work that may be slow. It goes on outside the pass, and wakes the Cluster when it ends.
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
    /// Deletes an immutable object and creates it again at once, with all that others put on it.
    Recreate(Role, Arc<Stored>, Fields),
    Delete(Role, Arc<Stored>),
    SetFinalizers(Arc<Cluster>, Vec<String>),
    /// Sets a label to the Cluster's own name.
    SetLabel(Arc<Cluster>, &'static str),
    EditReferences(ReferenceEdit),
    SetStatus(Arc<Stored>, Box<Status>),
    SetGrantStatus(Arc<Grant>, Box<GrantStatus>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Call {
    Tokens(Vec<TokenCall>),
    Issue(CertificateRequest),
    Probe(Role, Kubeconfig),
    /// Separate from `Tokens`, so that no other failure holds a revocation back.
    Revoke(Revocations),
    /// Removes agents from under this name in Teleport.
    Evict(String, Vec<Eviction>),
    /// A change to the tbot that the whole fleet shares, batched with other Clusters' changes.
    Tbot(TbotChange),
}

#[derive(Clone, Debug, PartialEq)]
pub struct CertificateRequest {
    /// The Secret that the kubeconfig is for.
    pub role: Role,
    pub cluster: String,
    pub endpoint: Arc<KubeEndpoint>,
    pub issued_for: Arc<str>,
    pub renewal: Option<String>,
    pub level: Level,
    pub ttl: Duration,
    pub urgency: Urgency,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// The Secret has no kubeconfig, so someone may be waiting.
    Awaited,
    Renewal,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Revocations {
    /// Each with its certificate's expiry.
    pub instances: Vec<(BotInstance, Time)>,
    pub tokens: Vec<Token>,
}

impl CertificateRequest {
    pub fn answered(
        &self,
        kubeconfig: Kubeconfig,
        instance: Option<BotInstance>,
        at: Time,
    ) -> Issued {
        let (issued_for, renewal) = (self.issued_for.clone(), self.renewal.clone());
        let origin = Origin::Issued { at, issued_for };
        Issued {
            credential: Credential {
                kubeconfig,
                origin,
                renewal,
            },
            level: self.level.clone(),
            instance,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum TokenCall {
    Create(Token, Registration),
    LookUp(Token),
    Revoke(Token),
}

#[derive(Clone, Debug, PartialEq)]
pub enum TbotChange {
    Refer(Reference),
    Unrefer(Reference),
    Restart,
}

/// The unit of backoff: steps of one task share their failures, and never run at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    Confirm,
    ConfirmGrant,
    /// Separate from `Object`, so that a permanently refused write does not block reads.
    Read(Role),
    Object(Role),
    UserValues,
    SigningKey,
    Namesakes,
    Finalizers,
    Labels,
    References,
    Status,
    GrantStatus(GrantId),
    Tokens,
    Revoke,
    Evict,
    Issue(Role),
    Probe(Role),
    Tbot,
}

impl Task {
    /// Whether a credential goes stale while this task fails.
    pub fn bears_on_health(self) -> bool {
        match self {
            Self::Object(Role::Access | Role::AgentDefaults | Role::ViewerManifests) => false,
            // A grant has a status of its own.
            Self::Object(Role::Grant(_)) | Self::Issue(Role::Grant(_)) => false,
            Self::Object(role) => !role.kind().is_installer_kind(),
            Self::Tokens | Self::SigningKey | Self::Issue(_) | Self::Finalizers => true,
            _ => false,
        }
    }
}

impl Step {
    pub fn request(&self) -> Option<&Request> {
        match self {
            Self::Request(request) => Some(request),
            Self::Call(_) => None,
        }
    }

    pub fn leads_to_fill(&self) -> bool {
        matches!(self, Self::Call(Call::Issue(_))) || self.request().is_some_and(Request::fills)
    }

    pub fn is_read(&self) -> bool {
        matches!(
            self,
            Self::Request(
                Request::Confirm
                    | Request::ConfirmGrant(..)
                    | Request::Read(..)
                    | Request::ReadUserValues
                    | Request::ReadSigningKey
                    | Request::ReadNamesakes
            )
        )
    }

    pub fn task(&self) -> Task {
        match self {
            Self::Request(request) => request.task(),
            Self::Call(call) => call.task(),
        }
    }
}

impl Request {
    /// Whether it puts a new kubeconfig in the Secret.
    pub fn fills(&self) -> bool {
        let Some((current, fields)) = self.rewrite() else {
            return false;
        };
        let new = fields.get(Field::Kubeconfig);
        new.is_some() && new != current.get(Field::Kubeconfig)
    }

    /// Whether it withdraws a credential, or removes our references or our finalizer.
    pub fn withdraws(&self) -> bool {
        let is_ending = |fields: &Fields| {
            let ledger = fields.get(Field::Ledger).map(Ledger::parse);
            matches!(ledger, Some(Ok(ledger)) if ledger.state != LedgerState::Active)
                || fields.is_withdrawn()
        };
        match (self, self.rewrite()) {
            (_, Some((current, fields))) => {
                (current.holds_key() && !fields.holds_key()) || is_ending(fields)
            }
            (Self::Create(_, _, fields), _) => is_ending(fields),
            (Self::SetFinalizers(_, finalizers), _) => {
                !finalizers.iter().any(|name| name == FINALIZER)
            }
            (Self::EditReferences(edit), _) => edit.add.is_empty(),
            _ => false,
        }
    }

    /// What an existing object holds before and after.
    pub fn rewrite(&self) -> Option<(&Fields, &Fields)> {
        match self {
            Self::Update(_, current, fields) | Self::Recreate(_, current, fields) => {
                Some((&current.fields, fields))
            }
            _ => None,
        }
    }

    pub fn task(&self) -> Task {
        match self {
            Self::Confirm => Task::Confirm,
            Self::ConfirmGrant(..) => Task::ConfirmGrant,
            Self::SetGrantStatus(grant, _) => Task::GrantStatus(grant.id),
            Self::Read(role, _) => Task::Read(*role),
            Self::Create(role, _, _)
            | Self::Update(role, _, _)
            | Self::Recreate(role, _, _)
            | Self::Delete(role, _) => Task::Object(*role),
            Self::ReadUserValues => Task::UserValues,
            Self::ReadSigningKey => Task::SigningKey,
            Self::ReadNamesakes => Task::Namesakes,
            Self::SetFinalizers(..) => Task::Finalizers,
            Self::SetLabel(..) => Task::Labels,
            Self::EditReferences(_) => Task::References,
            Self::SetStatus(..) => Task::Status,
        }
    }
}

impl Call {
    /// Whether it only asks Teleport about tokens, as a standby or a dry run may.
    pub fn only_looks_up(&self) -> bool {
        matches!(self, Self::Tokens(calls) if calls.iter().all(|call| matches!(call, TokenCall::LookUp(_))))
    }

    pub fn task(&self) -> Task {
        match self {
            Self::Tokens(_) => Task::Tokens,
            Self::Issue(request) => Task::Issue(request.role),
            Self::Probe(role, _) => Task::Probe(*role),
            Self::Revoke(_) => Task::Revoke,
            Self::Evict(..) => Task::Evict,
            Self::Tbot(_) => Task::Tbot,
        }
    }
}

impl TbotChange {
    /// The edits for a batch. References are added to the first release, and removed from all.
    pub fn edits<'a>(
        changes: impl IntoIterator<Item = &'a Self> + Clone,
        releases: &[Arc<Release>],
    ) -> Vec<ReferenceEdit> {
        let edit = |(index, release): (usize, &Arc<Release>)| {
            let mut edit = ReferenceEdit::of(release);
            let ReferenceEdit { add, remove, .. } = &mut edit;
            for change in changes.clone() {
                match change {
                    Self::Refer(config)
                        if index == 0 && !release.refers_to(config) && !add.contains(config) =>
                    {
                        add.push(config.clone())
                    }
                    Self::Unrefer(config) if release.refers_to(config) => {
                        remove.push(config.clone())
                    }
                    _ => {}
                }
            }
            (!edit.is_empty()).then_some(edit)
        };
        releases.iter().enumerate().filter_map(edit).collect()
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
