//! The agent in a workload cluster. It knows only the files that its pod mounts.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::issuer::Projection;
use super::management::data;
use super::workload::Key;
use super::{entries, text};
use crate::agent::Agent;
use crate::teleport::{Record, SERVER_VERSION, Teleport};

const CONFIG_FILE: &str = "/etc/teleport/teleport.yaml";
/// The sections of the configuration, and the chart's name for the role that each needs.
const SERVICES: [(&str, &str); 5] = [
    ("kubernetes_service", "kube"),
    ("app_service", "app"),
    ("db_service", "db"),
    ("discovery_service", "discovery"),
    ("jamf_service", "jamf"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pod {
    /// Its configuration, with the token that is mounted now.
    pub agent: Agent,
    pub image: String,
    pub namespace: String,
    pub replicas: u64,
    /// The token that it joins with, with the join method `kubernetes`.
    pub projection: Option<Projection>,
    pub env: Vec<String>,
    /// The keys of the taints that it tolerates.
    pub tolerations: Vec<String>,
}

impl Pod {
    /// `None` if no agent is installed, and an error if its pod cannot start.
    pub(super) fn find(objects: &BTreeMap<Key, Value>) -> Option<Result<Self>> {
        let mut sets = objects.iter().filter(|(key, _)| key.0 == "StatefulSet");
        let ((_, namespace, _), set) = sets.next()?;
        Some(Self::start(objects, namespace, set))
    }

    pub(super) fn start(
        objects: &BTreeMap<Key, Value>,
        namespace: &str,
        set: &Value,
    ) -> Result<Self> {
        let spec = &set["spec"]["template"]["spec"];
        let volumes = entries(&spec["volumes"]);
        let names = BTreeSet::from_iter(volumes.iter().map(|volume| text(&volume["name"])));
        ensure!(
            names.len() == volumes.len(),
            "spec.volumes: Duplicate value"
        );
        let files = mounted_files(objects, namespace, spec)?;
        let config = files.get(CONFIG_FILE).context("no config is mounted")?;
        let config: Value = serde_saphyr::from_str(config)?;

        let join = &config["teleport"]["join_params"];
        let projection = match text(&join["method"]) {
            "token" => None,
            "kubernetes" => Some(projection(objects, namespace, spec)?),
            other => bail!("unknown join method {other:?}"),
        };
        let token = files.get(text(&join["token_name"]));
        let enabled = SERVICES
            .iter()
            .filter(|(section, _)| config[section]["enabled"] == true);
        let service = &config["kubernetes_service"];
        let agent = Agent::deserialize(json!({
            "roles": enabled.map(|(_, role)| *role).collect::<Vec<_>>().join(","),
            "proxyAddr": config["teleport"]["proxy_server"],
            "kubeClusterName": match &service["kube_cluster_name"] {
                Value::String(name) => name.clone(),
                scalar => scalar.to_string(),
            },
            "authToken": token.context("no token is mounted")?.trim(),
            "labels": service["labels"],
        }))?;

        let image = text(&spec["containers"][0]["image"]);
        check_version(image)?;
        Ok(Self {
            agent,
            projection,
            env: Vec::from_iter(
                entries(&spec["containers"][0]["env"])
                    .iter()
                    .map(|entry| text(&entry["name"]).into()),
            ),
            tolerations: Vec::from_iter(
                entries(&spec["tolerations"])
                    .iter()
                    .map(|entry| text(&entry["key"]).into()),
            ),
            image: image.into(),
            namespace: namespace.into(),
            replicas: set["spec"]["replicas"].as_u64().unwrap_or(1),
        })
    }

    /// Host IDs differ between workload clusters.
    fn hosts(&self, server: &str) -> Vec<String> {
        let mut hasher = DefaultHasher::new();
        server.hash(&mut hasher);
        let cluster = hasher.finish();
        let hosts = (0..self.replicas).map(|replica| format!("{cluster:x}-{replica}"));
        hosts.collect()
    }
}

/// By path. Fails, as the kubelet does, while the source of a volume is missing.
fn mounted_files(
    objects: &BTreeMap<Key, Value>,
    namespace: &str,
    pod: &Value,
) -> Result<BTreeMap<String, String>> {
    let mut files = BTreeMap::new();
    for mount in entries(&pod["containers"][0]["volumeMounts"]) {
        let mut volumes = entries(&pod["volumes"]).iter();
        let Some(volume) = volumes.find(|volume| volume["name"] == mount["name"]) else {
            continue;
        };
        let sources = [
            ("ConfigMap", &volume["configMap"]["name"]),
            ("Secret", &volume["secret"]["secretName"]),
        ];
        for (kind, name) in sources.into_iter().filter(|(_, name)| name.is_string()) {
            let source = objects.get(&(kind.into(), namespace.into(), text(name).into()));
            let source = source.with_context(|| format!("cannot mount {kind} {name}"))?;
            for (key, content) in data(source)? {
                files.insert(format!("{}/{key}", text(&mount["mountPath"])), content);
            }
        }
    }
    Ok(files)
}

/// What is mounted at `KUBERNETES_TOKEN_PATH`, or else the token that every pod has.
fn projection(objects: &BTreeMap<Key, Value>, namespace: &str, pod: &Value) -> Result<Projection> {
    let (container, account) = (&pod["containers"][0], text(&pod["serviceAccountName"]));
    let key = ("ServiceAccount".into(), namespace.into(), account.into());
    ensure!(
        objects.contains_key(&key),
        "serviceaccount {account:?} not found"
    );
    let mut paths = entries(&container["env"])
        .iter()
        .filter(|entry| entry["name"] == "KUBERNETES_TOKEN_PATH");
    let find = |variable: &Value| {
        let (folder, file) = text(&variable["value"]).rsplit_once('/')?;
        let mount = entries(&container["volumeMounts"])
            .iter()
            .find(|entry| entry["mountPath"] == folder)?;
        let volume = entries(&pod["volumes"])
            .iter()
            .find(|entry| entry["name"] == mount["name"])?;
        let sources = entries(&volume["projected"]["sources"]).iter();
        sources
            .map(|entry| &entry["serviceAccountToken"])
            .find(|entry| entry["path"] == file)
    };
    let source = match (paths.next(), paths.next()) {
        (None, _) => &Value::Null,
        (Some(variable), None) => {
            find(variable).context("nothing is mounted at KUBERNETES_TOKEN_PATH")?
        }
        _ => bail!("duplicate entries for the variable KUBERNETES_TOKEN_PATH"),
    };
    Ok(Projection {
        namespace: namespace.into(),
        account: account.into(),
        audience: source["audience"].as_str().map(String::from),
        lifetime_seconds: source["expirationSeconds"].as_u64().unwrap_or(3600),
    })
}

/// An agent may be on the server's major version, or one behind.
fn check_version(image: &str) -> Result<()> {
    let major = |version: &str| version.split('.').next()?.parse::<u32>().ok();
    let (_, tag) = image.rsplit_once(':').unwrap_or_default();
    let agent = major(tag).filter(|_| !tag.contains('+'));
    let agent = agent.with_context(|| format!("cannot pull {image}"))?;
    ensure!(
        [Some(agent), Some(agent + 1)].contains(&major(SERVER_VERSION)),
        "the agent {tag} does not suit the server {SERVER_VERSION}"
    );
    Ok(())
}

#[derive(Default)]
pub(super) struct Process {
    /// As it last joined or started.
    pub pod: Option<Pod>,
    pub failure: Option<String>,
    /// The cluster's name and the host ID of each record that it has in Teleport.
    pub records: Vec<(String, String)>,
}

impl Process {
    pub fn run(&mut self, wanted: Option<Result<Pod>>, teleport: &Teleport, server: &str) {
        let outcome = wanted.transpose();
        let outcome = outcome.and_then(|pod| self.replace(pod, teleport, server));
        self.failure = outcome.err().map(|error| format!("{error:#}"));
    }

    fn replace(&mut self, new: Option<Pod>, teleport: &Teleport, server: &str) -> Result<()> {
        let mut staying = Vec::new();
        if let Some(pod) = &new {
            self.announce(pod, teleport, server)?;
            let name = &pod.agent.kube_cluster_name;
            let (_, version) = pod.image.rsplit_once(':').unwrap_or_default();
            teleport.set_agent_version(name, version);
            staying.extend(
                pod.hosts(server)
                    .into_iter()
                    .map(|host| (name.clone(), host)),
            );
        }
        for (name, host) in self
            .records
            .iter()
            .filter(|record| !staying.contains(record))
        {
            teleport.leave(name, host);
        }
        self.records = staying;
        self.pod = new;
        Ok(())
    }

    /// A replica keeps its identity, so only a new replica or a new role needs the token.
    fn announce(&self, pod: &Pod, teleport: &Teleport, server: &str) -> Result<()> {
        let agent = &pod.agent;
        let known = self.pod.as_ref().filter(|old| {
            let has_role = |role| old.agent.roles.split(',').any(|had| had == role);
            (&old.namespace, &old.agent.proxy_addr) == (&pod.namespace, &agent.proxy_addr)
                && old.replicas >= pod.replicas
                && agent.roles.split(',').all(has_role)
        });
        let Some(Pod { agent: old, .. }) = known else {
            return agent.join_as(teleport, &pod.hosts(server));
        };
        if (&old.kube_cluster_name, &old.labels) != (&agent.kube_cluster_name, &agent.labels) {
            for host in pod.hosts(server) {
                let record = Record {
                    labels: agent.labels.clone(),
                    expires: None,
                };
                teleport.register(&agent.kube_cluster_name, &host, record);
            }
        }
        Ok(())
    }
}
