//! The one owner of the ledgers. [`next`] makes the next state of each, and this file turns that
//! into writes and into calls to Teleport. Every other feature only reads what is stored.

mod certificates;
pub mod eviction;
mod history;
mod kubernetes_token;
mod records;
mod recovery;
mod reservation;
mod retention;
mod tokens;

use std::time::Duration;

pub use self::{certificates::missing_grants, retention::need};
pub(super) use self::{
    certificates::{Standing, standing, stays_valid},
    history::unknown_until as history_unknown_until,
    records::{Record, is_deleted_predecessor, predecessors},
    reservation::{namespace_with_prior_claim, restore_deadlines},
    tokens::{WantedTokens, is_before_first_token, is_in_use},
};
use super::{Call, Input, Ownership, Part, Phase, Progress, Revocations, Task, schedule, want};
use crate::{
    api::{
        AgentRelease, ArgoAdditions, Certificate, CertificateState, Field, Ledger, LedgerError,
        Reason, Role,
    },
    model::{Cluster, Content, Time},
};

/// How long a deletion waits for a slow Teleport. Revocation then continues from the ledger.
const REVOCATION_TIMEOUT: Duration = Duration::from_secs(10);

/// What the other features want recorded in the Cluster's own ledger.
pub(super) struct Wanted<'a> {
    /// New certificates, which are published only once they are stored.
    pub certificates: Vec<Certificate>,
    /// `None` unless the Cluster is live.
    pub tokens: Option<WantedTokens<'a>>,
    pub agent: Option<AgentRelease>,
    pub argocd: Option<ArgoAdditions>,
}

pub(super) struct Ledgers {
    pub part: Part,
    /// The next state of the Cluster's own ledger.
    pub own: Option<Ledger>,
    /// The next state of the ledgers that earlier Clusters of this name have left.
    pub earlier: Vec<Ledger>,
    /// How far the Cluster's own ledger is stored as it should be.
    pub written: Progress,
    /// How far Teleport has answered the calls that make tokens and look them up.
    pub token_calls: Progress,
    /// How far Teleport has made the locks and deleted the tokens that are due.
    pub revocations: Progress,
}

pub(super) fn plan(input: &Input, wanted: &Wanted) -> Ledgers {
    let (own, written) = match starting_point(input, wanted) {
        Ok(current) => {
            let record = Record {
                stored: input.owned(Role::Ledger),
                ledger: &current,
                is_own: true,
            };
            let own = next(input, &record, wanted);
            let written = own
                .as_ref()
                .map_or_else(Part::done, |own| write_own(input, own));
            (own, written)
        }
        Err(waiting) => (None, waiting),
    };
    let token_calls = match (&wanted.tokens, &own) {
        (Some(tokens), Some(own)) => tokens::register(input, own, tokens),
        _ => Part::done(),
    };

    let mut earlier = Vec::new();
    let mut of_earlier = records::remove_damaged(input);
    for record in predecessors(input) {
        let next = next(input, &record, wanted);
        of_earlier = of_earlier
            .and(write_earlier(input, &record, next.as_ref()))
            .and(eviction::call(input, &record))
            .with_deadlines(record.restore_deadline());
        earlier.push(next.unwrap_or_else(|| record.ledger.clone()));
    }

    let all = || own.iter().chain(&earlier);
    let revocations = revoke(input, all());
    let deadlines: Vec<_> = all()
        .flat_map(deadlines)
        .chain(certificates::deadlines(input))
        .collect();
    Ledgers {
        written: written.progress.clone(),
        token_calls: token_calls.progress.clone(),
        revocations: revocations.progress.clone(),
        part: written
            .and(token_calls)
            .and(revocations)
            .and(of_earlier)
            .with_deadlines(deadlines),
        own,
        earlier,
    }
}

/// The next state of one ledger, or `None` if it is to be deleted.
fn next(input: &Input, record: &Record, wanted: &Wanted) -> Option<Ledger> {
    let mut ledger = record.ledger.clone();
    ledger.history_unknown_until = history::unknown_until(input, record);
    if record.is_own {
        ledger = history::with_inheritance(input, ledger);
        ledger = with_deletion(input, ledger);
    }
    ledger = certificates::judged(input, record, ledger);
    ledger = recovery::with_unrecorded_tokens(input, record, ledger);
    ledger = tokens::without_revoked(input, ledger);
    if !record.is_own {
        ledger = eviction::advanced(input, record, ledger);
        return retention::is_kept(input, record, &ledger).then_some(ledger);
    }
    if let Some(wanted_tokens) = &wanted.tokens {
        ledger = tokens::rotated(input, ledger, wanted_tokens);
    }
    ledger.agent = wanted.agent.clone().map(Box::new);
    ledger.argocd = wanted.argocd.clone().map(Box::new);
    ledger = certificates::with_new(input, ledger, &wanted.certificates);
    ledger = certificates::with_revocation_state(input, ledger);
    Some(history::with_secret_uid(input, ledger))
}

/// The ledger that the Cluster's next one is made from. It fails with what has to happen first.
fn starting_point(input: &Input, wanted: &Wanted) -> Result<Ledger, Part> {
    if let Some(stored) = input.owned(Role::Ledger)
        && let Content::Ledger(Err(error @ LedgerError::Newer(_))) = &stored.content
    {
        let message = format!("{stored} cannot be read: {error}. Upgrade berth.");
        return Err(Reason::LedgerUnsupported.because(message).into());
    }
    // Without the Secret, only an instance that serves the Cluster may write it again.
    let may_restore = input.seen.subject.served().is_some() || input.owned(Role::Ledger).is_some();
    match (input.known_ledger(), &input.phase, input.cluster()) {
        (Some(ledger), _, _) if may_restore => Ok(ledger.clone()),
        (None, Phase::Live, Some(cluster)) => {
            let renewal = wanted.tokens.as_ref().and_then(|tokens| tokens.renewal);
            recovery::first_ledger(input, cluster, renewal)
        }
        (None, Phase::Deleting { .. }, Some(cluster)) => {
            recovery::ledger_for_deletion(input, cluster)
        }
        _ => Err(Part::done()),
    }
}

fn with_deletion(input: &Input, mut ledger: Ledger) -> Ledger {
    match (&input.phase, input.cluster()) {
        (Phase::Deleting { .. }, Some(cluster)) => ledger.deleted_at = cluster.deleted_at,
        // A restored etcd can bring back a Cluster whose deletion berth remembers.
        (Phase::Live, _) => ledger.deleted_at = None,
        _ => {}
    }
    ledger
}

fn write_own(input: &Input, next: &Ledger) -> Part {
    let fields = match input.ownership(Role::Ledger) {
        Ownership::Ours(stored) if input.phase != Phase::Live && stored.is_labelled() => {
            if stored.ledger() == Some(next) && !stored.fields.has(Field::Revoke) {
                return Part::done();
            }
            stored.fields.clone().without(Field::Revoke)
        }
        _ => input.base_fields(Role::Ledger),
    };
    want::present(
        input,
        Role::Ledger,
        fields.with(Field::Ledger, next.to_json()),
    )
}

fn write_earlier(input: &Input, record: &Record, next: Option<&Ledger>) -> Part {
    let Some(stored) = record.stored else {
        return Part::done();
    };
    match next {
        None if stored.terminating => Part::done(),
        None => want::other(input, Role::Ledger, stored, None),
        Some(next) if next == record.ledger && !stored.fields.has(Field::Revoke) => Part::done(),
        Some(next) => {
            let fields = stored
                .fields
                .clone()
                .without(Field::Revoke)
                .with(Field::Ledger, next.to_json());
            want::other(input, Role::Ledger, stored, Some(fields))
        }
    }
}

/// This goes by the next ledgers and not the stored ones, so that a failing API server holds no
/// lock back.
fn revoke<'a>(input: &Input, ledgers: impl Iterator<Item = &'a Ledger>) -> Part {
    let mut due = Revocations::default();
    for ledger in ledgers {
        for certificate in ledger
            .certificates
            .iter()
            .filter(|certificate| certificate.awaits_lock(input.now))
        {
            // Teleport checks a certificate's expiry only when a connection is opened.
            let until = match certificate.state {
                CertificateState::Revoking => {
                    schedule::after(certificate.expires_at, input.settings.lock_ttl)
                }
                _ => certificate.expires_at,
            };
            due.instances.extend(
                certificate
                    .instance
                    .clone()
                    .map(|instance| (instance, until)),
            );
        }
        due.tokens.extend(
            ledger
                .revoked_tokens
                .iter()
                .map(|entry| entry.token.clone()),
        );
    }
    // A token's creation may still be under way, and would undo a deletion that overtook it.
    let mut held_back = Part::done();
    if input.is_running(Task::Tokens) && !due.tokens.is_empty() {
        due.tokens.clear();
        held_back = Part::pending();
    }
    if due == Revocations::default() {
        return held_back;
    }
    want::call_teleport(input, Call::Revoke(due)).and(held_back)
}

/// The times at which [`next`] could come out differently for this ledger.
fn deadlines(ledger: &Ledger) -> Vec<Time> {
    let mut times = Vec::new();
    for entry in ledger.all_tokens() {
        times.extend([tokens::renewal_time(entry), entry.expires_at]);
    }
    times.extend(ledger.revoked_tokens.iter().map(|entry| entry.expires_at));
    times.extend(
        ledger
            .certificates
            .iter()
            .map(|certificate| certificate.expires_at),
    );
    times.extend(ledger.unlockable_until);
    times.extend(ledger.history_unknown_until);
    times.extend(eviction::deadlines(ledger));
    times
}

impl Ledgers {
    /// Done once a deletion may go on: the ledger records it, and Teleport has had its chance to
    /// delete the tokens.
    pub fn deletion_recorded(&self, input: &Input, cluster: &Cluster) -> Part {
        let is_recorded = input.ledger().is_some_and(Ledger::is_deleted);
        let recorded = match &self.written {
            // A ledger that this release cannot read must not keep its Cluster for ever.
            Progress::Blocked(problem) if problem.reason == Reason::LedgerUnsupported => {
                Progress::Done
            }
            _ if is_recorded => Progress::Done,
            written => written.clone(),
        };
        let deadline = schedule::after(cluster.deleted_at.unwrap_or(input.now), REVOCATION_TIMEOUT);
        if self.revocations == Progress::Pending && deadline > input.now {
            return Part::from(recorded)
                .and(Progress::Pending)
                .with_deadlines([deadline]);
        }
        recorded.into()
    }
}
