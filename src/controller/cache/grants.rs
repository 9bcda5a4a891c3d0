//! Grants by namespace, where their limits apply, and which Clusters a change among them requeues.

use std::sync::Arc;

use super::{
    kubernetes::{Cache, Wakes, namespace_key},
    store::Change,
};
use crate::{
    api::{Key, Layout, Problem, Reason, clusters_that_need},
    controller::queue::Lane,
    model::{Grant, OpenLevels, Stored, Time},
    plan::{GrantLimits, Grants, ObservedGrant, Settings},
};

/// What one namespace has.
#[derive(Default)]
pub struct Tenant {
    /// Oldest first.
    grants: Vec<Arc<Grant>>,
    /// The ledgers that hold a certificate of a grant.
    ledgers: Vec<Arc<Stored>>,
}

pub fn missing_grant_crd() -> Problem {
    Reason::KubernetesError.because(
        "The KubeconfigGrant CRD is not installed, and berth cannot work without it. \
         Apply the output of `berth crds`.",
    )
}

impl Cache {
    /// The grants that name this Cluster and get a status, each with its rank in the namespace.
    pub fn grants_of<'a>(
        &'a self,
        limits: GrantLimits,
        cluster: &'a Key,
    ) -> impl Iterator<Item = (usize, &'a Arc<Grant>)> {
        self.grants_with_status(limits, &cluster.namespace)
            .enumerate()
            .filter(move |(_, grant)| grant.cluster.name == cluster.name)
    }

    pub fn view_grants(&self, settings: &Settings, cluster: &Key) -> Grants {
        let Some(tenant) = self.tenants.get(&cluster.namespace) else {
            return Grants::default();
        };
        let observed = |(rank, grant): (usize, &Arc<Grant>)| ObservedGrant {
            grant: grant.clone(),
            rank,
            name_needed_by: clusters_that_need(&settings.layout, &grant.secret)
                .find(|other| self.clusters.get(other).is_some()),
        };
        let mut all: Vec<_> = self
            .grants_of(settings.limits, cluster)
            .map(observed)
            .collect();

        // One that has a certificate must not look deleted, even if the limit was lowered since.
        let last_rank = settings.limits.max_grants_with_status();
        if tenant.grants.len() > last_rank {
            for name in tenant.holders() {
                if let Some(grant) = self.grants.get(&cluster.sibling(name))
                    && grant.cluster == *cluster
                    && all.iter().all(|listed| listed.grant.id != grant.id)
                {
                    all.push(observed((last_rank, grant)));
                }
            }
        }
        Grants {
            all,
            open_levels: self.levels.get(&namespace_key(&cluster.namespace)).cloned(),
            is_in_scope: self.is_in_scope(&cluster.namespace),
            ledgers: tenant.ledgers.clone(),
        }
    }

    pub fn grant_changed(&mut self, limits: GrantLimits, change: Change<Grant>) -> Wakes {
        let Change { at, old, new } = change;
        let tenant = self.tenants.entry(at.namespace.clone()).or_default();
        let old_rank = old.as_ref().and_then(|old| tenant.remove(old));
        let new_rank = new.as_ref().map(|new| tenant.insert(new));

        // A flood of grants past the limit costs no pass.
        let last_rank = limits.max_grants_with_status();
        let has_status = old_rank
            .into_iter()
            .chain(new_rank)
            .any(|rank| rank < last_rank);
        let mut clusters = Vec::new();
        if has_status || tenant.holders().any(|name| *name == *at.name) {
            clusters.extend(old.iter().chain(&new).map(|grant| grant.cluster.clone()));
        }
        // The grants that have moved below a limit get a kubeconfig or a status now.
        if has_status && new.is_none() {
            let moved_up = [limits.grants, last_rank]
                .into_iter()
                .filter_map(|limit| tenant.grants.get(limit - 1));
            clusters.extend(moved_up.map(|grant| grant.cluster.clone()));
        }
        self.drop_tenant_if_empty(&at.namespace);

        let lane = if old.is_none() {
            Lane::Placeholder
        } else {
            Lane::Urgent
        };
        clusters
            .into_iter()
            .map(|cluster| (cluster, lane))
            .collect()
    }

    pub fn levels_changed(&self, change: &Change<OpenLevels>) -> Wakes {
        if change.old == change.new {
            return Wakes::new();
        }
        let mut wakes: Wakes = self
            .granting(&change.at.name)
            .map(|cluster| (cluster, Lane::Urgent))
            .collect();
        let [old, new] =
            [&change.old, &change.new].map(|namespace| namespace.as_ref()?.argocd_project.as_ref());
        if old != new {
            let inside = self.index.clusters_in(&change.at.name);
            wakes.extend(inside.map(|key| (key.clone(), Lane::Routine)));
        }
        wakes
    }

    /// The Clusters of this namespace that a grant names, or that have a certificate of one.
    pub(super) fn granting(&self, namespace: &str) -> impl Iterator<Item = Key> {
        self.tenants.get(namespace).into_iter().flat_map(|tenant| {
            let named = tenant.grants.iter().map(|grant| grant.cluster.clone());
            named.chain(
                tenant
                    .ledgers
                    .iter()
                    .filter_map(|stored| stored.labelled_cluster()),
            )
        })
    }

    /// The Clusters with a grant whose Secret has a name that `cluster` needs.
    pub(super) fn granting_names_of(
        &self,
        layout: &Layout,
        limits: GrantLimits,
        cluster: &Key,
    ) -> Vec<Key> {
        self.grants_with_status(limits, &cluster.namespace)
            .filter(|grant| grant.secret.name.starts_with(&*cluster.name))
            .filter(|grant| {
                clusters_that_need(layout, &grant.secret).any(|other| other == *cluster)
            })
            .map(|grant| grant.cluster.clone())
            .collect()
    }

    /// Replaces the ledger at `at`, which is for a Cluster of this namespace.
    pub(super) fn index_ledger(
        &mut self,
        namespace: &Arc<str>,
        at: &Key,
        new: Option<&Arc<Stored>>,
    ) {
        let has_grants = |stored: &&Arc<Stored>| {
            stored
                .certificates()
                .iter()
                .any(|certificate| certificate.grant.is_some())
        };
        let tenant = self.tenants.entry(namespace.clone()).or_default();
        tenant.ledgers.retain(|stored| stored.at != *at);
        tenant.ledgers.extend(new.filter(has_grants).cloned());
        self.drop_tenant_if_empty(namespace);
    }

    fn grants_with_status(
        &self,
        limits: GrantLimits,
        namespace: &str,
    ) -> impl Iterator<Item = &Arc<Grant>> + use<'_> {
        let grants = self
            .tenants
            .get(namespace)
            .into_iter()
            .flat_map(|tenant| &tenant.grants);
        grants.take(limits.max_grants_with_status())
    }

    fn drop_tenant_if_empty(&mut self, namespace: &str) {
        if self
            .tenants
            .get(namespace)
            .is_some_and(|tenant| tenant.grants.is_empty() && tenant.ledgers.is_empty())
        {
            self.tenants.remove(namespace);
        }
    }
}

impl Tenant {
    /// Returns the grant's rank.
    fn insert(&mut self, grant: &Arc<Grant>) -> usize {
        let rank = self.grants.partition_point(|other| age(other) < age(grant));
        self.grants.insert(rank, grant.clone());
        rank
    }

    /// Returns the rank that the grant had.
    fn remove(&mut self, grant: &Grant) -> Option<usize> {
        let rank = self
            .grants
            .binary_search_by(|other| age(other).cmp(&age(grant)))
            .ok()?;
        self.grants.remove(rank);
        Some(rank)
    }

    /// The names of the grants that have a certificate.
    fn holders(&self) -> impl Iterator<Item = &str> {
        let certificates = self.ledgers.iter().flat_map(|stored| stored.certificates());
        certificates.filter_map(|certificate| certificate.grant_name())
    }
}

fn age(grant: &Grant) -> (Time, &str) {
    (grant.created_at, &grant.key.name)
}
