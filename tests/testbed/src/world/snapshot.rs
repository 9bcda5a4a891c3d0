//! An object at one moment.

use std::fmt;
use std::ops::Deref;

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::api::DynamicObject;
use serde_json::{Value, json};

/// Index it like JSON: `snapshot["spec"]["paused"]`.
#[derive(Clone)]
pub struct Snapshot(Value);

/// Equal when they are the same revision of the same object.
impl PartialEq for Snapshot {
    fn eq(&self, other: &Self) -> bool {
        (self.uid(), self.version()) == (other.uid(), other.version())
    }
}

impl Deref for Snapshot {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

/// Shows the keys of the data, not the values.
impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = self.0.clone();
        if let Some(metadata) = shown["metadata"].as_object_mut() {
            metadata.remove("managedFields");
        }
        if let Some(data) = self["data"].as_object() {
            shown["data"] = data.keys().cloned().collect();
        }
        write!(f, "{shown}")
    }
}

impl Snapshot {
    pub(super) fn of(object: DynamicObject) -> Self {
        Self(json!(object))
    }

    pub fn name(&self) -> &str {
        self["metadata"]["name"].as_str().unwrap_or_default()
    }

    pub fn uid(&self) -> &str {
        self["metadata"]["uid"].as_str().unwrap_or_default()
    }

    pub fn version(&self) -> &str {
        self["metadata"]["resourceVersion"]
            .as_str()
            .unwrap_or_default()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self["metadata"]["labels"][key].as_str()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self["metadata"]["annotations"][key].as_str()
    }

    pub fn has_finalizer(&self, finalizer: &str) -> bool {
        let all = self["metadata"]["finalizers"].as_array();
        all.is_some_and(|all| all.iter().any(|one| one == finalizer))
    }

    /// A value of a ConfigMap, or the decoded value of a Secret.
    pub fn data(&self, key: &str) -> Option<String> {
        let value = self["data"][key].as_str()?;
        // Items of a list carry no kind, but only a Secret has a type.
        if self["type"].is_null() {
            return Some(value.into());
        }
        let bytes = BASE64_STANDARD
            .decode(value)
            .expect("a Secret holds base64");
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// [`Snapshot::data`] read as YAML.
    pub fn yaml(&self, key: &str) -> Value {
        let text = self.data(key).expect("the key exists");
        serde_saphyr::from_str(&text).expect("the value is YAML")
    }

    /// The entry of `status.conditions` with this type, or null.
    pub fn condition(&self, kind: &str) -> &Value {
        let mut all = self["status"]["conditions"]
            .as_array()
            .into_iter()
            .flatten();
        all.find(|one| one["type"] == kind).unwrap_or(&Value::Null)
    }

    /// A kubeconfig Secret's `berth.dev/state`.
    pub fn state(&self) -> Option<&str> {
        self.label("berth.dev/state")
    }

    /// A kubeconfig Secret's `kubeconfig.yaml`.
    pub fn kubeconfig(&self) -> Option<String> {
        self.data("kubeconfig.yaml")
    }
}
