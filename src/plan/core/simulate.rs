//! What would be observed if a step succeeded. The dry run and the plan's tests run on this.

use std::sync::Arc;

use super::{
    credential::{Credential, Origin},
    feedback::{Confirmation, Feedback, Outcome},
    memory::Memory,
    observed::{Observed, Releases, Subject},
    step::{Call, Request, Step, TbotChange, TokenCall},
};
use crate::{
    api::{EvictionState, Role, names},
    model::{Content, ReferenceEdit, Revision, Stored, Time},
};

/// Reads, look-ups, probes and most certificates cannot be simulated, so they stay pending.
pub fn assume(seen: &mut Observed, memory: &mut Memory, step: &Step, now: Time) {
    match step {
        Step::Request(request) => assume_request(seen, memory, request, now),
        Step::Call(call) => {
            if let Some(outcome) = assume_call(seen, call, now) {
                memory.apply(Feedback::Finished(step, outcome, 0.0), now);
            }
        }
    }
}

fn assume_request(seen: &mut Observed, memory: &mut Memory, request: &Request, now: Time) {
    match request.clone() {
        Request::Confirm => {
            let answer = match seen.subject.cluster() {
                Some(_) => Confirmation::Watched,
                None => Confirmation::Absent,
            };
            memory.apply(Feedback::Confirmed(answer), now);
        }
        Request::ConfirmGrant(_, uid) => memory.apply(Feedback::GrantConfirmed(uid), now),
        Request::Read(..)
        | Request::ReadUserValues
        | Request::ReadSigningKey
        | Request::ReadNamesakes => {}
        Request::SetGrantStatus(grant, status) => {
            for held in (seen.grants.all.iter_mut()).filter(|it| it.grant.id == grant.id) {
                Arc::make_mut(&mut held.grant).status = (*status).clone();
            }
        }
        Request::Create(role, at, fields) => {
            let (uid, version) = (format!("{at}@{now}").into(), 0);
            let (generation, status) = (1, None);
            let stored = Stored {
                kind: role.kind(),
                at,
                revision: Revision { uid, version },
                created_at: now,
                terminating: false,
                immutable: false,
                is_all_ours: true,
                content: match role {
                    Role::Access => Content::Access { generation, status },
                    _ => Content::of(&fields),
                },
                fields,
            };
            put(seen, role, stored);
        }
        Request::Update(role, current, fields) | Request::Recreate(role, current, fields) => {
            let mut stored = Arc::unwrap_or_clone(current);
            if role != Role::Access {
                stored.content = Content::of(&fields);
            }
            put(seen, role, Stored { fields, ..stored });
        }
        Request::SetStatus(current, status) => {
            let (generation, status) = (status.observed_generation.unwrap_or(1), Some(status));
            let mut stored = Arc::unwrap_or_clone(current);
            stored.content = Content::Access { generation, status };
            put(seen, Role::Access, stored);
        }
        Request::Delete(role, current) => {
            (seen.objects).retain(|held, it| (*held, &it.at) != (role, &current.at));
            (seen.strays).retain(|(held, it)| (*held, &it.at) != (role, &current.at));
            (seen.other_ledgers).retain(|it| role != Role::Ledger || it.at != current.at);
            memory.apply(Feedback::Deleted(role, &current.at), now);
        }
        Request::SetFinalizers(_, finalizers) => {
            if let Subject::InScope(cluster) | Subject::OutOfScope(cluster) = &mut seen.subject {
                Arc::make_mut(cluster).finalizers = finalizers;
            }
        }
        Request::SetLabel(_, label) => {
            if let Subject::InScope(cluster) = &mut seen.subject {
                let cluster = Arc::make_mut(cluster);
                match label {
                    names::CAAPH_LABEL => cluster.caaph_label = Some((*seen.key.name).into()),
                    _ => cluster.has_viewer_label = true,
                }
            }
        }
        Request::EditReferences(edit) => apply(&mut seen.agent_releases, &edit),
    }
}

fn assume_call(seen: &mut Observed, call: &Call, now: Time) -> Option<Outcome> {
    let mut outcome = Outcome::default();
    match call {
        // Reuses the adopted kubeconfig as the new one, so that the dry run shows the later steps.
        Call::Issue(request) => {
            let current = Credential::of(seen.objects.get(&request.role)?);
            let adopted = current.filter(|held| held.origin == Origin::Adopted)?;
            outcome.issued = Some(request.answered(adopted.kubeconfig, None, now));
        }
        Call::Probe(..) => return None,
        Call::Evict(_, due) => {
            outcome.evicted = due
                .iter()
                .map(|it| (it.host.clone(), EvictionState::Deleted))
                .collect();
        }
        Call::Revoke(due) => {
            outcome.locked = due.instances.iter().map(|(it, _)| it.clone()).collect();
            outcome.registrations = due.tokens.iter().map(|it| (it.clone(), None)).collect();
        }
        Call::Tokens(calls) => {
            let answer = |call: &TokenCall| match call.clone() {
                TokenCall::Create(token, registration) => Some((token, Some(registration))),
                TokenCall::Revoke(token) => Some((token, None)),
                TokenCall::LookUp(_) => None,
            };
            outcome.registrations = calls.iter().map(answer).collect::<Option<_>>()?;
        }
        Call::Tbot(change) => {
            for edit in TbotChange::edits([change], &seen.tbot_releases.found) {
                apply(&mut seen.tbot_releases, &edit);
            }
        }
    }
    Some(outcome)
}

fn apply(releases: &mut Releases, edit: &ReferenceEdit) {
    for release in (releases.found.iter_mut()).filter(|it| it.kind == edit.release.kind) {
        let references = Arc::make_mut(release).references.get_or_insert_default();
        references.retain(|entry| entry.as_ref().is_none_or(|it| !edit.remove.contains(it)));
        references.extend(edit.add.iter().cloned().map(Some));
    }
}

fn put(seen: &mut Observed, role: Role, stored: Stored) {
    let mut others = seen.other_ledgers.iter_mut();
    match others.find(|ledger| role == Role::Ledger && ledger.at == stored.at) {
        Some(ledger) => *ledger = Arc::new(stored),
        None => drop(seen.objects.insert(role, Arc::new(stored))),
    }
}
