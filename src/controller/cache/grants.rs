//! Grants by namespace, where their limits apply, and which Clusters a change among them requeues.

use std::sync::Arc;

use super::{
    kubernetes::{Cache, Tenant, Wakes, namespace_key},
    store::Change,
};
use crate::{
    api::{Key, Problem, Reason},
    controller::queue::Lane,
    model::{Grant, OpenLevels},
    plan::core::{GrantLimits, Grants, Namespace, Ranked},
};

pub fn missing_grant_crd() -> Problem {
    Reason::KubernetesError.because(
        "The KubeconfigGrant CRD is not installed, and berth cannot work without it. \
         Apply the output of `berth crds`.",
    )
}

impl Cache {
    /// The grants that name this Cluster and get an answer.
    pub fn grants_of<'a>(
        &'a self,
        limits: GrantLimits,
        cluster: &'a Key,
    ) -> impl Iterator<Item = (usize, &'a Arc<Grant>)> {
        let tenant = self.tenants.get(&cluster.namespace);
        let grants = tenant.into_iter().flat_map(|it| &it.grants).enumerate();
        (grants.take(limits.answered())).filter(move |(_, it)| it.cluster.name == cluster.name)
    }

    pub fn view_grants(&self, limits: GrantLimits, cluster: &Key) -> Grants {
        let Some(tenant) = self.tenants.get(&cluster.namespace) else {
            return Grants::default();
        };
        let ranked = |(rank, grant): (_, &Arc<Grant>)| Ranked {
            grant: grant.clone(),
            rank,
        };
        let mut all = Vec::from_iter(self.grants_of(limits, cluster).map(ranked));
        // One that has a certificate must not look deleted, even if the limit was lowered since.
        for holder in (tenant.ledgers.iter().flat_map(|it| it.certificates()))
            .filter(|_| tenant.grants.len() > limits.answered())
        {
            let grant = holder
                .grant_name()
                .and_then(|it| self.grants.get(&cluster.sibling(it)));
            if let Some(grant) = grant.filter(|it| it.cluster == *cluster)
                && !all.iter().any(|it| it.grant.id == grant.id)
            {
                all.push(ranked((limits.answered(), grant)));
            }
        }
        Grants {
            all,
            is_listed: self.grants.is_known(),
            namespace: match self.levels.look_up(&namespace_key(&cluster.namespace)) {
                Ok(Some(levels)) => Namespace::Open(levels.clone()),
                Ok(None) => Namespace::Unseen,
                Err(problem) => Namespace::Unlisted(problem),
            },
            is_in_scope: self.is_in_scope(&cluster.namespace),
            ledgers: tenant.ledgers.clone(),
        }
    }

    pub fn grant_changed(&mut self, limits: GrantLimits, change: Change<Grant>) -> Wakes {
        let Change { at, old, new } = change;
        let age = |grant: &Arc<Grant>| (grant.created_at, grant.key.name.clone());
        let mut moved_up = Vec::new();
        self.edit_tenant(&at.namespace, |Tenant { grants, .. }| {
            if let Some(Ok(index)) =
                (old.as_ref()).map(|it| grants.binary_search_by_key(&age(it), age))
            {
                grants.remove(index);
            }
            match &new {
                Some(new) => {
                    grants.insert(grants.partition_point(|it| age(it) < age(new)), new.clone())
                }
                None => {
                    let last = [limits.grants, limits.answered()].map(|it| grants.get(it - 1));
                    moved_up.extend(last.into_iter().flatten().map(|it| it.cluster.clone()));
                }
            }
        });
        let lane = old.as_ref().map_or(Lane::Placeholder, |_| Lane::Urgent);
        let clusters = old.iter().chain(&new).map(|it| it.cluster.clone());
        (clusters.chain(moved_up).map(|key| (key, lane))).collect()
    }

    pub fn levels_changed(&self, change: &Change<OpenLevels>) -> Wakes {
        let concerned = self
            .granting(&change.at.name)
            .filter(|_| change.old != change.new);
        concerned.map(|key| (key, Lane::Urgent)).collect()
    }
}
