//! The view of the caches that one Cluster's plan gets.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    cache::{Availability, LockState, namespace_key},
    state::OperatorState,
};
use crate::{
    api::{Key, Kind, Layout, Names, Problem, ReleaseKind, Role, names},
    credential::{BotInstance, Token},
    model::{Cluster, Stored, installation_id},
    plan::{
        AgentRecord, Grants, Observed, Releases, SecretClash, Settings, Subject, naming,
        shard::Findings,
    },
    random,
};

impl OperatorState {
    pub fn observe(&self, settings: &Settings, key: &Key) -> Observed {
        let cache = &self.cache;
        let layout = &settings.layout;
        let remembered = self
            .records
            .get(key)
            .map(|record| &record.memory.remembered);
        let none = Findings::default();
        let unwatched = remembered.map_or(&none, |remembered| &remembered.gathered.other_shards);
        let last_ledger =
            remembered.and_then(|remembered| remembered.last_good.objects.get(&Role::Ledger));

        let cluster = cache.clusters.get(key).or(unwatched.cluster.as_ref());
        let subject = self.subject(settings, cluster);
        let uid = subject
            .cluster()
            .map_or("", |cluster| &cluster.revision.uid);
        let names = cache.names(settings, key, last_ledger);
        let grants = cache.view_grants(settings, key);
        let objects = self.objects(layout, &names, key, uid, &grants);
        let other_ledgers = self.other_ledgers(&names, key, uid, unwatched.ledgers());
        let stray = |role| {
            Some((
                role,
                cache
                    .made_for(layout, key, role, names.scheme.other())?
                    .clone(),
            ))
        };

        let mut namesakes = self.namesakes(settings, &names, key);
        let rivals = namesakes
            .iter()
            .filter(|namesake| self.serves(settings, namesake))
            .cloned()
            .collect();
        namesakes.extend_from_slice(unwatched.clusters());

        let agent_release = names::agent_release(layout, key);
        let system_namespace = cache
            .levels
            .get(&namespace_key(&names::SYSTEM_NAMESPACE.into()));
        let exporting = cache.exporting.look_up(&namespace_key(&key.namespace));
        let ledgers = objects
            .get(&Role::Ledger)
            .into_iter()
            .chain(last_ledger)
            .chain(&other_ledgers);
        Observed {
            key: key.clone(),
            cluster_api_version: cache
                .served
                .get("Cluster")
                .map_or_else(Arc::default, |kind| kind.api_version.as_str().into()),
            installation: system_namespace
                .map(|system| installation_id(&system.namespace_uid, &layout.namespace)),
            secret_clash: self.secret_clash(layout, &names, key),
            strays: naming::ROLES.into_iter().filter_map(stray).collect(),
            unlisted: settings
                .kinds()
                .filter_map(|kind| Some((kind, self.why_unlisted(kind)?)))
                .collect(),
            agent_releases: self.releases(&agent_release),
            tbot_releases: self.releases(&names::tbot_release(layout)),
            caaph_release: cache.caaph_releases.get(&agent_release).cloned(),
            user_values: cache.user_values.version_of(&names::user_values(key)),
            signing_key: cache.signing_keys.version_of(&names::signing_key(key)),
            argocd_project: cache
                .levels
                .look_up(&namespace_key(&key.namespace))
                .map(|namespace| namespace?.argocd_project.clone()),
            namespace_allows_export: exporting.map(|found| found.is_some()),
            teleport: self.teleport.view(&names.teleport(layout, key)),
            agents_of_deleted: self.agents_of_deleted(layout, key, &other_ledgers),
            locked: self.locked(ledgers),
            etcd_restored_at: self.etcd_restored_at,
            has_rollout_turn: self
                .records
                .get(key)
                .is_some_and(|record| record.has_rollout_turn),
            spare_tokens: [(); 2].map(|()| Token::from_entropy(random::bytes())),
            subject,
            names,
            rivals,
            namesakes,
            objects,
            grants,
            other_ledgers,
        }
    }

    pub fn releases(&self, at: &Key) -> Releases {
        let stores =
            [ReleaseKind::HelmRelease, ReleaseKind::App].map(|kind| self.cache.releases(kind));
        Releases {
            found: stores
                .iter()
                .filter_map(|store| store.get(at))
                .cloned()
                .collect(),
            unlisted: stores.iter().find_map(|store| store.problem()).cloned(),
        }
    }

    fn subject(&self, settings: &Settings, cluster: Option<&Arc<Cluster>>) -> Subject {
        match cluster {
            Some(cluster) if self.serves(settings, cluster) => Subject::InScope(cluster.clone()),
            Some(cluster) => Subject::OutOfScope(cluster.clone()),
            None if self.cache.clusters.availability == Availability::Listed => Subject::Gone,
            None => Subject::Unknown,
        }
    }

    fn objects(
        &self,
        layout: &Layout,
        names: &Names,
        key: &Key,
        uid: &str,
        grants: &Grants,
    ) -> BTreeMap<Role, Arc<Stored>> {
        let of_cluster = Role::ALL
            .into_iter()
            .filter(|role| !self.cache.objects(role.kind()).is_empty())
            .map(|role| (role, role.place(layout, names.scheme, key, uid)));
        let of_grants = grants
            .iter()
            .map(|grant| (grant.role(), grant.secret.clone()));
        of_cluster
            .chain(of_grants)
            .filter_map(|(role, at)| {
                Some((role, self.cache.objects(role.kind()).get(&at)?.clone()))
            })
            .collect()
    }

    /// Only global names are contested between namespaces.
    fn namesakes(&self, settings: &Settings, names: &Names, key: &Key) -> Vec<Arc<Cluster>> {
        if !names.scheme.is_global() {
            return Vec::new();
        }
        let others = self
            .cache
            .index
            .named(&key.name)
            .filter(|other| other != key);
        others
            .filter(|other| self.cache.names(settings, other, None).scheme.is_global())
            .filter_map(|other| self.cache.clusters.get(&other).cloned())
            .collect()
    }

    fn other_ledgers(
        &self,
        names: &Names,
        key: &Key,
        uid: &str,
        unwatched: &[Arc<Stored>],
    ) -> Vec<Arc<Stored>> {
        let index = &self.cache.index;
        let mut ledgers = Vec::from_iter(index.ledgers_of(key));
        if names.scheme.is_global() {
            let is_contested = |stored: &&Arc<Stored>| {
                stored
                    .ledger()
                    .is_none_or(|ledger| ledger.names.scheme.is_global())
            };
            let of_namesakes = index
                .namesakes(&key.name)
                .filter(|(holder, _)| holder != key)
                .flat_map(|(_, ledgers)| ledgers);
            ledgers.extend(of_namesakes.chain(unwatched).filter(is_contested));
        }
        ledgers
            .into_iter()
            .filter(|stored| names::ledger_uid(&stored.at) != Some(uid))
            .cloned()
            .collect()
    }

    fn agents_of_deleted(
        &self,
        layout: &Layout,
        key: &Key,
        ledgers: &[Arc<Stored>],
    ) -> BTreeMap<String, Vec<AgentRecord>> {
        let Some(agents) = &self.teleport.agents else {
            return BTreeMap::new();
        };
        let deleted = ledgers
            .iter()
            .filter_map(|stored| stored.ledger())
            .filter(|ledger| ledger.is_deleted());
        deleted
            .map(|ledger| {
                let name = ledger.names.teleport(layout, key);
                let records = [agents.of(&name), agents.expired_of(&name)].concat();
                (name, records)
            })
            .collect()
    }

    /// The instances of these ledgers' certificates on which Teleport has a lock.
    fn locked<'a>(&self, ledgers: impl Iterator<Item = &'a Arc<Stored>>) -> Vec<BotInstance> {
        ledgers
            .flat_map(|stored| stored.certificates())
            .filter_map(|certificate| certificate.instance.as_ref())
            .filter(|instance| self.teleport.locks.state_of(instance) == LockState::Locked)
            .cloned()
            .collect()
    }

    fn why_unlisted(&self, kind: Kind) -> Option<Problem> {
        match &self.cache.objects(kind).availability {
            Availability::Failing(problem) => Some(problem.clone()),
            Availability::NoSuchKind => Some(kind.absence()),
            Availability::Untried | Availability::Listed => None,
        }
    }

    fn secret_clash(&self, layout: &Layout, names: &Names, key: &Key) -> Option<SecretClash> {
        let in_output = |name| Key::new(layout.output_namespace.clone(), name);
        let claimant = in_output(names::cluster_api_claimant(&names.scheme.stem(key)));
        if self.cache.clusters.get(&claimant).is_some() {
            return Some(SecretClash::NeededFor(claimant));
        }
        if key.namespace != layout.output_namespace
            || names::claimed_by_cluster_api(&key.name).is_none()
        {
            return None;
        }
        let needed = in_output(names::cluster_api_kubeconfig(&key.name));
        let ours = self.cache.objects(Kind::Secret).get(&needed)?;
        ours.labelled_cluster().map(SecretClash::TakenBy)
    }
}
