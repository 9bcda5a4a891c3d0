//! The values that a chart is installed with, merged as Flux or Giant Swarm's app-operator would.

use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::DynamicObject;
use kube::{Api, Client};
use serde_json::{Value, json};

use crate::Crd;

/// A HelmRelease or, where there is none, an App.
pub struct Release {
    pub chart_version: Option<String>,
    pub values: Value,
}

struct Source {
    store: Store,
    namespace: String,
    name: String,
    /// An App takes the only key there is.
    key: Option<String>,
    optional: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Store {
    ConfigMap,
    Secret,
}

impl Release {
    /// Fails, as the installation would, if something that is referenced is missing or malformed.
    pub async fn read(client: &Client, namespace: &str, name: &str) -> Result<Self> {
        let get = async |crd: Crd| {
            let api =
                Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &crd.resource());
            match api.get(name).await {
                Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
                found => found.map(|object| Some(object.data)),
            }
        };
        let (version, sources, inline) = if let Some(release) = get(Crd::HelmRelease).await? {
            let spec = &release["spec"];
            let version = text(&release["status"]["history"][0]["chartVersion"])
                .or_else(|| text(&spec["chart"]["spec"]["version"]));
            (
                version,
                flux_sources(spec, namespace)?,
                spec["values"].clone(),
            )
        } else if let Some(app) = get(Crd::App).await? {
            (
                text(&app["spec"]["version"]),
                app_sources(&app["spec"])?,
                Value::Null,
            )
        } else {
            bail!("there is no HelmRelease or App {namespace}/{name}");
        };

        let loads = stream::iter(sources).map(|source| source.load(client.clone()));
        let layers: Vec<Value> = loads.buffered(16).try_collect().await?;
        let mut values = json!({});
        for layer in layers
            .into_iter()
            .chain([inline])
            .filter(|layer| !layer.is_null())
        {
            merge(&mut values, layer);
        }
        Ok(Self {
            chart_version: version,
            values,
        })
    }
}

fn flux_sources(spec: &Value, namespace: &str) -> Result<Vec<Source>> {
    let source = |entry: &Value| {
        Ok(Source {
            store: match entry["kind"].as_str() {
                Some("ConfigMap") => Store::ConfigMap,
                Some("Secret") => Store::Secret,
                other => bail!("valuesFrom has the kind {other:?}"),
            },
            namespace: namespace.into(),
            name: text(&entry["name"]).context("valuesFrom has no name")?,
            key: text(&entry["valuesKey"]).or_else(|| Some("values.yaml".into())),
            optional: entry["optional"] == true,
        })
    };
    entries(&spec["valuesFrom"]).iter().map(source).collect()
}

/// Secrets go over ConfigMaps, and within each a higher priority over a lower.
fn app_sources(spec: &Value) -> Result<Vec<Source>> {
    let mut sources = Vec::new();
    for entry in entries(&spec["extraConfigs"]) {
        let source = Source {
            store: match entry["kind"].as_str() {
                Some("configMap") | None => Store::ConfigMap,
                Some("secret") => Store::Secret,
                other => bail!("extraConfigs has the kind {other:?}"),
            },
            namespace: text(&entry["namespace"]).context("extraConfigs has no namespace")?,
            name: text(&entry["name"]).context("extraConfigs has no name")?,
            key: None,
            optional: false,
        };
        sources.push((entry["priority"].as_u64().unwrap_or(25), source));
    }
    sources.sort_by_key(|(priority, source)| (source.store, *priority));
    Ok(sources.into_iter().map(|(_, source)| source).collect())
}

impl Source {
    async fn load(self, client: Client) -> Result<Value> {
        let Self {
            namespace, name, ..
        } = &self;
        let data: Option<Vec<(String, Vec<u8>)>> = match self.store {
            Store::ConfigMap => {
                let found = Api::<ConfigMap>::namespaced(client, namespace)
                    .get_opt(name)
                    .await?;
                found.map(|config_map| {
                    config_map
                        .data
                        .into_iter()
                        .flatten()
                        .map(|(key, text)| (key, text.into()))
                        .collect()
                })
            }
            Store::Secret => {
                let found = Api::<Secret>::namespaced(client, namespace)
                    .get_opt(name)
                    .await?;
                found.map(|secret| {
                    secret
                        .data
                        .into_iter()
                        .flatten()
                        .map(|(key, bytes)| (key, bytes.0))
                        .collect()
                })
            }
        };
        let yaml = match (&data, &self.key) {
            (None, _) if self.optional => return Ok(Value::Null),
            (None, _) => bail!("{namespace}/{name} is referenced but does not exist"),
            (Some(data), Some(wanted)) => data.iter().find(|(key, _)| key == wanted),
            (Some(data), None) if data.len() == 1 => data.first(),
            (Some(_), None) => None,
        };
        if yaml.is_none() && self.optional {
            return Ok(Value::Null);
        }
        let (_, yaml) = yaml.with_context(|| format!("{namespace}/{name} has the wrong keys"))?;
        serde_saphyr::from_slice(yaml).with_context(|| format!("{namespace}/{name} is not YAML"))
    }
}

fn merge(base: &mut Value, layer: Value) {
    match (base, layer) {
        (Value::Object(base), Value::Object(layer)) => {
            for (key, value) in layer {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, layer) => *base = layer,
    }
}

fn entries(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(String::from)
}
