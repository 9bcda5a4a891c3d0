//! The answer that a step would get if it succeeded.

use std::sync::Arc;

use chrono::Utc;

use crate::{
    api::{EvictionState, Key, Role, names},
    controller::{
        cache::Update,
        execute::Executor,
        memory::{Feedback, Outcome},
        operator::Operator,
        pass::{Request, Step},
        watch::kinds::{Clusters, GrantObjects, Own, UsersReleases},
    },
    model::{Cluster, Content, ReferenceEdit, Release, Revision, Stored, Time},
    plan::{Call, Credential, Observed, Origin, TbotChange, TokenCall, rollout},
};

/// Pretended revisions are newer than any real one, so that no watch event replaces them.
const FIRST_VERSION: u64 = 1 << 62;

/// Puts the step's result where the operator would put the real one.
pub fn take(operator: &Operator, seen: &Observed, step: &Step) {
    let executor = Executor {
        operator,
        client: &operator.client,
        cluster: Some(&seen.key),
    };
    let now = Utc::now();
    let outcome = match step {
        Step::Request(request) => {
            store(&executor, &seen.key, request, now);
            Some(Outcome::default())
        }
        Step::Call(call) => {
            if let Call::Tbot(change) = call {
                for edit in
                    TbotChange::edits(std::slice::from_ref(change), &seen.tbot_releases.found)
                {
                    store_release(&executor, &edit);
                }
            }
            answer(seen, call, now)
        }
    };
    if let Some(outcome) = outcome {
        operator.learn(&seen.key, Feedback::Finished(step, outcome, 0.0));
    }
}

/// The object of ours that a request creates or changes, as it is afterwards.
pub fn object_after(request: &Request, now: Time) -> Option<(Role, Stored)> {
    let (role, mut stored) = match request.clone() {
        Request::Create(role, at, fields) => {
            let created = Stored {
                kind: role.kind(),
                revision: Revision {
                    uid: format!("{at}@{now}").into(),
                    version: 0,
                },
                at,
                created_at: now,
                terminating: false,
                immutable: false,
                is_all_ours: true,
                content: Content::Access {
                    generation: 1,
                    status: None,
                },
                fields,
            };
            (role, created)
        }
        Request::Update(role, current, fields) | Request::UpdateOther(role, current, fields) => (
            role,
            Stored {
                fields,
                ..Arc::unwrap_or_clone(current)
            },
        ),
        Request::SetStatus(current, status) => {
            let content = Content::Access {
                generation: current.generation(),
                status: Some(status),
            };
            (
                Role::Access,
                Stored {
                    content,
                    ..Arc::unwrap_or_clone(current)
                },
            )
        }
        _ => return None,
    };
    let keeps_verdict = matches!(stored.content, Content::Installer(_));
    if role != Role::Access && !keeps_verdict {
        stored.content = Content::of(&stored.fields);
    }
    stored.revision.version = later(stored.revision.version);
    Some((role, stored))
}

/// The Cluster, if the request changes it.
pub fn cluster_after(request: &Request) -> Option<Cluster> {
    let mut cluster = match request {
        Request::SetFinalizers(cluster, _) | Request::SetLabel(cluster, _) => {
            Cluster::clone(cluster)
        }
        _ => return None,
    };
    match request {
        Request::SetFinalizers(_, finalizers) => cluster.finalizers.clone_from(finalizers),
        Request::SetLabel(_, names::CAAPH_LABEL) => {
            cluster.caaph_label = Some((*cluster.key.name).into())
        }
        _ => cluster.has_viewer_label = true,
    }
    cluster.revision.version = later(cluster.revision.version);
    Some(cluster)
}

pub fn release_after(edit: &ReferenceEdit) -> Release {
    let mut release = Release::clone(&edit.release);
    let references = release.references.get_or_insert_default();
    references.retain(|entry| {
        entry
            .as_ref()
            .is_none_or(|reference| !edit.remove.contains(reference))
    });
    references.extend(edit.add.iter().cloned().map(Some));
    release.revision.version = later(release.revision.version);
    release
}

/// `None` for a routine probe and for most certificates, whose answers cannot be foreseen.
pub fn answer(seen: &Observed, call: &Call, now: Time) -> Option<Outcome> {
    let mut outcome = Outcome::default();
    match call {
        // The adopted kubeconfig stands for the new one, so that the later steps are shown too.
        Call::Issue(request) => {
            let current = Credential::of(seen.objects.get(&request.role)?)?;
            let adopted = (current.origin == Origin::Adopted).then_some(current.kubeconfig)?;
            outcome.issued = Some(request.answered(adopted, None, now));
        }
        Call::Probe(rollout::PROBE, _) => {}
        Call::Probe(..) => return None,
        Call::Evict(_, due) => {
            outcome.evicted = due
                .iter()
                .map(|eviction| (eviction.host.clone(), EvictionState::Deleted))
                .collect();
        }
        Call::Revoke(due) => {
            outcome.locked = due
                .instances
                .iter()
                .map(|(instance, _)| instance.clone())
                .collect();
            outcome.registrations = due
                .tokens
                .iter()
                .map(|token| (token.clone(), None))
                .collect();
        }
        Call::Tokens(calls) => {
            for call in calls {
                if let TokenCall::Create(token, registration) = call {
                    outcome
                        .registrations
                        .push((token.clone(), Some(registration.clone())));
                }
            }
        }
        Call::Tbot(_) => {}
    }
    Some(outcome)
}

fn store(executor: &Executor, key: &Key, request: &Request, now: Time) {
    if let Some((role, mut stored)) = object_after(request, now) {
        let deleted = executor
            .operator
            .state()
            .cache
            .objects(stored.kind)
            .version(&stored.at);
        stored.revision.version = stored.revision.version.max(later(deleted));
        executor.store_own(key, role, stored);
    }
    if let Some(deleted) = request.deletion() {
        executor.evict(
            &Own(deleted.kind),
            &deleted.at,
            later(deleted.revision.version),
        );
    }
    if let Some(cluster) = cluster_after(request) {
        executor.apply(&Clusters, update(key, cluster.revision.version, cluster));
    }
    match request {
        Request::EditReferences(edit) => store_release(executor, edit),
        Request::SetGrantStatus(grant, status) => {
            let mut grant = Arc::unwrap_or_clone(grant.clone());
            grant.status.clone_from(status);
            grant.revision.version = later(grant.revision.version);
            executor.apply(
                &GrantObjects,
                update(&grant.key.clone(), grant.revision.version, grant),
            );
        }
        _ => {}
    }
}

fn store_release(executor: &Executor, edit: &ReferenceEdit) {
    let release = release_after(edit);
    executor.apply(
        &UsersReleases(release.kind),
        update(&edit.release.at, release.revision.version, release),
    );
}

fn update<T>(at: &Key, version: u64, value: T) -> Update<T> {
    Update {
        at: at.clone(),
        version,
        value: Some(value),
    }
}

fn later(version: u64) -> u64 {
    version.max(FIRST_VERSION) + 1
}
