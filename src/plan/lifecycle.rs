//! What each feature does at each point of a Cluster's life. This is the one file that lists them.

use super::{
    adoption,
    agent::{self, Given, presence},
    claim,
    core::{Planner, Progress, Refusal, Subject, Task},
    finalizer,
    grant::{self, Outcomes},
    join::{self, Desired, retirement},
    kubeconfig::{self, CLUSTER_SECRET, export, source},
    naming, revocation, scope, shard,
    status::{self, Report, Secrets},
};
use crate::{
    api::{ConditionType, Kind, Problem, Reason, Role, Source, Stage, State, Status},
    credential::Kubeconfig,
    model::{Cluster, Stored, digest},
};

/// The report is `None` for a Cluster that is gone or not ours, and so has no status.
pub fn plan<'a>(planner: &mut Planner<'a>, before: &Status) -> (Option<Report>, Outcomes<'a>) {
    let report = by_state(planner, before);
    let grants = grant::plan(planner, report.as_ref().and_then(|it| it.blocker.as_ref()));
    revocation::plan(planner);
    (report, grants)
}

fn by_state(planner: &mut Planner, before: &Status) -> Option<Report> {
    match &planner.seen.subject {
        Subject::InScope(cluster) => match (cluster.deleted_at, cluster.paused) {
            (Some(_), false) => deleting(planner, cluster),
            (Some(_), true) if is_withdrawn(planner) => {
                kubeconfig::expire(planner);
                let problem =
                    Reason::Deleting.because("The Cluster was paused while being deleted.");
                Some(Report::blocked(problem))
            }
            _ => Some(match claim::plan(planner, cluster) {
                Progress::Done => live(planner, cluster, before),
                Progress::Pending => Report::new(State::Pending),
                Progress::Blocked(problem) => refused(planner, cluster, problem),
            }),
        },
        Subject::OutOfScope(_) if shard::is_peers(planner) => {
            kubeconfig::expire(planner);
            retirement::resume(planner);
            None
        }
        Subject::OutOfScope(cluster) => out_of_scope(planner, cluster, before),
        Subject::Gone => {
            planner.after_confirmation(gone);
            None
        }
        Subject::Unknown => {
            kubeconfig::expire(planner);
            None
        }
    }
}

/// Only the part of [`plan`] that issues, publishes and revokes a live Cluster's kubeconfigs.
pub fn kubeconfigs(planner: &mut Planner, cluster: &Cluster) {
    if cluster.deleted_at.is_some() || cluster.paused || !claim::plan(planner, cluster).is_done() {
        return;
    }
    let obtained = kubeconfig::obtain_own(planner, cluster, renewal(cluster).as_deref());
    if obtained.credential.is_some() {
        CLUSTER_SECRET.publish(planner, obtained.credential.as_ref(), None);
    }
    grant::plan(planner, None);
    revocation::plan(planner);
}

pub fn take_over(planner: &Planner, role: Role, stored: &Stored) -> Result<(), Refusal> {
    match source::recreated_output(role, stored) {
        true => Ok(()),
        false => adoption::take_over(planner, role, stored),
    }
}

/// A Cluster that holds its name. A feature that waits holds back no other. While the Cluster is
/// paused, only its kubeconfigs are renewed.
fn live(planner: &mut Planner, cluster: &Cluster, before: &Status) -> Report {
    let (mut report, renewal) = (Report::new(State::Pending), renewal(cluster));
    let renewal = renewal.as_deref();
    let obtained = kubeconfig::obtain_own(planner, cluster, renewal);
    let kubeconfig = obtained.credential.as_ref().map(|held| &held.kubeconfig);
    let exported_until =
        (kubeconfig.map(Kubeconfig::not_after)).filter(|_| export::is_any_wanted(planner, cluster));

    let mut in_use = None;
    if cluster.paused {
        join::reserve_name(planner, exported_until);
    } else {
        naming::remove_strays(planner);
        let finalizer = finalizer::add(planner, cluster);
        let given = agent::given(planner);
        let agent_roles = given.as_ref().ok().map(Given::roles);
        let method = join::choose_method(planner, cluster, agent::namespace(planner, cluster));
        report.tokens_remark = method.remark();
        let desired = Desired {
            method: &method,
            agent_roles,
            renewal,
            exported_until,
        };
        let tokens = join::plan(planner, cluster, &desired, &finalizer);
        let agent = agent::plan(planner, cluster, &tokens, &given);
        let validity = tokens.validity(&agent.roles);
        report.set(
            ConditionType::TokensReady,
            tokens
                .node_published
                .clone()
                .and(agent.token_published)
                .and(validity),
        );
        report.set(
            ConditionType::AgentConfigured,
            agent.configured.and(finalizer),
        );
        in_use = Some(tokens);
    }
    report.set(
        ConditionType::AgentJoined,
        presence::joined(planner, before),
    );
    report.set(ConditionType::BotReady, obtained.bot.clone());

    let published = kubeconfig::publish(planner, CLUSTER_SECRET, &obtained, report.first_problem());
    report.set(ConditionType::KubeconfigReady, published.progress.clone());
    let exported = export::plan(planner, cluster, kubeconfig);
    let reachable = kubeconfig::verify(planner, CLUSTER_SECRET, cluster, &published, before);
    match cluster.paused {
        true => report.blocker = Some(Reason::Paused.because("The Cluster is paused.")),
        false => report.set(ConditionType::Reachable, reachable),
    }
    if !planner.settings.exports.is_empty() {
        let exported = match published.credential {
            Some(_) => exported,
            None => exported.or_blocked(kubeconfig::pending),
        };
        report.set(ConditionType::Exported, exported);
    }

    let is_renewed = in_use.as_ref().is_some_and(|it| it.answer(renewal))
        && (published.credential.as_ref()).is_none_or(|held| held.renewal.as_deref() == renewal);
    if is_renewed && is_delivered(planner, &report) {
        report.renewed = cluster.renew.clone();
    }
    report.secrets = Secrets::of(planner);
    report.tokens_expire_at = in_use.map_or(before.tokens_expire_at, |it| {
        it.expiry(planner, before.tokens_expire_at)
    });
    (report.state, report.published) = (published.state, published.credential);
    report
}

/// A Cluster that cannot have its name.
fn refused(planner: &mut Planner, cluster: &Cluster, problem: Problem) -> Report {
    if problem.reason == Reason::AdoptionRequired && !cluster.paused {
        adoption::make_way(planner);
    }
    kubeconfig::expire(planner);
    planner.after_confirmation(match problem.reason {
        // Retire earlier ledgers, or those of two namespaces could block each other for good.
        Reason::NameConflict | Reason::NameReserved => retirement::retire_predecessors,
        _ => retirement::resume,
    });
    Report::blocked(problem)
}

fn out_of_scope(planner: &mut Planner, cluster: &Cluster, before: &Status) -> Option<Report> {
    if cluster.is_ignored && !cluster.paused {
        planner.after_confirmation(|planner| ignored(planner, cluster));
        return None;
    }
    let is_held = !cluster.is_ignored && scope::is_held(planner);
    if is_held && cluster.deleted_at.is_some() && !cluster.paused {
        return deleting(planner, cluster);
    }
    kubeconfig::expire(planner);
    planner.after_confirmation(retirement::resume);
    is_held.then(|| scope::keep(planner, before))
}

/// A Cluster labelled `berth.dev/ignore` loses every kubeconfig and our finalizer, and keeps what
/// machines and the agent read.
fn ignored(planner: &mut Planner, cluster: &Cluster) {
    if scope::is_held(planner) {
        finalizer::remove(planner, cluster);
    }
    let removed = export::withdraw_all(planner)
        .and(source::remove(planner, None))
        .and(status::remove(planner));
    // The Secret goes last: with the ledger, it is the proof that the finalizer is ours.
    match removed.is_done() && !(scope::is_held(planner) && cluster.is_enrolled()) {
        true => planner.remove(Role::Kubeconfig),
        false => CLUSTER_SECRET.withdraw(planner),
    };
    retirement::resume(planner);
}

fn deleting(planner: &mut Planner, cluster: &Cluster) -> Option<Report> {
    if cluster.moving {
        planner.after_confirmation(gone);
        return None;
    }
    let cleanup = planner.after_confirmation(|planner| clean_up(planner, cluster));
    let cause = cleanup.problem().map_or("", |problem| &problem.message);
    let message = format!("The Cluster is being deleted. {cause}");
    Some(Report::blocked(
        Reason::Deleting.because(message.trim_end()),
    ))
}

/// Credentials are removed at once. Objects that others read stay as long as the Cluster: they are
/// removed here if ours is the last finalizer, and otherwise in [`gone`].
fn clean_up(planner: &mut Planner, cluster: &Cluster) -> Progress {
    let mut prepared = read_unlabelled(planner, cluster.is_enrolled());
    if (planner.owned(Role::Kubeconfig)).is_some_and(|it| it.is_labelled()) {
        prepared = prepared.and(CLUSTER_SECRET.withdraw(planner));
    }
    prepared = prepared.and(retirement::revoke(planner, cluster));
    let is_copied = planner.settings.source == Source::Tbot && !planner.seen.grants.all.is_empty();
    let objects_stay = finalizer::is_outlived_by_objects(planner, cluster);
    // Exports and grants go on, so that Flux and Argo CD can uninstall what they installed.
    let is_exporting = objects_stay
        && (export::is_any_held(planner) || is_copied)
        && planner.seen.subject.served().is_some();
    if is_exporting {
        let kubeconfig = kubeconfig::obtain_for_exports(planner, cluster);
        let exported = kubeconfig.as_ref().filter(|_| export::is_any_held(planner));
        join::reserve_name(planner, exported.map(Kubeconfig::not_after));
        export::plan(planner, cluster, kubeconfig.as_ref());
    } else {
        export::expire_all(planner);
    }
    let removed = prepared.then(|| match objects_stay {
        true => source::remove(planner, is_exporting.then_some(planner.settings.source)),
        // The kubeconfig Secret goes last, since it is the claim on the name.
        false => (export::remove_all(planner)
            .and(remove_tokens(planner))
            .and(source::remove(planner, None)))
        .then(|| status::remove(planner))
        .then(|| agent::uninstall(planner))
        .then(|| planner.remove(Role::Kubeconfig)),
    });
    removed.then(|| finalizer::finish(planner, cluster))
}

/// For a Cluster that has gone, or that `clusterctl move` is deleting.
fn gone(planner: &mut Planner) {
    let owned = Vec::from_iter(Role::ALL.into_iter().filter_map(|role| planner.owned(role)));
    // The finalizer goes first, since only our objects prove that it is not another instance's.
    if let Some(cluster) = planner.cluster().filter(|_| !owned.is_empty())
        && !finalizer::remove(planner, cluster).is_done()
    {
        return;
    }
    CLUSTER_SECRET.withdraw(planner);
    let awaits_restore = retirement::restore_deadline(planner)
        .is_some_and(|deadline| !planner.wait_until(deadline).is_done());
    let exports = match awaits_restore {
        true => export::withdraw_all(planner),
        false => export::remove_all(planner),
    };
    // Read unlabelled objects first: once ours are deleted, no later pass would look for them.
    let was_enrolled = !owned.is_empty() || retirement::has_active_predecessor(planner);
    if !read_unlabelled(planner, was_enrolled).is_done() {
        return retirement::resume(planner);
    }
    let removed = (exports.and(source::remove(planner, None))).and(status::remove(planner));
    let mut tokens = Progress::Done;
    if !awaits_restore {
        tokens = remove_tokens(planner);
        // A Cluster that only vanished may live on elsewhere, so its agent is not uninstalled.
        if owned.iter().any(|it| retirement::was_deleted(planner, it)) {
            tokens = tokens.and(agent::uninstall(planner));
        }
    }
    match !awaits_restore && tokens.is_done() && !export::is_any_held(planner) {
        true => drop(retirement::retire_all(planner)),
        false => retirement::resume(planner),
    }
    removed
        .and(tokens)
        .then(|| planner.remove(Role::Kubeconfig));
}

fn remove_tokens(planner: &mut Planner) -> Progress {
    agent::remove_values(planner).and(join::remove(planner))
}

/// Reads what the cache lacks: objects not yet adopted, and objects that just lost our label.
fn read_unlabelled(planner: &mut Planner, was_enrolled: bool) -> Progress {
    Progress::all(Role::ALL.map(|role| {
        // Revocation reads the ledger, and Kubernetes collects custom resources with their Cluster.
        let needs_label =
            role != Role::Ledger && matches!(role.kind(), Kind::Secret | Kind::ConfigMap);
        match (was_enrolled && needs_label && planner.settings.uses(role))
            || adoption::may_have_left(planner, role)
        {
            true => planner.read_uncached(role),
            false => Progress::Done,
        }
    }))
}

/// A digest of `berth.dev/renew`, stored with each credential that is issued for it.
fn renewal(cluster: &Cluster) -> Option<String> {
    cluster.renew.as_ref().map(|value| digest([value]))
}

fn is_withdrawn(planner: &Planner) -> bool {
    (planner.owned(Role::Kubeconfig)).is_some_and(|secret| secret.fields.is_withdrawn())
}

/// Whether no object with a credential still needs a write, now or after a backoff.
fn is_delivered(planner: &Planner, report: &Report) -> bool {
    let is_owed = |task: &Task| match *task {
        Task::Object(Role::TbotConfig | Role::TbotOutput) => false,
        Task::Object(_) => task.bears_on_health(),
        _ => false,
    };
    report.stage(Stage::Tokens).is_done()
        && !planner.retained.wanted.iter().any(is_owed)
        && !export::is_any_in_doubt(planner)
}
