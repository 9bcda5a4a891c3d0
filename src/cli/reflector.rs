//! Summaries of some objects, which a watch keeps up to date.

use std::{collections::HashMap, sync::Arc, time::Duration};

use chrono::Utc;
use kube::core::ApiResource;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::error::Error;
use crate::{
    api::{Discovery, Key, Kind, kind},
    kubernetes::{
        Client, ErrorKind, Query,
        watch::{self, Event, Sink, Source},
    },
    model::{Cluster, ClusterObject, Grant, GrantObject, OwnObject, Stored},
};

const LONGEST_SILENCE: Duration = Duration::from_mins(1);

pub struct Reflector<O, T> {
    summarise: fn(O) -> (Key, T),
    kind: String,
    is_listed: bool,
    objects: HashMap<Key, T>,
    /// Takes the place of `objects` once a list is complete.
    listing: HashMap<Key, T>,
    events: mpsc::UnboundedReceiver<Event<O>>,
    _watch: AbortOnDropHandle<()>,
}

struct Forward<O>(mpsc::UnboundedSender<Event<O>>);

impl<O: DeserializeOwned + Send + 'static> Sink for Forward<O> {
    type Object = O;

    fn on(&self, event: Event<O>) {
        // Fails only while the reflector is being dropped.
        let _ = self.0.send(event);
    }
}

pub type Clusters = Reflector<ClusterObject, Cluster>;
pub type Grants = Reflector<GrantObject, Grant>;
pub type OwnObjects = Reflector<OwnObject, Stored>;

impl Clusters {
    pub async fn watch(
        client: &Client,
        resource: &ApiResource,
        query: Query<'_>,
    ) -> Result<Self, Error> {
        let summarise =
            |object: ClusterObject| (object.metadata.key(), object.summary(&[], Utc::now()));
        Self::start(client, resource.clone(), query, summarise).await
    }
}

impl Grants {
    pub async fn watch(client: &Client, at: &Key) -> Result<Self, Error> {
        let summarise = |object: GrantObject| (object.metadata.key(), object.summary(Utc::now()));
        Self::start(client, kind::GRANT.preferred(), Query::only(at), summarise).await
    }
}

impl OwnObjects {
    pub async fn accesses(client: &Client, query: Query<'_>) -> Result<Self, Error> {
        let summarise =
            |object: OwnObject| (object.metadata.key(), object.summary(Kind::ClusterAccess));
        Self::start(client, Kind::ClusterAccess.resource(), query, summarise).await
    }

    pub async fn secret(client: &Client, at: &Key) -> Result<Self, Error> {
        let summarise = |object: OwnObject| (object.metadata.key(), object.summary(Kind::Secret));
        Self::start(client, Kind::Secret.resource(), Query::only(at), summarise).await
    }
}

/// Follows one Secret, whose name is learnt from another object.
#[derive(Default)]
pub struct SecretWatch(Option<(Key, OwnObjects)>);

impl SecretWatch {
    /// Starts to follow the Secret `at`, and returns it. With `None`, this returns the Secret that
    /// is followed already.
    pub async fn at(&mut self, client: &Client, at: Option<Key>) -> Result<Option<&Stored>, Error> {
        let followed = self.0.as_ref().map(|(key, _)| key);
        if let Some(at) = at
            && followed != Some(&at)
        {
            let secret = OwnObjects::secret(client, &at).await?;
            self.0 = Some((at, secret));
        }
        Ok(self.0.as_ref().and_then(|(at, watched)| watched.get(at)))
    }

    pub async fn changed(&mut self) -> Result<Vec<Key>, Error> {
        match &mut self.0 {
            Some((_, watched)) => watched.changed().await,
            None => std::future::pending().await,
        }
    }
}

impl<O: DeserializeOwned + Send + 'static, T> Reflector<O, T> {
    /// Returns once the first list is in, or has failed.
    async fn start(
        client: &Client,
        resource: ApiResource,
        query: Query<'_>,
        summarise: fn(O) -> (Key, T),
    ) -> Result<Self, Error> {
        let kind = resource.kind.clone();
        let source = Source {
            label: "command",
            kind: Discovery::Builtin(resource),
            namespace: query.namespace.map(str::to_owned),
            labels: query.labels.map(str::to_owned),
            fields: query.fields(),
            metadata_only: query.metadata_only,
        };
        let (sender, events) = mpsc::unbounded_channel();
        let sink = Arc::new(Forward(sender));
        let following = watch::follow(client.clone(), source, LONGEST_SILENCE, sink.clone());
        let following = async move { sink.on(Event::Failed(following.await)) };
        let _watch = AbortOnDropHandle::new(tokio::spawn(following));
        let mut reflector = Self {
            summarise,
            kind,
            is_listed: false,
            objects: HashMap::new(),
            listing: HashMap::new(),
            events,
            _watch,
        };
        reflector.changed().await?;
        reflector.is_listed = true;
        Ok(reflector)
    }

    pub fn get(&self, key: &Key) -> Option<&T> {
        self.objects.get(key)
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.objects.keys()
    }

    /// Waits for a change, and returns the keys. Transient errors are ignored. Cancel-safe.
    pub async fn changed(&mut self) -> Result<Vec<Key>, Error> {
        while let Some(event) = self.events.recv().await {
            match event {
                Event::ListStarted(_) => self.listing.clear(),
                Event::Listed(object) => {
                    let (key, summary) = (self.summarise)(object);
                    self.listing.insert(key, summary);
                }
                Event::ListDone => {
                    let listed = std::mem::take(&mut self.listing);
                    let earlier = std::mem::replace(&mut self.objects, listed);
                    return Ok(earlier.into_keys().chain(self.keys().cloned()).collect());
                }
                Event::Applied(object) => {
                    let (key, summary) = (self.summarise)(object);
                    self.objects.insert(key.clone(), summary);
                    return Ok(vec![key]);
                }
                Event::Deleted(object) => {
                    let (key, _) = (self.summarise)(object);
                    self.objects.remove(&key);
                    return Ok(vec![key]);
                }
                Event::Absent => break,
                Event::Failed(error) if error.kind() == ErrorKind::NotFound => break,
                Event::Failed(error) if self.is_listed && !error.is_denied() => {}
                Event::Failed(error) => return Err(error.into()),
            }
        }
        Err(Error::Failed(format!(
            "the API server does not serve {}; run `berth check`",
            self.kind
        )))
    }
}
