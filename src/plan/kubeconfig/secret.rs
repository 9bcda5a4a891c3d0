//! A Secret that holds a kubeconfig, from placeholder to expiry. Its state label and its data are
//! always written together, so that a reader never sees one without the other.

use chrono::SecondsFormat;

use super::Obtained;
use crate::{
    api::{Field, Problem, Reason, Role, State},
    credential::Kubeconfig,
    model::{Fields, Stored},
    plan::{
        Credential, Input, Origin, Part, Progress, flaw,
        ledger::{self, Standing},
        schedule, want,
    },
};

pub struct Published {
    pub state: State,
    /// What readers find in the Secret now.
    pub credential: Option<Credential>,
    /// Its progress is the condition `KubeconfigReady`.
    pub part: Part,
}

/// Claims the Secret's name. It has no data yet.
pub fn reserve(input: &Input, role: Role) -> Part {
    let pending = input
        .base_fields(role)
        .with(Field::State, State::Pending.label());
    want::placeholder(input, role, pending)
}

/// The last good kubeconfig, from the Secret or, if that was damaged, from memory.
pub fn current(input: &Input, role: Role) -> Option<Credential> {
    let remembered = input.last_good.kubeconfigs.get(&role).cloned();
    stored(input, role)
        .into_iter()
        .chain(remembered)
        .find(|held| may_hold(input, role, &held.kubeconfig))
}

pub fn revoked_in_memory(input: &Input) -> Vec<Role> {
    let remembered = input.last_good.kubeconfigs.iter();
    remembered
        .filter(|(role, held)| {
            ledger::standing(input, **role, &held.kubeconfig) == Standing::Revoked
        })
        .map(|(role, _)| *role)
        .collect()
}

/// Writes the Secret. `blocker` is the first thing that keeps it from being filled.
pub fn publish(
    input: &Input,
    role: Role,
    obtained: &Obtained,
    blocker: Option<&Problem>,
) -> Published {
    let published = match (input.owned(role), &obtained.credential) {
        (None, _) => Published {
            state: State::Pending,
            credential: None,
            part: Part::pending(),
        },
        (Some(secret), Some(credential)) => fill(input, role, secret, credential),
        (Some(secret), None) => empty(input, role, secret, blocker),
    };
    if published.part.is_done() {
        return published;
    }
    Published {
        part: Part::from(obtained.delivery.clone()).and(published.part),
        ..published
    }
}

/// Takes the kubeconfig out once it has expired or is revoked, and changes nothing else.
pub fn expire(input: &Input, role: Role) -> Part {
    let Some(secret) = input.owned(role) else {
        return Part::done();
    };
    let Some(kubeconfig) = secret.kubeconfig() else {
        return Part::done();
    };
    if kubeconfig.not_after() <= input.now || was_revoked(input, role, secret) {
        want::present(input, role, secret.fields.emptied(State::Expired))
    } else {
        Part::done().with_deadlines([kubeconfig.not_after()])
    }
}

/// Takes the kubeconfig out at once, and tells those who wait that none will come.
pub fn withdraw(input: &Input, role: Role) -> Part {
    let Some(secret) = input.owned(role).filter(|secret| secret.is_labelled()) else {
        return Part::done();
    };
    let part = want::present(input, role, secret.fields.withdrawn());
    let is_rewritten = part
        .progress
        .problem()
        .is_some_and(|problem| problem.reason == Reason::ObjectRewritten);
    // Once the key is gone, a webhook that only changes our labels must not block a deletion.
    if is_rewritten && !secret.fields.holds_key() {
        part.with_progress(Progress::Done)
    } else {
        part
    }
}

/// Whether a kubeconfig that was just issued is still worth publishing.
pub fn is_sound(input: &Input, role: Role, kubeconfig: &Kubeconfig) -> bool {
    is_usable(input, kubeconfig) && ledger::standing(input, role, kubeconfig) != Standing::Revoked
}

pub fn pending() -> Problem {
    Reason::KubeconfigPending
        .because("No kubeconfig can be had yet. The other conditions say what is being waited for.")
}

fn fill(input: &Input, role: Role, secret: &Stored, credential: &Credential) -> Published {
    let fields = filled(input.base_fields(role), credential, secret);
    let part =
        want::present(input, role, fields).with_deadlines([credential.kubeconfig.not_after()]);
    // A renewal that cannot be written leaves the Secret as usable as it was.
    match stored(input, role).filter(|held| may_hold(input, role, &held.kubeconfig)) {
        Some(held) => Published {
            state: State::Ready,
            part: part
                .with_progress(Progress::Done)
                .with_deadlines([held.kubeconfig.not_after()]),
            credential: Some(held),
        },
        None => Published {
            state: State::Pending,
            credential: None,
            part: part.or_blocked(pending),
        },
    }
}

fn empty(input: &Input, role: Role, secret: &Stored, blocker: Option<&Problem>) -> Published {
    let fatal = blocker
        .map(|problem| problem.reason)
        .filter(|reason| reason.is_fatal());
    let (state, problem) = if let Some(reason) = fatal {
        let message = format!("No kubeconfig can be had until {reason} is resolved.");
        (State::Failed, Reason::KubeconfigPending.because(message))
    } else if was_revoked(input, role, secret) {
        let message = "The kubeconfig was revoked, and waits for its turn to be issued again.";
        (State::Expired, Reason::KubeconfigRevoked.because(message))
    } else if secret.was_filled() {
        let message =
            "The kubeconfig expired before it could be renewed. The other conditions say why.";
        (State::Expired, Reason::KubeconfigExpired.because(message))
    } else {
        (State::Pending, pending())
    };

    let mut fields = input.base_fields(role).with(Field::State, state.label());
    let revoked = (problem.reason == Reason::KubeconfigRevoked).then_some(problem.reason);
    if let Some(reason) = fatal.or(revoked) {
        fields = fields.with(Field::Reason, reason.to_string());
    }
    if secret.fields.has(Field::Adopted) {
        fields = fields.with_former_writer(&secret.fields).without_data();
    }
    Published {
        state,
        credential: None,
        part: want::present(input, role, fields).or_blocked(|| problem),
    }
}

/// The kubeconfig that berth has put in the Secret, usable or not.
fn stored(input: &Input, role: Role) -> Option<Credential> {
    Credential::of(input.owned(role)?)
}

/// A tenant can write a grant's Secret, so only what the ledger records counts there.
fn may_hold(input: &Input, role: Role, kubeconfig: &Kubeconfig) -> bool {
    is_usable(input, kubeconfig)
        && match ledger::standing(input, role, kubeconfig) {
            Standing::Valid => true,
            Standing::Unrecorded => role == Role::Kubeconfig,
            Standing::Revoked => false,
        }
}

/// Whether the kubeconfig that the Secret holds, or held last, was revoked.
fn was_revoked(input: &Input, role: Role, secret: &Stored) -> bool {
    match secret.kubeconfig() {
        Some(held) => ledger::standing(input, role, held) == Standing::Revoked,
        None => secret.fields.text(Field::Reason) == Some(&Reason::KubeconfigRevoked.to_string()),
    }
}

pub fn is_usable(input: &Input, kubeconfig: &Kubeconfig) -> bool {
    // While a lost ledger is recovered, the suffix is only a guess, and must not empty the Secret.
    let is_name_known = input.known_ledger().is_some() || input.seen.names.is_reusable();
    let name = if is_name_known {
        &input.teleport_name
    } else {
        kubeconfig.pinned_to()
    };
    flaw(kubeconfig, name, input.now).is_none()
}

pub fn filled(fields: Fields, credential: &Credential, secret: &Stored) -> Fields {
    let kubeconfig = &credential.kubeconfig;
    let fields = match &credential.origin {
        Origin::Adopted => fields.with_former_writer(&secret.fields),
        Origin::Staged => fields.with(Field::Checksum, kubeconfig.checksum()),
        Origin::Issued { at, issued_for } => fields
            .with(Field::Checksum, kubeconfig.checksum())
            .with(
                Field::IssuedAt,
                at.to_rfc3339_opts(SecondsFormat::Millis, true),
            )
            .with(Field::IssuedFor, &**issued_for),
    };
    fields
        .with(Field::State, State::Ready.label())
        .with(
            Field::ExpiresAt,
            schedule::timestamp(kubeconfig.not_after()),
        )
        .with_optional(Field::Renewal, credential.renewal.as_deref())
        .with(Field::Kubeconfig, kubeconfig.bytes())
}
