//! Finds Clusters by their name or their namespace, and ledgers by their Cluster or a token.
//!
//! A fleet may have a Cluster `prod` in each of thousands of namespaces. So only what concerns global
//! names may go over all Clusters of one name.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use crate::{api::Key, credential::Token, model::Stored};

#[derive(Default)]
pub struct Index {
    clusters: BTreeSet<Key>,
    /// Each Cluster that exists or has left a ledger, with its ledgers.
    by_name: BTreeMap<NameFirst, Vec<Arc<Stored>>>,
    token_holders: HashMap<Token, Key>,
}

/// A [`Key`] that sorts the namesakes together.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct NameFirst {
    name: Arc<str>,
    namespace: Arc<str>,
}

impl Index {
    pub fn clusters_in(&self, namespace: &str) -> impl Iterator<Item = &Key> {
        let from_there = self.clusters.range(Key::new(namespace, "")..);
        from_there.take_while(move |key| *key.namespace == *namespace)
    }

    /// Whether the Cluster exists or has left a ledger.
    pub fn knows(&self, cluster: &Key) -> bool {
        self.by_name.contains_key(&NameFirst::of(cluster))
    }

    /// The Clusters of this name that exist or have left a ledger.
    pub fn named(&self, name: &str) -> impl Iterator<Item = Key> {
        self.namesakes(name).map(|(cluster, _)| cluster)
    }

    /// The same, each with its ledgers.
    pub fn namesakes(&self, name: &str) -> impl Iterator<Item = (Key, &[Arc<Stored>])> {
        let from_there = self.by_name.range(NameFirst::of(&Key::new("", name))..);
        from_there
            .take_while(move |(cluster, _)| *cluster.name == *name)
            .map(|(cluster, ledgers)| (cluster.key(), &ledgers[..]))
    }

    /// The ledgers of this namespace and name, whichever UID each is for.
    pub fn ledgers_of(&self, cluster: &Key) -> &[Arc<Stored>] {
        self.by_name
            .get(&NameFirst::of(cluster))
            .map_or(&[], Vec::as_slice)
    }

    pub fn ledgers(&self) -> impl Iterator<Item = (Key, &Arc<Stored>)> {
        let all = self.by_name.iter();
        all.flat_map(|(cluster, ledgers)| ledgers.iter().map(|stored| (cluster.key(), stored)))
    }

    pub fn token_holder(&self, token: &Token) -> Option<&Key> {
        self.token_holders.get(token)
    }

    pub fn add_cluster(&mut self, cluster: &Key) {
        self.clusters.insert(cluster.clone());
        self.by_name.entry(NameFirst::of(cluster)).or_default();
    }

    pub fn remove_cluster(&mut self, cluster: &Key) {
        self.clusters.remove(cluster);
        self.drop_if_unused(cluster);
    }

    pub fn add_ledger(&mut self, cluster: &Key, stored: &Arc<Stored>) {
        // The Cluster's own key is used where there is one, so that its texts are held once.
        let cluster = self.clusters.get(cluster).unwrap_or(cluster);
        let ledgers = self.by_name.entry(NameFirst::of(cluster)).or_default();
        ledgers.reserve_exact(1);
        ledgers.push(stored.clone());
        let tokens = stored.tokens().map(|entry| entry.token.clone());
        self.token_holders
            .extend(tokens.map(|token| (token, cluster.clone())));
    }

    pub fn remove_ledger(&mut self, cluster: &Key, stored: &Stored) {
        if let Some(ledgers) = self.by_name.get_mut(&NameFirst::of(cluster)) {
            ledgers.retain(|other| other.at != stored.at);
        }
        self.drop_if_unused(cluster);
        for entry in stored.tokens() {
            match self.other_holder(cluster, stored, &entry.token) {
                Some(holder) => self.token_holders.insert(entry.token.clone(), holder),
                None => self.token_holders.remove(&entry.token),
            };
        }
    }

    /// A Cluster that was moved or restored has its token in two ledgers for a while.
    fn other_holder(&self, cluster: &Key, removed: &Stored, token: &Token) -> Option<Key> {
        let hold_it = |ledgers: &[Arc<Stored>]| {
            let mut ledgers = ledgers.iter().filter_map(|stored| stored.ledger());
            ledgers.any(|ledger| ledger.holds(token))
        };
        if removed.ledger()?.names.scheme.is_global() {
            let (holder, _) = self
                .namesakes(&cluster.name)
                .find(|(_, ledgers)| hold_it(ledgers))?;
            return Some(holder);
        }
        hold_it(self.ledgers_of(cluster)).then(|| cluster.clone())
    }

    fn drop_if_unused(&mut self, cluster: &Key) {
        if !self.clusters.contains(cluster) && self.ledgers_of(cluster).is_empty() {
            self.by_name.remove(&NameFirst::of(cluster));
        }
    }
}

impl NameFirst {
    fn of(key: &Key) -> Self {
        Self {
            name: key.name.clone(),
            namespace: key.namespace.clone(),
        }
    }

    fn key(&self) -> Key {
        Key::new(self.namespace.clone(), self.name.clone())
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde_json::{from_value, json};

    use super::*;
    use crate::{api::Kind, model::OwnObject};

    /// A ledger with one token, whose Cluster has a global name.
    fn ledger(name: &str) -> Arc<Stored> {
        let at = "2027-01-01T00:00:00Z";
        let entry = json!({
            "token": "aa", "roles": "node", "cluster": "mc-prod", "state": "registered",
            "issuedAt": at, "expiresAt": at,
        });
        let ledger = json!({"version": 2, "tokens": [entry]}).to_string();
        let secret = json!({
            "metadata": {"name": name, "uid": "1", "resourceVersion": "1", "creationTimestamp": at},
            "data": {"ledger.json": BASE64_STANDARD.encode(ledger)},
        });
        from_value::<OwnObject>(secret)
            .unwrap()
            .summary(Kind::Secret)
            .into()
    }

    #[test]
    fn a_name_or_a_namespace_finds_its_own_clusters_and_not_those_that_begin_like_it() {
        let mut index = Index::default();
        let keys = [
            ("a", "prod"),
            ("a", "prod-2"),
            ("a-2", "prod"),
            ("b", "pro"),
        ];
        let keys = keys.map(|(namespace, name)| Key::new(namespace, name));
        keys.iter().for_each(|key| index.add_cluster(key));
        assert_eq!(Vec::from_iter(index.clusters_in("a")), [&keys[0], &keys[1]]);
        assert_eq!(
            Vec::from_iter(index.named("prod")),
            [keys[0].clone(), keys[2].clone()]
        );
    }

    #[test]
    fn a_cluster_and_its_token_are_known_until_their_last_ledger_has_gone() {
        let mut index = Index::default();
        let [first, second] = ["a", "b"].map(|namespace| Key::new(namespace, "prod"));
        let ledgers = ["original", "restored", "moved"].map(ledger);
        let token = &ledgers[0].tokens().next().unwrap().token;
        index.add_cluster(&first);
        for (cluster, stored) in [&first, &first, &second].into_iter().zip(&ledgers) {
            index.add_ledger(cluster, stored);
        }
        index.remove_cluster(&first);

        index.remove_ledger(&second, &ledgers[2]);
        index.remove_ledger(&first, &ledgers[0]);
        assert_eq!(index.token_holder(token), Some(&first));
        assert!(index.knows(&first) && !index.knows(&second));

        index.remove_ledger(&first, &ledgers[1]);
        assert_eq!(index.token_holder(token), None);
        assert!(index.by_name.is_empty());
    }
}
