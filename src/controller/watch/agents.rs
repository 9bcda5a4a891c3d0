//! Applies Teleport's agent events to the cache, and requeues the Clusters concerned.

use chrono::Utc;

use crate::{
    api::{Key, names},
    controller::{
        cache::{AgentNews, Agents, Wakes},
        memory::Feedback,
        operator::Operator,
        queue::Lane,
        state::OperatorState,
    },
    teleport::Agent,
};

pub fn of_fleet(operator: &Operator, list: &[Agent]) -> Agents {
    let mut agents = Agents::default();
    let now = Utc::now();
    for agent in list.iter().filter(|agent| is_in_fleet(operator, agent)) {
        agents.put(agent, now);
    }
    agents
}

/// Wakes the Clusters whose agent came or went between two lists.
pub fn relisted(operator: &Operator, before: &Agents) {
    let mut state = operator.state();
    let agents = state.teleport.agents.as_ref();
    for name in agents.map_or_else(Vec::new, |now| now.differences(before)) {
        changed(operator, &mut state, &name);
    }
}

pub fn joined(operator: &Operator, agent: &Agent) {
    apply(operator, agent, |agents| agents.put(agent, Utc::now()));
}

pub fn left(operator: &Operator, agent: &Agent) {
    apply(operator, agent, |agents| agents.remove(agent));
}

/// Some Teleport backends keep an expired record for days before they report its deletion. Call
/// this only while the watch is open, since without heartbeats every record would expire.
pub fn drop_expired(operator: &Operator) {
    let mut state = operator.state();
    let agents = state.teleport.agents.as_mut();
    for name in agents.map_or_else(Vec::new, |agents| agents.drop_expired(Utc::now())) {
        changed(operator, &mut state, &name);
    }
}

fn apply(operator: &Operator, agent: &Agent, change: impl FnOnce(&mut Agents) -> AgentNews) {
    if !is_in_fleet(operator, agent) {
        return;
    }
    let mut state = operator.state();
    match state.teleport.agents.as_mut().map(change) {
        Some(AgentNews::Change) => changed(operator, &mut state, &agent.cluster),
        // A change makes a Cluster forget its last probe, so each heartbeat would put the next one off.
        Some(AgentNews::Heartbeat) => {
            operator.wake(&state, concerned(operator, &state, &agent.cluster))
        }
        Some(AgentNews::Nothing) | None => {}
    }
}

fn concerned(operator: &Operator, state: &OperatorState, teleport_name: &str) -> Wakes {
    let (namespace, name) =
        names::cluster_of(&operator.settings().layout, teleport_name).unwrap_or_default();
    let index = &state.cache.index;
    let clusters_named = |name| match namespace {
        Some(namespace) => {
            Vec::from_iter(Some(Key::new(namespace, name)).filter(|key| index.knows(key)))
        }
        None => index.named(name).collect(),
    };
    names::with_and_without_suffix(name)
        .flat_map(clusters_named)
        .map(|key| (key, Lane::Urgent))
        .collect()
}

fn changed(operator: &Operator, state: &mut OperatorState, teleport_name: &str) {
    let wakes = concerned(operator, state, teleport_name);
    let agents = state.teleport.agents.as_ref();
    let has_left = agents.is_some_and(|agents| agents.of(teleport_name).is_empty());
    for (key, _) in &wakes {
        if let Some(record) = state.records.get_mut(key) {
            record.memory.apply(Feedback::AgentChanged, Utc::now());
            if has_left {
                record.memory.apply(Feedback::AgentLeft, Utc::now());
            }
        }
    }
    operator.wake(state, wakes);
}

fn is_in_fleet(operator: &Operator, agent: &Agent) -> bool {
    names::cluster_of(&operator.settings().layout, &agent.cluster).is_some()
}
