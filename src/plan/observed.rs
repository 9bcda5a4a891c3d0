//! Everything that a plan may know about one Cluster.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use chrono::{DateTime, Utc};

use crate::{
    api::{
        access::Status,
        document::Document,
        field::Field,
        ledger::{Ledger, LedgerError},
        names::{self, Key, Kind, Role, Uid},
        reason::{Problem, Reason},
    },
    credential::{
        identity::Identity,
        kubeconfig::{KubeEndpoint, Kubeconfig, KubeconfigError},
        token::Token,
    },
};

pub type Time = DateTime<Utc>;

#[derive(Clone, Debug)]
pub struct Observed {
    pub key: Key,
    pub subject: Subject,
    /// Clusters of the same name in other namespaces, within our scope.
    pub rivals: Vec<Arc<Cluster>>,
    /// The old operator looks after a Cluster of this name elsewhere, within our scope or not.
    pub has_legacy_namesake: bool,
    /// What the cache holds under this Cluster's names.
    pub objects: BTreeMap<Role, Arc<Stored>>,
    /// Every other ledger of this name: of earlier UIDs and of other namespaces.
    pub other_ledgers: Vec<Arc<Stored>>,
    /// Kinds that could never be listed, so that absence from `objects` means nothing.
    pub unlisted: Vec<(Kind, Problem)>,
    pub agent_releases: Releases,
    pub tbot_releases: Releases,
    /// The resourceVersion of the user values, if there are any.
    pub user_values: Result<Option<u64>, Problem>,
    pub namespace_allows_export: Result<bool, Problem>,
    pub teleport: Teleport,
    /// Fresh random values, in case the plan needs a node token and an agent token.
    pub spare_tokens: [Token; 2],
}

#[derive(Clone, Debug)]
pub enum Subject {
    InScope(Arc<Cluster>),
    OutOfScope(Arc<Cluster>),
    Gone,
    /// The Cluster CRD is not being served.
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cluster {
    pub key: Key,
    pub revision: Revision,
    pub created_at: Time,
    /// When the clock of its stages starts.
    pub started_at: Time,
    pub deleted_at: Option<Time>,
    pub finalizers: Vec<String>,
    pub paused: bool,
    /// `clusterctl move` is about to delete it.
    pub moving: bool,
    /// Its own labels put it within our scope.
    pub selected: bool,
    pub renew: Option<String>,
}

/// The preconditions of a write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Revision {
    pub uid: Uid,
    pub version: u64,
}

/// An object under one of our names, parsed once as it arrived.
#[derive(Clone, Debug, PartialEq)]
pub struct Stored {
    pub at: Key,
    pub revision: Revision,
    pub created_at: Time,
    /// Deleted, but held back by someone's finalizer.
    pub terminating: bool,
    pub immutable: bool,
    /// A Secret that holds nothing beyond `document`.
    pub is_all_ours: bool,
    pub document: Document,
    pub content: Content,
}

/// Boxed wherever it is large, since most objects are `Plain`.
#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    Plain,
    Kubeconfig(Verdict),
    Ledger(Result<Box<Ledger>, LedgerError>),
    Access {
        generation: i64,
        status: Option<Box<Status>>,
    },
}

/// What the checks make of the document's kubeconfig. They are the dearest thing that we do, so
/// they wait until a plan asks.
#[derive(Clone, Debug, Default)]
pub struct Verdict(OnceLock<Result<Kubeconfig, Box<KubeconfigError>>>);

/// It follows from the document, whether it has been reached or not.
impl PartialEq for Verdict {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// The HelmRelease and the App of one name, the HelmRelease first.
#[derive(Clone, Debug, Default)]
pub struct Releases {
    pub found: Vec<Arc<Release>>,
    /// Set when one of the two kinds could never be listed.
    pub unlisted: Option<Problem>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Release {
    pub kind: ReleaseKind,
    pub at: Key,
    pub revision: Revision,
    pub chart_version: Option<String>,
    /// `None` when the list is absent. Entries that cannot be ours are `None`, keeping their place.
    pub references: Option<Vec<Option<Reference>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReleaseKind {
    HelmRelease,
    App,
}

/// A ConfigMap or Secret in the release's own namespace.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reference {
    pub kind: Kind,
    pub name: Arc<str>,
}

#[derive(Clone, Debug)]
pub struct Teleport {
    pub identity: Result<Arc<Identity>, Problem>,
    /// When we first saw this identity.
    pub identity_since: Time,
    pub link: Link,
    /// The last that was heard, also while the link is down. `None` if nothing ever was.
    pub agent_joined: Option<bool>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Link {
    Connecting,
    Up(Arc<KubeEndpoint>),
    Down(Problem),
}

impl Subject {
    pub fn cluster(&self) -> Option<&Arc<Cluster>> {
        match self {
            Self::InScope(cluster) | Self::OutOfScope(cluster) => Some(cluster),
            Self::Gone | Self::Unknown => None,
        }
    }
}

impl Cluster {
    /// Cluster API changes a Cluster all the time, mostly in ways that are nothing to us.
    pub fn differs_only_in_version(&self, other: &Self) -> bool {
        let revision = Revision {
            version: other.revision.version,
            ..self.revision.clone()
        };
        Self {
            revision,
            ..self.clone()
        } == *other
    }

    pub fn is_enrolled(&self) -> bool {
        self.has_finalizer(names::FINALIZER)
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == name)
    }
}

impl Content {
    pub fn of(document: &Document) -> Self {
        if document.has(Field::Kubeconfig) {
            Self::Kubeconfig(Verdict::default())
        } else if let Some(bytes) = document.get(Field::Ledger) {
            Self::Ledger(Ledger::parse(bytes).map(Box::new))
        } else {
            Self::Plain
        }
    }
}

impl Stored {
    pub fn ledger(&self) -> Option<&Ledger> {
        match &self.content {
            Content::Ledger(Ok(ledger)) => Some(ledger),
            _ => None,
        }
    }

    pub fn kubeconfig(&self) -> Option<&Kubeconfig> {
        self.checked_kubeconfig()?.as_ref().ok()
    }

    pub fn checked_kubeconfig(&self) -> Option<&Result<Kubeconfig, Box<KubeconfigError>>> {
        let Content::Kubeconfig(Verdict(verdict)) = &self.content else {
            return None;
        };
        let bytes = || self.document.shared(Field::Kubeconfig).unwrap_or_default();
        Some(verdict.get_or_init(|| Kubeconfig::parse(bytes()).map_err(Box::new)))
    }

    pub fn status(&self) -> Option<&Status> {
        match &self.content {
            Content::Access { status, .. } => status.as_deref(),
            _ => None,
        }
    }

    pub fn belongs_to(&self, cluster: &Cluster) -> bool {
        self.document.text(Field::ClusterUid) == Some(&cluster.revision.uid)
    }
}

impl Releases {
    /// Why we cannot tell whether there is one.
    pub fn blindness(&self) -> Option<&Problem> {
        self.unlisted.as_ref().filter(|_| self.found.is_empty())
    }
}

impl Release {
    pub fn refers_to(&self, reference: &Reference) -> bool {
        self.references
            .iter()
            .flatten()
            .flatten()
            .any(|entry| entry == reference)
    }
}

impl Teleport {
    pub fn has_agent(&self) -> bool {
        self.agent_joined == Some(true)
    }

    /// Why no call can succeed now. A link that is only denied its watch can still carry calls.
    pub fn outage(&self) -> Option<&Problem> {
        match (&self.identity, &self.link) {
            (Err(problem), _) => Some(problem),
            (Ok(_), Link::Down(problem)) if problem.reason == Reason::TeleportUnreachable => {
                Some(problem)
            }
            _ => None,
        }
    }
}
