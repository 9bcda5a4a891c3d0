//! The watched kinds: what is requested, what is cached, and which Clusters a change requeues.

use chrono::Utc;
use k8s_openapi::api::core::v1::Namespace;
use kube::core::ApiResource;
use serde::de::DeserializeOwned;

use crate::{
    api::{Discovery, Field, Key, Kind, Problem, ReleaseKind, kind, names},
    controller::{
        cache::{Cache, Change, Store, Update, Via, Wakes, missing_grant_crd, routine},
        state::OperatorState,
    },
    kubernetes::watch::Source,
    model::{
        Cluster, ClusterObject, Grant, GrantObject, Head, Metadata, OpenLevels, OwnObject, Release,
        ReleaseObject, ReleaseState, Stored,
    },
    plan::Settings,
};

pub trait Watched: Send + Sync + 'static {
    type Object: DeserializeOwned + Send + 'static;
    type Summary: PartialEq + Send;

    fn source(&self) -> Source;

    /// Whether each object of this kind is one instance's, so that the others need not watch it.
    fn is_divided_among_instances(&self) -> bool {
        false
    }
    /// What to report if the kind's CRD is not installed. `None` if berth can do without it.
    fn absence(&self) -> Option<Problem> {
        None
    }
    fn metadata(object: &Self::Object) -> &Metadata;
    fn key(_settings: &Settings, metadata: &Metadata) -> Key {
        metadata.key()
    }
    fn store<'a>(&self, cache: &'a mut Cache) -> &'a mut Store<Self::Summary>;
    /// `None` drops the object as it arrives.
    fn summarise(&self, settings: &Settings, object: Self::Object) -> Option<Self::Summary>;
    /// Copies state that must survive an update from the old summary to the new one.
    fn inherit(_new: &mut Self::Summary, _old: &Self::Summary) {}
    fn changed(
        &self,
        cache: &mut Cache,
        settings: &Settings,
        change: Change<Self::Summary>,
    ) -> Wakes;
}

pub struct Clusters;
pub struct Own(pub Kind);
pub struct UsersReleases(pub ReleaseKind);
pub struct UserValueMaps;
pub struct SigningKeys;
pub struct CaaphReleases;
pub struct GrantObjects;
pub struct Levels;

pub enum Namespaces {
    Scope(String),
    Exporting,
}

/// What to request of this kind.
pub fn source<F: Watched>(watched: &F, settings: &Settings) -> Source {
    let mut source = watched.source();
    if watched.is_divided_among_instances()
        && let Some(selector) = settings.watch_selector()
    {
        source.labels = Some(match source.labels {
            Some(labels) => format!("{labels},{selector}"),
            None => selector,
        });
    }
    source
}

/// Reduces an object to its summary. This is apart from `apply`, so that it runs outside the lock.
pub fn update<F: Watched>(
    watched: &F,
    settings: &Settings,
    object: F::Object,
) -> Update<F::Summary> {
    let metadata = F::metadata(&object);
    Update {
        at: F::key(settings, metadata),
        version: metadata.resource_version,
        value: watched.summarise(settings, object),
    }
}

pub fn apply<F: Watched>(
    watched: &F,
    settings: &Settings,
    state: &mut OperatorState,
    mut update: Update<F::Summary>,
    via: Via,
) -> Wakes {
    let store = watched.store(&mut state.cache);
    if let Some((new, old)) = update.value.as_mut().zip(store.get(&update.at)) {
        F::inherit(new, old);
    }
    let change = store.apply(update, via);
    change
        .map(|change| watched.changed(&mut state.cache, settings, change))
        .unwrap_or_default()
}

fn everywhere(label: &'static str, kind: Discovery) -> Source {
    Source {
        label,
        kind,
        namespace: None,
        labels: None,
        fields: None,
        metadata_only: false,
    }
}

impl Watched for Clusters {
    type Object = ClusterObject;
    type Summary = Cluster;

    /// Not filtered by our scope, so that a Cluster that leaves it does not look deleted.
    fn source(&self) -> Source {
        everywhere("clusters", kind::CLUSTER)
    }

    fn is_divided_among_instances(&self) -> bool {
        true
    }

    fn metadata(object: &ClusterObject) -> &Metadata {
        &object.metadata
    }

    fn store<'a>(&self, cache: &'a mut Cache) -> &'a mut Store<Cluster> {
        &mut cache.clusters
    }

    fn summarise(&self, settings: &Settings, object: ClusterObject) -> Option<Cluster> {
        let cluster = object.summary(&settings.copy_labels, Utc::now());
        settings.watches_cluster(&cluster).then_some(cluster)
    }

    fn inherit(new: &mut Cluster, old: &Cluster) {
        if new.revision.uid == old.revision.uid {
            new.started_at = old.started_at;
        }
    }

    fn changed(&self, cache: &mut Cache, settings: &Settings, change: Change<Cluster>) -> Wakes {
        cache.cluster_changed(settings, change)
    }
}

impl Watched for Own {
    type Object = OwnObject;
    type Summary = Stored;

    fn source(&self) -> Source {
        // A ClusterAccess needs no label to be ours.
        let needs_label = self.0 != Kind::ClusterAccess;
        Source {
            labels: needs_label.then(|| Field::Role.key().to_owned()),
            ..everywhere(self.0.watch_label(), self.0.discovery())
        }
    }

    fn is_divided_among_instances(&self) -> bool {
        true
    }

    fn metadata(object: &OwnObject) -> &Metadata {
        &object.metadata
    }

    fn store<'a>(&self, cache: &'a mut Cache) -> &'a mut Store<Stored> {
        cache.objects_mut(self.0)
    }

    fn summarise(&self, settings: &Settings, object: OwnObject) -> Option<Stored> {
        let stored = object.summary(self.0);
        let is_ours = stored.recognise(&settings.layout).is_some();
        is_ours.then_some(stored)
    }

    fn changed(&self, cache: &mut Cache, settings: &Settings, change: Change<Stored>) -> Wakes {
        cache.object_changed(&settings.layout, change)
    }
}

impl Watched for UsersReleases {
    type Object = ReleaseObject;
    type Summary = Release;

    fn source(&self) -> Source {
        let label = match self.0 {
            ReleaseKind::HelmRelease => "helmreleases",
            ReleaseKind::App => "apps",
        };
        everywhere(label, self.0.discovery())
    }

    fn is_divided_among_instances(&self) -> bool {
        true
    }

    fn metadata(object: &ReleaseObject) -> &Metadata {
        &object.metadata
    }

    fn store<'a>(&self, cache: &'a mut Cache) -> &'a mut Store<Release> {
        cache.releases_mut(self.0)
    }

    fn summarise(&self, settings: &Settings, object: ReleaseObject) -> Option<Release> {
        let layout = &settings.layout;
        let at = object.metadata.key();
        let is_followed = at == names::tbot_release(layout)
            || names::cluster_of_agent_release(layout, &at).is_some();
        is_followed.then(|| object.summary(self.0))
    }

    fn changed(&self, cache: &mut Cache, settings: &Settings, change: Change<Release>) -> Wakes {
        cache.release_changed(&settings.layout, change)
    }
}

impl CaaphReleases {
    const PARENT_LABEL: &str = "helmreleaseproxy.addons.cluster.x-k8s.io/helmchartproxy-name";

    /// The HelmChartProxy that it was made from, if that is its Cluster's agent release.
    fn parent(settings: &Settings, metadata: &Metadata) -> Option<Key> {
        let cluster = Key::new(
            metadata.key().namespace,
            metadata.label(names::CLUSTER_API_LABEL)?,
        );
        let parent = names::agent_release(&settings.layout, &cluster);
        let is_agent_release = *parent.name == *metadata.label(Self::PARENT_LABEL)?;
        is_agent_release.then_some(parent)
    }
}

impl Watched for CaaphReleases {
    type Object = ReleaseObject;
    type Summary = ReleaseState;

    fn source(&self) -> Source {
        everywhere("helmreleaseproxies", kind::HELM_RELEASE_PROXY)
    }

    fn metadata(object: &ReleaseObject) -> &Metadata {
        &object.metadata
    }

    /// A HelmReleaseProxy has a generated name, so it is stored under its HelmChartProxy's.
    fn key(settings: &Settings, metadata: &Metadata) -> Key {
        Self::parent(settings, metadata).unwrap_or_else(|| metadata.key())
    }

    fn store<'a>(&self, cache: &'a mut Cache) -> &'a mut Store<ReleaseState> {
        &mut cache.caaph_releases
    }

    fn summarise(&self, settings: &Settings, object: ReleaseObject) -> Option<ReleaseState> {
        let is_agent_release = Self::parent(settings, &object.metadata).is_some();
        is_agent_release.then(|| object.state())
    }

    fn changed(&self, _: &mut Cache, settings: &Settings, change: Change<ReleaseState>) -> Wakes {
        if change.old == change.new {
            return Wakes::new();
        }
        routine(names::cluster_of_agent_release(
            &settings.layout,
            &change.at,
        ))
    }
}

impl Watched for UserValueMaps {
    type Object = Head;
    type Summary = ();

    /// User values have no label. So berth watches the metadata of every ConfigMap that is not its
    /// own, and reads the few whose names match.
    fn source(&self) -> Source {
        let source = everywhere("uservalues", Discovery::Builtin(Kind::ConfigMap.resource()));
        Source {
            labels: Some(format!("!{}", Field::Role.key())),
            metadata_only: true,
            ..source
        }
    }

    fn metadata(object: &Head) -> &Metadata {
        &object.metadata
    }

    fn store<'a>(&self, cache: &'a mut Cache) -> &'a mut Store<()> {
        &mut cache.user_values
    }

    fn summarise(&self, _: &Settings, object: Head) -> Option<()> {
        let cluster = names::cluster_of_user_values(&object.metadata.key());
        cluster.is_some().then_some(())
    }

    fn changed(&self, _: &mut Cache, _: &Settings, change: Change<()>) -> Wakes {
        routine(names::cluster_of_user_values(&change.at))
    }
}

impl Watched for SigningKeys {
    type Object = Head;
    type Summary = ();

    /// Metadata only, since these Secrets hold every cluster's private keys.
    fn source(&self) -> Source {
        Source {
            labels: Some(names::CLUSTER_API_LABEL.into()),
            metadata_only: true,
            ..everywhere("signingkeys", Kind::Secret.discovery())
        }
    }

    fn metadata(object: &Head) -> &Metadata {
        &object.metadata
    }

    fn store<'a>(&self, cache: &'a mut Cache) -> &'a mut Store<()> {
        &mut cache.signing_keys
    }

    fn summarise(&self, _: &Settings, object: Head) -> Option<()> {
        let cluster = names::cluster_of_signing_key(&object.metadata.key());
        cluster.is_some().then_some(())
    }

    fn changed(&self, _: &mut Cache, _: &Settings, change: Change<()>) -> Wakes {
        routine(names::cluster_of_signing_key(&change.at))
    }
}

impl Watched for Namespaces {
    type Object = Head;
    type Summary = ();

    fn source(&self) -> Source {
        let (label, selector) = match self {
            Self::Scope(selector) => ("namespaces", selector.as_str()),
            Self::Exporting => ("exportnamespaces", names::EXPORT_SELECTOR),
        };
        let source = everywhere(
            label,
            Discovery::Builtin(ApiResource::erase::<Namespace>(&())),
        );
        Source {
            labels: Some(selector.to_owned()),
            metadata_only: true,
            ..source
        }
    }

    fn metadata(object: &Head) -> &Metadata {
        &object.metadata
    }

    fn store<'a>(&self, cache: &'a mut Cache) -> &'a mut Store<()> {
        match self {
            Self::Scope(_) => &mut cache.scope,
            Self::Exporting => &mut cache.exporting,
        }
    }

    fn summarise(&self, _: &Settings, _: Head) -> Option<()> {
        Some(())
    }

    fn changed(&self, cache: &mut Cache, settings: &Settings, change: Change<()>) -> Wakes {
        cache.namespace_changed(settings, &change)
    }
}

impl Watched for GrantObjects {
    type Object = GrantObject;
    type Summary = Grant;

    fn source(&self) -> Source {
        everywhere("kubeconfiggrants", kind::GRANT)
    }

    fn absence(&self) -> Option<Problem> {
        Some(missing_grant_crd())
    }

    fn metadata(object: &GrantObject) -> &Metadata {
        &object.metadata
    }

    fn store<'a>(&self, cache: &'a mut Cache) -> &'a mut Store<Grant> {
        &mut cache.grants
    }

    fn summarise(&self, _: &Settings, object: GrantObject) -> Option<Grant> {
        Some(object.summary(Utc::now()))
    }

    fn inherit(new: &mut Grant, old: &Grant) {
        if new.id == old.id {
            new.started_at = old.started_at;
        }
    }

    fn changed(&self, cache: &mut Cache, settings: &Settings, change: Change<Grant>) -> Wakes {
        cache.grant_changed(settings.limits, change)
    }
}

impl Watched for Levels {
    type Object = Head;
    type Summary = OpenLevels;

    fn source(&self) -> Source {
        let kind = Discovery::Builtin(ApiResource::erase::<Namespace>(&()));
        Source {
            metadata_only: true,
            ..everywhere("levels", kind)
        }
    }

    fn metadata(object: &Head) -> &Metadata {
        &object.metadata
    }

    fn store<'a>(&self, cache: &'a mut Cache) -> &'a mut Store<OpenLevels> {
        &mut cache.levels
    }

    fn summarise(&self, _: &Settings, object: Head) -> Option<OpenLevels> {
        Some(OpenLevels::of(&object.metadata))
    }

    fn changed(&self, cache: &mut Cache, _: &Settings, change: Change<OpenLevels>) -> Wakes {
        cache.levels_changed(&change)
    }
}
