//! Which Clusters and objects are this instance's, and which are another shard's or installation's.

use crate::{
    api::Field,
    model::{Cluster, Fields, Stored},
    plan::Settings,
};

impl Settings {
    /// The value of `berth.dev/shard` on what this instance makes.
    pub fn shard(&self) -> Option<&str> {
        self.shard.as_deref()
    }

    /// What tells this instance from the others in its namespace: its shard, or else its watch filter.
    pub fn share(&self) -> Option<&str> {
        self.shard().or(self.watch_filter.as_deref())
    }

    /// Whether the Cluster has this shard's label, in scope or not.
    pub fn is_shard_of(&self, cluster: &Cluster) -> bool {
        self.shard().is_some() && cluster.shard.as_deref() == self.shard()
    }

    /// Whether the label `berth.dev/shard` names another shard.
    pub fn is_peer(&self, label: Option<&str>) -> bool {
        label.is_some_and(|label| self.peers.iter().any(|peer| peer == label))
    }

    /// A label selector that leaves out what other shards have, and lets unlabelled objects through.
    pub fn without_peers(&self, label: &str) -> Option<String> {
        if self.peers.is_empty() {
            return None;
        }
        // The flag's parser has made sure that each is a label's value.
        Some(format!("{label} notin ({})", self.peers.join(",")))
    }

    /// The value of `berth.dev/instance` on what this instance makes.
    pub fn instance(&self) -> String {
        let share = self.share().unwrap_or_default();
        format!("{}/{share}", self.layout.namespace)
    }

    pub fn marked_as_ours(&self, fields: Fields) -> Fields {
        fields
            .with(Field::Instance, self.instance())
            .with_optional(Field::Shard, self.shard())
    }

    pub fn is_managed_by_another_instance(&self, object: &Stored) -> bool {
        object
            .instance()
            .is_some_and(|instance| !self.is_own_instance(instance))
    }

    /// Only instances that all have a share can share a fleet. So if `instance` has none, or
    /// we have none, the object is this installation's, from before its share was changed.
    pub fn is_own_instance(&self, instance: &str) -> bool {
        self.filter_of(instance)
            .is_some_and(|filter| filter.is_empty() || self.share().is_none_or(|own| own == filter))
    }

    /// Whether an object of this instance may be changed for a Cluster that is out of scope. A shard
    /// also takes over what its peers made for a Cluster that now has its label.
    pub fn may_act_for(&self, instance: &str, cluster: Option<&Cluster>) -> bool {
        let is_assigned = cluster.is_some_and(|cluster| self.is_shard_of(cluster));
        self.is_own_instance(instance) || (is_assigned && self.is_peer(self.filter_of(instance)))
    }

    /// `None` for another installation, which may have shards of the same names.
    fn filter_of<'a>(&self, instance: &'a str) -> Option<&'a str> {
        let (namespace, filter) = instance.split_once('/')?;
        (*namespace == *self.layout.namespace).then_some(filter)
    }
}
