//! The source `direct`: Teleport issues a certificate that is pinned to the cluster. It comes from a
//! join of the level's bot, or else is reissued from the operator's identity.

use std::{sync::Arc, time::Duration};

use super::interface::{SourceInput, SourceOutput};
use crate::{
    api::Reason,
    credential::{Identity, KubeEndpoint},
    model::{Time, digest},
    plan::{
        agent::presence,
        core::{
            Call, CertificateRequest, Credential, Link, Origin, Planner, Progress, Urgency,
            half_life, schedule,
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
    let join_token = planner.settings.levels.get(input.level);
    // A level's roles are known only after a join, so its join token stands for them in the terms.
    let issuer = match join_token {
        Some(token) => std::slice::from_ref(token),
        None if input.level.is_default() && identity.may_reissue() => identity.roles(),
        None => {
            let problem = Reason::ReissueNotAllowed.because(
                "The operator's identity may not reissue certificates. Set allow_reissue: true on \
                 tbot's identity output.",
            );
            return (problem.into(), Progress::Done);
        }
    };
    let due = held.map_or(Some(planner.now), |it| {
        renewal_due(planner, input, identity, it)
    });
    let is_due = due.is_some_and(|due| planner.wait_until(due).is_done());
    let endpoint = match &teleport.link {
        Link::Up(endpoint) => endpoint.clone(),
        Link::Connecting => return (Progress::Done, Progress::Pending),
        Link::Down(problem) => {
            if is_due {
                planner.health_problem.get_or_insert(problem.clone());
            }
            let of_bot = Some(problem).filter(|it| it.reason != Reason::TeleportUnreachable);
            return (of_bot.cloned().into(), problem.clone().into());
        }
    };
    let terms_with = |issuer| terms(identity, &endpoint, issuer, join_token.is_some(), input.ttl);
    let issued_for: Arc<str> = terms_with(issuer).into();
    let is_outdated = held.is_some_and(|held| {
        let Origin::Issued {
            issued_for: held_terms,
            ..
        } = &held.origin
        else {
            return false;
        };
        let held_roles = held.kubeconfig.roles();
        // Release 0.2.0 stored a digest of the roles where the join token now stands.
        let has_same_terms = *held_terms == issued_for
            || (join_token.is_some() && **held_terms == terms_with(held_roles));
        let level_roles = teleport.levels.get(input.level);
        !has_same_terms || level_roles.is_some_and(|roles| **roles != *held_roles)
    });
    let wanted = is_due || is_outdated;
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

/// A digest of the inputs whose change calls for a new kubeconfig at once.
fn terms(
    identity: &Identity,
    endpoint: &KubeEndpoint,
    issuer: &[String],
    is_lockable: bool,
    ttl: Option<Duration>,
) -> String {
    let fixed = [
        identity.host_cas_pem(),
        &endpoint.server,
        endpoint.tls_server_name.as_deref().unwrap_or_default(),
    ];
    let ttl = ttl.map(|it| it.as_secs().to_string());
    // These add nothing when unset, so that the digests in stored Secrets still match.
    let optional = [is_lockable.then_some("lockable"), ttl.as_deref()];
    digest(
        (fixed.into_iter().chain(issuer.iter().map(String::as_str)))
            .chain(optional.into_iter().flatten()),
    )
}
