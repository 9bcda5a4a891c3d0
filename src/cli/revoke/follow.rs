//! Waits for the locks and the new kubeconfigs, and tests each through Teleport.

use std::time::Duration;

use chrono::Utc;
use tokio::time::{Instant, sleep};

use super::{
    outlook,
    subjects::{Asked, Published, Subject},
    verdict::{self, Answer},
};
use crate::{
    api::{Condition, ConditionType, Key, Kind, Reason, State, retry},
    cli::{error::Error, fleet::explain, objects, output::note, target::Target},
    credential::Kubeconfig,
    kubernetes::{Client, Query},
    model::Listed,
    teleport::{self, Environment, ProbeError},
};

const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
/// A revocation that goes well needs fewer looks than this, and so shows no progress.
const QUIET_LOOKS: u32 = 7;
const DELETED: &str = "it was deleted meanwhile. That locks its kubeconfigs too, but leaves no \
    status to confirm it";

/// The result of one look at something that is being waited for.
enum Look {
    /// Holds the line that reports it.
    Done(String),
    Pending(String),
    Impossible(String),
}

/// Returns the lines to print.
pub async fn locked(
    client: &Client,
    subject: &Subject,
    request: &str,
    deadline: Instant,
) -> Result<Vec<String>, Error> {
    let is_revoked = async || {
        Ok(match answer(client, subject, request).await? {
            Answer::Revoked => Look::Done(format!("{subject} is revoked")),
            Answer::Pending(why) => Look::Pending(why),
            Answer::Failed(why) => Look::Impossible(why),
            Answer::FromTbot(why) => {
                Look::Impossible(format!("{why} {}", outlook::how_to_lock_tbot(&[subject])))
            }
        })
    };
    let unmet = format!("{subject} is not revoked");
    let mut lines = vec![until(&unmet, deadline, is_revoked).await?];
    for published in &subject.kubeconfigs {
        let holder = &published.holder;
        let Some(old) = &published.old else {
            note(format_args!(
                "the old kubeconfig of {holder} is not tested: Secret {} could not be read",
                published.secret
            ));
            continue;
        };
        // A lock takes a moment to reach the proxies.
        let unmet = format!("the old kubeconfig of {holder} is not seen to be refused");
        lines.push(until(&unmet, deadline, async || Ok(is_refused(holder, old).await)).await?);
    }
    Ok(lines)
}

/// Returns the lines to print.
pub async fn reissued(
    client: &Client,
    subject: &Subject,
    deadline: Instant,
) -> Result<Vec<String>, Error> {
    let mut lines = Vec::new();
    for published in &subject.kubeconfigs {
        let holder = &published.holder;
        if published.old.is_none() {
            continue;
        }
        if !subject.is_served {
            lines.push(format!(
                "{holder} gets no new kubeconfig while berth does not serve it"
            ));
            continue;
        }
        let unmet = format!("{holder} is revoked, and has no new kubeconfig that works");
        let works = async || new_one_works(client, subject, published).await;
        lines.push(until(&unmet, deadline, works).await?);
    }
    Ok(lines)
}

/// Looks at least once. `unmet` begins the error, and each new cause is shown as progress.
async fn until(
    unmet: &str,
    deadline: Instant,
    look: impl AsyncFn() -> Result<Look, Error>,
) -> Result<String, Error> {
    let mut looks = 0u32;
    let mut shown = String::new();
    loop {
        let why = match look().await {
            Ok(Look::Done(line)) => return Ok(line),
            Ok(Look::Impossible(why)) => return Err(Error::Permanent(format!("{unmet}: {why}"))),
            Ok(Look::Pending(why)) => why,
            Err(error) if error.is_denied() => return Err(error),
            Err(error) => error.to_string(),
        };
        if Instant::now() >= deadline {
            return Err(Error::TimedOut(format!(
                "{unmet} yet, and the request stands: {why}"
            )));
        }
        looks = looks.saturating_add(1);
        if looks > QUIET_LOOKS && why != shown {
            note(format_args!("{unmet} yet: {why}"));
            shown = why;
        }
        sleep(retry::poll_again(looks)).await;
    }
}

async fn answer(client: &Client, subject: &Subject, request: &str) -> Result<Answer, Error> {
    match (&subject.asked, &subject.target) {
        (Asked::Ledger(_), _) => {
            let ledger = read_ledger(client, subject).await?;
            Ok(verdict::of_left_ledger(ledger.as_deref(), Utc::now()))
        }
        (Asked::Target(..), Target::Grant(key)) => answer_of_grant(client, key, request).await,
        (Asked::Target(..), Target::Cluster(_)) => {
            answer_of_cluster(client, subject, request).await
        }
    }
}

async fn answer_of_grant(client: &Client, key: &Key, request: &str) -> Result<Answer, Error> {
    let Some(grant) = objects::grants(client, Query::only(key)).await?.pop() else {
        return Ok(Answer::Failed(DELETED.into()));
    };
    let observed = grant.status.observed_revoke.as_deref();
    let revoked = grant.status.condition(ConditionType::Revoked);
    Ok(verdict::of_status(observed, revoked, request))
}

async fn answer_of_cluster(
    client: &Client,
    subject: &Subject,
    request: &str,
) -> Result<Answer, Error> {
    let ledger = read_ledger(client, subject).await?;
    let access = objects::one(client, Kind::ClusterAccess, subject.target.key()).await?;
    let status = access.as_ref().and_then(|access| access.status());
    let observed = status.and_then(|status| status.observed_revoke.as_deref());
    let revoked = status.and_then(|status| status.condition(ConditionType::Revoked));
    let mut answer = verdict::of_status(observed, revoked, request);
    if subject.ledger.is_some() {
        answer = verdict::of_ledger(ledger.as_deref(), request, answer);
    }
    if !matches!(answer, Answer::Pending(_)) || !is_cluster_deleted(client, subject).await? {
        return Ok(answer);
    }

    // The request may have gone with the Cluster, but a deletion locks the same certificates.
    if subject.ledger.is_none() {
        let can_still_answer = access.is_some();
        return Ok(if can_still_answer {
            answer
        } else {
            Answer::Failed(DELETED.into())
        });
    }
    match verdict::of_left_ledger(ledger.as_deref(), Utc::now()) {
        Answer::Revoked if subject.has_unlockable() => Ok(Answer::from_tbot()),
        answer => Ok(answer),
    }
}

async fn read_ledger(client: &Client, subject: &Subject) -> Result<Option<Listed>, Error> {
    match &subject.ledger {
        Some(at) => objects::one(client, Kind::Secret, at).await,
        None => Ok(None),
    }
}

/// Whether the subject is a Cluster that is being deleted, has gone, or has been replaced.
async fn is_cluster_deleted(client: &Client, subject: &Subject) -> Result<bool, Error> {
    let (Asked::Target(resource, uid), Target::Cluster(key)) = (&subject.asked, &subject.target)
    else {
        return Ok(false);
    };
    let cluster = objects::clusters(client, resource, Query::only(key))
        .await?
        .pop();
    Ok(cluster.is_none_or(|cluster| cluster.revision.uid != *uid || cluster.deleted_at.is_some()))
}

async fn is_refused(holder: &Target, old: &Kubeconfig) -> Look {
    match probe(old).await {
        Err(error) if error.is_forbidden() || old.not_after() <= Utc::now() => {
            Look::Done(format!("{holder}: the old kubeconfig is refused"))
        }
        Err(error) => Look::Pending(error.to_string()),
        Ok(()) => Look::Pending(
            "it still works; is every Teleport proxy at 17.7.5, 18.1.0 or later?".into(),
        ),
    }
}

async fn new_one_works(
    client: &Client,
    subject: &Subject,
    published: &Published,
) -> Result<Look, Error> {
    let holder = &published.holder;
    let deleted = || Look::Done(format!("{holder} gets no new kubeconfig, after a deletion"));
    let secret = objects::one(client, Kind::Secret, &published.secret).await?;
    let new = secret
        .as_ref()
        .filter(|secret| secret.is_in_state(State::Ready))
        .and_then(|secret| secret.kubeconfig())
        .filter(|kubeconfig| Some(*kubeconfig) != published.old.as_ref());
    let mut why = "it waits for its turn".to_owned();
    if let Some(new) = new {
        match probe(new).await {
            Ok(()) => return Ok(Look::Done(format!("{holder}: the new kubeconfig works"))),
            Err(error) => why = error.to_string(),
        }
    }
    if is_cluster_deleted(client, subject).await? {
        return Ok(deleted());
    }
    let ready: Option<Condition> = match holder {
        Target::Grant(key) => match objects::grants(client, Query::only(key)).await?.pop() {
            Some(grant) => grant.status.condition(ConditionType::Ready).cloned(),
            None => return Ok(deleted()),
        },
        Target::Cluster(key) => objects::one(client, Kind::ClusterAccess, key)
            .await?
            .and_then(|access| access.status()?.condition(ConditionType::Ready).cloned()),
    };
    let Some(ready) = ready else {
        return Ok(Look::Pending(why));
    };
    Ok(match ready.problem() {
        Some(Reason::ClusterMissing | Reason::Deleting) => deleted(),
        Some(reason) if reason.is_fatal() => Look::Impossible(explain(&ready)),
        Some(_) => Look::Pending(explain(&ready)),
        None => Look::Pending(why),
    })
}

async fn probe(kubeconfig: &Kubeconfig) -> Result<(), ProbeError> {
    teleport::probe(kubeconfig, &Environment::from_process(), PROBE_TIMEOUT).await
}
