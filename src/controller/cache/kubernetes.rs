//! Summaries of all watched objects, and which Clusters each change requeues.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use kube::core::ApiResource;

use super::{
    grants::{Tenant, missing_grant_crd},
    index::Index,
    store::{Availability, Change, Store},
};
use crate::{
    api::{Key, Kind, Layout, Names, Naming, Problem, ReleaseKind, Role, names},
    controller::queue::Lane,
    model::{Cluster, Grant, OpenLevels, Release, ReleaseState, Stored, Time},
    plan::{Settings, naming},
};

/// The Clusters to requeue, each with its lane.
pub type Wakes = Vec<(Key, Lane)>;

#[derive(Default)]
pub struct Cache {
    pub clusters: Store<Cluster>,
    /// Our own objects, indexed by `Kind`.
    objects: [Store<Stored>; Kind::ALL.len()],
    /// The state of each HelmReleaseProxy, under the name of its HelmChartProxy.
    pub caaph_releases: Store<ReleaseState>,
    helm_releases: Store<Release>,
    apps: Store<Release>,
    pub user_values: Store<()>,
    /// Cluster API's Secrets `C-sa`, of which only the version is kept.
    pub signing_keys: Store<()>,
    /// The namespaces that `--namespace-selector` selects, if it is given.
    pub scope: Store<()>,
    pub exporting: Store<()>,
    pub grants: Store<Grant>,
    /// The levels that are open to each namespace.
    pub levels: Store<OpenLevels>,
    pub(super) tenants: HashMap<Arc<str>, Tenant>,
    /// The version of each custom kind that the server has, by kind.
    pub served: HashMap<String, Arc<ApiResource>>,
    pub index: Index,
}

impl Cache {
    pub fn objects(&self, kind: Kind) -> &Store<Stored> {
        &self.objects[kind as usize]
    }

    pub fn objects_mut(&mut self, kind: Kind) -> &mut Store<Stored> {
        &mut self.objects[kind as usize]
    }

    pub fn releases(&self, kind: ReleaseKind) -> &Store<Release> {
        match kind {
            ReleaseKind::HelmRelease => &self.helm_releases,
            ReleaseKind::App => &self.apps,
        }
    }

    pub fn releases_mut(&mut self, kind: ReleaseKind) -> &mut Store<Release> {
        match kind {
            ReleaseKind::HelmRelease => &mut self.helm_releases,
            ReleaseKind::App => &mut self.apps,
        }
    }

    pub fn knows_clusters(&self) -> bool {
        self.clusters.is_known() && self.scope.is_known()
    }

    /// Clusters, Secrets, grants, namespaces and the scope must be listed. Other kinds need only
    /// have been tried.
    pub fn is_warm(&self) -> bool {
        let optional = [
            &self.caaph_releases.availability,
            &self.helm_releases.availability,
            &self.apps.availability,
            &self.user_values.availability,
            &self.signing_keys.availability,
            &self.exporting.availability,
        ];
        self.knows_clusters()
            && self.objects(Kind::Secret).is_known()
            && self.grants.availability == Availability::Listed
            && self.levels.availability == Availability::Listed
            && (self.objects.iter()).all(|store| store.availability != Availability::Untried)
            && !optional.contains(&&Availability::Untried)
    }

    pub fn is_in_scope(&self, namespace: &Arc<str>) -> bool {
        self.scope.availability == Availability::NoSuchKind
            || self.scope.get(&namespace_key(namespace)).is_some()
    }

    /// Our object of this role and naming, if it was made for this very Cluster.
    pub fn made_for(
        &self,
        layout: &Layout,
        key: &Key,
        role: Role,
        naming: Naming,
    ) -> Option<&Arc<Stored>> {
        let store = Some(self.objects(role.kind())).filter(|store| !store.is_empty())?;
        store
            .get(&role.place(layout, naming, key, ""))
            .filter(|object| {
                object.claims(role) && object.made_for(&key.name).as_ref() == Some(key)
            })
    }

    /// `remembered` is the Cluster's ledger from memory, for the time that its Secret is damaged.
    pub fn names(&self, settings: &Settings, key: &Key, remembered: Option<&Arc<Stored>>) -> Names {
        let ledgers = self.index.ledgers_of(key).iter();
        naming::choose(
            settings,
            key,
            self.clusters.get(key).map(Arc::as_ref),
            ledgers.chain(remembered).map(Arc::as_ref),
            |role, scheme| {
                self.made_for(&settings.layout, key, role, scheme)
                    .map(Arc::as_ref)
            },
        )
    }

    /// Why the initial sync cannot complete.
    pub fn blocker(&self) -> Option<Problem> {
        if self.grants.availability == Availability::NoSuchKind {
            return Some(missing_grant_crd());
        }
        self.clusters
            .problem()
            .or(self.objects(Kind::Secret).problem())
            .or(self.scope.problem())
            .or(self.grants.problem())
            .or(self.levels.problem())
            .cloned()
    }

    pub fn newcomers(&self, now: Time) -> Vec<Key> {
        self.oldest_first(|cluster| cluster.is_newcomer(now))
    }

    /// Every Cluster, and then every Cluster of which only objects are left.
    pub fn everyone(&self) -> Vec<Key> {
        let owners = [Kind::Secret, Kind::ConfigMap, Kind::ClusterAccess]
            .into_iter()
            .flat_map(|kind| self.objects(kind).iter())
            .filter_map(|(_, stored)| stored.labelled_cluster())
            .chain(self.grants.iter().map(|(_, grant)| grant.cluster.clone()));
        let departed: HashSet<_> = owners
            .filter(|key| self.clusters.get(key).is_none())
            .collect();
        let mut everyone = self.oldest_first(|_| true);
        everyone.extend(departed);
        everyone
    }

    fn oldest_first(&self, is_wanted: impl Fn(&Cluster) -> bool) -> Vec<Key> {
        let mut clusters: Vec<_> = self
            .clusters
            .iter()
            .filter(|(_, cluster)| is_wanted(cluster))
            .map(|(key, cluster)| (cluster.created_at, key))
            .collect();
        clusters.sort_unstable();
        clusters.into_iter().map(|(_, key)| key.clone()).collect()
    }

    pub fn cluster_changed(&mut self, settings: &Settings, change: Change<Cluster>) -> Wakes {
        let Change { at, old, new } = change;
        if let (Some(old), Some(new)) = (&old, &new)
            && old.differs_only_in_version(new)
        {
            return Wakes::new();
        }
        match &new {
            Some(cluster) => self.index.add_cluster(&cluster.key),
            None => self.index.remove_cluster(&at),
        }
        let scheme = self.names(settings, &at, None).scheme;
        let is_revoked = matches!((&old, &new), (Some(old), Some(new)) if old.revoke != new.revoke);
        let lane = if is_revoked {
            Lane::Urgent
        } else {
            Lane::Routine
        };
        let mut wakes = Wakes::new();
        // A grant yields the name of its Secret to a Cluster that comes later.
        if old.is_none() || new.is_none() {
            let granting = self.granting_names_of(&settings.layout, settings.limits, &at);
            wakes.extend(granting.into_iter().map(|cluster| (cluster, Lane::Urgent)));
        }
        wakes.extend(self.with_rivals(at, scheme, lane));
        wakes
    }

    pub fn object_changed(&mut self, layout: &Layout, change: Change<Stored>) -> Wakes {
        let Change { at, old, new } = change;
        let recognise = |stored: &Arc<Stored>| {
            stored
                .recognise(layout)
                .map(|(role, cluster)| (role, cluster, stored.clone()))
        };
        let old = old.as_ref().and_then(recognise);
        let new = new.as_ref().and_then(recognise);
        if let Some((Role::Ledger, cluster, stored)) = &old {
            self.index.remove_ledger(cluster, stored);
            self.index_ledger(&cluster.namespace, &at, None);
        }
        if let Some((Role::Ledger, cluster, stored)) = &new {
            self.index.add_ledger(cluster, stored);
            self.index_ledger(&cluster.namespace, &at, Some(stored));
        }
        if let (Some((_, _, old)), Some((_, _, new))) = (&old, &new)
            && (&old.revision.uid, &old.fields, old.status())
                == (&new.revision.uid, &new.fields, new.status())
            && (old.release_state(), old.terminating) == (new.release_state(), new.terminating)
        {
            return Wakes::new();
        }
        // A new placeholder is not urgent, though its watch event may beat our create's response.
        let is_new = old.is_none();
        let wakes = |(role, cluster, stored): (Role, Key, Arc<Stored>)| {
            let lane = match role {
                Role::Kubeconfig if is_new => Lane::Routine,
                Role::TbotOutput | Role::Kubeconfig | Role::Grant(_) => Lane::Urgent,
                _ => Lane::Routine,
            };
            if role.is_beside_cluster() {
                return vec![(cluster, lane)];
            }
            let naming = stored.naming(layout, role, &cluster);
            self.with_rivals(cluster, naming.unwrap_or_default(), lane)
        };
        old.into_iter().chain(new).flat_map(wakes).collect()
    }

    pub fn release_changed(&self, layout: &Layout, change: Change<Release>) -> Wakes {
        let Change { at, old, new } = change;
        let concerned = match (old, new) {
            (Some(old), Some(new)) if old.differs_only_in_version(&new) => Vec::new(),
            _ if at != names::tbot_release(layout) => names::cluster_of_agent_release(layout, &at)
                .into_iter()
                .collect(),
            (Some(old), Some(new)) => {
                let [old, new] = [&old, &new].map(|release| {
                    release
                        .references
                        .iter()
                        .flatten()
                        .flatten()
                        .collect::<HashSet<_>>()
                });
                let changed = old
                    .symmetric_difference(&new)
                    .filter_map(|entry| names::cluster_name_of_tbot_config(&entry.name));
                let of_stem = |stem| self.index.named(stem).chain(names::cluster_of_stem(stem));
                changed.flat_map(of_stem).collect()
            }
            _ => self.everyone(),
        };
        routine(concerned)
    }

    pub fn namespace_changed(&self, settings: &Settings, change: &Change<()>) -> Wakes {
        if change.old.is_some() == change.new.is_some() {
            return Wakes::new();
        }
        let inside = self.index.clusters_in(&change.at.name);
        let woken = |key: &Key| {
            self.with_rivals(
                key.clone(),
                self.names(settings, key, None).scheme,
                Lane::Routine,
            )
        };
        inside
            .flat_map(woken)
            .chain(routine(self.granting(&change.at.name)))
            .collect()
    }

    fn with_rivals(&self, key: Key, naming: Naming, lane: Lane) -> Wakes {
        if naming == Naming::Namespaced {
            return vec![(key, lane)];
        }
        let claimant = names::cluster_api_claimant(&key.name);
        let clashing = names::claimed_by_cluster_api(&key.name);
        let names = [&*key.name, &claimant].into_iter().chain(clashing);
        let rivals = names.flat_map(|name| self.index.named(name));
        let mut wakes = routine(rivals.filter(|rival| *rival != key));
        wakes.insert(0, (key, lane));
        wakes
    }
}

pub fn routine(keys: impl IntoIterator<Item = Key>) -> Wakes {
    keys.into_iter().map(|key| (key, Lane::Routine)).collect()
}

pub fn namespace_key(name: &Arc<str>) -> Key {
    Key::new("", name.clone())
}
