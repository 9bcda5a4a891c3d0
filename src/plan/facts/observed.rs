//! What the caches hold about one Cluster.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

use super::{AgentRecord, Grants, Teleport};
use crate::{
    api::{Key, Kind, Layout, Names, Problem, Role, Status},
    credential::{BotInstance, Token},
    model::{Cluster, Reference, Release, ReleaseState, Stored, Time},
};

#[derive(Clone, Debug)]
pub struct Observed {
    pub key: Key,
    pub subject: Subject,
    pub names: Names,
    /// The `apiVersion` that owner references are to name.
    pub cluster_api_version: Arc<str>,
    /// The label that this installation puts on its tokens. It is known once namespaces are listed.
    pub installation: Option<String>,
    /// The namesakes within our scope, which compete for the same Secret.
    pub rivals: Vec<Arc<Cluster>>,
    /// Clusters of the same global name in other namespaces, within our scope or not.
    pub namesakes: Vec<Arc<Cluster>>,
    /// Set if our Secret for one Cluster has the same name as Cluster API's for another.
    pub secret_clash: Option<SecretClash>,
    /// What the cache holds under this Cluster's names.
    pub objects: BTreeMap<Role, Arc<Stored>>,
    /// Its objects under the naming that it does not use.
    pub strays: Vec<(Role, Arc<Stored>)>,
    pub grants: Grants,
    /// Every other ledger of this name: of earlier UIDs and of other namespaces.
    pub other_ledgers: Vec<Arc<Stored>>,
    /// Kinds that could never be listed, so that absence from `objects` means nothing.
    pub unlisted: Vec<(Kind, Problem)>,
    pub agent_releases: Releases,
    pub tbot_releases: Releases,
    /// What CAAPH says of the Helm release that it made from the agent's HelmChartProxy.
    pub caaph_release: Option<Arc<ReleaseState>>,
    /// The resourceVersion of the user values, if there are any.
    pub user_values: Result<Option<u64>, Problem>,
    /// The resourceVersion of Cluster API's Secret `<cluster>-sa`, if there is one.
    pub signing_key: Result<Option<u64>, Problem>,
    /// The project in Argo CD that the label of the Cluster's namespace names.
    pub argocd_project: Result<Option<Box<str>>, Problem>,
    pub namespace_allows_export: Result<bool, Problem>,
    pub teleport: Teleport,
    /// The records under the Teleport name of each deleted Cluster among `other_ledgers`. Expired
    /// ones are included, since some of Teleport's backends list them for two more days.
    pub agents_of_deleted: BTreeMap<String, Vec<AgentRecord>>,
    /// The instances, among those of the ledgers' certificates, on which Teleport has a lock.
    pub locked: Vec<BotInstance>,
    /// When berth last noticed that etcd may have been restored, and the ledgers with it.
    pub etcd_restored_at: Option<Time>,
    /// Whether its agent may have the next fleet-wide change.
    pub has_rollout_turn: bool,
    /// Fresh random values, in case the plan needs a node token and an agent token.
    pub spare_tokens: [Token; 2],
}

#[derive(Clone, Debug)]
pub enum SecretClash {
    /// Our Secret for this Cluster would take the name that Cluster API needs for the given one.
    NeededFor(Key),
    /// Our Secret for the given Cluster has the name that Cluster API needs for this one.
    TakenBy(Key),
}

#[derive(Clone, Debug)]
pub enum Subject {
    InScope(Arc<Cluster>),
    OutOfScope(Arc<Cluster>),
    Gone,
    /// The Cluster CRD is not being served.
    Unknown,
}

/// The HelmRelease and the App of one name, the HelmRelease first.
#[derive(Clone, Debug, Default)]
pub struct Releases {
    pub found: Vec<Arc<Release>>,
    /// Set when one of the two kinds could never be listed.
    pub unlisted: Option<Problem>,
}

impl Observed {
    /// The stored status, if it is about this Cluster and not an earlier one.
    pub fn recorded_status(&self) -> &Status {
        static BLANK: LazyLock<Status> = LazyLock::new(Status::default);
        let access = self.objects.get(&Role::Access);
        access
            .zip(self.subject.cluster())
            .and_then(|(access, cluster)| access.status_for(cluster))
            .unwrap_or(&BLANK)
    }

    pub fn has_other_ledger(&self, at: &Key) -> bool {
        self.other_ledgers.iter().any(|ledger| ledger.at == *at)
    }

    /// Every role that this Cluster can have an object of, those of its grants included.
    pub fn roles(&self) -> impl Iterator<Item = Role> {
        Role::ALL
            .into_iter()
            .chain(self.grants.iter().map(|grant| grant.role()))
    }

    pub fn place(&self, layout: &Layout, role: Role) -> Key {
        let uid = self
            .subject
            .cluster()
            .map_or("", |cluster| &cluster.revision.uid);
        match self.grants.of_role(role) {
            Some(grant) => grant.secret.clone(),
            None => role.place(layout, self.names.scheme, &self.key, uid),
        }
    }
}

impl Subject {
    pub fn served(&self) -> Option<&Cluster> {
        match self {
            Self::InScope(cluster) => Some(cluster),
            _ => None,
        }
    }

    pub fn cluster(&self) -> Option<&Arc<Cluster>> {
        match self {
            Self::InScope(cluster) | Self::OutOfScope(cluster) => Some(cluster),
            Self::Gone | Self::Unknown => None,
        }
    }
}

impl Releases {
    /// Set if no release was found, but a failed list may hide one.
    pub fn list_error(&self) -> Option<&Problem> {
        if self.found.is_empty() {
            self.unlisted.as_ref()
        } else {
            None
        }
    }

    pub fn any_refers_to(&self, reference: &Reference) -> bool {
        self.found
            .iter()
            .any(|release| release.refers_to(reference))
    }
}
