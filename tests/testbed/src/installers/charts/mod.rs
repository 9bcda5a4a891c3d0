//! Chart repositories, and the real Helm that renders what they serve.

mod repository;

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result};
use serde_json::{Value, json};

pub(super) use self::repository::Repositories;
use super::text;
use crate::process::{Scratch, run};
use crate::teleport::SERVER_VERSION;
use crate::{Tool, lock};

/// Only a name here: nothing is fetched from there.
pub const TELEPORT_REPOSITORY: &str = "https://charts.releases.teleport.dev";
const AGENT_CHART: &str = "teleport-kube-agent";
const OWN_CHARTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/charts");

/// Every repository serves the same chart, under each version that it lists.
pub struct Charts {
    /// The testbed's chart, or those in `BERTH_TEST_AGENT_CHART`, by major version.
    sources: BTreeMap<String, PathBuf>,
    repositories: Mutex<BTreeMap<String, Vec<String>>>,
    /// What Helm said before. A failing release is tried again and again, and Helm is slow.
    answers: Mutex<HashMap<Invocation, Result<String, String>>>,
    files: Scratch,
}

/// Values as text, so that Helm's own parser reads and merges them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Values {
    /// A later one wins.
    pub layers: Vec<String>,
    /// `path=value`, over all layers.
    pub overrides: Vec<String>,
}

/// What a controller asks Helm to install.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Request {
    pub name: String,
    pub namespace: String,
    pub repository: String,
    pub version: String,
    pub values: Values,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Invocation {
    chart: PathBuf,
    name: String,
    namespace: String,
    values: Values,
}

impl Charts {
    pub(super) fn new() -> Result<Self> {
        let own = Path::new(OWN_CHARTS).join(AGENT_CHART);
        let folders = std::env::var_os("BERTH_TEST_AGENT_CHART").unwrap_or(own.into());
        let by_major =
            |folder: PathBuf| Ok((major(text(&metadata(&folder)?["version"])).into(), folder));
        let charts = Self {
            sources: std::env::split_paths(&folders)
                .map(by_major)
                .collect::<Result<_>>()?,
            repositories: Mutex::default(),
            answers: Mutex::default(),
            files: Scratch::new()?,
        };
        // The newest is a major version ahead of the server, so "latest" does not work.
        charts.publish(TELEPORT_REPOSITORY, &["17.5.4", SERVER_VERSION, "19.0.0"]);
        Ok(charts)
    }

    /// Sets the versions that a repository has, oldest first.
    pub fn publish(&self, url: &str, versions: &[&str]) {
        let versions = versions.iter().map(|&version| version.into()).collect();
        lock(&self.repositories).insert(url.into(), versions);
    }

    pub(super) fn versions(&self, url: &str) -> Option<Vec<String>> {
        lock(&self.repositories)
            .get(url.trim_end_matches('/'))
            .cloned()
    }

    /// Takes an exact version, or none or `*` for the newest.
    pub(super) fn resolve(&self, url: &str, chart: &str, version: &str) -> Result<String> {
        let repositories = lock(&self.repositories);
        let versions = repositories
            .get(url.trim_end_matches('/'))
            .with_context(|| format!("failed to fetch {url}: no such host"))?;
        let is_wanted = |known: &&String| {
            chart == AGENT_CHART
                && (["", "*"].contains(&version) || *known == version.trim_start_matches('v'))
        };
        let found = versions.iter().rfind(is_wanted).cloned();
        found.with_context(|| format!("no '{chart}' chart with version matching '{version}' found"))
    }

    /// The manifests, or Helm's error.
    pub(super) async fn render(&self, request: &Request) -> Result<Result<Vec<Value>, String>> {
        let rendered = self.template(Invocation {
            chart: self.chart_at(&request.version)?,
            name: request.name.clone(),
            namespace: request.namespace.clone(),
            values: request.values.clone(),
        });
        Ok(match rendered.await? {
            Ok(yaml) => Ok(manifests(&yaml)?),
            Err(error) => Err(error),
        })
    }

    /// Executes a Go template over `data`. Gives the text, or Go's error.
    pub(super) async fn expand(
        &self,
        template: &str,
        data: Value,
    ) -> Result<Result<String, String>> {
        if !template.contains("{{") {
            return Ok(Ok(template.into()));
        }
        let rendered = self.template(Invocation {
            chart: Path::new(OWN_CHARTS).join("go-template"),
            name: "values".into(),
            namespace: "default".into(),
            values: Values {
                layers: vec![json!({"template": template, "data": data}).to_string()],
                overrides: Vec::new(),
            },
        });
        Ok(match rendered.await? {
            Ok(yaml) => Ok(text(&serde_saphyr::from_str::<Value>(&yaml)?["text"]).into()),
            Err(error) => Err(error),
        })
    }

    /// A copy of the chart that has this version, which decides the image's tag.
    fn chart_at(&self, version: &str) -> Result<PathBuf> {
        let chart = self.files.path().join(version);
        if !chart.exists() {
            let newest = self.sources.values().last();
            let source = self
                .sources
                .get(major(version))
                .or(newest)
                .context("no chart")?;
            copy_tree(source, &chart)
                .with_context(|| format!("cannot copy the chart {}", source.display()))?;
            let mut metadata = metadata(source)?;
            metadata["version"] = version.into();
            fs::write(chart.join("Chart.yaml"), metadata.to_string())?;
        }
        Ok(chart)
    }

    async fn template(&self, invocation: Invocation) -> Result<Result<String, String>> {
        if let Some(answer) = lock(&self.answers).get(&invocation) {
            return Ok(answer.clone());
        }
        let mut helm = Tool::Helm.command().await?;
        helm.env_clear()
            .env("HOME", self.files.path())
            .current_dir(self.files.path())
            .args(["template", "--no-hooks", &invocation.name])
            .arg(&invocation.chart)
            .args(["--namespace", &invocation.namespace]);
        for (index, layer) in invocation.values.layers.iter().enumerate() {
            let file = format!("values-{index}.yaml");
            self.files.write(&file, layer)?;
            helm.args(["--values", &file]);
        }
        for assignment in &invocation.values.overrides {
            helm.args(["--set", assignment]);
        }
        let output = run(&mut helm).await?;
        let answer = if output.status.success() {
            Ok(output.stdout)
        } else {
            let error = output.stderr.split_once("Error: ");
            let error = error.map_or(&*output.stderr, |(_, error)| error);
            let error = error.split("\nUse --debug").next().unwrap_or(error);
            Err(error.trim().to_owned())
        };
        lock(&self.answers).insert(invocation, answer.clone());
        Ok(answer)
    }
}

/// Whether Helm's error is about a layer of values that is not YAML.
pub(super) fn is_unreadable_layer(error: &str) -> bool {
    error.starts_with("failed to parse values-")
}

pub(super) fn manifests(yaml: &str) -> Result<Vec<Value>> {
    let mut documents: Vec<Value> = serde_saphyr::from_multiple(yaml)?;
    documents.retain(|document| !document.is_null());
    Ok(documents)
}

fn metadata(chart: &Path) -> Result<Value> {
    let file = chart.join("Chart.yaml");
    let bytes = fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(serde_saphyr::from_slice(&bytes)?)
}

fn major(version: &str) -> &str {
    version.split_once('.').map_or(version, |(major, _)| major)
}

fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    let entries = fs::read_dir(from)?;
    fs::create_dir(to)?;
    for entry in entries {
        let entry = entry?;
        let target = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy_tree(&entry.path(), &target)?;
        } else {
            fs::write(target, fs::read(entry.path())?)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests;
