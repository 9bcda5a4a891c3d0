//! A Cluster that berth does not serve, or not any longer. The table in `policy` says what becomes
//! of each object, and this file only puts that in order.

use super::{
    ClusterPlan, Input, Part, Phase, Policy, Progress, agent, claim, finalizer,
    kubeconfig::{self, export, tbot},
    ledger::{self, Ledgers, Wanted},
    scope,
    status::Report,
    want,
};
use crate::{
    api::{Certificate, Kind, Reason, Role, Source, State},
    model::Cluster,
};

/// Objects are deleted in this order, and each stage waits for the one before it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// Whatever holds a credential or a token, after the references to it.
    Credentials,
    Status,
    /// Deleting a release uninstalls the agent, which the cluster needs until the very end.
    Releases,
    /// The kubeconfig Secret is the claim on the name, so it goes last.
    Claim,
}

const STAGES: [Stage; 4] = [
    Stage::Credentials,
    Stage::Status,
    Stage::Releases,
    Stage::Claim,
];

pub(super) fn plan(input: &Input, certificates_of_grants: &[Certificate]) -> ClusterPlan {
    let renewed = renew_for_others(input);
    let mut certificates = certificates_of_grants.to_vec();
    certificates.extend(
        renewed
            .iter()
            .flat_map(|obtained| obtained.to_record.clone()),
    );
    let ledgers = ledger::plan(
        input,
        &Wanted {
            certificates,
            tokens: None,
            agent: super::rollout::recorded(input).cloned(),
            argocd: export::argocd_additions(input),
        },
    );

    let secret = match input.policy(Role::Kubeconfig) {
        Policy::Withdraw | Policy::Delete => kubeconfig::withdraw(input, Role::Kubeconfig),
        _ => kubeconfig::expire(input, Role::Kubeconfig),
    };
    let exports = match (renewed, input.cluster()) {
        (Some(obtained), Some(cluster)) => {
            let reachable = agent::presence::own_agent(input);
            export::plan(input, cluster, obtained.kubeconfig(), &reachable).and(obtained.part)
        }
        _ => export::without_renewal(input),
    };
    let (ending, report) = by_phase(input, &secret.progress, &ledgers);
    ClusterPlan {
        part: secret.and(exports).and(ending),
        ledgers,
        report,
    }
}

/// The roles whose objects must be read before they can be removed, since the watches miss an object
/// that was not adopted yet or that has just lost our label.
pub fn roles_to_read(input: &Input) -> Vec<Role> {
    let was_enrolled = match (&input.phase, input.cluster()) {
        (Phase::Deleting { .. }, Some(cluster)) => cluster.is_enrolled(),
        (Phase::Deleted | Phase::Vanished, _) => {
            ledger::predecessors(input).next().is_some() || has_objects_to_delete(input)
        }
        _ => return Vec::new(),
    };
    let is_deleting = matches!(input.phase, Phase::Deleting { .. });
    let may_be_unlabelled = |role: Role| match role {
        // The cache may lack a ledger that was just written.
        Role::Ledger => is_deleting,
        // Kubernetes collects custom resources together with their Cluster.
        _ => {
            was_enrolled
                && matches!(role.kind(), Kind::Secret | Kind::ConfigMap)
                && input.settings.uses(role)
                && (is_deleting || input.policy(role) != Policy::Keep)
        }
    };
    let is_wanted = |role: &Role| may_be_unlabelled(*role) || input.inherited.contains(role);
    Role::ALL.into_iter().filter(is_wanted).collect()
}

/// Whether the table still wants an object deleted.
pub(super) fn has_objects_to_delete(input: &Input) -> bool {
    to_delete(input).any(|role| {
        input
            .owned(role)
            .is_some_and(|object| !object.is_as_good_as_deleted())
    })
}

fn by_phase(
    input: &Input,
    secret_withdrawn: &Progress,
    ledgers: &Ledgers,
) -> (Part, Option<Report>) {
    match (&input.phase, input.cluster()) {
        (Phase::Claiming | Phase::Refused(_), Some(cluster)) => {
            let claim = claim::plan(input, cluster);
            let report = claim
                .progress
                .problem()
                .cloned()
                .map_or(Report::new(State::Pending), Report::blocked);
            (claim, Some(report))
        }
        (Phase::OutOfScope, Some(cluster)) if !cluster.is_ignored && scope::is_held(input) => {
            let (report, part) = scope::report(input);
            (part, Some(report))
        }
        (Phase::Deleting { .. }, Some(cluster)) => {
            let part = finish_deletion(input, cluster, secret_withdrawn, ledgers);
            let cause = part
                .progress
                .problem()
                .map_or("", |problem| &problem.message);
            let message = format!("The Cluster is being deleted. {cause}");
            let report = Report::blocked(Reason::Deleting.because(message.trim_end()));
            (part, Some(report))
        }
        (Phase::Ignored | Phase::Deleted | Phase::Vanished, _) => (let_go(input), None),
        _ => (Part::done(), None),
    }
}

/// Credentials go at once. The finalizer goes when the ledger records the deletion, and every
/// object that goes with the finalizer has gone.
fn finish_deletion(
    input: &Input,
    cluster: &Cluster,
    secret_withdrawn: &Progress,
    ledgers: &Ledgers,
) -> Part {
    let stop_tbot = || {
        if input.policy(Role::TbotOutput) == Policy::Renew && !is_kubeconfig_still_copied(input) {
            tbot::remove(input)
        } else {
            Part::done()
        }
    };
    Part::from(input.reads_of(roles_to_read(input)))
        .and(secret_withdrawn.clone())
        .and(ledgers.deletion_recorded(input, cluster))
        .then(stop_tbot)
        .then(|| delete_in_order(input, Progress::Done))
        .then(|| finalizer::finish(input, cluster))
}

/// For a Cluster that is ignored, is being moved away, or has gone.
fn let_go(input: &Input) -> Part {
    // Only our objects prove that the finalizer is not another instance's.
    let finalizer = match input.cluster() {
        Some(cluster) if scope::is_held(input) => finalizer::remove(input, cluster),
        _ => Part::done(),
    };
    let deletions = Part::from(input.reads_of(roles_to_read(input)))
        .then(|| delete_in_order(input, finalizer.progress.clone()));
    finalizer.and(deletions)
}

fn delete_in_order(input: &Input, before_claim: Progress) -> Part {
    STAGES.into_iter().fold(Part::done(), |earlier, stage| {
        let earlier = if stage == Stage::Claim {
            earlier.and(before_claim.clone())
        } else {
            earlier
        };
        earlier.then(|| delete(input, stage))
    })
}

fn delete(input: &Input, stage: Stage) -> Part {
    let roles: Vec<_> = to_delete(input)
        .filter(|role| stage_of(*role) == stage)
        .collect();
    Part::all(roles.into_iter().map(|role| match role {
        // Releases refer to these two pairs, so each pair is removed together with its references.
        Role::AgentConfig => agent::remove_values(input),
        Role::TbotConfig => tbot::remove(input),
        Role::AgentToken | Role::TbotOutput => Part::done(),
        _ => want::absent(input, role),
    }))
}

fn to_delete(input: &Input) -> impl Iterator<Item = Role> {
    Role::ALL
        .into_iter()
        .filter(|role| input.policy(*role) == Policy::Delete)
}

fn stage_of(role: Role) -> Stage {
    match role {
        Role::Kubeconfig => Stage::Claim,
        Role::Access => Stage::Status,
        _ if role.kind().is_installer_kind() => Stage::Releases,
        _ => Stage::Credentials,
    }
}

/// The Cluster's own Secret is withdrawn when its deletion begins, but its exports go on.
fn renew_for_others(input: &Input) -> Option<kubeconfig::Obtained> {
    let cluster = input.seen.subject.served()?;
    is_kubeconfig_still_copied(input).then(|| kubeconfig::obtain_for_others(input, cluster))
}

fn is_kubeconfig_still_copied(input: &Input) -> bool {
    let has_copying_grants =
        input.settings.source == Source::Tbot && !input.seen.grants.all.is_empty();
    input.policy(Role::ArgoExport) == Policy::Renew
        && input.seen.subject.served().is_some()
        && (export::is_any_held(input) || has_copying_grants)
}
