//! Revoking kubeconfigs. A ledger records each certificate that can be locked or that a grant has,
//! and `verdict` says which of them may no longer work.

mod ledger;
#[cfg(test)]
mod tests;
mod verdict;

use super::core::{Planner, Progress, Task, schedule};
use crate::{
    api::{Certificate, Problem, Reason, RevocationState},
    model::{Cluster, Grant},
};

pub use self::{
    ledger::plan,
    verdict::{Standing, of_grant, standing},
};

/// How far the Cluster's `berth.dev/revoke` has been carried out, if it has that annotation.
pub fn progress(planner: &Planner, cluster: &Cluster) -> Option<Progress> {
    let request = cluster.revoke_digest()?;
    let ledger = planner.ledger();
    let taken_up =
        (ledger.and_then(|it| it.revocation.as_ref())).filter(|it| it.request == request);
    Some(match taken_up.map(|it| it.state) {
        Some(RevocationState::Complete) => Progress::Done,
        Some(RevocationState::Unsupported) => {
            let certificates = ledger.into_iter().flat_map(|it| &it.certificates);
            unsupported(planner, certificates, " The join tokens were replaced.").into()
        }
        Some(RevocationState::Pending) | None => under_way(planner),
    })
}

/// The same for a grant. Its certificates may be in the ledger of a Cluster that has gone.
pub fn grants_progress(planner: &Planner, grant: &Grant) -> Option<Progress> {
    let request = grant.revoke_digest()?;
    if grant.status.observed_revoke == grant.revoke {
        return Some(Progress::Done);
    }
    let is_meant = |it: &&Certificate| {
        let holder = it.grant.as_ref().filter(|it| *it.name == *grant.key.name);
        // One that cannot be locked counts whenever it was issued, since it is a copy of the others.
        holder
            .is_some_and(|holder| holder.revoke.as_ref() != Some(&request) || it.instance.is_none())
    };
    let working = || {
        let all = ledger::all(planner).flat_map(|it| it.certificates());
        all.filter(is_meant).filter(|it| it.works(planner.now))
    };
    Some(if working().any(|it| it.instance.is_some()) {
        under_way(planner)
    } else if !planner.settings.can_lock(&grant.spec.level) || working().next().is_some() {
        unsupported(planner, working(), "").into()
    } else {
        Progress::Done
    })
}

fn under_way(planner: &Planner) -> Progress {
    let outage = planner.seen.teleport.outage().cloned();
    let failure = || planner.progress_of(Task::Revoke);
    (outage.map_or_else(failure, Progress::Blocked))
        .or_blocked(|| Reason::InProgress.because("The locks are being created in Teleport."))
}

fn unsupported<'a>(
    planner: &Planner,
    certificates: impl Iterator<Item = &'a Certificate>,
    done: &str,
) -> Problem {
    let unlockable = certificates.filter(|it| it.is_unlockable(planner.now));
    let until = match unlockable.map(|it| it.expires_at).max() {
        Some(expiry) if !planner.settings.levels.is_empty() => schedule::timestamp(expiry),
        _ => "it expires".into(),
    };
    Reason::RevocationUnsupported.because(format_args!(
        "A kubeconfig that came from tbot cannot be locked alone, and works until {until}.{done} Lock tbot's bot to stop the whole fleet's. With --join-token and --credentials=direct, berth can lock each."
    ))
}
