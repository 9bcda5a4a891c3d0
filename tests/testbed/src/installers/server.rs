//! A workload cluster with a real API server and kube-controller-manager. Only its kubelet is ours.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams};
use kube::{Api, Client};
use serde_json::{Value, json};

use super::management::{name, namespace};
use super::pod::Pod;
use super::text;
use super::workload::{Action, Key};
use crate::{Endpoint, eventually};

const REFUSING_POLICY: &str = "refusal";

pub(super) struct Server {
    client: Client,
    /// What the stand-ins' Helm has applied.
    applied: BTreeMap<Key, Value>,
    /// A pod's UID and the ConfigMaps at its start, since the agent reads its configuration once.
    started_with: Option<(String, Vec<Value>)>,
    /// The UIDs of the Secrets in which a real Helm stores its revisions.
    revisions: Vec<String>,
}

/// `None` for a kubeconfig that leads nowhere.
pub(super) fn connect(kubeconfig: &Value) -> Result<Option<Client>> {
    let Some(token) = kubeconfig["users"][0]["user"]["token"].as_str() else {
        return Ok(None);
    };
    let cluster = &kubeconfig["clusters"][0]["cluster"];
    let ca = BASE64_STANDARD.decode(text(&cluster["certificate-authority-data"]))?;
    let endpoint = Endpoint {
        address: text(&cluster["server"])
            .trim_start_matches("https://")
            .parse()?,
        ca: String::from_utf8(ca)?,
        token: token.into(),
    };
    endpoint.client().map(Some)
}

impl Server {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            applied: BTreeMap::new(),
            started_with: None,
            revisions: Vec::new(),
        }
    }

    /// Applies what has changed, and deletes what has gone. It notices nobody else's changes.
    pub async fn mirror(&mut self, objects: BTreeMap<Key, Value>) -> Result<()> {
        for (key, object) in self.applied.clone() {
            if !objects.contains_key(&key) {
                self.delete(&object).await?;
                self.applied.remove(&key);
            }
        }
        let mut objects = Vec::from_iter(objects);
        objects.sort_by_key(|(_, object)| object["kind"] != "Namespace");
        for (key, object) in objects {
            if self.applied.get(&key) != Some(&object) {
                self.apply(&object).await?;
                self.applied.insert(key, object);
            }
        }
        Ok(())
    }

    /// Makes the next [`Server::mirror`] apply everything again.
    pub fn forget_applied(&mut self) {
        self.applied.clear();
    }

    /// A ClusterResourceSet takes away whatever its manifest lacks.
    pub async fn overwrite(&self, object: &Value) -> Result<()> {
        let body = serde_json::from_value(object.clone())?;
        self.api_for(object)
            .replace(name(object), &Default::default(), &body)
            .await?;
        Ok(())
    }

    /// Has admission refuse every StatefulSet with this message, and waits until it does.
    pub async fn refuse(&self, message: Option<&str>) -> Result<()> {
        let rule = json!({
            "apiGroups": ["apps"],
            "apiVersions": ["v1"],
            "resources": ["statefulsets"],
            "operations": ["CREATE", "UPDATE"],
        });
        let verdict = json!({"expression": message.is_none().to_string(), "message": message});
        let policy =
            json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [verdict]});
        let binding = json!({"policyName": REFUSING_POLICY, "validationActions": ["Deny"]});
        for (kind, spec) in [
            ("ValidatingAdmissionPolicy", policy),
            ("ValidatingAdmissionPolicyBinding", binding),
        ] {
            self.apply(&json!({
                "apiVersion": "admissionregistration.k8s.io/v1",
                "kind": kind,
                "metadata": {"name": REFUSING_POLICY},
                "spec": spec,
            }))
            .await?;
        }
        let labels = json!({"app": "trial"});
        let container = json!({"name": "trial", "image": "trial"});
        let trial = json!({
            "apiVersion": "apps/v1",
            "kind": "StatefulSet",
            "metadata": {"namespace": "default", "name": "trial"},
            "spec": {
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}},
            },
        });
        let params = PatchParams::apply("stand-in").dry_run();
        eventually("the policy to take effect", async || {
            let api = self.api_for(&trial);
            let applied = api.patch("trial", &params, &Patch::Apply(&trial)).await;
            applied.is_ok() == message.is_none()
        })
        .await;
        Ok(())
    }

    /// What a real Helm has done since the last call.
    pub async fn helm_actions(&mut self) -> Result<Vec<Action>> {
        let stored = self.list("Secret", "", "owner=helm").await?;
        let uids = Vec::from_iter(stored.iter().map(uid));
        let mut actions = Vec::new();
        if !self.revisions.is_empty() && !self.revisions.iter().any(|known| uids.contains(known)) {
            actions.push(Action::Uninstall);
        }
        for revision in stored
            .iter()
            .filter(|revision| !self.revisions.contains(&uid(revision)))
        {
            let is_first = revision["metadata"]["labels"]["version"] == "1";
            actions.push(if is_first {
                Action::Install
            } else {
                Action::Upgrade
            });
        }
        self.revisions = uids;
        Ok(actions)
    }

    /// The pods that the StatefulSet controller has made, and the agent that the first one runs.
    pub async fn pods(&mut self) -> Result<(Vec<Value>, Option<Result<Pod>>)> {
        let pods = self.list("Pod", "", "").await?;
        let Some(first) = pods.first() else {
            return Ok((pods, None));
        };
        let home = namespace(first);
        let mut mountable = match self.started_with.take() {
            Some((started, config_maps)) if started == uid(first) => config_maps,
            _ => self.list("ConfigMap", home, "").await?,
        };
        self.started_with = Some((uid(first), mountable.clone()));
        mountable.extend(self.list("Secret", home, "owner!=helm").await?);
        mountable.extend(self.list("ServiceAccount", home, "").await?);

        let keyed = |object: Value| {
            let key = (
                text(&object["kind"]).into(),
                home.into(),
                name(&object).into(),
            );
            (key, object)
        };
        let objects = mountable.into_iter().map(keyed).collect();
        let set = json!({"spec": {"replicas": pods.len(), "template": {"spec": first["spec"]}}});
        let agent = Pod::start(&objects, home, &set);
        Ok((pods, Some(agent)))
    }

    /// A pod is ready once its agent has joined Teleport.
    pub async fn report(&self, pods: &[Value], is_ready: bool) -> Result<()> {
        let ready = if is_ready { "True" } else { "False" };
        for pod in pods
            .iter()
            .filter(|pod| pod["status"]["conditions"][0]["status"] != ready)
        {
            let patch = Patch::Merge(json!({
                "metadata": {"resourceVersion": pod["metadata"]["resourceVersion"]},
                "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": ready}]},
            }));
            self.api_for(pod)
                .patch_status(name(pod), &Default::default(), &patch)
                .await?;
        }
        Ok(())
    }

    async fn apply(&self, object: &Value) -> Result<()> {
        let params = PatchParams::apply("stand-in").force();
        let api = self.api_for(object);
        let applied = api
            .patch(name(object), &params, &Patch::Apply(object))
            .await;
        applied
            .map(drop)
            .with_context(|| format!("cannot apply {}", object["kind"]))
    }

    async fn delete(&self, object: &Value) -> Result<()> {
        let api = self.api_for(object);
        if api.get_opt(name(object)).await?.is_some() {
            api.delete(name(object), &Default::default()).await?;
        }
        Ok(())
    }

    /// For a kind of the core group. An empty namespace stands for all.
    async fn list(&self, kind: &str, namespace: &str, labels: &str) -> Result<Vec<Value>> {
        let params = ListParams::default().labels(labels);
        let listed = self.api("v1", kind, namespace).list(&params).await?;
        let typed = |object: DynamicObject| {
            let mut object = json!(object);
            object["apiVersion"] = "v1".into();
            object["kind"] = kind.into();
            object
        };
        Ok(listed.into_iter().map(typed).collect())
    }

    fn api_for(&self, object: &Value) -> Api<DynamicObject> {
        self.api(
            text(&object["apiVersion"]),
            text(&object["kind"]),
            namespace(object),
        )
    }

    fn api(&self, api_version: &str, kind: &str, namespace: &str) -> Api<DynamicObject> {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        match namespace {
            "" => Api::all_with(self.client.clone(), &resource),
            _ => Api::namespaced_with(self.client.clone(), namespace, &resource),
        }
    }
}

fn uid(object: &Value) -> String {
    text(&object["metadata"]["uid"]).into()
}
