//! The source `direct`: Teleport issues a certificate that is pinned to the cluster. It comes from a
//! join of the level's bot, or else is reissued from the operator's identity.

use std::{slice, sync::Arc};

use super::{Offer, Request, secret};
use crate::{
    api::{Problem, Reason},
    credential::{Identity, KubeEndpoint, digest},
    model::Time,
    plan::{
        Call, CertificateRequest, Credential, Input, Link, Origin, Part, Progress, Urgency,
        agent::presence,
        half_life,
        ledger::{self, Standing},
        schedule, want,
    },
};

pub(super) fn offer(input: &Input, request: &Request, current: Option<&Credential>) -> Offer {
    let newer = input.results.issued.get(&request.role).filter(|issued| {
        issued.level == request.level
            && secret::is_sound(input, request.role, &issued.credential.kubeconfig)
    });
    let held = newer.map(|issued| &issued.credential).or(current);
    // After the loss of a ledger, a kubeconfig is replaced by one that can be locked again.
    let is_out_of_reach = newer.is_none()
        && input.settings.can_lock(&request.level)
        && current.is_some_and(|held| {
            ledger::standing(input, request.role, &held.kubeconfig) == Standing::Unrecorded
        });
    let situation = Situation {
        current,
        held,
        is_out_of_reach,
    };
    let (bot, delivery) =
        issue(input, request, situation).unwrap_or_else(|problem| (problem.into(), Part::done()));
    Offer {
        bot,
        newer: newer.cloned(),
        delivery,
    }
}

struct Situation<'a> {
    /// The kubeconfig in the Secret.
    current: Option<&'a Credential>,
    /// The same, or a newer one that is on its way there.
    held: Option<&'a Credential>,
    is_out_of_reach: bool,
}

/// Asks for a certificate unless the held one will do. Returns how the bot and the delivery stand,
/// and fails if the identity is of no use.
fn issue(
    input: &Input,
    request: &Request,
    situation: Situation,
) -> Result<(Progress, Part), Problem> {
    let Situation {
        current,
        held,
        is_out_of_reach,
    } = situation;
    let teleport = &input.seen.teleport;
    let identity = teleport.identity.as_ref().map_err(Problem::clone)?;
    let issuer = issuer(input, request, identity)?;

    let due = match held {
        Some(held) if !is_out_of_reach => renewal_due(input, request, identity, held),
        _ => Some(input.now),
    };
    let is_due = due.is_some_and(|due| due <= input.now);
    let waiting = Part::done().with_deadlines(due);
    let endpoint = match &teleport.link {
        Link::Up(endpoint) => endpoint,
        Link::Connecting => return Ok((Progress::Done, waiting.and(Progress::Pending))),
        Link::Down(problem) => {
            let of_bot = (problem.reason != Reason::TeleportUnreachable).then(|| problem.clone());
            let stale = is_due.then(|| problem.clone());
            return Ok((
                of_bot.into(),
                waiting.and(problem.clone()).with_unhealthy(stale),
            ));
        }
    };

    let terms = Terms {
        input,
        request,
        identity,
        endpoint,
    };
    let is_wanted = is_due || held.is_some_and(|held| !terms.are_met_by(held, issuer));
    if !is_wanted || !presence::has_agent(input) || request.must_wait_for_own_agent(input, current)
    {
        return Ok((Progress::Done, waiting));
    }
    if !request.permission.is_done() {
        return Ok((Progress::Done, waiting.and(request.permission.clone())));
    }

    let certificate = CertificateRequest {
        role: request.role,
        cluster: input.teleport_name.clone(),
        endpoint: endpoint.clone(),
        issued_for: terms.digest(issuer).into(),
        renewal: request.renewal.clone(),
        level: request.level.clone(),
        ttl: request.ttl.unwrap_or(input.settings.kubeconfig_ttl),
        urgency: if held.is_some() {
            Urgency::Renewal
        } else {
            Urgency::Awaited
        },
    };
    let call = want::call_teleport(input, Call::Issue(certificate));
    Ok(match call.progress.problem() {
        Some(problem) if problem.reason == Reason::ReissueNotAllowed => {
            (problem.clone().into(), call.with_progress(Progress::Done))
        }
        _ => (Progress::Done, call),
    })
}

/// What decides a certificate's roles. A level's roles are known only after a join, so its join
/// token stands for them.
fn issuer<'a>(
    input: &Input<'a>,
    request: &Request,
    identity: &'a Identity,
) -> Result<&'a [String], Problem> {
    match input.settings.levels.get(&request.level) {
        Some(join_token) => Ok(slice::from_ref(join_token)),
        None if request.level.is_default() && identity.may_reissue() => Ok(identity.roles()),
        None => Err(Reason::ReissueNotAllowed.because(
            "The operator's identity may not reissue certificates. Set allow_reissue: true on \
             tbot's identity output.",
        )),
    }
}

/// `None` while a renewal would gain nothing, because the identity ends no later than `held`.
fn renewal_due(
    input: &Input,
    request: &Request,
    identity: &Identity,
    held: &Credential,
) -> Option<Time> {
    let identities = &input.seen.teleport.identities;
    let Origin::Issued { at, .. } = held.origin else {
        return Some(input.now);
    };
    if request.asks_to_renew(held) || identities.has_moved_on(held.kubeconfig.issuer(), at) {
        return Some(input.now);
    }
    let not_after = held.kubeconfig.not_after();
    let spread = schedule::spread(&request.cluster.revision.uid);
    if input.settings.can_lock(&request.level) {
        return Some(half_life(at, not_after, spread));
    }
    (identity.not_after() > not_after).then(|| identities.renewal(at, not_after, spread))
}

/// The inputs whose change calls for a new kubeconfig at once.
struct Terms<'a> {
    input: &'a Input<'a>,
    request: &'a Request<'a>,
    identity: &'a Identity,
    endpoint: &'a Arc<KubeEndpoint>,
}

impl Terms<'_> {
    fn are_met_by(&self, held: &Credential, issuer: &[String]) -> bool {
        let Origin::Issued { issued_for, .. } = &held.origin else {
            return true;
        };
        let held_roles = held.kubeconfig.roles();
        // Secrets that release 0.2.0 stored have a digest of the roles where the join token stands.
        let is_same = **issued_for == self.digest(issuer)
            || (self.is_lockable() && **issued_for == self.digest(held_roles));
        let level_roles = self.input.seen.teleport.levels.get(&self.request.level);
        is_same && level_roles.is_none_or(|roles| **roles == *held_roles)
    }

    fn digest(&self, issuer: &[String]) -> String {
        let mut parts = vec![
            self.identity.host_cas_pem(),
            &self.endpoint.server,
            self.endpoint.tls_server_name.as_deref().unwrap_or_default(),
        ];
        parts.extend(issuer.iter().map(String::as_str));
        // These two add nothing when they are unset, so that the digests in stored Secrets match.
        if self.is_lockable() {
            parts.push("lockable");
        }
        let ttl = self.request.ttl.map(|ttl| ttl.as_secs().to_string());
        parts.extend(ttl.as_deref());
        digest(parts)
    }

    fn is_lockable(&self) -> bool {
        self.input.settings.can_lock(&self.request.level)
    }
}
