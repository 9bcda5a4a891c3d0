//! All the state of the process, and which Clusters it has work for.

use std::{collections::HashMap, sync::Arc, time::Instant};

use chrono::Utc;

use super::{
    cache::{Cache, TeleportState},
    execute::call::RunningCall,
    memory::{Feedback, Memory},
    queue::Lane,
};
use crate::{
    api::{Key, Kind, Role},
    model::{Cluster, Grant, Stored, Time},
    plan::{Settings, SmallMap, Task, shard, status::Summary},
};

#[derive(Default)]
pub struct OperatorState {
    pub cache: Cache,
    pub teleport: TeleportState,
    pub records: HashMap<Key, Box<Record>>,
    /// When berth last noticed that etcd may have been restored.
    pub etcd_restored_at: Option<Time>,
}

#[derive(Default)]
pub struct Record {
    pub memory: Memory,
    pub calls: SmallMap<Task, RunningCall>,
    pub summary: Option<Summary>,
    pub has_rollout_turn: bool,
    /// When an unpublished kubeconfig first became obtainable. Starts the fill timer.
    pub obtainable_since: Option<Instant>,
}

impl OperatorState {
    pub fn is_warm(&self) -> bool {
        self.cache.is_warm() && self.teleport.is_tried()
    }

    pub fn record(&mut self, key: &Key) -> &mut Record {
        let record = self.records.entry(key.clone()).or_default();
        if let Some(cluster) = self.cache.clusters.get(key) {
            record.memory.be_about(&cluster.revision.uid);
        }
        record
    }

    pub fn learn(&mut self, key: &Key, feedback: Feedback) {
        self.record(key).memory.apply(feedback, Utc::now());
    }

    /// Whether these are Clusters that no operator has touched.
    pub fn is_all_new(&self, wakes: &[(Key, Lane)]) -> bool {
        wakes.iter().all(|(key, _)| {
            self.cache
                .clusters
                .get(key)
                .is_some_and(|cluster| !cluster.is_enrolled())
        })
    }

    pub fn serves(&self, settings: &Settings, cluster: &Cluster) -> bool {
        settings.selects(cluster) && self.cache.is_in_scope(&cluster.key.namespace)
    }

    /// The lane for a Cluster that was woken. `None` if it is not ours and we hold nothing of it.
    pub fn lane(&self, settings: &Settings, key: &Key, asked: Lane) -> Option<Lane> {
        let cache = &self.cache;
        let scheme = cache.names(settings, key, None).scheme;
        let held = |role: Role| {
            cache
                .objects(role.kind())
                .get(&role.place(&settings.layout, scheme, key, ""))
        };

        let cluster = cache.clusters.get(key);
        if let Some(cluster) = cluster.filter(|cluster| self.serves(settings, cluster)) {
            let has_placeholder =
                held(Role::Kubeconfig).is_some_and(|secret| secret.belongs_to(cluster));
            let needs_placeholder = !has_placeholder && cluster.deleted_at.is_none();
            return Some(if needs_placeholder {
                Lane::Placeholder
            } else {
                asked
            });
        }

        let is_ours = |stored: &Arc<Stored>| {
            stored
                .labelled_cluster()
                .is_none_or(|cluster| cluster == *key)
                && !settings.is_managed_by_another_instance(stored)
        };
        let ledgers = cache.index.ledgers_of(key);
        let mut objects = Role::ALL.into_iter().filter_map(held).chain(ledgers);
        let has_work = shard::is_assigned(settings, cluster.map(Arc::as_ref))
            || self.records.contains_key(key)
            || objects.any(is_ours)
            || self.has_grants(settings, key);
        has_work.then_some(asked)
    }

    fn has_grants(&self, settings: &Settings, key: &Key) -> bool {
        let may_be_ours = |grant: &Grant| {
            let secret = self.cache.objects(Kind::Secret).get(&grant.secret);
            shard::may_have_grant(settings, grant, secret)
        };
        self.cache.is_in_scope(&key.namespace)
            && self
                .cache
                .grants_of(settings.limits, key)
                .any(|(_, grant)| may_be_ours(grant))
    }
}
