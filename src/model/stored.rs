//! An object under one of berth's names, and what its labels say of whose it is.

use std::{borrow::Cow, fmt, sync::OnceLock};

use super::{
    cluster::Cluster,
    conditions::ReleaseState,
    fields::Fields,
    metadata::{Revision, Time},
};
use crate::{
    api::{
        Certificate, Entry, Field, GRANT_ROLE, GrantId, Key, Kind, Layout, Ledger, LedgerError,
        Naming, Role, Section, State, Status, names,
    },
    credential::{Kubeconfig, KubeconfigError},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Stored {
    pub kind: Kind,
    pub at: Key,
    pub revision: Revision,
    pub created_at: Time,
    /// Deleted, but held back by someone's finalizer.
    pub terminating: bool,
    pub immutable: bool,
    /// A Secret that holds nothing beyond `fields`, and so can be replaced rather than patched.
    pub is_all_ours: bool,
    pub fields: Fields,
    pub content: Content,
}

/// Boxed wherever it is large, since most objects are `Plain`.
#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    Plain,
    Kubeconfig(ParsedKubeconfig),
    Ledger(Result<Box<Ledger>, LedgerError>),
    Access {
        generation: i64,
        status: Option<Box<Status>>,
    },
    Installer(ReleaseState),
}

/// Parsed on first use, since checking a kubeconfig's key is the costliest thing that berth does.
#[derive(Clone, Debug, Default)]
pub struct ParsedKubeconfig(OnceLock<Result<Kubeconfig, Box<KubeconfigError>>>);

/// Always equal, since the value is derived from `fields`, which are compared anyway.
impl PartialEq for ParsedKubeconfig {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Content {
    pub fn of(fields: &Fields) -> Self {
        if fields.has(Field::Kubeconfig) {
            Self::Kubeconfig(ParsedKubeconfig::default())
        } else if let Some(bytes) = fields.get(Field::Ledger) {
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

    pub fn tokens(&self) -> impl Iterator<Item = &Entry> {
        self.ledger().into_iter().flat_map(Ledger::all_tokens)
    }

    pub fn certificates(&self) -> &[Certificate] {
        self.ledger().map_or(&[], |ledger| &ledger.certificates)
    }

    pub fn kubeconfig(&self) -> Option<&Kubeconfig> {
        self.checked_kubeconfig()?.as_ref().ok()
    }

    pub fn checked_kubeconfig(&self) -> Option<&Result<Kubeconfig, Box<KubeconfigError>>> {
        let Content::Kubeconfig(ParsedKubeconfig(parsed)) = &self.content else {
            return None;
        };
        let bytes = || self.fields.shared(Field::Kubeconfig).unwrap_or_default();
        Some(parsed.get_or_init(|| Kubeconfig::parse(bytes()).map_err(Box::new)))
    }

    pub fn status(&self) -> Option<&Status> {
        match &self.content {
            Content::Access { status, .. } => status.as_deref(),
            _ => None,
        }
    }

    pub fn release_state(&self) -> Option<&ReleaseState> {
        match &self.content {
            Content::Installer(state) => Some(state),
            _ => None,
        }
    }

    /// The generation of a ClusterAccess.
    pub fn generation(&self) -> i64 {
        match self.content {
            Content::Access { generation, .. } => generation,
            _ => 1,
        }
    }

    /// Whether writing `fields` would change nothing but the formatting of YAML.
    pub fn holds(&self, fields: &Fields) -> bool {
        *fields == self.fields || fields.clone().with_equivalent_yaml(&self.fields) == self.fields
    }

    /// Whether it is immutable, and `fields` has other data.
    pub fn must_be_recreated_for(&self, fields: &Fields) -> bool {
        let mut changes = fields.changes(&self.fields);
        self.immutable && changes.any(|(field, _)| field.section() == Section::Data)
    }

    /// Whether only someone's finalizer keeps it, and no data can be taken out of it any more.
    pub fn is_as_good_as_deleted(&self) -> bool {
        self.terminating && (self.immutable || self.fields.clone().without_data() == self.fields)
    }

    /// For someone else's object, of which berth keeps only which keys it has.
    pub fn forget_content(&mut self) {
        self.fields = std::mem::take(&mut self.fields).blanked();
        self.content = Content::Plain;
        self.is_all_ours = false;
    }

    pub fn belongs_to(&self, cluster: &Cluster) -> bool {
        self.fields.text(Field::ClusterUid) == Some(&cluster.revision.uid)
    }

    /// The status of a ClusterAccess, unless it describes an earlier Cluster of the same name.
    pub fn status_for(&self, cluster: &Cluster) -> Option<&Status> {
        let uid = &*cluster.revision.uid;
        self.status()
            .filter(|status| status.cluster_uid.as_deref() == Some(uid))
    }

    pub fn is_in_state(&self, state: State) -> bool {
        self.fields.text(Field::State) == Some(state.label())
    }

    /// Whether this kubeconfig Secret holds a kubeconfig, or held one until it expired.
    pub fn was_filled(&self) -> bool {
        self.is_in_state(State::Ready) || self.is_in_state(State::Expired)
    }

    /// Whether berth has labelled or annotated it for some Cluster.
    pub fn is_labelled(&self) -> bool {
        self.fields.has(Field::Cluster) || self.fields.has(Field::ClusterNamespace)
    }

    pub fn is_written_by_tbot(&self) -> bool {
        self.fields.text(Field::ManagedBy) == Some(names::TBOT)
    }

    pub fn instance(&self) -> Option<&str> {
        self.fields.text(Field::Instance)
    }

    /// The texts in which machines and agents find their join tokens.
    pub fn token_texts(&self) -> impl Iterator<Item = Cow<'_, str>> {
        let fields = [Field::JoinToken, Field::Values, Field::Manifests];
        fields
            .into_iter()
            .filter_map(|field| self.fields.get(field))
            .map(String::from_utf8_lossy)
    }

    /// Whether its kind and label are those of `role`. A tenant can write any label.
    pub fn claims(&self, role: Role) -> bool {
        let label = self.fields.text(Field::Role);
        self.kind == role.kind() && (role == Role::Access || role.label() == label)
    }

    /// The Cluster that its labels name. Only [`Self::recognise`] checks them.
    pub fn labelled_cluster(&self) -> Option<Key> {
        if self.kind == Kind::ClusterAccess {
            return Some(self.at.clone());
        }
        let namespace = self.fields.text(Field::ClusterNamespace)?;
        let name = self.fields.text(Field::ClusterName)?;
        let is_valid = names::is_dns_label(namespace) && names::is_dns_name(name);
        is_valid.then(|| Key::new(namespace, name))
    }

    /// The Cluster called `name` that it was made for, by its annotation or else by its labels.
    pub fn made_for(&self, name: &str) -> Option<Key> {
        let labelled = if self.fields.has(Field::ClusterName) {
            self.labelled_cluster()
        } else {
            None
        };
        [self.annotated_cluster(), labelled]
            .into_iter()
            .flatten()
            .find(|key| *key.name == *name)
    }

    fn annotated_cluster(&self) -> Option<Key> {
        let (namespace, name) = self.fields.text(Field::Cluster)?.split_once('/')?;
        names::is_dns_label(namespace).then(|| Key::new(namespace, name))
    }

    /// Its role and its Cluster, if it has the namespace and name that its labels imply. That check
    /// keeps a tenant from forging an object for a Cluster in another namespace.
    pub fn recognise(&self, layout: &Layout) -> Option<(Role, Key)> {
        let cluster = self.labelled_cluster()?;
        let uid = names::ledger_uid(&self.at).unwrap_or_default();
        if self.is_grants() {
            let role = Role::Grant(GrantId::of(self.fields.text(Field::GrantUid)?));
            let is_beside_cluster = self.at.namespace == cluster.namespace;
            return is_beside_cluster.then_some((role, cluster));
        }
        let is_there = |role: &Role| {
            Naming::ALL
                .into_iter()
                .any(|naming| role.place(layout, naming, &cluster, uid) == self.at)
        };
        let mut claimed = Role::ALL.into_iter().filter(|role| self.claims(*role));
        Some((claimed.find(is_there)?, cluster))
    }

    /// Whether its label says that it is the Secret of a grant.
    pub fn is_grants(&self) -> bool {
        self.kind == Kind::Secret && self.fields.text(Field::Role) == Some(GRANT_ROLE)
    }

    /// The naming that this object of `cluster` shows. Objects beside a Cluster show none.
    pub fn naming(&self, layout: &Layout, role: Role, cluster: &Key) -> Option<Naming> {
        if role == Role::Ledger {
            return Some(self.ledger()?.names.scheme);
        }
        if role.is_beside_cluster() {
            return None;
        }
        Naming::ALL
            .into_iter()
            .find(|&naming| role.place(layout, naming, cluster, "") == self.at)
    }
}

impl fmt::Display for Stored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.at)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::model::OwnObject;

    #[test]
    fn an_object_maps_to_its_cluster_only_where_it_belongs() {
        let layout = Layout::example();
        let cluster = Key::new("org", "prod");
        let roles = Role::ALL.into_iter().filter(|role| role.label().is_some());
        for (role, naming) in roles.flat_map(|role| Naming::ALL.map(|naming| (role, naming))) {
            let at = role.place(&layout, naming, &cluster, "uid");
            let found_in = |namespace: &str| {
                let labels = json!({
                    Field::Role.key(): role.label(),
                    Field::ClusterNamespace.key(): "org",
                    Field::ClusterName.key(): "prod",
                });
                let object = json!({"metadata": {
                    "namespace": namespace, "name": at.name, "labels": labels,
                    "uid": "1", "resourceVersion": "1", "creationTimestamp": "2027-01-01T00:00:00Z",
                }});
                let object: OwnObject = from_value(object).unwrap();
                object.summary(role.kind()).recognise(&layout)
            };
            assert_eq!(found_in(&at.namespace), Some((role, cluster.clone())));
            assert_eq!(found_in("tenant"), None);
        }
    }
}
