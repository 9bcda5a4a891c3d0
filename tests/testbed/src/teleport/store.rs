//! What Auth stores, and the events that tell of each change.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use chrono::{DateTime, TimeDelta, Utc};
use futures::channel::mpsc;
use tonic::Status;

use super::{
    SERVER_VERSION,
    token::{self, Deleter, Deletion, Token},
    wire::{
        self,
        proto::{Event, Operation, event::Resource},
        types,
    },
};

pub(super) const KUBE_SERVER: &str = "kube_server";
pub(super) const ANNOUNCE_TTL: Duration = Duration::from_mins(15);

pub(super) type Events = mpsc::UnboundedReceiver<Result<Event, Status>>;

/// What Auth holds about one replica of an agent.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    /// The chart's `labels`.
    pub labels: BTreeMap<String, String>,
    /// `None` for a running agent, whose heartbeats extend its record. With a time, the agent
    /// sends no more heartbeats, and the record stays listed after that time, as on DynamoDB.
    pub expires: Option<DateTime<Utc>>,
}

impl Record {
    pub fn labelled(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    pub fn expiring(mut self, at: DateTime<Utc>) -> Self {
        self.expires = Some(at);
        self
    }
}

struct Watcher {
    kinds: Vec<types::WatchKind>,
    events: mpsc::UnboundedSender<Result<Event, Status>>,
}

#[derive(Default)]
pub(super) struct Store {
    tokens: BTreeMap<String, (Token, Instant)>,
    expiries: BTreeSet<(DateTime<Utc>, String)>,
    pub deletions: Vec<Deletion>,
    /// Keyed by `<cluster>/<host>`.
    replicas: BTreeMap<String, (types::KubernetesServerV3, Record)>,
    /// What the agents of each cluster report, if that is not the server's version.
    agent_versions: BTreeMap<String, String>,
    watchers: Vec<Watcher>,
}

impl Store {
    pub fn token(&self, name: &str) -> Option<&Token> {
        self.tokens.get(name).map(|(token, _)| token)
    }

    /// The tokens from `start` on, by name, that are at least `age` old.
    pub fn tokens(&self, start: &str, age: Duration) -> impl Iterator<Item = &Token> {
        let range = self.tokens.range(start.to_owned()..);
        range
            .filter(move |(_, (_, created))| created.elapsed() >= age)
            .map(|(_, (token, _))| token)
    }

    pub fn put_token(&mut self, token: Token) {
        self.take_token(&token.name);
        self.expiries
            .extend(token.expires.map(|at| (at, token.name.clone())));
        self.announce(
            token::KIND,
            Operation::Put,
            Resource::Token(token.to_wire()),
        );
        self.tokens
            .insert(token.name.clone(), (token, Instant::now()));
    }

    pub fn delete_token(&mut self, name: &str, by: Deleter) -> bool {
        let Some(token) = self.take_token(name) else {
            return false;
        };
        self.deletions.push(Deletion {
            token,
            by,
            at: Utc::now(),
        });
        self.announce_deletion(token::KIND, "v2", wire::metadata(name));
        true
    }

    fn take_token(&mut self, name: &str) -> Option<Token> {
        let (token, _) = self.tokens.remove(name)?;
        if let Some(at) = token.expires {
            self.expiries.remove(&(at, token.name.clone()));
        }
        Some(token)
    }

    /// Says whether any token had expired.
    pub fn expire_tokens(&mut self) -> bool {
        let now = Utc::now();
        let before = self.tokens.len();
        while let Some((_, name)) = self.expiries.first().filter(|(at, _)| *at <= now).cloned() {
            self.delete_token(&name, Deleter::Expiry);
        }
        self.tokens.len() < before
    }

    pub fn replicas(
        &self,
        start: &str,
    ) -> impl Iterator<Item = (&String, &types::KubernetesServerV3)> {
        let range = self.replicas.range(start.to_owned()..);
        range.map(|(key, (server, _))| (key, server))
    }

    pub fn records(&self, cluster: &str) -> impl Iterator<Item = &Record> {
        let prefix = replica_key(cluster, "");
        let range = self.replicas.range(prefix.clone()..);
        range
            .take_while(move |(key, _)| key.starts_with(&prefix))
            .map(|(_, (_, record))| record)
    }

    pub fn hosts(&self, cluster: &str) -> Vec<String> {
        let prefix = replica_key(cluster, "");
        let keys = self.replicas.keys();
        Vec::from_iter(keys.filter_map(|key| Some(key.strip_prefix(&prefix)?.into())))
    }

    pub fn has_agent(&self, cluster: &str) -> bool {
        self.records(cluster).next().is_some()
    }

    pub fn put_replica(&mut self, cluster: &str, host: &str, record: Record) {
        let extended = Utc::now() + TimeDelta::from_std(ANNOUNCE_TTL).unwrap_or_default();
        let expires = record.expires.unwrap_or(extended);
        let server = types::KubernetesServerV3 {
            kind: KUBE_SERVER.into(),
            version: "v3".into(),
            metadata: Some(types::Metadata {
                expires: Some(wire::timestamp(expires)),
                ..wire::metadata(cluster)
            }),
            spec: Some(types::KubernetesServerSpecV3 {
                version: self
                    .agent_versions
                    .get(cluster)
                    .map_or(SERVER_VERSION, String::as_str)
                    .into(),
                hostname: host.into(),
                host_id: host.into(),
                cluster: Some(types::KubernetesClusterV3 {
                    kind: "kube_cluster".into(),
                    version: "v3".into(),
                    // Only here: the outer metadata has no labels.
                    metadata: Some(types::Metadata {
                        labels: record.labels.clone().into_iter().collect(),
                        ..wire::metadata(cluster)
                    }),
                }),
            }),
        };
        self.announce(
            KUBE_SERVER,
            Operation::Put,
            Resource::KubernetesServer(server.clone().into()),
        );
        self.replicas
            .insert(replica_key(cluster, host), (server, record));
    }

    pub fn set_agent_version(&mut self, cluster: &str, version: &str) {
        let before = self.agent_versions.insert(cluster.into(), version.into());
        if before.as_deref().unwrap_or(SERVER_VERSION) == version {
            return;
        }
        let prefix = replica_key(cluster, "");
        for (key, (_, record)) in self.replicas.clone() {
            if let Some(host) = key.strip_prefix(&prefix) {
                self.put_replica(cluster, host, record);
            }
        }
    }

    /// Says whether it was there.
    pub fn delete_replica(&mut self, cluster: &str, host: &str) -> bool {
        let existed = self.replicas.remove(&replica_key(cluster, host)).is_some();
        if existed {
            let metadata = types::Metadata {
                description: host.into(),
                ..wire::metadata(cluster)
            };
            self.announce_deletion(KUBE_SERVER, "v3", metadata);
        }
        existed
    }

    pub fn replica_count(&self) -> usize {
        self.replicas.len()
    }

    /// Announces the next replica, going round, and returns its key.
    pub fn heartbeat_after(&mut self, last: &str) -> String {
        let later = self.replicas(last).filter(|(key, _)| *key != last);
        let next = later.chain(self.replicas("")).next();
        let key = next.map(|(key, _)| key.clone()).unwrap_or_default();
        self.extend_record(&key);
        key
    }

    pub fn heartbeat(&mut self) {
        let keys: Vec<String> = self.replicas.keys().cloned().collect();
        for key in keys {
            self.extend_record(&key);
        }
    }

    fn extend_record(&mut self, key: &str) {
        if let Some((cluster, host)) = key.split_once('/')
            && let Some((_, record)) = self.replicas.get(key)
            && record.expires.is_none()
        {
            self.put_replica(cluster, host, record.clone());
        }
    }

    /// The watch accepts `silent_kind` like the others, and then reports nothing of it.
    pub fn watch(&mut self, mut kinds: Vec<types::WatchKind>, silent_kind: Option<&str>) -> Events {
        let status = types::WatchStatusV1 {
            kind: "watch_status".into(),
            version: "v1".into(),
            metadata: Some(wire::metadata("watch-status")),
            spec: Some(types::WatchStatusSpecV1 {
                kinds: kinds.clone(),
            }),
        };
        kinds.retain(|watched| Some(watched.kind.as_str()) != silent_kind);
        let (events, receiver) = mpsc::unbounded();
        let watcher = Watcher { kinds, events };
        watcher.send(Operation::Init, Resource::WatchStatus(status));
        self.watchers.push(watcher);
        receiver
    }

    pub fn watchers(&self) -> usize {
        self.watchers
            .iter()
            .filter(|watcher| !watcher.events.is_closed())
            .count()
    }

    pub fn cut_streams(&mut self) {
        for watcher in self.watchers.drain(..) {
            watcher
                .events
                .unbounded_send(Err(Status::unavailable("watcher closed")))
                .ok();
        }
    }

    fn announce_deletion(&mut self, kind: &str, version: &str, metadata: types::Metadata) {
        let header = types::ResourceHeader {
            kind: kind.into(),
            version: version.into(),
            metadata: Some(metadata),
        };
        self.announce(kind, Operation::Delete, Resource::Header(header));
    }

    fn announce(&mut self, kind: &str, operation: Operation, resource: Resource) {
        self.watchers.retain(|watcher| {
            watcher.kinds.iter().all(|watched| watched.kind != kind)
                || watcher.send(operation, resource.clone())
        });
    }
}

impl Watcher {
    /// Says whether anyone still listens.
    fn send(&self, operation: Operation, resource: Resource) -> bool {
        let event = Event {
            operation: operation.into(),
            resource: Some(resource),
        };
        self.events.unbounded_send(Ok(event)).is_ok()
    }
}

fn replica_key(cluster: &str, host: &str) -> String {
    format!("{cluster}/{host}")
}
