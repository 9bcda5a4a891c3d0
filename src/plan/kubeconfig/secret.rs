//! A Secret that holds a kubeconfig, from placeholder to expiry. Its state label and its data are
//! always written together, so that a reader never sees one without the other.

use chrono::SecondsFormat;

use crate::{
    api::{Field, Problem, Reason, Role, State},
    credential::Kubeconfig,
    model::{Fields, Stored},
    plan::{
        adoption,
        core::{Credential, Origin, Planner, Progress, checksum, flaw, schedule},
        revocation::{self, Standing},
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KubeconfigSecret(pub Role);

impl KubeconfigSecret {
    /// Claims the Secret's name. It has no data yet, unless it is adopted with a kubeconfig that works.
    pub fn reserve(self, planner: &mut Planner) -> Progress {
        let base = planner.base_fields(self.0);
        let pending = base.clone().with(Field::State, State::Pending.label());
        let fields = match adoption::kubeconfig(planner, self.0) {
            Some((secret, Some(held))) if is_usable(planner, &held.kubeconfig) => {
                filled(base, &held, secret)
            }
            Some((secret, _)) => adoption::keep_writer(pending, secret).without_data(),
            None => pending,
        };
        planner.ensure(self.0, fields)
    }

    /// The kubeconfig that berth has put in the Secret, usable or not.
    pub fn stored(self, planner: &Planner) -> Option<Credential> {
        Credential::of(planner.owned(self.0)?)
    }

    /// The last good kubeconfig, from the Secret or, if that was damaged, from memory.
    pub fn current(self, planner: &Planner) -> Option<Credential> {
        let remembered = planner.memory.published(self.0).cloned();
        (self.stored(planner).into_iter().chain(remembered))
            .find(|held| self.may_hold(planner, &held.kubeconfig))
    }

    /// The current kubeconfig, if the old operator's tbot wrote it.
    pub fn adopted(self, planner: &Planner) -> Option<Credential> {
        let is_adopted = (planner.owned(self.0)).is_some_and(|it| it.fields.has(Field::Adopted))
            || (planner.memory.published(self.0)).is_some_and(|it| it.origin == Origin::Adopted);
        (is_adopted.then(|| self.current(planner))?).filter(|it| it.origin == Origin::Adopted)
    }

    /// A tenant can write a grant's Secret, so only what the ledger records counts there.
    fn may_hold(self, planner: &Planner, kubeconfig: &Kubeconfig) -> bool {
        is_usable(planner, kubeconfig)
            && match revocation::standing(planner, self.0, kubeconfig) {
                Standing::Valid => true,
                Standing::Unrecorded => self.0 == Role::Kubeconfig,
                Standing::Revoked => false,
            }
    }

    /// Whether the kubeconfig that it holds, or held last, was revoked.
    fn was_revoked(self, planner: &Planner, secret: &Stored) -> bool {
        match secret.kubeconfig() {
            Some(held) => revocation::standing(planner, self.0, held) == Standing::Revoked,
            None => {
                secret.fields.text(Field::Reason) == Some(&Reason::KubeconfigRevoked.to_string())
            }
        }
    }

    /// Writes the Secret. `blocker` is the first thing that keeps it from being filled.
    pub fn publish(
        self,
        planner: &mut Planner,
        credential: Option<&Credential>,
        blocker: Option<&Problem>,
    ) -> (State, Progress) {
        let Some(secret) = planner.owned(self.0) else {
            return (State::Pending, Progress::Pending);
        };
        let base = planner.base_fields(self.0);
        if let Some(credential) = credential {
            planner.wait_until(credential.kubeconfig.not_after());
            let written = planner.ensure(self.0, filled(base, credential, secret));
            // A renewal that cannot be written leaves the Secret as usable as it was.
            return match Credential::of(secret)
                .filter(|held| self.may_hold(planner, &held.kubeconfig))
            {
                Some(held) => {
                    planner.wait_until(held.kubeconfig.not_after());
                    (State::Ready, Progress::Done)
                }
                None => (State::Pending, written.or_blocked(pending)),
            };
        }
        let fatal = blocker.map(|it| it.reason).filter(|it| it.is_fatal());
        let (state, problem) = match fatal {
            Some(reason) => (State::Failed, Reason::KubeconfigPending.because(format_args!("No kubeconfig can be had until {reason} is resolved."))),
            None if self.was_revoked(planner, secret) => (State::Expired, Reason::KubeconfigRevoked.because("The kubeconfig was revoked, and waits for its turn to be issued again.")), None if secret.was_filled() => (
                State::Expired,
                Reason::KubeconfigExpired.because("The kubeconfig expired before it could be renewed. The other conditions say why."),
            ),
            None => (State::Pending, pending()),
        };
        let shown = fatal.or(Some(problem.reason).filter(|it| *it == Reason::KubeconfigRevoked));
        let mut fields = base
            .with(Field::State, state.label())
            .with_optional(Field::Reason, shown.map(|it| it.to_string()).as_deref());
        if secret.fields.has(Field::Adopted) {
            fields = adoption::keep_writer(fields, secret).without_data();
        }
        (state, planner.ensure(self.0, fields).or_blocked(|| problem))
    }

    /// Takes the kubeconfig out once it has expired or is revoked, and changes nothing else.
    pub fn expire(self, planner: &mut Planner) {
        if let Some(secret) = planner.owned(self.0)
            && let Some(kubeconfig) = secret.kubeconfig()
            && (planner.wait_until(kubeconfig.not_after()).is_done()
                || self.was_revoked(planner, secret))
        {
            planner.ensure(self.0, secret.fields.emptied(State::Expired));
        }
    }

    /// Takes the kubeconfig out at once, and tells those who wait that none will come.
    pub fn withdraw(self, planner: &mut Planner) -> Progress {
        let Some(secret) = planner.owned(self.0) else {
            return Progress::Done;
        };
        match planner.ensure(self.0, secret.fields.withdrawn()) {
            // The key is gone, so a webhook that only changes our labels must not block deletion.
            Progress::Blocked(problem)
                if problem.reason == Reason::ObjectRewritten && !secret.fields.holds_key() =>
            {
                Progress::Done
            }
            progress => progress,
        }
    }
}

/// Whether a kubeconfig that was just issued is still worth publishing.
pub fn is_sound(planner: &Planner, role: Role, kubeconfig: &Kubeconfig) -> bool {
    is_usable(planner, kubeconfig)
        && revocation::standing(planner, role, kubeconfig) != Standing::Revoked
}

fn is_usable(planner: &Planner, kubeconfig: &Kubeconfig) -> bool {
    flaw(kubeconfig, &planner.teleport_name, planner.now).is_none()
}

pub fn pending() -> Problem {
    Reason::KubeconfigPending
        .because("No kubeconfig can be had yet. The other conditions say what is being waited for.")
}

fn filled(fields: Fields, credential: &Credential, secret: &Stored) -> Fields {
    let kubeconfig = &credential.kubeconfig;
    let fields = match &credential.origin {
        Origin::Adopted => adoption::keep_writer(fields, secret),
        Origin::Staged => fields.with(Field::Checksum, checksum(kubeconfig)),
        Origin::Issued { at, issued_for } => fields
            .with(Field::Checksum, checksum(kubeconfig))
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
        .with(Field::Kubeconfig, kubeconfig.bytes().clone())
}
