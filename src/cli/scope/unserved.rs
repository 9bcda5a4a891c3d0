//! The living Clusters that no instance serves, and what they still have of berth's. No I/O.

use super::Scope;
use crate::{
    api::Role,
    cli::instance::Instance,
    model::{self, Cluster, Listed, Recognised},
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exclusion {
    Ignored,
    OutOfScope,
    /// Its objects were made under this shard or watch filter, with which no instance runs.
    NoInstance(String),
}

pub struct Unserved<'a> {
    pub cluster: &'a Cluster,
    pub exclusion: Exclusion,
    pub objects: Vec<Recognised<'a>>,
}

impl Unserved<'_> {
    pub fn is_enrolled(&self) -> bool {
        self.cluster.is_enrolled()
            || self
                .objects
                .iter()
                .any(|object| object.role == Role::Ledger)
    }
}

impl Scope<'_> {
    pub fn unserved<'a>(
        &self,
        clusters: &'a [Cluster],
        managed: &'a [Listed],
    ) -> Vec<Unserved<'a>> {
        let mut by_cluster = model::by_cluster(managed);
        let excluded = clusters.iter().filter(|cluster| {
            !self.serves(cluster) && !self.is_selected_by_another_instance(cluster)
        });
        let unserved = excluded.filter_map(|cluster| {
            let managed = by_cluster.remove(&cluster.key).unwrap_or_default();
            let mut objects = Vec::new();
            let mut exclusion = None;
            for object in &managed {
                if let Some((recognised, why)) = object
                    .locate(&self.settings.layout)
                    .zip(self.exclusion(object))
                {
                    objects.push(recognised);
                    exclusion = exclusion.max(Some(why));
                }
            }
            // All installations use one finalizer. With no objects to say otherwise, it is ours.
            let is_bare = managed.is_empty() && cluster.is_enrolled();
            let exclusion = exclusion.or(is_bare.then_some(Exclusion::OutOfScope))?;
            Some(Unserved {
                cluster,
                exclusion: if cluster.is_ignored {
                    Exclusion::Ignored
                } else {
                    exclusion
                },
                objects,
            })
        });
        unserved.collect()
    }

    /// Whether an instance with another filter selects it, and so is about to take it over.
    fn is_selected_by_another_instance(&self, cluster: &Cluster) -> bool {
        let selecting = [
            None,
            cluster.watch_filter.as_deref(),
            cluster.shard.as_deref(),
        ];
        let mut others = selecting
            .into_iter()
            .filter(|&filter| filter != self.settings.share());
        !cluster.is_ignored && others.any(|filter| self.runs(filter) == Some(true))
    }

    /// `None` for the object of another installation, or of an instance that may be running.
    fn exclusion(&self, object: &Listed) -> Option<Exclusion> {
        let instance = Instance::of(object)
            .filter(|instance| instance.namespace == *self.settings.layout.namespace)?;
        if self.settings.is_own_instance(object.instance()?) {
            return Some(Exclusion::OutOfScope);
        }
        let filter = instance.watch_filter?;
        (self.runs(Some(&filter)) == Some(false)).then_some(Exclusion::NoInstance(filter))
    }
}
