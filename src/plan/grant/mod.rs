//! KubeconfigGrants: a kubeconfig of one level for a team, in a Secret beside its Cluster.
//!
//! A grant is planned in the pass of the Cluster that it names, whether or not that exists, since
//! its certificates are in that Cluster's ledger.

mod admission;
mod status;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use self::status::Outcome;
use super::{
    agent::presence,
    core::{Planner, Progress, Ranked, Subject},
    kubeconfig::{self, KubeconfigSecret, Obtained},
    scope, shard,
};
use crate::{
    api::{Field, Problem, Reason, Role},
    model::{Cluster, Grant},
};

#[derive(Default)]
pub struct Outcomes<'a>(Vec<(&'a Arc<Grant>, Outcome)>);

/// What the Cluster can do for its grants.
enum Supply<'a> {
    Issuing(&'a Cluster),
    /// What a grant has stays until it expires.
    Stopped(Problem),
    Withdrawn(Problem),
}

/// `blocker` is what keeps the Cluster from being enrolled, or served any further.
pub fn plan<'a>(planner: &mut Planner<'a>, blocker: Option<&Problem>) -> Outcomes<'a> {
    // A grant's trouble is not its Cluster's.
    let health_problem = planner.health_problem.take();
    let mut outcomes = Vec::new();
    for ranked in &planner.seen.grants.all {
        let (grant, secret) = (&ranked.grant, KubeconfigSecret(ranked.grant.role()));
        match supply(planner, grant, blocker) {
            None => {}
            Some(_) if grant.terminating => drop(secret.withdraw(planner)),
            Some(supply) => outcomes.push((grant, serve(planner, ranked, supply))),
        }
    }
    planner.health_problem = health_problem;
    Outcomes(outcomes)
}

pub fn write_statuses(planner: &mut Planner, outcomes: Outcomes) {
    for (grant, outcome) in outcomes.0 {
        status::plan(planner, grant, outcome);
    }
}

/// Only the first step of [`plan`].
pub fn placeholders(planner: &mut Planner) {
    for grant in planner.seen.grants.iter().filter(|it| !it.terminating) {
        if planner.found(grant.role()).is_none() && supply(planner, grant, None).is_some() {
            claim(planner, grant);
        }
    }
}

/// `None` if the grant is another shard's, or outside our scope.
fn supply<'a>(
    planner: &Planner<'a>,
    grant: &Grant,
    blocker: Option<&Problem>,
) -> Option<Supply<'a>> {
    let (seen, settings) = (planner.seen, planner.settings);
    // A grant with no Cluster belongs to no shard, so it stays with the one that made its Secret.
    let is_ours = || match planner.owned(grant.role()) {
        Some(secret) => !settings.is_anothers(secret),
        None => seen.grants.is_in_scope,
    };
    let missing = || {
        let problem =
            Reason::ClusterMissing.because(format_args!("There is no Cluster {}.", seen.key));
        is_ours().then_some(Supply::Withdrawn(problem))
    };
    match &seen.subject {
        Subject::Gone | Subject::Unknown => missing(),
        Subject::InScope(cluster) if cluster.moving && cluster.deleted_at.is_some() => missing(),
        Subject::InScope(cluster) => {
            let holds = |role| planner.owned(role).is_some_and(|it| it.belongs_to(cluster));
            let unenrolled = || Reason::InProgress.because("The Cluster is being enrolled.");
            Some(match holds(Role::Kubeconfig) && holds(Role::Ledger) {
                true => Supply::Issuing(cluster),
                false => Supply::Stopped(blocker.cloned().unwrap_or_else(unenrolled)),
            })
        }
        Subject::OutOfScope(_) if shard::is_peers(planner) => None,
        Subject::OutOfScope(cluster) if cluster.is_ignored => {
            let problem = Reason::OutOfScope.because("The Cluster has the label berth.dev/ignore.");
            let is_assigned = settings.is_shard_of(cluster) && seen.grants.is_in_scope;
            (is_assigned || is_ours()).then_some(Supply::Withdrawn(problem))
        }
        Subject::OutOfScope(_) => {
            scope::is_held(planner).then(|| Supply::Stopped(scope::problem()))
        }
    }
}

/// Done once the Secret exists, and is for this grant and this Cluster and no earlier ones.
fn claim(planner: &mut Planner, grant: &Grant) -> Progress {
    if let Some(problem) = admission::reserved_name(planner, grant) {
        return problem.into();
    }
    let uid = planner.cluster().map(|it| &*it.revision.uid);
    match planner.owned(grant.role()) {
        Some(secret) if grant.owns(secret) && secret.fields.text(Field::ClusterUid) == uid => {
            Progress::Done
        }
        _ => KubeconfigSecret(grant.role())
            .reserve(planner)
            .and(Progress::Pending),
    }
}

fn serve(planner: &mut Planner, ranked: &Ranked, supply: Supply) -> Outcome {
    let (grant, secret) = (&ranked.grant, KubeconfigSecret(ranked.grant.role()));
    let claimed = claim(planner, grant);
    if !claimed.is_done() {
        return Outcome::without_kubeconfig(claimed);
    }
    let idle = |credential, problem: Problem| Obtained {
        credential,
        bot: Progress::Done,
        delivery: problem.into(),
    };
    let obtained = match (admission::closed_level(planner, grant), supply) {
        (Some(problem), _) | (None, Supply::Withdrawn(problem)) => idle(None, problem),
        (None, Supply::Stopped(problem)) => idle(secret.current(planner), problem),
        (None, Supply::Issuing(cluster)) => obtain(planner, ranked, cluster),
    };
    let renewal = obtained.delivery.clone().and(obtained.bot.clone());
    let published = kubeconfig::publish(planner, secret, &obtained, renewal.problem());
    let Some(credential) = published.credential else {
        return Outcome::without_kubeconfig(renewal.and(published.progress));
    };
    let expires_at = Some(credential.kubeconfig.not_after());
    (planner.retained.published).push((secret.0, credential, Progress::Pending));
    Outcome {
        ready: Progress::Done,
        renewal,
        expires_at,
    }
}

fn obtain(planner: &mut Planner, ranked: &Ranked, cluster: &Cluster) -> Obtained {
    let secret = KubeconfigSecret(ranked.grant.role());
    let order = match admission::order(planner, ranked, cluster) {
        Ok(order) => order,
        Err(delivery) => {
            return Obtained {
                credential: secret.current(planner),
                bot: Progress::Done,
                delivery,
            };
        }
    };
    let mut obtained = kubeconfig::obtain(planner, secret, cluster, None, order);
    // The source waits for an agent without saying so, since a Cluster has a condition for that.
    if obtained.delivery.is_done()
        && planner.seen.teleport.agents.is_some()
        && !presence::has_agent(planner)
    {
        obtained.delivery = presence::lost(planner).into();
    }
    obtained
}
