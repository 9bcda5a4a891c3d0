//! Which Clusters and objects are this instance's, and which are another shard's or installation's.

use crate::{
    api::Field,
    model::{Cluster, Fields, Stored},
    plan::Settings,
};

/// `--shard` and `--shards`. Only this module can look inside.
#[derive(Clone, Debug)]
pub struct Shard {
    name: String,
    /// The other shards, whose Clusters and objects are not watched.
    peers: Vec<String>,
}

impl Shard {
    /// Each name must be the value of a label, since it is put into a selector.
    pub fn new(name: String, peers: Vec<String>) -> Self {
        Self { name, peers }
    }
}

impl Settings {
    /// The value of `berth.dev/shard` on what this instance makes.
    pub(super) fn shard(&self) -> Option<&str> {
        Some(&self.shard.as_ref()?.name)
    }

    fn peers(&self) -> &[String] {
        self.shard.as_ref().map_or(&[], |shard| &shard.peers)
    }

    /// Whether the Cluster has this shard's label, in scope or not.
    pub(super) fn is_shard_of(&self, cluster: &Cluster) -> bool {
        self.shard().is_some() && cluster.shard.as_deref() == self.shard()
    }

    /// Whether the label `berth.dev/shard` names another shard.
    fn is_peer(&self, label: Option<&str>) -> bool {
        label.is_some_and(|label| self.peers().iter().any(|peer| peer == label))
    }

    /// Whether the Cluster's own labels put it in scope. Its namespace's must too.
    pub fn selects(&self, cluster: &Cluster) -> bool {
        !cluster.is_ignored
            && cluster.passes(self.watch_filter.as_deref())
            && (self.shard.is_none() || self.is_shard_of(cluster))
    }

    /// The label selector for the watches of Clusters and of berth's objects. It leaves out what
    /// other shards have, and lets unlabelled objects through.
    pub fn watch_selector(&self) -> Option<String> {
        let peers = self.peers().join(",");
        (!peers.is_empty()).then(|| format!("{} notin ({peers})", Field::Shard.key()))
    }

    /// Whether the Cluster passes [`Settings::watch_selector`].
    pub fn watches_cluster(&self, cluster: &Cluster) -> bool {
        !self.is_peer(cluster.shard.as_deref())
    }

    /// Whether the object passes [`Settings::watch_selector`].
    pub fn watches_object(&self, object: &Stored) -> bool {
        !self.is_peer(object.fields.text(Field::Shard))
    }

    /// How many instances call Teleport from one address, and so share its limits.
    pub fn instances(&self) -> u32 {
        1 + self.peers().len() as u32
    }

    /// What tells this instance from the others in its namespace: its shard, or else its watch filter.
    pub fn share(&self) -> Option<&str> {
        self.shard().or(self.watch_filter.as_deref())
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

    /// Whether this instance withdraws a grant's Secret. A grant with no Cluster belongs to no shard,
    /// so it stays with the instance that made its Secret.
    pub fn may_withdraw(&self, secret: &Stored, cluster: Option<&Cluster>) -> bool {
        cluster.is_some_and(|cluster| self.is_shard_of(cluster))
            || !self.is_managed_by_another_instance(secret)
    }

    /// `None` for another installation, which may have shards of the same names.
    fn filter_of<'a>(&self, instance: &'a str) -> Option<&'a str> {
        let (namespace, filter) = instance.split_once('/')?;
        (*namespace == *self.layout.namespace).then_some(filter)
    }
}
