//! The agents that Teleport lists for the fleet.

use std::{collections::HashMap, sync::Arc};

use crate::{model::Time, plan::AgentRecord, teleport::Agent};

/// The records of each cluster's agent, by its name in Teleport.
#[derive(Default)]
pub struct Agents {
    live: HashMap<String, Vec<AgentRecord>>,
    expired: HashMap<String, Vec<AgentRecord>>,
}

/// What an event about an agent means for its Cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AgentNews {
    Nothing,
    /// Only a record's expiry has moved, but that matters where two kinds of agent share a name.
    Heartbeat,
    /// A kind of agent has come or gone.
    Change,
}

impl AgentNews {
    fn change_if(has_changed: bool) -> Self {
        if has_changed {
            Self::Change
        } else {
            Self::Nothing
        }
    }
}

impl Agents {
    pub fn of(&self, teleport_name: &str) -> &[AgentRecord] {
        self.live.get(teleport_name).map_or(&[], Vec::as_slice)
    }

    pub fn expired_of(&self, teleport_name: &str) -> &[AgentRecord] {
        self.expired.get(teleport_name).map_or(&[], Vec::as_slice)
    }

    pub fn put(&mut self, agent: &Agent, now: Time) -> AgentNews {
        if has_expired(agent.expires_at, now) {
            let news = self.remove(agent);
            let record = AgentRecord {
                host: agent.host.as_str().into(),
                labels: Arc::new(agent.labels.clone()),
                expires_at: agent.expires_at,
            };
            self.expired
                .entry(agent.cluster.clone())
                .or_default()
                .push(record);
            return news;
        }
        let records = self.live.get_mut(&agent.cluster);
        let mut listed = records.into_iter().flatten();
        if let Some(record) =
            listed.find(|known| *known.host == agent.host && *known.labels == agent.labels)
        {
            record.expires_at = agent.expires_at;
            let records = self.of(&agent.cluster);
            let is_mixed = records.iter().any(|known| *known.labels != agent.labels);
            return if is_mixed {
                AgentNews::Heartbeat
            } else {
                AgentNews::Nothing
            };
        }
        let lost_labels = self.remove(agent) == AgentNews::Change;
        let records = self.live.entry(agent.cluster.clone()).or_default();
        let sibling = records.iter().find(|known| *known.labels == agent.labels);
        let is_changed = lost_labels || sibling.is_none();
        let labels = sibling.map_or_else(
            || Arc::new(agent.labels.clone()),
            |known| known.labels.clone(),
        );
        records.reserve_exact(1);
        records.push(AgentRecord {
            host: agent.host.as_str().into(),
            labels,
            expires_at: agent.expires_at,
        });
        AgentNews::change_if(is_changed)
    }

    /// It is a change only if this was the last replica with its labels.
    pub fn remove(&mut self, agent: &Agent) -> AgentNews {
        if let Some(records) = self.expired.get_mut(&agent.cluster) {
            records.retain(|known| *known.host != agent.host);
            if records.is_empty() {
                self.expired.remove(&agent.cluster);
            }
        }
        let Some(records) = self.live.get_mut(&agent.cluster) else {
            return AgentNews::Nothing;
        };
        let gone = records
            .extract_if(.., |known| *known.host == agent.host)
            .last();
        let was_last =
            gone.is_some_and(|gone| records.iter().all(|known| known.labels != gone.labels));
        if records.is_empty() {
            self.live.remove(&agent.cluster);
        }
        AgentNews::change_if(was_last)
    }

    /// Whether `other` has the same kinds of agent under this name, however many replicas of each.
    fn agrees_with(&self, other: &Self, name: &str) -> bool {
        let covers = |these: &[AgentRecord], those: &[AgentRecord]| {
            those
                .iter()
                .all(|that| these.iter().any(|this| this.labels == that.labels))
        };
        covers(self.of(name), other.of(name)) && covers(other.of(name), self.of(name))
    }

    /// The names whose agents differ from those in `other`.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let names = self.live.keys().chain(other.live.keys());
        names
            .filter(|name| !self.agrees_with(other, name))
            .cloned()
            .collect()
    }

    /// Returns the names that lost a record.
    pub fn drop_expired(&mut self, now: Time) -> Vec<String> {
        let mut names = Vec::new();
        self.live.retain(|name, records| {
            let expired = Vec::from_iter(
                records.extract_if(.., |record| has_expired(record.expires_at, now)),
            );
            if !expired.is_empty() {
                names.push(name.clone());
                self.expired
                    .entry(name.clone())
                    .or_default()
                    .extend(expired);
            }
            !records.is_empty()
        });
        names
    }
}

fn has_expired(expires_at: Option<Time>, now: Time) -> bool {
    expires_at.is_some_and(|at| at <= now)
}
