//! What a HelmRelease refers to: its source and its values.

use anyhow::Result;
use serde_json::{Value, json};

use super::repository::Indexes;
use super::{Problem, REQUEST_ANNOTATION, RESET_ANNOTATION};
use crate::installers::charts::{Charts, Values};
use crate::installers::management::{data, name, namespace};
use crate::installers::{Shared, entries, text, text_or};

const WATCH_LABEL: &str = "reconcile.fluxcd.io/watch";

pub(super) struct Inputs {
    release: Value,
    repository: Option<Value>,
    /// The versions in the repository's stored index.
    index: Option<Vec<String>>,
    /// One for each entry of `valuesFrom`.
    referenced: Vec<Option<Value>>,
}

impl Inputs {
    pub async fn read(
        shared: &Shared,
        release: &Value,
        repositories: &[Value],
        indexes: &Indexes,
    ) -> Result<Self> {
        let source = &release["spec"]["chart"]["spec"]["sourceRef"];
        let is_source = |object: &&Value| {
            (&source["kind"], text(&source["name"])) == (&object["kind"], name(object))
                && namespace(object) == namespace(release)
        };
        let mut referenced = Vec::new();
        for entry in entries(&release["spec"]["valuesFrom"]) {
            let (kind, name) = (text(&entry["kind"]), text(&entry["name"]));
            referenced.push(
                shared
                    .management
                    .get(kind, namespace(release), name)
                    .await?,
            );
        }
        let repository = repositories.iter().find(is_source);
        Ok(Self {
            release: release.clone(),
            repository: repository.cloned(),
            index: repository.and_then(|repository| indexes.versions(repository)),
            referenced,
        })
    }

    /// What Flux watches. Of the referenced values, that is only those with the label.
    pub fn triggers(&self) -> Value {
        let watched = self
            .referenced
            .iter()
            .flatten()
            .map(|object| &object["metadata"]);
        let watched = watched.filter(|metadata| metadata["labels"][WATCH_LABEL] == "Enabled");
        json!([
            self.release["metadata"]["generation"],
            self.release["metadata"]["annotations"][REQUEST_ANNOTATION],
            self.repository.as_ref().map(|object| &object["spec"]),
            watched
                .map(|object| &object["resourceVersion"])
                .collect::<Vec<_>>(),
        ])
    }

    /// What must change before Flux counts failures anew. A request to reconcile is too little.
    pub fn attempt(&self) -> Value {
        let metadata = &self.release["metadata"];
        let values = self
            .referenced
            .iter()
            .flatten()
            .map(|object| &object["data"]);
        json!([
            metadata["generation"],
            metadata["annotations"][RESET_ANNOTATION],
            Vec::from_iter(values),
        ])
    }

    /// The repository's URL and the chart's version.
    pub fn chart(&self, charts: &Charts) -> Result<(String, String), Problem> {
        let (home, spec) = (
            namespace(&self.release),
            &self.release["spec"]["chart"]["spec"],
        );
        if text_or(&spec["sourceRef"]["namespace"], home) != home {
            let message = "cross-namespace references are not allowed";
            return Err(Problem {
                stalled: Some("AccessDenied"),
                ..Problem::new("AccessDenied", message.into())
            });
        }
        let not_ready = |why: String| {
            let chart = format!("{home}/{home}-{}", name(&self.release));
            let message = format!("HelmChart '{chart}' is not ready: {why}");
            Problem::new("SourceNotReady", message)
        };
        let repository = self.repository.as_ref().ok_or_else(|| {
            let name = &spec["sourceRef"]["name"];
            not_ready(format!("failed to get source: {name} not found"))
        })?;
        let url = text(&repository["spec"]["url"]);
        if url.starts_with("oci://") != (repository["spec"]["type"] == "oci") {
            return Err(not_ready(format!(
                "the repository's type does not suit {url}"
            )));
        }
        let version = charts.resolve(url, text(&spec["chart"]), text(&spec["version"]));
        let version = version.map_err(|error| not_ready(error.to_string()))?;
        if self
            .index
            .as_ref()
            .is_some_and(|index| !index.contains(&version))
        {
            return Err(not_ready(format!(
                "no chart with version matching '{version}' found"
            )));
        }
        Ok((url.into(), version))
    }

    /// Later references win, `spec.values` wins over them, and a `targetPath` over all.
    pub fn values(&self) -> Result<Values, Problem> {
        let (spec, mut values) = (&self.release["spec"], Values::default());
        for (entry, object) in entries(&spec["valuesFrom"]).iter().zip(&self.referenced) {
            let key = text_or(&entry["valuesKey"], "values.yaml");
            let found = match object {
                None => Err("not found"),
                Some(object) => (data(object).ok())
                    .and_then(|mut data| data.remove(key))
                    .ok_or("key not found"),
            };
            match (found, entry["targetPath"].as_str()) {
                (Ok(value), Some(path)) => values.overrides.push(format!("{path}={value}")),
                (Ok(yaml), None) => values.layers.push(yaml),
                (Err(_), _) if entry["optional"] == true => {}
                (Err(why), _) => {
                    let (kind, name) = (text(&entry["kind"]), text(&entry["name"]));
                    let message = format!(
                        "could not resolve {kind} chart values reference '{}/{name}' \
                         with key '{key}': {why}",
                        namespace(&self.release)
                    );
                    return Err(Problem::new("ValuesError", message));
                }
            }
        }
        if !spec["values"].is_null() {
            values.layers.push(spec["values"].to_string());
        }
        Ok(values)
    }
}
