//! Which of the agents that Teleport lists under the cluster's name are this Cluster's.
//!
//! A name without a suffix proves nothing: it is reused after a deletion, and someone else's cluster
//! can have it too.

use chrono::TimeDelta;

use crate::{
    api::{ConditionType, Ledger, Problem, Reason, Role, TeleportVersion, names},
    input::relay,
    plan::{AgentRecord, Input, Link, Progress, ledger},
};

/// How long Teleport keeps a record after a heartbeat, at most.
const RECORD_LIFETIME: TimeDelta = TimeDelta::minutes(15);

#[derive(Clone, Copy, PartialEq)]
enum Serves {
    ThisCluster,
    AnotherUid,
    AnotherManagementCluster,
    /// It has none of berth's labels, and had the name before this Cluster had a token.
    UnknownCluster,
}

/// Uses the last known agents, also while Teleport is unreachable.
pub fn has_agent(input: &Input) -> bool {
    find(input, Serves::ThisCluster).is_some()
}

pub fn own_records<'a>(input: &'a Input) -> impl Iterator<Item = &'a AgentRecord> {
    records(input).filter(|record| serves(input, record) == Serves::ThisCluster)
}

/// The lowest version among the agent's replicas.
pub fn version(input: &Input) -> Option<TeleportVersion> {
    own_records(input)
        .filter_map(|record| record.labels.version)
        .min()
}

/// Whether a first kubeconfig would open, or might open, another cluster than this one.
pub fn forbids_first_kubeconfig(input: &Input) -> bool {
    let may_be_another_cluster = match input.seen.teleport.link {
        Link::Connecting => !has_agent(input),
        Link::Up(_) => !has_agent(input) && find(input, Serves::AnotherUid).is_some(),
        Link::Down(_) => false,
    };
    may_be_another_cluster || name_conflict(input).is_some() || second_agent(input).is_some()
}

/// Done if every agent under the name carries this Cluster's UID. A tenant could otherwise get into
/// someone else's cluster by naming a Cluster after it.
pub fn proof(input: &Input) -> Progress {
    let unproven = records(input)
        .find(|record| record.labels.uid.is_none() || serves(input, record) != Serves::ThisCluster);
    match unproven {
        Some(record) if has_agent(input) => {
            let name = &input.teleport_name;
            let host = record.host.escape_debug();
            let message = format!(
                "An agent of {name} (host {host}) lacks this Cluster's label \
                 berth.dev/cluster-uid. Give it berth's values, or stop it and wait for its record \
                 to expire."
            );
            Progress::Blocked(Reason::AgentUnverified.because(message))
        }
        _ => own_agent(input),
    }
}

/// The condition `AgentJoined`.
pub fn joined(input: &Input) -> Progress {
    // Until Teleport has answered since the start, and the ledger tells the name, the last one stays.
    let is_unknown =
        input.seen.teleport.agents.is_none() && input.status().is(ConditionType::AgentJoined);
    if is_unknown || input.known_ledger().is_none() {
        return Progress::Pending;
    }
    let awaits_first_kubeconfig = !input.was_filled(Role::Kubeconfig);
    match name_conflict(input) {
        Some(problem) => problem.into(),
        None if awaits_first_kubeconfig => {
            Progress::from(second_agent(input)).and(own_agent(input))
        }
        None => own_agent(input),
    }
}

pub fn own_agent(input: &Input) -> Progress {
    if has_agent(input) {
        return Progress::Done;
    }
    match &input.seen.teleport.link {
        Link::Connecting => Progress::Pending,
        Link::Down(problem) => Progress::Blocked(problem.clone()),
        Link::Up(_) => {
            let name = &input.teleport_name;
            let earlier = match find(input, Serves::AnotherUid) {
                Some(_) => {
                    " Teleport lists one of another Cluster of this name, which does not count."
                }
                None => "",
            };
            let suspect = suspect_key(input);
            Progress::Blocked(Reason::AgentNotJoined.because(format_args!(
                "No agent of {name} has joined Teleport.{earlier} Once the cluster is up, look at \
                 its teleport-kube-agent pods.{suspect}"
            )))
        }
    }
}

/// Nothing else shows that a cluster signs with another key than the one that berth trusts.
fn suspect_key(input: &Input) -> String {
    if input
        .known_ledger()
        .is_none_or(|ledger| ledger.kubernetes_token.is_none())
    {
        return String::new();
    }
    format!(
        " If Teleport refuses their join, the cluster may not sign with the key in Secret {}: \
         annotate the Cluster with {}=token.",
        names::signing_key(&input.seen.key),
        names::AGENT_JOIN_ANNOTATION
    )
}

/// For a Cluster that has a kubeconfig, and so has had an agent.
pub fn lost(input: &Input) -> Problem {
    Reason::AgentLost.because(format_args!(
        "Teleport no longer lists an agent of {}, so the kubeconfig opens nothing. Look at the \
         cluster and its teleport-kube-agent pods.",
        input.teleport_name
    ))
}

/// Set while the agent of a cluster that berth does not manage here holds the name in Teleport.
pub fn name_conflict(input: &Input) -> Option<Problem> {
    let other = find(input, Serves::AnotherManagementCluster)
        .or_else(|| find(input, Serves::UnknownCluster))?;
    let name = &input.teleport_name;
    let host = other.host.escape_debug();
    let owner = match other.labels.management_cluster.as_deref() {
        Some(management_cluster) => format!(
            "the management cluster {}",
            relay::sanitise(management_cluster)
        ),
        None => "a cluster that was in Teleport before this one".to_owned(),
    };
    Some(if input.was_filled(Role::Kubeconfig) {
        Reason::SecondAgent.because(format_args!(
            "An agent of {owner} (host {host}) has joined Teleport as {name} too, and gets a share \
             of the requests. Stop it, or rename its Cluster."
        ))
    } else {
        Reason::TeleportNameConflict.because(format_args!(
            "An agent of {owner} (host {host}) holds the name {name} in Teleport. Create this \
             Cluster with another name."
        ))
    })
}

/// Set while the agent of another Cluster runs beside this Cluster's own. The record of a
/// predecessor's agent outlasts it, so it counts only after a heartbeat in this Cluster's time.
pub fn second_agent(input: &Input) -> Option<Problem> {
    if !has_agent(input) {
        return None;
    }
    let last_stale_expiry = input.cluster()?.created_at + RECORD_LIFETIME;
    let other = records(input)
        .filter(|record| serves(input, record) == Serves::AnotherUid)
        .filter(|record| {
            record
                .expires_at
                .is_none_or(|expiry| expiry > last_stale_expiry)
        })
        .min_by_key(|record| &record.host)?;
    Some(Reason::SecondAgent.because(format_args!(
        "An agent with another Cluster's UID (host {}) has joined Teleport as {} too, and gets a \
         share of the requests. Stop it. If it has stopped, its record expires within 15 minutes.",
        other.host.escape_debug(),
        input.teleport_name
    )))
}

fn records<'a>(input: &Input<'a>) -> impl Iterator<Item = &'a AgentRecord> + use<'a> {
    input.seen.teleport.agents.iter().flatten()
}

/// Picks the lowest host, so that the result does not depend on the order of Teleport's events.
fn find<'a>(input: &Input<'a>, wanted: Serves) -> Option<&'a AgentRecord> {
    records(input)
        .filter(|record| serves(input, record) == wanted)
        .min_by_key(|record| &record.host)
}

fn serves(input: &Input, record: &AgentRecord) -> Serves {
    let labels = &record.labels;
    let ledger = input.known_ledger();
    let is_current = |uid: &str| {
        input
            .cluster()
            .is_some_and(|cluster| *cluster.revision.uid == *uid)
    };
    // A tenant can forge a former UID, so it counts only for an agent of the tenant's namespace.
    let is_former = |uid: &str| {
        labels.namespace.as_deref() == Some(&input.seen.key.namespace)
            && ledger.is_some_and(|ledger| ledger.former_uid.as_deref() == Some(uid))
    };
    match (labels.management_cluster.as_deref(), labels.uid.as_deref()) {
        (Some(name), _) if name != input.settings.layout.management_cluster => {
            Serves::AnotherManagementCluster
        }
        (_, Some(uid)) if !is_current(uid) && !is_former(uid) => Serves::AnotherUid,
        (_, None) if ledger.is_some_and(|ledger| is_unknown_cluster(input, ledger, record)) => {
            Serves::UnknownCluster
        }
        _ => Serves::ThisCluster,
    }
}

/// An agent that is there before the Cluster has a token counts as foreign even until that is recorded.
fn is_unknown_cluster(input: &Input, ledger: &Ledger, record: &AgentRecord) -> bool {
    ledger.foreign_hosts.contains(&record.host) || ledger::is_before_first_token(input, ledger)
}
