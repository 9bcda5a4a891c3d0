//! The bodies of our writes. Each update carries the resourceVersion that it was planned on.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::core::ApiResource;
use serde_json::{Map, Value, json};

use super::{
    cluster::Cluster,
    fields::{Fields, Owner},
    files,
    grant::{GRANT_API_VERSION, GRANT_KIND, Grant},
    metadata::Revision,
    stored::Stored,
};
use crate::{
    api::{Field, GrantStatus, Key, Kind, Section, Status},
    input::helm,
};

/// Cluster API reads manifests only from a Secret of this type.
const RESOURCE_SET_TYPE: &str = "addons.cluster.x-k8s.io/resource-set";

/// The Cluster or grant that owner references name.
pub struct OwnerName {
    pub resource: Arc<ApiResource>,
    pub name: Arc<str>,
}

pub fn creation(
    resource: &ApiResource,
    kind: Kind,
    at: &Key,
    fields: &Fields,
    owner: &OwnerName,
) -> Value {
    let mut object = whole(resource, kind, at, fields);
    if fields.has(Field::Manifests) {
        object["type"] = RESOURCE_SET_TYPE.into();
    }
    if fields.owner.is_some() {
        object["metadata"]["ownerReferences"] = owner_references(fields, owner, Vec::new());
    }
    object
}

/// For an object with only our fields. The server handles an update faster than a patch.
pub fn replacement(resource: &ApiResource, current: &Stored, fields: &Fields) -> Value {
    let object = whole(resource, current.kind, &current.at, fields);
    guarded(object, &current.revision)
}

/// A merge patch, which leaves other people's labels, annotations and keys alone.
pub fn update(current: &Stored, fields: &Fields) -> Value {
    let mut patch = guarded(json!({}), &current.revision);
    // Clear every copied label. Those that are still wanted are set again below.
    for key in copied_labels(current.fields.get(Field::CopiedLabels)).keys() {
        patch["metadata"]["labels"][key] = Value::Null;
    }
    set_copied_labels(&mut patch, fields);
    for (field, value) in fields.changes(&current.fields) {
        // A kubeconfig is set under the new data key, but removed from under the old one.
        let holder = if value.is_some() {
            fields
        } else {
            &current.fields
        };
        set(&mut patch, current.kind, holder, field, value);
    }
    patch
}

/// The object that replaces the immutable object `held`. It has the change, and is not immutable.
pub fn recreation(
    resource: &ApiResource,
    held: &Value,
    current: &Stored,
    fields: &Fields,
    owner: &OwnerName,
) -> Value {
    let mut patch = update(current, fields);
    change_owner(&mut patch, held, fields, owner);
    let mut object = held.clone();
    helm::merge(&mut object, patch);
    let mut recreated = blank(resource, current.kind, &current.at);
    for key in ["labels", "annotations", "finalizers", "ownerReferences"] {
        recreated["metadata"][key] = without_nulls(object["metadata"][key].take());
    }
    for key in ["type", "data", "binaryData"] {
        if let Some(value) = object.get_mut(key) {
            recreated[key] = without_nulls(value.take());
        }
    }
    recreated
}

fn without_nulls(mut value: Value) -> Value {
    if let Some(entries) = value.as_object_mut() {
        entries.retain(|_, value| !value.is_null());
    }
    value
}

/// A merge patch replaces the whole list, so this repeats the other owners of `held`.
pub fn change_owner(patch: &mut Value, held: &Value, fields: &Fields, owner: &OwnerName) {
    let mut others = held["metadata"]["ownerReferences"]
        .as_array()
        .cloned()
        .unwrap_or_default();
    others.retain(|reference| reference["kind"] != *owner.resource.kind);
    patch["metadata"]["ownerReferences"] = owner_references(fields, owner, others);
}

pub fn status(resource: &ApiResource, current: &Stored, status: &Status) -> Value {
    let mut object = blank(resource, Kind::ClusterAccess, &current.at);
    object["status"] = json!(status);
    guarded(object, &current.revision)
}

pub fn finalizers(cluster: &Revision, finalizers: &[String]) -> Value {
    guarded(json!({"metadata": {"finalizers": finalizers}}), cluster)
}

pub fn grant_status(grant: &Grant, status: &GrantStatus) -> Value {
    let metadata = json!({"namespace": grant.key.namespace, "name": grant.key.name});
    let object = json!({
        "apiVersion": GRANT_API_VERSION,
        "kind": GRANT_KIND,
        "metadata": metadata,
        "spec": grant.spec,
        "status": status,
    });
    guarded(object, &grant.revision)
}

/// Sets a label to the Cluster's own name.
pub fn name_label(cluster: &Cluster, label: &str) -> Value {
    let labels = json!({label: cluster.key.name});
    guarded(json!({"metadata": {"labels": labels}}), &cluster.revision)
}

fn whole(resource: &ApiResource, kind: Kind, at: &Key, fields: &Fields) -> Value {
    let mut object = blank(resource, kind, at);
    for (field, value) in fields.iter() {
        set(&mut object, kind, fields, field, Some(value));
    }
    set_copied_labels(&mut object, fields);
    object
}

fn blank(resource: &ApiResource, kind: Kind, at: &Key) -> Value {
    let metadata = json!({"namespace": at.namespace, "name": at.name});
    let mut object =
        json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata});
    if kind == Kind::ClusterAccess {
        object["spec"] = json!({});
    }
    object
}

/// Makes the write fail if the object has changed since `revision`.
pub(super) fn guarded(mut body: Value, revision: &Revision) -> Value {
    body["metadata"]["resourceVersion"] = revision.version.to_string().into();
    body
}

/// Writes one field into `object`, or null if `value` is `None`. `holder` has the other fields.
fn set(object: &mut Value, kind: Kind, holder: &Fields, field: Field, value: Option<&[u8]>) {
    let section = match field.section() {
        Section::Labels => &mut object["metadata"]["labels"],
        Section::Annotations => &mut object["metadata"]["annotations"],
        Section::Data => &mut object["data"],
        Section::Spec => {
            object["spec"] = parse_json(value);
            return;
        }
    };
    // A grant chooses the key under which its kubeconfig is stored.
    let key = match field {
        Field::Kubeconfig => holder.text(Field::DataKey).unwrap_or(field.key()),
        _ => field.key(),
    };
    if field == Field::Kubeconfig && holder.has(Field::Format) {
        for (file, content) in files::split(key, value) {
            section[file] = content;
        }
        return;
    }
    section[key] = json!(value.map(|value| stored_text(kind, field, value)));
}

/// A field's value as the API server stores it.
fn stored_text(kind: Kind, field: Field, value: &[u8]) -> String {
    if kind == Kind::Secret && field.section() == Section::Data {
        BASE64_STANDARD.encode(value)
    } else if field == Field::CopiedLabels {
        // The annotation lists only the keys, since the values are in the labels themselves.
        let keys: Vec<String> = copied_labels(Some(value)).keys().cloned().collect();
        keys.join(",")
    } else {
        String::from_utf8_lossy(value).into_owned()
    }
}

fn set_copied_labels(object: &mut Value, fields: &Fields) {
    for (key, value) in copied_labels(fields.get(Field::CopiedLabels)) {
        object["metadata"]["labels"][key] = value;
    }
}

fn copied_labels(field: Option<&[u8]>) -> Map<String, Value> {
    serde_json::from_value(parse_json(field)).unwrap_or_default()
}

fn parse_json(field: Option<&[u8]>) -> Value {
    serde_json::from_slice(field.unwrap_or_default()).unwrap_or_default()
}

fn owner_references(fields: &Fields, owner: &OwnerName, others: Vec<Value>) -> Value {
    // An object may have only one controller.
    let is_controller = !others.iter().any(|other| other["controller"] == true);
    let reference = |ours: &Owner| {
        json!({
            "apiVersion": ours.api_version,
            "kind": owner.resource.kind,
            "name": owner.name,
            "uid": ours.uid,
            "controller": is_controller,
        })
    };
    fields.owner.iter().map(reference).chain(others).collect()
}
