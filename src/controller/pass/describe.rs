//! Steps in words, for the log and the dry run. No token or key is ever shown.

use std::fmt;

use super::{Request, Step};
use crate::{
    model::{Fields, ReferenceEdit, Stored},
    plan::{Call, Revocations, TbotChange, TokenCall},
};

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Request(request) => request.fmt(f),
            Self::Call(call) => f.write_str(&describe_call(call)),
        }
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Confirm => f.write_str("read the Cluster"),
            Self::ConfirmGrant(at, _) => write!(f, "read KubeconfigGrant {at}"),
            Self::Read(role, at) => write!(f, "read {} {at}", role.kind()),
            Self::ReadUserValues => f.write_str("read the user values"),
            Self::ReadSigningKey => f.write_str("read the cluster's public signing key"),
            Self::ReadNamesakes => f.write_str("read other shards' ledgers of this name"),
            Self::Create(role, at, _) => write!(f, "create {} {at}", role.kind()),
            Self::Update(_, current, fields) | Self::UpdateOther(_, current, fields) => {
                f.write_str(&describe_update(current, fields))
            }
            Self::Delete(_, current) | Self::DeleteOther(_, current) => {
                write!(f, "delete {current}")
            }
            Self::SetFinalizers(_, finalizers) => {
                write!(f, "set the Cluster's finalizers to {finalizers:?}")
            }
            Self::SetLabel(_, label) => write!(f, "set the Cluster's label {label}"),
            Self::EditReferences(edit) => f.write_str(&describe_edit(edit)),
            Self::SetStatus(current, _) => write!(f, "set the status of {current}"),
            Self::SetGrantStatus(grant, _) => {
                write!(f, "set the status of KubeconfigGrant {}", grant.key)
            }
        }
    }
}

fn describe_call(call: &Call) -> String {
    match call {
        Call::Tokens(calls) => {
            let is_creation = |call: &&TokenCall| matches!(call, TokenCall::Create(..));
            let created = calls.iter().filter(is_creation).count();
            in_teleport([
                ("create", created, "token"),
                ("look up", calls.len() - created, "token"),
            ])
        }
        Call::Issue(request) => format!("have a certificate issued for {}", request.cluster),
        Call::Revoke(Revocations { instances, tokens }) => in_teleport([
            ("lock", instances.len(), "kubeconfig"),
            ("revoke", tokens.len(), "token"),
        ]),
        Call::Evict(name, _) => format!("remove the agents of {name} from Teleport"),
        Call::Probe(..) => "probe the cluster through Teleport".into(),
        Call::Tbot(TbotChange::Refer(config)) => format!("add {} to tbot", config.name),
        Call::Tbot(TbotChange::Unrefer(config)) => format!("take {} out of tbot", config.name),
        Call::Tbot(TbotChange::Restart { .. }) => "restart tbot".into(),
    }
}

/// Each action is a verb, a count and a noun, as in "revoke 2 tokens".
fn in_teleport(actions: [(&str, usize, &str); 2]) -> String {
    let mut phrases = Vec::new();
    for (verb, count, noun) in actions {
        match count {
            0 => {}
            1 => phrases.push(format!("{verb} a {noun}")),
            _ => phrases.push(format!("{verb} {count} {noun}s")),
        }
    }
    format!("{} in Teleport", phrases.join(" and "))
}

fn describe_edit(edit: &ReferenceEdit) -> String {
    let added = edit
        .add
        .iter()
        .map(|reference| format!(" +{}", reference.name));
    let removed = edit
        .remove
        .iter()
        .map(|reference| format!(" -{}", reference.name));
    format!(
        "edit {}:{}",
        edit.release,
        added.chain(removed).collect::<String>()
    )
}

/// Names the keys that the write sets, and those that it removes.
fn describe_update(current: &Stored, fields: &Fields) -> String {
    let (set, removed): (Vec<_>, Vec<_>) = fields
        .changes(&current.fields)
        .partition(|(_, value)| value.is_some());
    let mut parts = Vec::new();
    for (verb, changes) in [("set", set), ("remove", removed)] {
        let keys: Vec<_> = changes.iter().map(|(field, _)| field.key()).collect();
        if !keys.is_empty() {
            parts.push(format!("{verb} {}", keys.join(", ")));
        }
    }
    if fields.owner != current.fields.owner {
        parts.push("set ownerReferences".into());
    }
    let verb = if current.must_be_recreated_for(fields) {
        "delete and create the immutable"
    } else {
        "update"
    };
    format!("{verb} {current} ({})", parts.join("; "))
}
