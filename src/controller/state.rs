//! All the state of the process, and the view of it that one Cluster's plan gets.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Instant,
};

use chrono::Utc;

use super::{
    Options,
    cache::{Availability, Cache, TeleportState, namespace_key},
    queue::Lane,
};
use crate::{
    api::{ConditionType, Key, Kind, Layout, Naming, Reason, ReleaseKind, Role, names},
    credential::Token,
    model::{Cluster, Grant, Stored, installation_id},
    plan::{
        core::{Feedback, Memory, Observed, Releases, SecretClash, Subject},
        naming,
        status::Summary,
    },
    random,
};

#[derive(Default)]
pub struct OperatorState {
    pub cache: Cache,
    pub teleport: TeleportState,
    pub records: HashMap<Key, Box<Record>>,
}

#[derive(Default)]
pub struct Record {
    pub memory: Memory,
    pub summary: Option<Summary>,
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
            record
                .memory
                .apply(Feedback::Cluster(&cluster.revision.uid), Utc::now());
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

    /// The lane for a Cluster that was woken. `None` if it is not ours and we hold nothing of it.
    pub fn lane(&self, options: &Options, key: &Key, asked: Lane) -> Option<Lane> {
        let (cache, settings) = (&self.cache, &options.settings);
        let naming = cache.naming(settings, key);
        let held = |role: Role| {
            let at = role.place(&settings.layout, naming, key, "");
            cache.objects(role.kind()).get(&at)
        };
        if let Some(cluster) = cache
            .clusters
            .get(key)
            .filter(|cluster| self.serves(options, cluster))
        {
            let lacks_placeholder = cluster.deleted_at.is_none()
                && held(Role::Kubeconfig).is_none_or(|secret| !secret.belongs_to(cluster));
            return Some(if lacks_placeholder {
                Lane::Placeholder
            } else {
                asked
            });
        }
        let ledgers = (cache.namesakes(&key.name).ledgers.iter()).map(|(_, ledger)| ledger);
        let is_ours = |stored: &Arc<Stored>| {
            let is_rivals = stored
                .labelled_cluster()
                .is_some_and(|cluster| cluster != *key);
            !is_rivals && !settings.is_anothers(stored)
        };
        let mut objects = Role::ALL.into_iter().filter_map(held).chain(ledgers);
        // A shard sees every grant. One whose Cluster exists, and that has no Secret here, is another's.
        let may_be_ours = |grant: &Grant| {
            let ready = grant.status.condition(ConditionType::Ready);
            settings.shard().is_none()
                || ready.is_none_or(|it| it.problem() == Some(Reason::ClusterMissing))
                || cache.objects(Kind::Secret).get(&grant.secret).is_some()
        };
        let has_grants = || {
            cache.is_in_scope(&key.namespace)
                && cache
                    .grants_of(settings.limits, key)
                    .any(|(_, it)| may_be_ours(it))
        };
        // Its objects and its grants' Secrets may still be with another shard.
        let is_assigned = (cache.clusters.get(key)).is_some_and(|it| settings.is_shard_of(it));
        (is_assigned || self.records.contains_key(key) || objects.any(is_ours) || has_grants())
            .then_some(asked)
    }

    fn serves(&self, options: &Options, cluster: &Cluster) -> bool {
        options.settings.selects(cluster) && self.cache.is_in_scope(&cluster.key.namespace)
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

    fn secret_clash(&self, layout: &Layout, naming: Naming, key: &Key) -> Option<SecretClash> {
        let in_output = |name| Key::new(layout.output_namespace.clone(), name);
        let claimant = in_output(names::cluster_api_claimant(&naming.stem(key)));
        if self.cache.clusters.get(&claimant).is_some() {
            return Some(SecretClash::NeededFor(claimant));
        }
        names::claimed_by_cluster_api(&key.name)
            .filter(|_| key.namespace == layout.output_namespace)?;
        let needed = in_output(names::cluster_api_kubeconfig(&key.name));
        let ours = self.cache.objects(Kind::Secret).get(&needed)?;
        ours.labelled_cluster().map(SecretClash::TakenBy)
    }

    pub fn observe(&self, options: &Options, key: &Key) -> Observed {
        let (cache, layout) = (&self.cache, &options.settings.layout);
        let memory = self.records.get(key).map(|it| &it.memory);
        let peers = memory.and_then(Memory::namesakes).map(|it| &it.found);
        let subject = match cache
            .clusters
            .get(key)
            .or(memory.and_then(Memory::peers_cluster))
        {
            Some(cluster) if self.serves(options, cluster) => Subject::InScope(cluster.clone()),
            Some(cluster) => Subject::OutOfScope(cluster.clone()),
            None if cache.clusters.availability == Availability::Listed => Subject::Gone,
            None => Subject::Unknown,
        };
        let uid = subject
            .cluster()
            .map_or("", |cluster| &cluster.revision.uid);
        let naming = cache.naming(&options.settings, key);
        let ledgers = cache
            .namesakes(&key.name)
            .ledgers
            .iter()
            .filter(|(of, _)| of == key);
        let remembered = memory.and_then(|memory| memory.last_intact(Role::Ledger));
        let recorded = ledgers
            .map(|(_, stored)| stored)
            .chain(remembered)
            .filter(|stored| uid.is_empty() || names::ledger_uid(&stored.at) == Some(uid))
            .find_map(|stored| stored.ledger());
        let names = recorded.map_or_else(
            || crate::api::Names::for_new_cluster(layout, naming, key, uid),
            |ledger| ledger.names.clone(),
        );
        let held = |role: Role| {
            let store = Some(cache.objects(role.kind())).filter(|store| !store.is_empty())?;
            Some((
                role,
                store.get(&role.place(layout, naming, key, uid))?.clone(),
            ))
        };
        let grants = cache.view_grants(options.settings.limits, key);
        let of_grant = |it: &Arc<Grant>| {
            Some((
                it.role(),
                cache.objects(Kind::Secret).get(&it.secret)?.clone(),
            ))
        };
        let objects: BTreeMap<_, _> = (Role::ALL.into_iter().filter_map(held))
            .chain(grants.iter().filter_map(of_grant))
            .collect();
        let stray = |role| {
            Some((
                role,
                cache.made_for(layout, key, role, naming.other())?.clone(),
            ))
        };
        // Only global names are contested between namespaces.
        let namesakes = cache.namesakes(&key.name);
        let others = (namesakes.clusters.iter())
            .filter(|rival| *rival != key && naming.is_global())
            .filter(|rival| cache.naming(&options.settings, rival).is_global())
            .filter_map(|rival| cache.clusters.get(rival));
        let is_contested = |it: &Stored| {
            naming.is_global() && it.ledger().is_none_or(|it| it.names.scheme.is_global())
        };
        let ledgers = (namesakes.ledgers.iter())
            .filter(|(of, it)| of == key || is_contested(it))
            .map(|(_, ledger)| ledger)
            .chain(
                peers
                    .into_iter()
                    .flat_map(|it| &it.ledgers)
                    .filter(|it| is_contested(it)),
            );
        let unlisted = |kind| {
            let store = cache.objects(kind);
            let problem = store.problem().cloned().or_else(|| {
                (store.availability == Availability::NoSuchKind).then(|| kind.absence())
            });
            Some((kind, problem?))
        };
        let (values, agent_release) = (names::user_values(key), names::agent_release(layout, key));
        Observed {
            key: key.clone(),
            cluster_api_version: (cache.served.get("Cluster"))
                .map_or_else(Arc::default, |it| it.api_version.as_str().into()),
            namesakes: others
                .clone()
                .chain(peers.into_iter().flat_map(|it| &it.clusters))
                .cloned()
                .collect(),
            secret_clash: self.secret_clash(layout, naming, key),
            rivals: others
                .filter(|rival| self.serves(options, rival))
                .cloned()
                .collect(),
            other_ledgers: ledgers
                .filter(|ledger| names::ledger_uid(&ledger.at) != Some(uid))
                .cloned()
                .collect(),
            unlisted: options.settings.kinds().filter_map(unlisted).collect(),
            caaph_release: cache.caaph_releases.get(&agent_release).cloned(),
            agent_releases: self.releases(&agent_release),
            tbot_releases: self.releases(&names::tbot_release(layout)),
            user_values: cache.user_values.version_of(&values),
            signing_key: cache.signing_keys.version_of(&names::signing_key(key)),
            namespace_allows_export: (cache.exporting.look_up(&namespace_key(&key.namespace)))
                .map(|found| found.is_some()),
            teleport: self.teleport.view(&names.teleport(layout, key)),
            names,
            installation: (cache
                .levels
                .get(&namespace_key(&names::SYSTEM_NAMESPACE.into())))
            .map(|system| installation_id(&system.namespace_uid, &layout.namespace)),
            spare_tokens: [(); 2].map(|()| Token::from_entropy(random::bytes())),
            strays: naming::ROLES.into_iter().filter_map(stray).collect(),
            subject,
            naming,
            objects,
            grants,
        }
    }
}
