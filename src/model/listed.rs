//! An object that a command has listed because its labels say that it is berth's.

use std::{collections::HashMap, fmt, ops::Deref, sync::Arc};

use kube::core::ApiResource;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::{
    change::{Action, Change},
    decode::OwnObject,
    encode,
    stored::Stored,
};
use crate::api::{Field, Key, Kind, Layout, Ledger, LedgerError, Role, names};

/// A [`Stored`], with what a command needs to write to it. Untrusted: tenants can forge one.
pub struct Listed {
    stored: Stored,
    resource: Arc<ApiResource>,
    managers: Managers,
}

/// What is kept of `managedFields`, which can be larger than the rest of an object.
struct Managers {
    include_berth: bool,
    others: Vec<Value>,
}

#[derive(Deserialize)]
#[serde(try_from = "Box<RawValue>")]
pub struct WholeObject(OwnObject, Managers);

/// Whether an object is where the settings put it, or where earlier ones did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Current,
    Former,
}

/// An object that is where its labels say that it should be.
pub struct Recognised<'a> {
    pub object: &'a Listed,
    pub role: Role,
    pub cluster: Key,
    pub place: Place,
}

impl TryFrom<Box<RawValue>> for WholeObject {
    type Error = serde_json::Error;

    fn try_from(json: Box<RawValue>) -> Result<Self, Self::Error> {
        let object: OwnObject = serde_json::from_str(json.get())?;
        let include_berth = object
            .metadata
            .managers()
            .any(|name| name == names::FIELD_MANAGER);
        // Most objects have no other manager, and building a `Value` takes most of a list's time.
        let mut others = Vec::new();
        if object
            .metadata
            .managers()
            .any(|name| name != names::FIELD_MANAGER)
        {
            let mut whole: Value = serde_json::from_str(json.get())?;
            others = serde_json::from_value(whole["metadata"]["managedFields"].take())?;
            others.retain(|entry: &Value| entry["manager"] != names::FIELD_MANAGER);
        }
        let managers = Managers {
            include_berth,
            others,
        };
        Ok(Self(object, managers))
    }
}

impl WholeObject {
    pub fn summary(self, kind: Kind, resource: &Arc<ApiResource>) -> Listed {
        Listed {
            stored: self.0.summary(kind),
            resource: resource.clone(),
            managers: self.1,
        }
    }
}

impl Deref for Listed {
    type Target = Stored;

    fn deref(&self) -> &Stored {
        &self.stored
    }
}

impl fmt::Display for Listed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.stored.fmt(f)
    }
}

impl Listed {
    /// Recognises it under another `--output-namespace`, `--argocd-namespace` or `--agent-app` too.
    pub fn locate(&self, layout: &Layout) -> Option<Recognised<'_>> {
        self.recognise_under(layout, Place::Current)
            .or_else(|| self.locate_under_former_layout(layout))
    }

    /// Works out the former settings from the object's own namespace and name.
    fn locate_under_former_layout(&self, layout: &Layout) -> Option<Recognised<'_>> {
        // A copy in another namespace has our labels too, so check for our field manager.
        if !self.managers.include_berth {
            return None;
        }
        // The name is the Cluster's, then perhaps that of `--agent-app`, and then perhaps a word
        // for the object's role.
        let cluster_name = self.fields.text(Field::ClusterName)?;
        let suffix = self
            .at
            .name
            .strip_prefix(cluster_name)
            .and_then(|rest| rest.strip_prefix('-'))
            .unwrap_or_default();
        let without_last_word = suffix.rsplit_once('-').map(|(app, _)| app);
        [Some(suffix), without_last_word]
            .into_iter()
            .flatten()
            .find_map(|app| {
                let former = Layout {
                    output_namespace: self.at.namespace.clone(),
                    argocd_namespace: self.at.namespace.clone(),
                    agent_app: app.into(),
                    ..layout.clone()
                };
                self.recognise_under(&former, Place::Former)
            })
    }

    fn recognise_under(&self, layout: &Layout, place: Place) -> Option<Recognised<'_>> {
        let (role, cluster) = self.recognise(layout)?;
        Some(Recognised {
            object: self,
            role,
            cluster,
            place,
        })
    }

    /// The entries of `managedFields` that are not berth's.
    pub fn other_managers(&self) -> &[Value] {
        &self.managers.others
    }

    /// `None` unless its label says that it is a ledger.
    pub fn claimed_ledger(&self) -> Option<Result<Ledger, LedgerError>> {
        let json = self.fields.get(Field::Ledger).unwrap_or_default();
        self.claims(Role::Ledger).then(|| Ledger::parse(json))
    }

    /// The HelmRelease or App that takes values from it.
    pub fn release(&self) -> Option<Key> {
        let of_agent = [Role::AgentConfig, Role::AgentToken, Role::AgentDefaults];
        if of_agent.into_iter().any(|role| self.claims(role)) {
            let (release, _role_suffix) = self.at.name.rsplit_once('-')?;
            Some(self.at.sibling(release))
        } else if self.claims(Role::TbotConfig) {
            Some(self.at.sibling(names::TBOT))
        } else {
            None
        }
    }

    pub fn deletion(&self) -> Change {
        Change::new(
            &self.resource,
            &self.at,
            "delete",
            Action::Delete(self.revision.clone()),
        )
    }

    /// Makes Flux let go of a HelmRelease without uninstalling it.
    pub fn suspension(&self) -> Change {
        let patch = encode::guarded(
            serde_json::json!({"spec": {"suspend": true}}),
            &self.revision,
        );
        Change::new(
            &self.resource,
            &self.at,
            "suspend",
            Action::Patch(patch.into()),
        )
    }

    /// Takes the credentials out of an export.
    pub fn withdrawal(&self) -> Change {
        let patch = encode::update(self, &self.fields.clone().without_credentials());
        Change::new(
            &self.resource,
            &self.at,
            "take the credentials out of",
            Action::Patch(patch.into()),
        )
    }

    pub fn patch(&self, purpose: &'static str, patch: Value) -> Change {
        let patch = encode::guarded(patch, &self.revision);
        Change::new(
            &self.resource,
            &self.at,
            purpose,
            Action::Patch(patch.into()),
        )
    }
}

/// Groups the objects that have `berth.dev/instance` by the Cluster that their labels name.
pub fn by_cluster(objects: &[Listed]) -> HashMap<Key, Vec<&Listed>> {
    let mut groups = HashMap::<_, Vec<_>>::new();
    for object in objects.iter().filter(|object| object.instance().is_some()) {
        if let Some(cluster) = object.labelled_cluster() {
            groups.entry(cluster).or_default().push(object);
        }
    }
    groups
}
