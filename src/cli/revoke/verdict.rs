//! Whether berth has carried out a request to revoke. No I/O.

use chrono::{DateTime, Utc};

use crate::{
    api::{Condition, Field, Reason, RevocationState},
    cli::fleet::explain,
    credential::digest,
    model::Stored,
};

const UNANSWERED: &str = "berth has not answered; is it running?";
const FROM_TBOT: &str = "RevocationUnsupported: A kubeconfig that came from tbot cannot be locked \
    alone, and works until it expires. With --join-token, berth can lock each.";

#[derive(Debug, PartialEq)]
pub enum Answer {
    Revoked,
    Pending(String),
    /// berth has done all that it can, and a kubeconfig that came from tbot still works.
    FromTbot(String),
    /// Waiting will not help, for some other reason.
    Failed(String),
}

impl Answer {
    pub fn from_tbot() -> Self {
        Self::FromTbot(FROM_TBOT.into())
    }
}

/// `observed` is the request that the status echoes, and `revoked` is its condition `Revoked`.
pub fn of_status(observed: Option<&str>, revoked: Option<&Condition>, request: &str) -> Answer {
    if observed == Some(request) {
        return Answer::Revoked;
    }
    let Some(revoked) = revoked else {
        return Answer::Pending(UNANSWERED.into());
    };
    match revoked.problem() {
        Some(Reason::RevocationUnsupported) => Answer::FromTbot(explain(revoked)),
        Some(reason) if reason.is_fatal() => Answer::Failed(explain(revoked)),
        Some(_) => Answer::Pending(explain(revoked)),
        None => Answer::Pending(UNANSWERED.into()),
    }
}

/// Only the ledger can confirm, since an ignored Cluster has no status and a tenant may be able to
/// write one. The status says why a request is not carried out.
pub fn of_ledger(ledger: Option<&Stored>, request: &str, of_status: Answer) -> Answer {
    let state = ledger
        .and_then(|secret| secret.ledger()?.revocation.as_ref())
        .filter(|revocation| revocation.request == digest([request]))
        .map(|revocation| revocation.state);
    match (state, of_status) {
        (Some(RevocationState::Complete), _) => Answer::Revoked,
        (_, answer @ Answer::Failed(_)) => answer,
        (Some(RevocationState::Unsupported), answer @ Answer::FromTbot(_)) => answer,
        (Some(RevocationState::Unsupported), _) => Answer::from_tbot(),
        (_, answer @ Answer::Pending(_)) => answer,
        (_, Answer::Revoked | Answer::FromTbot(_)) => Answer::Pending(UNANSWERED.into()),
    }
}

/// For the ledger of a Cluster that has gone. berth deletes it only once nothing in it works.
pub fn of_left_ledger(secret: Option<&Stored>, now: DateTime<Utc>) -> Answer {
    let Some(secret) = secret else {
        return Answer::Revoked;
    };
    let Some(ledger) = secret.ledger() else {
        return Answer::Failed(format!("the ledger in {secret} cannot be read"));
    };
    if secret.fields.has(Field::Revoke) {
        return Answer::Pending(UNANSWERED.into());
    }
    let working: Vec<_> = ledger
        .certificates
        .iter()
        .filter(|certificate| certificate.works(now))
        .collect();
    if working
        .iter()
        .any(|certificate| certificate.instance.is_some())
    {
        let why = "Teleport has not taken the locks; see berth's log, or run `berth check`";
        Answer::Pending(why.into())
    } else if let Some(until) = ledger.unlisted_work_until(now) {
        Answer::Failed(format!(
            "HistoryUnknown: the ledger is not complete, so an earlier kubeconfig may work until {until}"
        ))
    } else if ledger.unlockables_work_until(now).is_none() {
        Answer::Revoked
    } else {
        Answer::from_tbot()
    }
}
