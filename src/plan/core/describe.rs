//! Steps in words, for the log and the dry run. No token or key is ever shown.

use std::fmt;

use super::step::{Call, Request, Revocations, Step, TbotChange, TokenCall};
use crate::model::Fields;

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Confirm => f.write_str("read the Cluster"),
            Self::Read(role, at) => write!(f, "read {:?} {at}", role.kind()),
            Self::SetStatus(current, _) => {
                write!(f, "set the status of {current}")
            }
            Self::ReadSigningKey => f.write_str("read the cluster's public signing key"),
            Self::ReadNamesakes => f.write_str("read other shards' ledgers of this name"),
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
            Self::SetLabel(_, label) => write!(f, "set the Cluster's label {label}"),
            Self::ConfirmGrant(at, _) => write!(f, "read KubeconfigGrant {at}"),
            Self::SetGrantStatus(grant, _) => {
                write!(f, "set the status of KubeconfigGrant {}", grant.key)
            }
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
            Self::Revoke(Revocations { instances, tokens }) => write!(
                f,
                "revoke {} certificates and {} tokens in Teleport",
                instances.len(),
                tokens.len()
            ),
            Self::Evict(name, _) => write!(f, "remove the agents of {name} from Teleport"),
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
