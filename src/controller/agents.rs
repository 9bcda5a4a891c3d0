//! Which of the fleet's agents are in Teleport, and whom their coming and going wakes.

use std::collections::HashMap;

use chrono::Utc;

use super::{Operator, queue::Lane, world::World};
use crate::{api::names, teleport::Agent};

/// The replicas of each cluster's agent, by its name in Teleport.
pub type Agents = HashMap<String, Vec<String>>;

#[derive(Clone, Copy, PartialEq)]
pub enum Presence {
    Up,
    Down,
}

pub fn of_fleet(operator: &Operator, list: Vec<Agent>) -> Agents {
    let mut agents = Agents::new();
    for agent in list
        .into_iter()
        .filter(|agent| is_in_fleet(operator, agent))
    {
        agents.entry(agent.cluster).or_default().push(agent.host);
    }
    agents
}

/// Wakes the Clusters whose agent came or went between two lists.
pub fn relisted(operator: &Operator, before: &Agents) {
    let mut world = operator.world();
    let Some(now) = &world.teleport.agents else {
        return;
    };
    let came = now.keys().filter(|name| !before.contains_key(*name));
    let went = before.keys().filter(|name| !now.contains_key(*name));
    for name in came.chain(went).cloned().collect::<Vec<_>>() {
        changed(operator, &mut world, &name);
    }
}

pub fn heard(operator: &Operator, agent: Agent, presence: Presence) {
    let mut world = operator.world();
    let Some(agents) = world
        .teleport
        .agents
        .as_mut()
        .filter(|_| is_in_fleet(operator, &agent))
    else {
        return;
    };
    let Agent { cluster, host } = agent;
    match (presence, agents.get_mut(&cluster)) {
        // Nearly all are heartbeats, which change nothing.
        (Presence::Up, Some(hosts)) if hosts.contains(&host) => {}
        (Presence::Up, Some(hosts)) => hosts.push(host),
        (Presence::Up, None) => {
            agents.insert(cluster.clone(), vec![host]);
            changed(operator, &mut world, &cluster);
        }
        (Presence::Down, Some(hosts)) => {
            hosts.retain(|known| *known != host);
            if hosts.is_empty() {
                agents.remove(&cluster);
                changed(operator, &mut world, &cluster);
            }
        }
        (Presence::Down, None) => {}
    }
}

fn changed(operator: &Operator, world: &mut World, teleport_name: &str) {
    let name = names::cluster_name(&operator.settings().layout, teleport_name).unwrap_or_default();
    let wakes: Vec<_> = world
        .cache
        .named(name)
        .map(|key| (key.clone(), Lane::Urgent))
        .collect();
    for (key, _) in &wakes {
        if let Some(record) = world.records.get_mut(key) {
            record.memory.agent_changed(Utc::now());
        }
    }
    operator.wake(world, wakes);
}

fn is_in_fleet(operator: &Operator, agent: &Agent) -> bool {
    names::cluster_name(&operator.settings().layout, &agent.cluster).is_some()
}
