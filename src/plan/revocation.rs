//! The condition `Revoked`: how far a `berth.dev/revoke` has been carried out.

use super::{
    Input, Progress,
    ledger::{self, Ledgers},
    schedule,
};
use crate::{
    api::{Certificate, ConditionType, Problem, Reason, RevocationState, Truth},
    model::{Cluster, Grant, Time},
};

/// `None` if the Cluster has no such annotation.
pub fn of_cluster(input: &Input, cluster: &Cluster, ledgers: &Ledgers) -> Option<Progress> {
    let request = cluster.revoke_digest()?;
    let Some(next) = &ledgers.own else {
        return Some(without_ledger(ledgers));
    };
    // The answer counts once it is stored, since a restart must not take it back.
    let stored = input.ledger().and_then(|ledger| ledger.revocation.as_ref());
    let settled = stored
        .filter(|stored| stored.request == request && next.revocation.as_ref() == Some(stored));
    Some(match settled.map(|revocation| revocation.state) {
        Some(RevocationState::Complete) => Progress::Done,
        Some(RevocationState::Unsupported) => unsupported(
            input,
            next.unlockables_work_until(input.now),
            " The join tokens were replaced.",
        )
        .into(),
        Some(RevocationState::HistoryUnknown) => unknown_history(next.history_unknown_until).into(),
        Some(RevocationState::Pending) | None => under_way(ledgers),
    })
}

/// The same for a grant. Its certificates may be in the ledger of a Cluster that has gone.
pub fn of_grant(input: &Input, grant: &Grant, ledgers: &Ledgers) -> Option<Progress> {
    let request = grant.revoke_digest()?;
    if grant.status.observed_revoke == grant.revoke {
        return Some(Progress::Done);
    }
    let is_meant = |certificate: &&Certificate| {
        // One that cannot be locked counts whenever it was issued, since it is a copy of the others.
        certificate.grant.as_ref().is_some_and(|holder| {
            *holder.name == *grant.key.name
                && (holder.revoke.as_ref() != Some(&request) || certificate.instance.is_none())
        })
    };
    let working: Vec<_> = ledgers
        .own
        .iter()
        .chain(&ledgers.earlier)
        .flat_map(|ledger| &ledger.certificates)
        .filter(|certificate| certificate.works(input.now))
        .filter(is_meant)
        .collect();
    let unknown_until =
        grants_history_unknown_until(input, grant, ledgers).filter(|until| *until > input.now);

    Some(
        if working
            .iter()
            .any(|certificate| certificate.instance.is_some())
        {
            under_way(ledgers)
        } else if !input.settings.can_lock(&grant.spec.level) || !working.is_empty() {
            let until = working
                .iter()
                .map(|certificate| certificate.expires_at)
                .max();
            unsupported(input, until, "").into()
        } else if unknown_until.is_some() {
            unknown_history(unknown_until).into()
        } else {
            Progress::Done
        },
    )
}

/// Until when the grant may have a kubeconfig that no ledger records.
pub fn grants_history_unknown_until(
    input: &Input,
    grant: &Grant,
    ledgers: &Ledgers,
) -> Option<Time> {
    // The ledger of a later Cluster says nothing about a doubt that the grant has from before it.
    let revoked = grant.status.condition(ConditionType::Revoked);
    let doubted = revoked.filter(|revoked| match revoked.problem() {
        Some(Reason::HistoryUnknown) => true,
        // The request is still open, and the ledger of the Cluster that it was meant for has gone.
        Some(_) => {
            let is_later = |cluster: &Cluster| cluster.created_at > revoked.last_transition_time;
            ledgers.earlier.is_empty() && input.cluster().is_some_and(is_later)
        }
        None => false,
    });
    let of_grant = doubted.map(|revoked| {
        schedule::after(revoked.last_transition_time, input.settings.kubeconfig_ttl)
    });
    of_grant.max(by_ledgers(input, grant, ledgers))
}

fn by_ledgers(input: &Input, grant: &Grant, ledgers: &Ledgers) -> Option<Time> {
    let own = ledgers.own.as_ref();
    if own.is_some() || (input.cluster().is_none() && !ledgers.earlier.is_empty()) {
        let of_earlier = ledger::predecessors(input)
            .filter_map(|record| ledger::history_unknown_until(input, &record));
        return of_earlier
            .chain(own.and_then(|own| own.history_unknown_until))
            .max();
    }
    // With no ledger at all, only the time that the grant has gone without a kubeconfig can tell.
    let ready = grant.status.condition(ConditionType::Ready);
    let unready_since = ready
        .filter(|ready| ready.status == Truth::False)
        .map(|ready| ready.last_transition_time);
    Some(schedule::after(
        unready_since.unwrap_or(input.now),
        input.settings.kubeconfig_ttl,
    ))
}

fn without_ledger(ledgers: &Ledgers) -> Progress {
    if ledgers.written.is_done() {
        Reason::HistoryUnknown
            .because(
                "berth has no ledger for this Cluster, so it cannot tell which kubeconfigs and \
                 tokens were issued. It carries the request out once it serves the Cluster again, \
                 as after unpausing it.",
            )
            .into()
    } else {
        ledgers.written.clone().or_blocked(in_progress)
    }
}

fn under_way(ledgers: &Ledgers) -> Progress {
    ledgers
        .revocations
        .clone()
        .and(ledgers.written.clone())
        .or_blocked(in_progress)
}

fn in_progress() -> Problem {
    Reason::InProgress.because("The locks are being created in Teleport.")
}

fn unknown_history(until: Option<Time>) -> Problem {
    let until = until.map_or("it expires".into(), schedule::timestamp);
    Reason::HistoryUnknown.because(format_args!(
        "Every kubeconfig that berth has a record of is locked. But the ledger may be incomplete, \
         as after a restore, a move or a crash that berth did not return from for minutes. So an \
         earlier kubeconfig may work until {until}. \
         To stop it now, lock the level's bot with `tctl lock`, which stops the whole fleet's."
    ))
}

fn unsupported(input: &Input, until: Option<Time>, also_done: &str) -> Problem {
    // While tbot is the source, newer kubeconfigs keep coming, and their expiry would mislead.
    let until = match until {
        Some(expiry) if !input.settings.levels.is_empty() => schedule::timestamp(expiry),
        _ => "it expires".into(),
    };
    Reason::RevocationUnsupported.because(format_args!(
        "A kubeconfig that came from tbot cannot be locked alone, and works until {until}.\
         {also_done} Lock tbot's bot to stop the whole fleet's. With --join-token and \
         --credentials=direct, berth can lock each."
    ))
}
