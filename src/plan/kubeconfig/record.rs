//! Holds a new kubeconfig back until the ledger has recorded it, and bounds what a ledger records.

use crate::{
    api::{Certificate, CertificateState, Holder, Reason, Role},
    plan::{
        core::{Credential, Issued, Planner, Progress, Task, checksum, schedule},
        revocation::{self, Standing},
    },
};

/// Of the Cluster's own Secret. A tenant can ask for one after another, and a ledger that outgrew
/// its Secret could record no revocation.
const MAX_OWN_CERTIFICATES: usize = 100;

/// Fails until `issued` may be published. `permission` is for one more certificate.
pub fn ensure(
    planner: &mut Planner,
    role: Role,
    issued: Issued,
    permission: &Progress,
) -> Result<Credential, Progress> {
    let (grant, kubeconfig) = (
        planner.seen.grants.of_role(role),
        &issued.credential.kubeconfig,
    );
    match revocation::standing(planner, role, kubeconfig) {
        Standing::Valid => return Ok(issued.credential),
        Standing::Revoked => return Err(Progress::Pending),
        Standing::Unrecorded if grant.is_none() && issued.instance.is_none() => {
            return Ok(issued.credential);
        }
        Standing::Unrecorded if !permission.is_done() => return Err(permission.clone()),
        Standing::Unrecorded => {}
    }
    planner.unrecorded.push(Certificate {
        checksum: Some(checksum(kubeconfig)),
        instance: issued.instance,
        level: issued.level,
        grant: grant.map(|it| Holder {
            name: it.key.name.to_string(),
            uid: Some(it.revision.uid.clone()),
            revoke: it.revoke_digest(),
        }),
        state: CertificateState::Valid,
        expires_at: kubeconfig.not_after(),
    });
    Err(planner.progress_of(Task::Object(Role::Ledger)))
}

/// Done while the limit on unexpired certificates leaves room for one more of this role.
pub fn room(planner: &Planner, role: Role) -> Progress {
    let is_grants = matches!(role, Role::Grant(_));
    let (ledgers, limit, whose) = match is_grants {
        true => (
            &planner.seen.grants.ledgers[..],
            planner.settings.limits.certificates,
            "The grants of this namespace have as many unexpired certificates as --max-grant-certificates allows",
        ),
        false => (
            planner
                .owned(Role::Ledger)
                .map_or(&[][..], std::slice::from_ref),
            MAX_OWN_CERTIFICATES,
            "This Cluster has as many unexpired certificates as berth allows",
        ),
    };
    let expiries = || {
        let all = (ledgers.iter().flat_map(|it| it.certificates())).chain(&planner.unrecorded);
        let counted = all.filter(|it| it.grant.is_some() == is_grants);
        counted
            .map(|it| it.expires_at)
            .filter(|at| *at > planner.now)
    };
    let next = expiries().min().filter(|_| expiries().count() >= limit);
    next.map(|at| {
        Reason::LimitReached.because(format_args!(
            "{whose} ({limit}). The next expires at {}.",
            schedule::timestamp(at)
        ))
    })
    .into()
}

/// Another Cluster's certificate may be the one that expires, and no watch tells of that.
pub fn wake_for_room(planner: &mut Planner) {
    let seen = planner.seen;
    let ledgers = seen
        .grants
        .ledgers
        .iter()
        .chain(planner.owned(Role::Ledger));
    for certificate in ledgers.flat_map(|it| it.certificates()) {
        planner.wait_until(certificate.expires_at);
    }
}
