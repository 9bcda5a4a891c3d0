//! Clusters that exist but are out of scope. They keep all that machines and agents read.

use super::{
    core::Planner,
    kubeconfig::CLUSTER_SECRET,
    status::{Report, Secrets},
};
use crate::api::{ConditionType, Problem, Reason, Role, State, Status};

/// Whether this installation enrolled it, and no other has taken it over since.
pub fn is_held(planner: &Planner) -> bool {
    let is_anothers =
        |role| (planner.seen.objects.get(&role)).is_some_and(|it| planner.settings.is_anothers(it));
    let is_ours = |role| planner.owned(role).is_some();
    (is_ours(Role::Kubeconfig) || is_ours(Role::Ledger))
        && !is_anothers(Role::Kubeconfig)
        && !is_anothers(Role::Access)
}

/// For a Cluster outside the filter or the selector. That may be a typing mistake, so nothing is
/// removed. Nothing is renewed either.
pub fn keep(planner: &mut Planner, before: &Status) -> Report {
    let problem = problem();
    let published = CLUSTER_SECRET
        .stored(planner)
        .filter(|held| !planner.wait_until(held.kubeconfig.not_after()).is_done());
    let has_tokens = (before.tokens_expire_at).is_some_and(|at| !planner.wait_until(at).is_done());
    let mut report = Report::new(match &published {
        Some(_) => State::Ready,
        None if planner.was_filled(Role::Kubeconfig) => State::Expired,
        None => State::Pending,
    });
    if published.is_some() && has_tokens {
        for condition in before
            .conditions
            .iter()
            .filter(|it| it.kind != ConditionType::Healthy)
        {
            let problem = condition.problem().map(|it| it.because(&condition.message));
            report.set(condition.kind, problem.into());
        }
    } else {
        report.blocker = Some(problem.clone());
    }
    report.set(ConditionType::Healthy, problem.into());
    report.secrets = Secrets::of(planner);
    report.tokens_expire_at = before.tokens_expire_at;
    let reachable = report.get(ConditionType::Reachable);
    planner.retained.published.extend(
        published
            .clone()
            .map(|it| (Role::Kubeconfig, it, reachable)),
    );
    report.published = published;
    report
}

pub fn problem() -> Problem {
    Reason::OutOfScope.because(
        "The Cluster is outside --watch-filter or --namespace-selector, so its kubeconfig and tokens are not renewed. Correct the setting or the label, or run `berth gc --out-of-scope`.",
    )
}
