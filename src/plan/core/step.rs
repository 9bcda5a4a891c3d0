//! What a plan can ask for. No step shows a token or a key when printed.

use std::{fmt, sync::Arc};

use super::credential::{Credential, Origin};
use crate::{
    api::{
        Field, Key, Ledger, LedgerState, Role, Status,
        names::{CAAPH_LABEL, FINALIZER},
    },
    credential::{KubeEndpoint, Kubeconfig, Registration, Token},
    model::{Cluster, Fields, Reference, ReferenceEdit, Release, Stored, Time},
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
    /// Reads an object that the watch would miss, because it lacks our label.
    Read(Role, Key),
    ReadUserValues,
    Create(Role, Key, Fields),
    Update(Role, Arc<Stored>, Fields),
    /// Deletes an immutable object and creates it again at once, with all that others put on it.
    Recreate(Role, Arc<Stored>, Fields),
    Delete(Role, Arc<Stored>),
    SetFinalizers(Arc<Cluster>, Vec<String>),
    SetCaaphLabel(Arc<Cluster>),
    EditReferences(ReferenceEdit),
    SetStatus(Arc<Stored>, Box<Status>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Call {
    Tokens(Vec<TokenCall>),
    Issue(CertificateRequest),
    Probe(Role, Kubeconfig),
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
}

impl CertificateRequest {
    pub fn answered(&self, kubeconfig: Kubeconfig, at: Time) -> Credential {
        let (issued_for, renewal) = (self.issued_for.clone(), self.renewal.clone());
        let origin = Origin::Issued { at, issued_for };
        Credential {
            kubeconfig,
            origin,
            renewal,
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
    /// Separate from `Object`, so that a permanently refused write does not block reads.
    Read(Role),
    Object(Role),
    UserValues,
    Finalizers,
    CaaphLabel,
    References,
    Status,
    Tokens,
    Issue(Role),
    Probe(Role),
    Tbot,
}

impl Task {
    /// Whether a credential goes stale while this task fails.
    pub fn bears_on_health(self) -> bool {
        match self {
            Self::Object(Role::Access | Role::AgentDefaults) => false,
            Self::Object(role) => !role.kind().is_installer_kind(),
            Self::Tokens | Self::Issue(_) | Self::Finalizers => true,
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
            Self::Request(Request::Confirm | Request::Read(..) | Request::ReadUserValues)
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
            Self::Read(role, _) => Task::Read(*role),
            Self::Create(role, _, _)
            | Self::Update(role, _, _)
            | Self::Recreate(role, _, _)
            | Self::Delete(role, _) => Task::Object(*role),
            Self::ReadUserValues => Task::UserValues,
            Self::SetFinalizers(..) => Task::Finalizers,
            Self::SetCaaphLabel(_) => Task::CaaphLabel,
            Self::EditReferences(_) => Task::References,
            Self::SetStatus(..) => Task::Status,
        }
    }
}

/// The keys that a write sets, and those that it removes.
fn changed_keys(current: &Fields, fields: &Fields) -> String {
    let keys = |removed| {
        let changes = fields.changes(current);
        let fields = changes.filter(|(_, value)| value.is_none() == removed);
        Vec::from_iter(fields.map(|(field, _)| field.key())).join(", ")
    };
    let owner = (fields.owner != current.owner).then(|| "set ownerReferences".to_owned());
    let parts = [("set", keys(false)), ("remove", keys(true))].into_iter();
    let parts = parts.filter(|(_, keys)| !keys.is_empty());
    Vec::from_iter(
        parts
            .map(|(verb, keys)| format!("{verb} {keys}"))
            .chain(owner),
    )
    .join("; ")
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

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Confirm => f.write_str("read the Cluster"),
            Self::Read(role, at) => write!(f, "read {:?} {at}", role.kind()),
            Self::SetStatus(current, _) => {
                write!(f, "set the status of {current}")
            }
            Self::ReadUserValues => f.write_str("read the user values"),
            Self::Create(role, at, _) => write!(f, "create {:?} {at}", role.kind()),
            Self::Update(_, current, fields) => {
                let keys = changed_keys(&current.fields, fields);
                write!(f, "update {current} ({keys})")
            }
            Self::Recreate(_, current, fields) => {
                let keys = changed_keys(&current.fields, fields);
                write!(f, "delete and create the immutable {current} ({keys})")
            }
            Self::Delete(_, current) => write!(f, "delete {current}"),
            Self::SetFinalizers(_, finalizers) => {
                write!(f, "set the Cluster's finalizers to {finalizers:?}")
            }
            Self::SetCaaphLabel(_) => write!(f, "set the Cluster's label {CAAPH_LABEL}"),
            Self::EditReferences(edit) => {
                write!(f, "edit {}:", edit.release)?;
                (edit.add.iter()).try_for_each(|it| write!(f, " +{}", it.name))?;
                (edit.remove.iter()).try_for_each(|it| write!(f, " -{}", it.name))
            }
        }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tokens(calls) => {
                let verbs = calls.iter().map(|call| match call {
                    TokenCall::Create(..) => "create a token",
                    TokenCall::LookUp(_) => "look up a token",
                    TokenCall::Revoke(_) => "revoke a token",
                });
                write!(f, "{} in Teleport", verbs.collect::<Vec<_>>().join(", "))
            }
            Self::Issue(it) => write!(f, "have a certificate issued for {}", it.cluster),
            Self::Probe(..) => f.write_str("probe the cluster through Teleport"),
            Self::Tbot(TbotChange::Refer(config)) => write!(f, "add {} to tbot", config.name),
            Self::Tbot(TbotChange::Unrefer(config)) => {
                write!(f, "take {} out of tbot", config.name)
            }
            Self::Tbot(TbotChange::Restart) => f.write_str("restart tbot"),
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Request(request) => request.fmt(f),
            Self::Call(call) => call.fmt(f),
        }
    }
}
