//! Which of the agents that Teleport lists under the cluster's name are this Cluster's.
//!
//! The name proves nothing: it is reused after a deletion, and two management clusters can
//! arrive at the same one.

use chrono::TimeDelta;

use crate::{
    api::{ConditionType, Problem, Reason, Role, Status},
    input::relay,
    plan::core::{AgentRecord, Link, Planner, Progress},
};

/// How long Teleport keeps a record after a heartbeat, at most.
const RECORD_LIFETIME: TimeDelta = TimeDelta::minutes(15);

#[derive(Clone, Copy, PartialEq)]
enum Serves {
    ThisCluster,
    AnotherUid,
    AnotherManagementCluster,
}

/// Uses the last known agents, also while Teleport is unreachable.
pub fn has_agent(planner: &Planner) -> bool {
    find(planner, Serves::ThisCluster).is_some()
}

/// Whether a first kubeconfig would open, or might open, another cluster than this one.
pub fn forbids_first_kubeconfig(planner: &Planner) -> bool {
    let teleport = &planner.seen.teleport;
    let may_be_anothers = match teleport.link {
        Link::Connecting => !has_agent(planner),
        Link::Up(_) => !has_agent(planner) && find(planner, Serves::AnotherUid).is_some(),
        Link::Down(_) => false,
    };
    may_be_anothers || find(planner, Serves::AnotherManagementCluster).is_some()
}

/// Done if every agent under the name carries this Cluster's UID. A tenant could otherwise get into
/// someone else's cluster by naming a Cluster after it.
pub fn proof(planner: &Planner) -> Progress {
    let mut records = planner.seen.teleport.agents.iter().flatten();
    let unproven =
        records.find(|it| it.labels.uid.is_none() || serves(planner, it) != Serves::ThisCluster);
    match unproven.filter(|_| has_agent(planner)) {
Some(record) => Reason::AgentUnverified.because(format_args!("An agent of {} (host {}) lacks this Cluster's label berth.dev/cluster-uid. Give it berth's values, or stop it and wait for its record to expire.", planner.teleport_name, record.host.escape_debug())).into(),
None => own_agent(planner) }
}

/// The condition `AgentJoined`.
pub fn joined(planner: &Planner, before: &Status) -> Progress {
    match planner.seen.teleport.agents {
        // Teleport has not answered since the start, so keep the last known `AgentJoined`.
        None if before.is(ConditionType::AgentJoined) => Progress::Pending,
        _ => name_conflict(planner).map_or_else(|| own_agent(planner), Progress::Blocked),
    }
}

pub fn own_agent(planner: &Planner) -> Progress {
    let name = &planner.teleport_name;
    match &planner.seen.teleport.link {
        _ if has_agent(planner) => Progress::Done,
        Link::Connecting => Progress::Pending,
        Link::Down(problem) => problem.clone().into(),
        Link::Up(_) => {
            let earlier = find(planner, Serves::AnotherUid).map_or(
                "",
                |_| " Teleport lists one of another Cluster of this name, which does not count.",
            );
            Reason::AgentNotJoined
                .because(format_args!(
                    "No agent of {name} has joined Teleport.{earlier} Once the cluster is up, look at its teleport-kube-agent pods."
                ))
                .into()
        }
    }
}

/// For a Cluster that has a kubeconfig, and so has had an agent.
pub fn lost(planner: &Planner) -> Problem {
    Reason::AgentLost.because(format_args!(
        "Teleport no longer lists an agent of {}, so the kubeconfig opens nothing. Look at the cluster and its teleport-kube-agent pods.",
        planner.teleport_name
    ))
}

/// Set while an agent of another management cluster holds the cluster's name in Teleport.
pub fn name_conflict(planner: &Planner) -> Option<Problem> {
    let other = find(planner, Serves::AnotherManagementCluster)?;
    let (name, host) = (&planner.teleport_name, other.host.escape_debug());
    let owner = relay::sanitise(other.labels.management_cluster.as_deref()?);
    Some(match planner.was_filled(Role::Kubeconfig) {
        true => Reason::SecondAgent.because(format_args!(
            "An agent of the management cluster {owner} (host {host}) has joined Teleport as {name} too, and gets a share of the requests. Stop it, or rename its Cluster."
        )),
        false => Reason::TeleportNameConflict.because(format_args!(
            "An agent of the management cluster {owner} (host {host}) holds the name {name} in Teleport. Create this Cluster with another name."
        )),
    })
}

/// Set while the agent of another Cluster runs beside this Cluster's own. The record of a
/// predecessor's agent outlasts it, so it counts only after a heartbeat in this Cluster's time.
pub fn second_agent(planner: &Planner) -> Option<Problem> {
    let created_at = planner.cluster().filter(|_| has_agent(planner))?.created_at;
    let other = (planner.seen.teleport.agents.iter().flatten())
        .filter(|it| serves(planner, it) == Serves::AnotherUid)
        .filter(|it| {
            it.expires_at
                .is_none_or(|at| at > created_at + RECORD_LIFETIME)
        })
        .min_by_key(|it| &it.host)?;
    Some(Reason::SecondAgent.because(format_args!(
        "An agent with another Cluster's UID (host {}) has joined Teleport as {} too, and gets a share of the requests. Stop it. If it has stopped, its record expires within 15 minutes.",
        other.host.escape_debug(), planner.teleport_name
    )))
}

/// Picks the lowest host, so that the result does not depend on the order of Teleport's events.
fn find<'a>(planner: &Planner<'a>, wanted: Serves) -> Option<&'a AgentRecord> {
    let records = planner.seen.teleport.agents.iter().flatten();
    records
        .filter(|record| serves(planner, record) == wanted)
        .min_by_key(|record| &record.host)
}

fn serves(planner: &Planner, record: &AgentRecord) -> Serves {
    let labels = &record.labels;
    let is_current = |uid: &str| (planner.cluster()).is_some_and(|it| *it.revision.uid == *uid);
    // A tenant can forge a former UID, so it counts only for an agent of the tenant's namespace.
    let is_former = |uid: &str| {
        let ledger = planner.ledger();
        labels.namespace.as_deref() == Some(&planner.seen.key.namespace)
            && ledger.is_some_and(|ledger| ledger.former_uid.as_deref() == Some(uid))
    };
    match (labels.management_cluster.as_deref(), labels.uid.as_deref()) {
        (Some(name), _) if name != planner.settings.layout.management_cluster => {
            Serves::AnotherManagementCluster
        }
        (_, Some(uid)) if !is_current(uid) && !is_former(uid) => Serves::AnotherUid,
        _ => Serves::ThisCluster,
    }
}
