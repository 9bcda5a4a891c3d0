//! KubeconfigGrants: a kubeconfig of one level for a team, in a Secret beside its Cluster.
//!
//! A grant is planned in the pass of the Cluster that it names, whether or not that exists, since
//! its certificates are in that Cluster's ledger.

mod admission;
mod status;

use std::sync::Arc;

use self::status::Outcome;
use super::{
    Credential, Input, ObservedGrant, Part, Phase, Policy, Progress,
    agent::presence,
    kubeconfig::{self, Obtained},
    ledger::Ledgers,
    scope, want,
};
use crate::{
    api::{Certificate, Field, Problem, Reason, Role},
    model::{Cluster, Grant},
};

#[derive(Default)]
pub struct GrantsPlan {
    pub(super) part: Part,
    outcomes: Vec<(Arc<Grant>, Outcome)>,
    /// The certificates that wait for the ledger.
    pub new_certificates: Vec<Certificate>,
    pub published: Vec<(Role, Credential)>,
}

/// What the Cluster can do for its grants.
enum Service<'a> {
    Issuing(&'a Cluster),
    /// What a grant has stays until it expires.
    Stopped(Problem),
    Withdrawn(Problem),
}

pub fn plan(input: &Input) -> GrantsPlan {
    let mut plan = GrantsPlan::default();
    for observed in &input.seen.grants.all {
        let grant = &observed.grant;
        let role = grant.role();
        let part = match service(input, grant) {
            None if input.phase == Phase::Unknown => kubeconfig::expire(input, role),
            None => continue,
            Some(_) if grant.terminating => kubeconfig::withdraw(input, role),
            Some(service) => {
                let served = serve(input, observed, service, &plan.new_certificates);
                plan.new_certificates.extend(served.to_record);
                plan.published
                    .extend(served.published.map(|credential| (role, credential)));
                plan.outcomes.push((grant.clone(), served.outcome));
                served.part
            }
        };
        // A grant's trouble is not its Cluster's.
        plan.part = plan.part.and(Part {
            unhealthy: None,
            ..part
        });
    }
    plan
}

impl GrantsPlan {
    /// The statuses come last, since `Revoked` is answered from the next ledgers.
    pub(super) fn with_statuses(self, input: &Input, ledgers: &Ledgers) -> Part {
        let statuses = self
            .outcomes
            .into_iter()
            .map(|(grant, outcome)| status::plan(input, &grant, outcome, ledgers));
        self.part.and(Part::all(statuses))
    }
}

/// `None` if the grant is another instance's or outside our scope, or if berth cannot tell.
fn service<'a>(input: &Input<'a>, grant: &Grant) -> Option<Service<'a>> {
    let stopped = |problem| Some(Service::Stopped(problem));
    match (
        input.policy(grant.role()),
        &input.phase,
        input.seen.subject.served(),
    ) {
        (Policy::Withdraw, phase, _) => {
            is_ours(input, grant).then(|| Service::Withdrawn(ending(input, phase)))
        }
        (_, Phase::Unknown, _) => None,
        (_, Phase::Refused(problem), _) => stopped(problem.clone()),
        (Policy::Maintain | Policy::Renew, _, Some(cluster)) if input.known_ledger().is_some() => {
            Some(Service::Issuing(cluster))
        }
        (_, Phase::Paused, _) => stopped(Reason::Paused.because("The Cluster is paused.")),
        (_, Phase::Deleting { .. }, Some(_)) => stopped(ending(input, &input.phase)),
        (_, _, Some(_)) => stopped(Reason::InProgress.because("The Cluster is being enrolled.")),
        (_, _, None) if scope::is_held(input) => stopped(scope::problem()),
        (_, _, None) => None,
    }
}

fn is_ours(input: &Input, grant: &Grant) -> bool {
    let is_in_scope = input.seen.grants.is_in_scope;
    let cluster = if is_in_scope { input.cluster() } else { None };
    match input.owned(grant.role()) {
        Some(secret) => input.settings.may_withdraw(secret, cluster),
        None => is_in_scope,
    }
}

fn ending(input: &Input, phase: &Phase) -> Problem {
    match phase {
        Phase::Ignored => Reason::OutOfScope.because("The Cluster has the label berth.dev/ignore."),
        Phase::Deleting { .. } => Reason::Deleting.because("The Cluster is being deleted."),
        _ => {
            Reason::ClusterMissing.because(format_args!("There is no Cluster {}.", input.seen.key))
        }
    }
}

struct Served {
    part: Part,
    outcome: Outcome,
    to_record: Vec<Certificate>,
    published: Option<Credential>,
}

fn serve(
    input: &Input,
    observed: &ObservedGrant,
    service: Service,
    also_new: &[Certificate],
) -> Served {
    let role = observed.grant.role();
    let claimed = claim(input, observed);
    if !claimed.is_done() {
        let outcome = Outcome::without_kubeconfig(claimed.progress.clone());
        return Served {
            part: claimed,
            outcome,
            to_record: Vec::new(),
            published: None,
        };
    }

    let obtained = match (admission::closed_level(input, &observed.grant), service) {
        (Some(problem), _) | (None, Service::Withdrawn(problem)) => {
            Obtained::nothing_new(None, problem)
        }
        (None, Service::Stopped(problem)) => {
            Obtained::nothing_new(kubeconfig::current(input, role), problem)
        }
        (None, Service::Issuing(cluster)) => obtain(input, observed, cluster, also_new),
    };
    let renewal = obtained.delivery.clone().and(obtained.bot.clone());
    let published = kubeconfig::publish(input, role, &obtained, renewal.problem());
    let outcome = match &published.credential {
        Some(held) => Outcome {
            ready: Progress::Done,
            renewal,
            expires_at: Some(held.kubeconfig.not_after()),
        },
        None => Outcome::without_kubeconfig(renewal.and(published.part.progress.clone())),
    };
    Served {
        part: obtained.part.and(published.part),
        outcome,
        to_record: obtained.to_record,
        published: published.credential,
    }
}

/// Done once the Secret exists, and is for this grant and this Cluster and no earlier ones.
fn claim(input: &Input, observed: &ObservedGrant) -> Part {
    let grant = &observed.grant;
    if let Some(problem) = admission::reserved_name(input, observed) {
        // The Cluster that needs the name may have come after the grant.
        return Part::from(problem).and(want::absent(input, grant.role()));
    }
    let uid = input.cluster().map(|cluster| &*cluster.revision.uid);
    match input.owned(grant.role()) {
        Some(secret) if grant.owns(secret) && secret.fields.text(Field::ClusterUid) == uid => {
            Part::done()
        }
        _ => kubeconfig::reserve(input, grant.role()).and(Progress::Pending),
    }
}

fn obtain(
    input: &Input,
    observed: &ObservedGrant,
    cluster: &Cluster,
    also_new: &[Certificate],
) -> Obtained {
    let request = match admission::request(input, observed, cluster) {
        Ok(request) => kubeconfig::Request {
            also_new,
            ..request
        },
        Err(refused) => {
            return Obtained::nothing_new(
                kubeconfig::current(input, observed.grant.role()),
                refused,
            );
        }
    };
    let mut obtained = kubeconfig::obtain(input, request);
    // The source waits for an agent without saying so, since a Cluster has a condition for that.
    if obtained.delivery.is_done()
        && input.seen.teleport.agents.is_some()
        && !presence::has_agent(input)
    {
        obtained.delivery = presence::lost(input).into();
    }
    obtained
}
