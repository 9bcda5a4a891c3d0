//! A HelmRelease or App, reduced to its sources of values and its state.

use std::{fmt, sync::Arc};

use semver::Version;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use super::{
    conditions::{self, ReleaseState},
    metadata::{Metadata, Revision},
    role_request::RoleRequest,
    values::{POD_LISTS, layouts},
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
    /// The one that it asks for, or if that is a range, the one that was installed last.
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
    pub roles: RoleRequest,
    /// `kubeClusterName`, in either layout.
    pub cluster_names: Vec<String>,
    /// A key of ours that is set to nothing, as in a copy of the chart's defaults.
    pub blanked: Option<&'static str>,
    /// A key that `--agent-join=kubernetes` needs, whatever the chart's version.
    pub join_key: Option<&'static str>,
    /// A list that it needs for an older chart.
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
        write!(f, "{:?} {}", self.kind, self.at)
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
                json!({"kind": for_app, "name": name, "namespace": self.at.namespace, "priority": APP_CONFIG_PRIORITY})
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
        match &release.references {
            None => operations.push(json!({"op": "add", "path": list, "value": []})),
            Some(entries) => {
                let removed = entries.iter().enumerate().rev().filter(|(_, entry)| {
                    entry
                        .as_ref()
                        .is_some_and(|entry| self.remove.contains(entry))
                });
                operations.extend(
                    removed.map(
                        |(index, _)| json!({"op": "remove", "path": format!("{list}/{index}")}),
                    ),
                );
            }
        }
        let added = self.add.iter().map(|reference| release.entry(reference));
        operations.extend(
            added.map(|entry| json!({"op": "add", "path": format!("{list}/-"), "value": entry})),
        );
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
    /// An App's names for the same two.
    namespace: Value,
    version: Value,
    values_from: Option<Box<[Value]>>,
    extra_configs: Option<Box<[Value]>>,
}

impl ReleaseObject {
    /// Reads the conditions, so it does not work for an App, which has none.
    pub fn state(&self) -> ReleaseState {
        let status = conditions::parse(self.status.as_deref());
        conditions::release_state(self.metadata.generation, &self.spec.suspend, &status)
    }

    pub fn summary(self, kind: ReleaseKind) -> Release {
        let (metadata, spec) = (&self.metadata, &self.spec);
        let status = conditions::parse(self.status.as_deref());
        let (state, entries) = match kind {
            ReleaseKind::HelmRelease => (
                conditions::release_state(metadata.generation, &spec.suspend, &status),
                &spec.values_from,
            ),
            ReleaseKind::App => {
                let state = conditions::app_state(|key| metadata.annotation(key), &status);
                (state, &spec.extra_configs)
            }
        };
        let reference = |entry: &Value| {
            let kind = match entry["kind"].as_str() {
                Some("Secret" | "secret") => Kind::Secret,
                Some("ConfigMap" | "configMap") | None => Kind::ConfigMap,
                Some(_) => return None,
            };
            let is_local = entry["namespace"]
                .as_str()
                .is_none_or(|namespace| *namespace == *metadata.namespace);
            Some(Reference {
                kind,
                name: entry["name"].as_str().filter(|_| is_local)?.into(),
            })
        };
        // Without `valuesKey`, Flux looks for `values.yaml`. An App takes the only key there is.
        let is_misread = |entry: &&Value| {
            let target = entry["targetPath"].as_str().unwrap_or_default();
            entry["valuesKey"] != Field::Values.key() || !target.is_empty()
        };
        let versions = [
            &spec.chart["spec"]["version"],
            &spec.version,
            &status["history"][0]["chartVersion"],
        ];
        let version = |text: &Value| Version::parse(text.as_str()?.trim_start_matches('v')).ok();
        let target = (spec.target_namespace.as_str())
            .or(spec.namespace.as_str())
            .filter(|it| names::is_dns_label(it));
        let is_managed = metadata.label(Field::Role.key()).is_some()
            || metadata.annotation(Field::Cluster.key()).is_some();
        Release {
            kind,
            at: metadata.key(),
            revision: metadata.revision(),
            maker: match kind {
                ReleaseKind::HelmRelease if is_managed => Maker::Berth,
                ReleaseKind::HelmRelease | ReleaseKind::App => Maker::User,
            },
            state,
            target_namespace: target.unwrap_or(&metadata.namespace).into(),
            chart_version: versions.into_iter().find_map(version).map(Box::new),
            inline: spec
                .values
                .is_object()
                .then(|| Box::new(inline_values(&spec.values))),
            misread: (spec.values_from.iter().flatten().filter(is_misread))
                .filter_map(reference)
                .collect(),
            references: (entries.as_ref()).map(|entries| entries.iter().map(reference).collect()),
        }
    }
}

fn inline_values(values: &Value) -> InlineValues {
    let found = |key| {
        layouts(values)
            .into_iter()
            .filter_map(move |it| it.get(key))
    };
    let is_blank = |value: &Value| value.is_null() || *value == "";
    InlineValues {
        roles: RoleRequest::of(values),
        cluster_names: (found("kubeClusterName")
            .filter_map(Value::as_str)
            .map(Into::into))
        .collect(),
        blanked: (["authToken", "proxyAddr", "kubeClusterName"].into_iter())
            .find(|key| found(*key).any(is_blank)),
        join_key: (["joinParams", "teleportClusterName"]
            .into_iter()
            .find(|key| found(*key).next().is_some()))
        .or(found("serviceAccount")
            .any(|it| {
                (it.get("name")).map_or(it["create"] == false, |name| name != names::AGENT_ACCOUNT)
            })
            .then_some("serviceAccount")),
        pod_list: POD_LISTS.into_iter().find(|key| values.get(key).is_some()),
    }
}
