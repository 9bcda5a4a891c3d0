//! Clusters that exist but are out of scope. They keep all that machines and agents read.

use super::{
    Input, Part, kubeconfig,
    status::{Report, Secrets},
};
use crate::api::{ConditionType, Problem, Reason, Role, State};

/// Whether this instance enrolled the Cluster, and no other has taken it over since.
pub fn is_held(input: &Input) -> bool {
    let is_taken_over = |role| {
        let object = input.seen.objects.get(&role);
        object.is_some_and(|object| input.settings.is_managed_by_another_instance(object))
    };
    let is_ours = |role| input.owned(role).is_some();
    let is_watched = input
        .cluster()
        .is_none_or(|cluster| input.settings.watches_cluster(cluster));
    is_watched
        && (is_ours(Role::Kubeconfig) || is_ours(Role::Ledger))
        && !is_taken_over(Role::Kubeconfig)
        && !is_taken_over(Role::Access)
}

/// The Cluster stays Ready, as it was last reported, until its kubeconfig or its tokens expire.
pub fn report(input: &Input) -> (Report, Part) {
    let before = input.status();
    let published = kubeconfig::current(input, Role::Kubeconfig);
    let has_tokens = before
        .tokens_expire_at
        .is_some_and(|expiry| expiry > input.now);

    let mut report = Report::new(match &published {
        Some(_) => State::Ready,
        None if input.was_filled(Role::Kubeconfig) => State::Expired,
        None => State::Pending,
    });
    report.set(ConditionType::Healthy, problem().into());
    if published.is_some() && has_tokens {
        for condition in &before.conditions {
            let problem = condition
                .problem()
                .map(|reason| reason.because(&condition.message));
            report.set(condition.kind, problem.into());
        }
    } else {
        report.blocker = Some(problem());
    }
    report.secrets = Secrets::of(input);
    report.tokens_expire_at = before.tokens_expire_at;
    report.published = published;
    (report, Part::done().with_deadlines(before.tokens_expire_at))
}

pub fn problem() -> Problem {
    Reason::OutOfScope.because(
        "The Cluster is outside --watch-filter or --namespace-selector, or in no shard, so its \
         kubeconfig and tokens are not renewed. Correct the setting or the label, or run \
         `berth gc --out-of-scope`.",
    )
}
