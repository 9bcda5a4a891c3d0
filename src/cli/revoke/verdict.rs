//! Whether berth has carried a request to revoke out. No I/O.

use chrono::{DateTime, Utc};

use crate::{
    api::{Condition, Field, Reason, RevocationState},
    cli::fleet::explain,
    model::{Stored, digest},
};

const UNANSWERED: &str = "berth has not answered; is it running, with the CRDs of its version?";
const FROM_TBOT: &str = "RevocationUnsupported: a kubeconfig that came from tbot cannot be locked alone, and works until it expires; run berth with --join-token";

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Done,
    Pending(String),
    Impossible(String),
}

pub fn of_status(observed: Option<&str>, revoked: Option<&Condition>, request: &str) -> Verdict {
    match revoked.and_then(|it| Some((it.problem()?, explain(it)))) {
        _ if observed == Some(request) => Verdict::Done,
        Some((Reason::RevocationUnsupported, why)) => Verdict::Impossible(why),
        Some((_, why)) => Verdict::Pending(why),
        None => Verdict::Pending(UNANSWERED.into()),
    }
}

/// The ledger decides, since an ignored Cluster has no status and a tenant may be able to write
/// one. The status only says why.
pub fn of_ledger(ledger: Option<&Stored>, request: &str, status: Verdict) -> Verdict {
    let revocation = ledger.and_then(|it| it.ledger()?.revocation.as_ref());
    match (
        revocation
            .filter(|it| it.request == digest([request]))
            .map(|it| it.state),
        status,
    ) {
        (Some(RevocationState::Complete), _) => Verdict::Done,
        (Some(RevocationState::Unsupported), status @ Verdict::Impossible(_)) => status,
        (Some(RevocationState::Unsupported), _) => Verdict::Impossible(FROM_TBOT.into()),
        (_, status @ Verdict::Pending(_)) => status,
        (_, Verdict::Done | Verdict::Impossible(_)) => Verdict::Pending(UNANSWERED.into()),
    }
}

/// For the ledger of a Cluster that has gone. berth deletes it once nothing in it works.
pub fn of_left_ledger(ledger: Option<&Stored>, now: DateTime<Utc>) -> Verdict {
    let Some(ledger) = ledger else {
        return Verdict::Done;
    };
    let mut working = ledger.certificates().iter().filter(|it| it.works(now));
    if ledger.fields.has(Field::Revoke) {
        Verdict::Pending(UNANSWERED.into())
    } else if working.clone().any(|it| it.instance.is_some()) {
        Verdict::Pending(
            "Teleport has not taken the locks; see berth's log, or run `berth check`".into(),
        )
    } else {
        working
            .next()
            .map_or(Verdict::Done, |_| Verdict::Impossible(FROM_TBOT.into()))
    }
}
