//! The source `direct`: Teleport issues a certificate that is pinned to the cluster. It comes from a
//! join of the level's bot, or else is reissued from the operator's identity.

use std::{sync::Arc, time::Duration};

use super::interface::{SourceInput, SourceOutput};
use crate::{
    api::{Level, Reason},
    credential::{Identity, KubeEndpoint},
    model::{Time, digest},
    plan::{
        agent::presence,
        core::{
            Address, Call, CertificateRequest, Credential, Link, Origin, Planner, Progress,
            Urgency, half_life, schedule,
        },
        kubeconfig::secret,
    },
};

pub fn plan(planner: &mut Planner, input: SourceInput) -> SourceOutput {
    let newer = (planner.memory.issued(input.role).cloned()).filter(|it| {
        it.level == *input.level && secret::is_sound(planner, input.role, &it.credential.kubeconfig)
    });
    let held = newer.as_ref().map(|it| &it.credential).or(input.current);
    let (bot, delivery) = issue(planner, input, held);
    SourceOutput {
        bot,
        newer,
        delivery,
    }
}

/// The roles that a certificate of this level would have.
fn roles<'a>(
    planner: &Planner<'a>,
    identity: &'a Identity,
    level: &Level,
) -> Result<&'a [String], Progress> {
    match planner.seen.teleport.levels.get(level) {
        Some(Ok(roles)) => Ok(roles),
        Some(Err(problem)) => Err(problem.clone().into()),
        None if planner.settings.can_lock(level) => Err(Progress::Pending),
        None if level.is_default() && identity.may_reissue() => Ok(identity.roles()),
        None => Err(Reason::ReissueNotAllowed.because("The operator's identity may not reissue certificates. Set allow_reissue: true on tbot's identity output.").into()),
    }
}

/// Asks for a certificate unless `held` will do. Returns how the bot and the delivery stand.
fn issue(
    planner: &mut Planner,
    input: SourceInput,
    held: Option<&Credential>,
) -> (Progress, Progress) {
    let teleport = &planner.seen.teleport;
    let identity = match &teleport.identity {
        Ok(identity) => identity,
        Err(problem) => return (problem.clone().into(), Progress::Done),
    };
    let roles = match roles(planner, identity, input.level) {
        Ok(roles) => roles,
        Err(bot) => return (bot, Progress::Done),
    };
    let due = held.map_or(Some(planner.now), |it| {
        renewal_due(planner, input, identity, it)
    });
    let is_due = due.is_some_and(|due| planner.wait_until(due).is_done());
    let endpoint = match &teleport.link {
        Link::Up(endpoint) => stored_endpoint(planner, input.current).unwrap_or(endpoint.clone()),
        Link::Connecting => return (Progress::Done, Progress::Pending),
        Link::Down(problem) => {
            if is_due {
                planner.health_problem.get_or_insert(problem.clone());
            }
            let of_bot = Some(problem).filter(|it| it.reason != Reason::TeleportUnreachable);
            return (of_bot.cloned().into(), problem.clone().into());
        }
    };
    let issued_for: Arc<str> = terms(
        identity,
        &endpoint,
        roles,
        planner.settings.can_lock(input.level),
        input.ttl,
    )
    .into();
    let has_other_terms = |held: &Credential| matches!(&held.origin, Origin::Issued { issued_for: terms, .. } if *terms != issued_for);
    let wanted = is_due || held.is_some_and(has_other_terms);
    if !wanted || !presence::has_agent(planner) || input.must_wait_for_own_agent(planner) {
        return (Progress::Done, Progress::Done);
    }
    if !input.permission.is_done() {
        return (Progress::Done, input.permission.clone());
    }
    match planner.call_teleport(Call::Issue(CertificateRequest {
        role: input.role,
        cluster: planner.teleport_name.clone(),
        endpoint,
        issued_for,
        renewal: input.renewal.map(str::to_owned),
        level: input.level.clone(),
        ttl: input.ttl.unwrap_or(planner.settings.kubeconfig_ttl),
        urgency: held.map_or(Urgency::Awaited, |_| Urgency::Renewal),
    })) {
        Progress::Blocked(problem) if problem.reason == Reason::ReissueNotAllowed => {
            (problem.into(), Progress::Done)
        }
        delivery => (Progress::Done, delivery),
    }
}

/// `None` while a renewal would gain nothing, because the identity ends no later than `held`.
fn renewal_due(
    planner: &Planner,
    input: SourceInput,
    identity: &Identity,
    held: &Credential,
) -> Option<Time> {
    let identities = &planner.seen.teleport.identities;
    let not_after = held.kubeconfig.not_after();
    match held.origin {
        Origin::Issued { at, .. }
            if !input.asks_to_renew(held)
                && !identities.has_moved_on(held.kubeconfig.issuer(), at) =>
        {
            let spread = schedule::spread(&input.cluster.revision.uid);
            match planner.settings.can_lock(input.level) {
                true => Some(half_life(at, not_after, spread)),
                false => (identity.not_after() > not_after)
                    .then(|| identities.renewal(at, not_after, spread)),
            }
        }
        _ => Some(planner.now),
    }
}

/// While the endpoint is only a guess, keep the address of the current kubeconfig.
fn stored_endpoint(planner: &Planner, current: Option<&Credential>) -> Option<Arc<KubeEndpoint>> {
    let server = planner.seen.teleport.server.as_ref()?;
    let held = current.filter(|_| server.address == Address::Guessed)?;
    let connection = held.kubeconfig.connection().ok()?;
    Some(Arc::new(KubeEndpoint {
        server: connection.server,
        tls_server_name: connection.tls_server_name,
    }))
}

/// A digest of the inputs whose change calls for a new kubeconfig at once.
fn terms(
    identity: &Identity,
    endpoint: &KubeEndpoint,
    roles: &[String],
    is_lockable: bool,
    ttl: Option<Duration>,
) -> String {
    let fixed = [
        identity.host_cas_pem(),
        &endpoint.server,
        endpoint.tls_server_name.as_deref().unwrap_or_default(),
    ];
    let ttl = ttl.map(|it| it.as_secs().to_string());
    // These add nothing when unset, so that the digests which berth 0.1 stored still match.
    let optional = [is_lockable.then_some("lockable"), ttl.as_deref()];
    digest(
        (fixed.into_iter().chain(roles.iter().map(String::as_str)))
            .chain(optional.into_iter().flatten()),
    )
}
