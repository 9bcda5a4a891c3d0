//! Waits for the locks and the new kubeconfigs, and tests each through Teleport.

use std::time::Duration;

use chrono::Utc;
use tokio::time::{Instant, sleep};

use super::{
    subjects::{Asked, Published, Subject},
    verdict::{self, Verdict},
};
use crate::{
    api::{ConditionType, Kind, State, retry},
    cli::{error::Error, fleet::explain, objects, output::note, target::Target},
    credential::Kubeconfig,
    kubernetes::{Client, Query},
    random,
    teleport::{self, Environment, ProbeError},
};

const MAX_PAUSE: Duration = Duration::from_secs(2);
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

/// Returns the lines to print.
pub async fn locked(
    client: &Client,
    subject: &Subject,
    request: &str,
    deadline: Instant,
) -> Result<Vec<String>, Error> {
    let answer = async || answer(client, subject, request).await;
    until(&format!("{subject} is not revoked"), deadline, answer).await?;
    let mut lines = vec![format!("{subject} is revoked")];
    for Published {
        holder,
        secret,
        old,
    } in &subject.kubeconfigs
    {
        let Some(old) = old else {
            note(format_args!(
                "the old kubeconfig of {holder} is not tested: Secret {secret} could not be read"
            ));
            continue;
        };
        // A lock takes a moment to reach the proxies.
        let is_refused = async || {
            Ok(match probe(old).await {
                Err(error) if error.is_forbidden() => Verdict::Done,
                Err(_) if old.not_after() <= Utc::now() => Verdict::Done,
                Err(error) => Verdict::Pending(error.to_string()),
                Ok(()) => Verdict::Pending(
                    "it still works; is every Teleport proxy at 17.7.5, 18.1.0 or later?".into(),
                ),
            })
        };
        until(
            &format!("the old kubeconfig of {holder} is not seen to be refused"),
            deadline,
            is_refused,
        )
        .await?;
        lines.push(format!("{holder}: the old kubeconfig is refused"));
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
    for published in subject.kubeconfigs.iter().filter(|it| it.old.is_some()) {
        let holder = &published.holder;
        if !subject.is_served {
            lines.push(format!(
                "{holder} gets no new kubeconfig while berth does not serve it"
            ));
            continue;
        }
        let works = async || new_one_works(client, published).await;
        until(
            &format!("{holder} is revoked, and has no new kubeconfig that works"),
            deadline,
            works,
        )
        .await?;
        lines.push(format!("{holder}: the new kubeconfig works"));
    }
    Ok(lines)
}

/// Looks at least once. `unmet` begins the error, and each new cause is shown as progress.
async fn until(
    unmet: &str,
    deadline: Instant,
    look: impl AsyncFn() -> Result<Verdict, Error>,
) -> Result<(), Error> {
    /// A revocation that goes well needs fewer looks than this.
    const QUIET_LOOKS: u32 = 5;
    let (mut looks, mut shown) = (0u32, String::new());
    loop {
        let why = match look().await {
            Ok(Verdict::Done) => return Ok(()),
            Ok(Verdict::Impossible(why)) => {
                return Err(Error::Permanent(format!("{unmet}: {why}")));
            }
            Ok(Verdict::Pending(why)) => why,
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
        sleep(retry::backoff(looks, MAX_PAUSE, random::fraction())).await;
    }
}

async fn answer(client: &Client, subject: &Subject, request: &str) -> Result<Verdict, Error> {
    let ledger = match &subject.ledger {
        Some(at) => objects::one(client, Kind::Secret, at).await?,
        None => None,
    };
    Ok(match (&subject.asked, &subject.target) {
        (Asked::Ledger(_), _) => verdict::of_left_ledger(ledger.as_deref(), Utc::now()),
        (Asked::Target(..), Target::Grant(key)) => {
            let Some(grant) = objects::grants(client, Query::only(key)).await?.pop() else {
                return Ok(Verdict::Impossible(
                    "it was deleted meanwhile, which revokes it too, but leaves no answer".into(),
                ));
            };
            let revoked = grant.status.condition(ConditionType::Revoked);
            verdict::of_status(grant.status.observed_revoke.as_deref(), revoked, request)
        }
        (Asked::Target(..), Target::Cluster(key)) => {
            let access = objects::one(client, Kind::ClusterAccess, key).await?;
            let status = access.as_ref().and_then(|it| it.status());
            let observed = status.and_then(|it| it.observed_revoke.as_deref());
            let said = verdict::of_status(
                observed,
                status.and_then(|it| it.condition(ConditionType::Revoked)),
                request,
            );
            match subject.ledger {
                Some(_) => verdict::of_ledger(ledger.as_deref(), request, said),
                None => said,
            }
        }
    })
}

async fn new_one_works(client: &Client, published: &Published) -> Result<Verdict, Error> {
    let secret = objects::one(client, Kind::Secret, &published.secret).await?;
    let held =
        (secret.as_ref().filter(|it| it.is_in_state(State::Ready))).and_then(|it| it.kubeconfig());
    if let Some(new) = held.filter(|it| Some(*it) != published.old.as_ref()) {
        let probed = probe(new).await;
        return Ok(probed.map_or_else(
            |error| Verdict::Pending(error.to_string()),
            |()| Verdict::Done,
        ));
    }
    let ready = match &published.holder {
        Target::Grant(key) => (objects::grants(client, Query::only(key)).await?.pop())
            .and_then(|it| it.status.condition(ConditionType::Ready).cloned()),
        Target::Cluster(key) => (objects::one(client, Kind::ClusterAccess, key).await?)
            .and_then(|it| it.status()?.condition(ConditionType::Ready).cloned()),
    };
    Ok(
        match ready.and_then(|it| Some((it.problem()?, explain(&it)))) {
            Some((reason, why)) if reason.is_fatal() => Verdict::Impossible(why),
            Some((_, why)) => Verdict::Pending(why),
            None => Verdict::Pending("it waits for its turn".into()),
        },
    )
}

async fn probe(kubeconfig: &Kubeconfig) -> Result<(), ProbeError> {
    teleport::probe(kubeconfig, &Environment::from_process(), PROBE_TIMEOUT).await
}
