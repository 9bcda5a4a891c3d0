//! A HelmRelease or App, reduced to its sources of values and its state.

use std::{fmt, sync::Arc};

use semver::Version;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use super::{
    conditions::{self, ReleaseState},
    metadata::{Metadata, Revision},
    role_request::RolesByLayout,
    values::{POD_LISTS, in_either_layout, key_that_displaces_token, mounts_join_token},
};
use crate::api::{Field, Key, Kind, ReleaseKind, names};

const APP_CONFIG_PRIORITY: u8 = 25;

#[derive(Clone, Debug, PartialEq)]
pub struct Release {
    pub kind: ReleaseKind,
    pub at: Key,
    pub revision: Revision,
    pub maker: Maker,
    pub state: ReleaseState,
    /// Where the chart is installed, in the workload cluster.
    pub target_namespace: Arc<str>,
    /// The version that it asks for or, if that is a range, the version that was installed last.
    pub chart_version: Option<Box<Version>>,
    /// `None` if it has no values of its own.
    pub inline: Option<Box<InlineValues>>,
    /// Entries of `references` with another `valuesKey` or a `targetPath`, which miss our values.
    pub misread: Vec<Reference>,
    /// `None` if the list is absent. Entries that cannot be ours are `None`, to keep the indices.
    pub references: Option<Vec<Option<Reference>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Maker {
    User,
    Berth,
}

/// What matters in a HelmRelease's `spec.values`, which win over ours.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct InlineValues {
    pub roles: RolesByLayout,
    /// A key that keeps berth's token from the pod.
    pub displaces_token: Option<&'static str>,
    /// `kubeClusterName`, in either layout.
    pub cluster_names: Vec<String>,
    /// A key of ours that is set to nothing, as in a copy of the chart's defaults.
    pub blanked: Option<&'static str>,
    /// A key that `--agent-join=kubernetes` needs, whatever the chart's version.
    pub join_key: Option<&'static str>,
    /// A list that `--agent-join=kubernetes` needs for an older chart.
    pub pod_list: Option<&'static str>,
}

/// A ConfigMap or Secret in the release's own namespace.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reference {
    pub kind: Kind,
    pub name: Arc<str>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ReferenceEdit {
    pub release: Arc<Release>,
    pub add: Vec<Reference>,
    pub remove: Vec<Reference>,
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.name(), self.at)
    }
}

impl Release {
    /// The entry of `valuesFrom` or `extraConfigs` for one of our objects.
    pub fn entry(&self, reference: &Reference) -> Value {
        let name = &reference.name;
        let (for_flux, for_app) = match reference.kind {
            Kind::Secret => ("Secret", "secret"),
            _ => ("ConfigMap", "configMap"),
        };
        match self.kind {
            ReleaseKind::HelmRelease => {
                json!({"kind": for_flux, "name": name, "valuesKey": Field::Values.key()})
            }
            ReleaseKind::App => {
                json!({
                    "kind": for_app,
                    "name": name,
                    "namespace": self.at.namespace,
                    "priority": APP_CONFIG_PRIORITY,
                })
            }
        }
    }

    pub fn differs_only_in_version(&self, other: &Self) -> bool {
        let revision = other.revision.clone();
        Self {
            revision,
            ..self.clone()
        } == *other
    }

    pub fn refers_to(&self, reference: &Reference) -> bool {
        self.references
            .iter()
            .flatten()
            .flatten()
            .any(|entry| entry == reference)
    }
}

impl ReferenceEdit {
    pub fn of(release: &Arc<Release>) -> Self {
        Self {
            release: release.clone(),
            add: Vec::new(),
            remove: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.add.is_empty() && self.remove.is_empty()
    }

    /// A JSON patch, so that other entries survive although the cache does not hold them.
    pub fn patch(&self) -> Value {
        let release = &self.release;
        let list = format!("/spec/{}", release.kind.list());
        let version = release.revision.version.to_string();
        let mut operations =
            vec![json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version})];
        if release.references.is_none() {
            operations.push(json!({"op": "add", "path": list, "value": []}));
        }
        // Entries are removed from the back, so that the indices of the others stay valid.
        let entries = release.references.as_deref().unwrap_or_default();
        for (index, entry) in entries.iter().enumerate().rev() {
            if entry
                .as_ref()
                .is_some_and(|entry| self.remove.contains(entry))
            {
                operations.push(json!({"op": "remove", "path": format!("{list}/{index}")}));
            }
        }
        for reference in &self.add {
            let entry = release.entry(reference);
            operations.push(json!({"op": "add", "path": format!("{list}/-"), "value": entry}));
        }
        operations.into()
    }
}

/// A HelmRelease, an App or a HelmReleaseProxy.
#[derive(Deserialize)]
pub struct ReleaseObject {
    pub metadata: Metadata,
    #[serde(default)]
    spec: ReleaseSpec,
    status: Option<Box<RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ReleaseSpec {
    suspend: Value,
    values: Value,
    target_namespace: Value,
    chart: Value,
    /// Where an App is installed.
    namespace: Value,
    /// The version of an App's chart.
    version: Value,
    values_from: Option<Box<[Value]>>,
    extra_configs: Option<Box<[Value]>>,
}

impl ReleaseObject {
    /// Reads the conditions, so it does not work for an App, which has none.
    pub fn state(&self) -> ReleaseState {
        let status = conditions::parse(self.status.as_deref());
        conditions::release_state(&self.metadata, &self.spec.suspend, &status)
    }

    pub fn summary(self, kind: ReleaseKind) -> Release {
        let Self { metadata, spec, .. } = &self;
        let status = conditions::parse(self.status.as_deref());
        let state = match kind {
            ReleaseKind::HelmRelease => conditions::release_state(metadata, &spec.suspend, &status),
            ReleaseKind::App => conditions::app_state(metadata, &status),
        };
        let entries = match kind {
            ReleaseKind::HelmRelease => &spec.values_from,
            ReleaseKind::App => &spec.extra_configs,
        };
        let reference = |entry: &Value| local_reference(entry, &metadata.namespace);
        let misread = spec
            .values_from
            .iter()
            .flatten()
            .filter(|entry| is_misread(entry));
        let has_values = spec.values.is_object();
        Release {
            kind,
            at: metadata.key(),
            revision: metadata.revision(),
            maker: self.maker(kind),
            state,
            target_namespace: self.target_namespace().into(),
            chart_version: self.chart_version(&status).map(Box::new),
            inline: has_values.then(|| Box::new(inline_values(&spec.values))),
            misread: misread.filter_map(reference).collect(),
            references: entries
                .as_ref()
                .map(|entries| entries.iter().map(reference).collect()),
        }
    }

    fn maker(&self, kind: ReleaseKind) -> Maker {
        let is_marked = self.metadata.label(Field::Role.key()).is_some()
            || self.metadata.annotation(Field::Cluster.key()).is_some();
        match kind {
            ReleaseKind::HelmRelease if is_marked => Maker::Berth,
            ReleaseKind::HelmRelease | ReleaseKind::App => Maker::User,
        }
    }

    fn target_namespace(&self) -> &str {
        self.spec
            .target_namespace
            .as_str()
            .or(self.spec.namespace.as_str())
            .filter(|namespace| names::is_dns_label(namespace))
            .unwrap_or(&self.metadata.namespace)
    }

    fn chart_version(&self, status: &Value) -> Option<Version> {
        let candidates = [
            &self.spec.chart["spec"]["version"],
            &self.spec.version,
            &status["history"][0]["chartVersion"],
        ];
        candidates
            .into_iter()
            .filter_map(Value::as_str)
            .find_map(|text| Version::parse(text.trim_start_matches('v')).ok())
    }
}

/// `None` unless the entry names a ConfigMap or a Secret in `namespace`.
fn local_reference(entry: &Value, namespace: &str) -> Option<Reference> {
    let kind = match entry["kind"].as_str() {
        Some("Secret" | "secret") => Kind::Secret,
        Some("ConfigMap" | "configMap") | None => Kind::ConfigMap,
        Some(_) => return None,
    };
    if entry["namespace"]
        .as_str()
        .is_some_and(|named| named != namespace)
    {
        return None;
    }
    let name = entry["name"].as_str()?.into();
    Some(Reference { kind, name })
}

/// Whether Flux would miss berth's values in this entry of `valuesFrom`. Without `valuesKey`, Flux
/// looks for `values.yaml`.
fn is_misread(entry: &Value) -> bool {
    let target = entry["targetPath"].as_str().unwrap_or_default();
    entry["valuesKey"] != Field::Values.key() || !target.is_empty()
}

fn inline_values(values: &Value) -> InlineValues {
    let is_blank = |value: &Value| value.is_null() || *value == "";
    InlineValues {
        roles: RolesByLayout::of(values),
        displaces_token: key_that_displaces_token(values),
        cluster_names: in_either_layout(values, "kubeClusterName")
            .filter_map(Value::as_str)
            .map(Into::into)
            .collect(),
        blanked: ["authToken", "proxyAddr", "kubeClusterName"]
            .into_iter()
            .find(|key| in_either_layout(values, key).any(is_blank)),
        join_key: overridden_join_key(values),
        pod_list: POD_LISTS.into_iter().find(|key| values.get(key).is_some()),
    }
}

/// The first key that the values override although `--agent-join=kubernetes` needs it.
fn overridden_join_key(values: &Value) -> Option<&'static str> {
    for key in ["joinParams", "teleportClusterName"] {
        if in_either_layout(values, key).next().is_some() {
            return Some(key);
        }
    }
    for key in POD_LISTS {
        let mut entries = in_either_layout(values, key)
            .filter_map(Value::as_array)
            .flatten();
        if entries.any(mounts_join_token) {
            return Some(key);
        }
    }
    let is_another_account = |account: &Value| match account.get("name") {
        Some(name) => name != names::AGENT_ACCOUNT,
        None => account["create"] == false,
    };
    in_either_layout(values, "serviceAccount")
        .any(is_another_account)
        .then_some("serviceAccount")
}
