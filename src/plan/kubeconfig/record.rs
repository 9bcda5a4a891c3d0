//! What the ledger must record before a kubeconfig is published, and the bound on those records.

use super::Request;
use crate::{
    api::{Certificate, CertificateState, Holder, Level, Reason, Role},
    credential::Kubeconfig,
    plan::{
        Credential, Input, Issued, Part, Progress, Task,
        ledger::{self, Standing},
        schedule,
    },
};

/// The most unexpired certificates of the Cluster's own Secret. A tenant can ask for one after
/// another, and a ledger that outgrew its Secret could record no revocation.
const MAX_OWN_CERTIFICATES: usize = 100;

pub fn is_recorded(input: &Input, role: Role, issued: &Issued) -> bool {
    let kubeconfig = &issued.credential.kubeconfig;
    if role == Role::Kubeconfig && issued.instance.is_none() {
        is_own_recorded(input, kubeconfig)
    } else {
        ledger::standing(input, role, kubeconfig) == Standing::Valid
    }
}

/// Whether the ledger knows of this kubeconfig of the Cluster's own Secret, lockable or not.
pub fn is_own_recorded(input: &Input, kubeconfig: &Kubeconfig) -> bool {
    let unlockable_until = input
        .known_ledger()
        .and_then(|ledger| ledger.unlockable_until);
    unlockable_until >= Some(kubeconfig.not_after())
        || ledger::standing(input, Role::Kubeconfig, kubeconfig) == Standing::Valid
}

pub fn of(input: &Input, role: Role, issued: &Issued) -> Certificate {
    let kubeconfig = &issued.credential.kubeconfig;
    Certificate {
        checksum: Some(kubeconfig.checksum().into()),
        instance: issued.instance.clone(),
        level: issued.level.clone(),
        grant: input.seen.grants.of_role(role).map(|grant| Holder {
            name: grant.key.name.to_string(),
            uid: Some(grant.revision.uid.clone()),
            revoke: grant.revoke_digest(),
        }),
        state: CertificateState::Valid,
        expires_at: kubeconfig.not_after(),
    }
}

/// The Cluster's own Secret may hold a kubeconfig that no ledger knows of, after an adoption or the
/// loss of a ledger. It is recorded as one that cannot be locked.
pub fn of_unrecorded(
    input: &Input,
    request: &Request,
    current: Option<&Credential>,
) -> Option<Certificate> {
    let held = current?;
    if request.role != Role::Kubeconfig || is_own_recorded(input, &held.kubeconfig) {
        return None;
    }
    let issued = Issued {
        credential: held.clone(),
        level: Level::default(),
        instance: None,
    };
    Some(of(input, request.role, &issued))
}

/// How the write of a new record is faring.
pub fn progress(input: &Input) -> Progress {
    input.progress_of(Task::Object(Role::Ledger))
}

/// Done while the limit on unexpired certificates leaves room for one more.
pub fn room(input: &Input, request: &Request) -> Part {
    let is_for_grant = matches!(request.role, Role::Grant(_));
    let (ledgers, limit, sentence) = if is_for_grant {
        (
            &input.seen.grants.ledgers[..],
            input.settings.limits.certificates,
            "The grants of this namespace have as many unexpired certificates as \
             --max-grant-certificates allows",
        )
    } else {
        (
            input
                .owned(Role::Ledger)
                .map_or(&[][..], std::slice::from_ref),
            MAX_OWN_CERTIFICATES,
            "This Cluster has as many unexpired certificates as berth allows",
        )
    };
    let expiries: Vec<_> = ledgers
        .iter()
        .flat_map(|stored| stored.certificates())
        .chain(request.also_new)
        .filter(|certificate| certificate.grant.is_some() == is_for_grant)
        .map(|certificate| certificate.expires_at)
        .filter(|expiry| *expiry > input.now)
        .collect();
    match expiries.iter().min() {
        Some(&next) if expiries.len() >= limit => {
            let message = format!(
                "{sentence} ({limit}). The next expires at {}.",
                schedule::timestamp(next)
            );
            // Another Cluster's certificate may be the one that expires, and no watch tells of that.
            Part::from(Reason::LimitReached.because(message)).with_deadlines([next])
        }
        _ => Part::done(),
    }
}
