//! The signs that a token, or an absent Cluster, is still in use. No I/O.

use std::collections::{HashMap, HashSet};

use chrono::{DateTime, Utc};

use super::inventory::{Inventory, Registry};
use crate::{
    api::{Entry, Key, Ledger, LedgerError, names},
    credential::{Registration, Token},
    model::{Listed, Recognised, Stored},
    plan::ledger,
    teleport::Agent,
};

const HAS_AGENT: &str = "its agent is in Teleport";

pub struct Uses<'a> {
    pub registry: &'a Registry,
    now: DateTime<Utc>,
    pub listed: HashSet<&'a Token>,
    /// Tokens whose Cluster berth saw being deleted, and whose revocation failed.
    revoking: HashSet<&'a Token>,
    /// The object that holds each live token, apart from those in `revoking`.
    holders: HashMap<Token, &'a Stored>,
    running: RunningAgents<'a>,
}

impl<'a> Uses<'a> {
    /// `ledgers` are those of absent Clusters.
    pub fn new(
        inventory: &'a Inventory,
        registry: &'a Registry,
        ledgers: &'a [Ledger],
        now: DateTime<Utc>,
    ) -> Self {
        let mut revoking = HashSet::new();
        // Teleport's list may lack a token that was just created, so the ledgers count too.
        let mut recorded = HashSet::new();
        for ledger in ledgers {
            revoking.extend(ledger.revoked_tokens.iter().map(|entry| &entry.token));
            for entry in ledger.all_tokens() {
                if ledger.is_deleted() {
                    revoking.insert(&entry.token);
                }
                if entry.expires_at > now {
                    recorded.insert(&entry.token);
                }
            }
        }
        let listed: HashSet<_> = registry
            .tokens
            .iter()
            .filter(|(_, registration)| is_alive(registration, now))
            .map(|(token, _)| token)
            .collect();

        let mut holders = HashMap::new();
        let managed = inventory.managed.iter().map(|object| &**object);
        for object in managed.chain(&inventory.unmanaged) {
            for token in possible_tokens(object) {
                let is_live = listed.contains(&token) || recorded.contains(&token);
                if is_live && !revoking.contains(&token) {
                    holders.insert(token, object);
                }
            }
        }
        Self {
            registry,
            now,
            listed,
            revoking,
            holders,
            running: RunningAgents::new(&registry.agents, now),
        }
    }

    pub fn of_token(&self, token: &Token, teleport_name: &str) -> Option<String> {
        match self.holders.get(token) {
            Some(holder) => Some(format!("{holder} holds it")),
            None if self.revoking.contains(token) => None,
            None => self.agent(teleport_name),
        }
    }

    pub fn of_cluster(&self, cluster: &Key, objects: &[Recognised]) -> Option<String> {
        for found in objects {
            if possible_tokens(found.object).any(|token| self.holders.contains_key(&token)) {
                return Some(format!(
                    "{} holds a live token, as in a restore. \
                     Delete it if the Cluster is not coming back",
                    found.object
                ));
            }
        }
        let ledgers = Vec::from_iter(objects.iter().filter_map(|found| readable(found.object)));
        if !ledgers.is_empty() && ledgers.iter().all(Ledger::is_deleted) {
            return None;
        }
        self.running.may_serve(cluster).then(|| HAS_AGENT.into())
    }

    fn agent(&self, teleport_name: &str) -> Option<String> {
        let has_joined = self.registry.joined.contains(teleport_name);
        has_joined.then(|| HAS_AGENT.into())
    }

    /// Whether the ledger of a Cluster that is gone may go too.
    pub fn is_spent(&self, stored: &Result<Ledger, LedgerError>) -> bool {
        let recorded = match stored {
            Err(error) => return *error == LedgerError::Damaged,
            Ok(recorded) => recorded,
        };
        let is_held = |entry: &Entry| self.holders.contains_key(&entry.token);
        // `gc` revokes the tokens itself, before it deletes their ledger.
        let without_tokens = Ledger {
            tokens: Vec::new(),
            kubernetes_token: None,
            revoked_tokens: Vec::new(),
            ..recorded.clone()
        };
        ledger::need(&without_tokens, self.now).is_none() && !recorded.all_tokens().any(is_held)
    }
}

/// Each Cluster that a running agent could be of, as the namespace in its labels and a name.
///
/// Without its ledger, neither a Cluster's suffix nor the management cluster that it has moved to is
/// known. So each ending of the agent's name counts. A management cluster's own Cluster has no prefix.
struct RunningAgents<'a>(HashSet<(Option<&'a str>, &'a str)>);

impl<'a> RunningAgents<'a> {
    fn new(agents: &'a [Agent], now: DateTime<Utc>) -> Self {
        let mut clusters = HashSet::new();
        for agent in agents {
            if agent.expires_at.is_some_and(|expiry| expiry <= now) {
                continue;
            }
            let namespace = agent.labels.namespace.as_deref();
            for name in names::with_and_without_suffix(&agent.cluster) {
                let endings = name
                    .match_indices(['.', '-'])
                    .map(|(at, _)| &name[at + 1..]);
                clusters.extend(endings.chain([name]).map(|name| (namespace, name)));
            }
        }
        Self(clusters)
    }

    fn may_serve(&self, cluster: &Key) -> bool {
        let namespaces = [Some(&*cluster.namespace), None];
        namespaces
            .into_iter()
            .any(|namespace| self.0.contains(&(namespace, &*cluster.name)))
    }
}

/// Every word of the object's token fields, so that a token is found in any YAML layout.
fn possible_tokens(object: &Stored) -> impl Iterator<Item = Token> {
    object.token_texts().flat_map(|text| {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
        Vec::from_iter(words.filter_map(|word| word.to_owned().try_into().ok()))
    })
}

pub fn readable(object: &Listed) -> Option<Ledger> {
    object.claimed_ledger()?.ok()
}

pub fn is_alive(registration: &Registration, now: DateTime<Utc>) -> bool {
    registration.expires_at.is_none_or(|expiry| expiry > now)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agent_counts_under_any_naming_and_any_management_cluster() {
        let cluster = Key::new("org", "prod");
        for (name, namespace, counts) in [
            ("hub.org.prod-3f9a1c7e", Some("org"), true),
            ("elsewhere.org.prod", Some("org"), true),
            ("hub-prod", None, true),
            ("prod", Some("org"), true),
            ("prod-3f9a1c7e", Some("org"), true),
            ("hub.other.prod-3f9a1c7e", Some("other"), false),
            ("hub.org.preprod-3f9a1c7e", Some("org"), false),
        ] {
            let mut agent = Agent {
                cluster: name.into(),
                ..Agent::default()
            };
            agent.labels.namespace = namespace.map(Into::into);
            let agents = [agent];
            let running = RunningAgents::new(&agents, Utc::now());
            assert_eq!(running.may_serve(&cluster), counts, "{name}");
        }
    }
}
