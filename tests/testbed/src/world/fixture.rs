//! Bodies for [`Object::create`](super::Object::create) that the upstream CRDs accept.

use serde_json::{Value, json};

/// A Flux HelmRelease of a chart at `version`.
pub fn helm_release(version: &str) -> Value {
    let source = json!({"kind": "HelmRepository", "name": "charts"});
    let chart = json!({"chart": "chart", "version": version, "sourceRef": source});
    json!({"spec": {"interval": "10m", "chart": {"spec": chart}}})
}

/// A Giant Swarm App of a chart at `version`.
pub fn app(version: &str) -> Value {
    json!({"spec": {
        "catalog": "charts",
        "name": "chart",
        "namespace": "default",
        "version": version,
        "kubeConfig": {"inCluster": true},
    }})
}
