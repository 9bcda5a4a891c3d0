//! The bodies of our writes. Each change names the revision that it was planned on.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::core::ApiResource;
use serde_json::{Value, json};

use crate::{
    api::{
        access::Status,
        document::Document,
        field::{Field, Section},
        names::{Key, Kind},
    },
    plan::{
        observed::{Reference, Release, ReleaseKind, Revision, Stored},
        step::ReferenceEdit,
    },
};

const APP_CONFIG_PRIORITY: u8 = 25;

/// The Cluster that owner references name.
pub struct Owner {
    pub resource: Arc<ApiResource>,
    pub name: Arc<str>,
}

pub fn creation(
    resource: &ApiResource,
    kind: Kind,
    at: &Key,
    document: &Document,
    owner: &Owner,
) -> Value {
    let mut object = whole(resource, kind, at, document);
    if document.owner.is_some() {
        object["metadata"]["ownerReferences"] = owner_references(document, owner, Vec::new());
    }
    object
}

/// For an object that is all ours. The server takes this faster than a patch.
pub fn replacement(
    resource: &ApiResource,
    kind: Kind,
    current: &Stored,
    document: &Document,
) -> Value {
    let mut object = whole(resource, kind, &current.at, document);
    object["metadata"]["resourceVersion"] = current.revision.version.to_string().into();
    object
}

/// A merge patch, which leaves other people's labels, annotations and keys alone.
pub fn update(kind: Kind, current: &Stored, document: &Document) -> Value {
    let mut patch = guarded(&current.revision);
    document
        .changes(&current.document)
        .for_each(|(field, value)| set(&mut patch, kind, field, value));
    patch
}

/// A merge patch replaces a whole list, so it repeats the other owners of the object `held`.
pub fn change_owner(patch: &mut Value, held: &Value, document: &Document, owner: &Owner) {
    let mut others = held["metadata"]["ownerReferences"]
        .as_array()
        .cloned()
        .unwrap_or_default();
    others.retain(|reference| reference["kind"] != *owner.resource.kind);
    patch["metadata"]["ownerReferences"] = owner_references(document, owner, others);
}

pub fn status(resource: &ApiResource, current: &Stored, status: &Status) -> Value {
    let mut object = blank(resource, Kind::ClusterAccess, &current.at);
    object["metadata"]["resourceVersion"] = current.revision.version.to_string().into();
    object["status"] = json!(status);
    object
}

pub fn finalizers(cluster: &Revision, finalizers: &[String]) -> Value {
    let mut patch = guarded(cluster);
    patch["metadata"]["finalizers"] = json!(finalizers);
    patch
}

/// A JSON patch, so that others' entries stay as they are without our holding them.
pub fn references(edit: &ReferenceEdit) -> Value {
    let release = &edit.release;
    let list = match release.kind {
        ReleaseKind::HelmRelease => "/spec/valuesFrom",
        ReleaseKind::App => "/spec/extraConfigs",
    };
    let version = release.revision.version.to_string();
    let mut operations =
        vec![json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version})];
    match &release.references {
        None => operations.push(json!({"op": "add", "path": list, "value": []})),
        Some(entries) => {
            let doomed = entries.iter().enumerate().rev().filter(|(_, entry)| {
                entry
                    .as_ref()
                    .is_some_and(|entry| edit.remove.contains(entry))
            });
            operations.extend(
                doomed.map(|(index, _)| json!({"op": "remove", "path": format!("{list}/{index}")})),
            );
        }
    }
    let added = edit.add.iter().map(|reference| entry(release, reference));
    operations.extend(
        added.map(|entry| json!({"op": "add", "path": format!("{list}/-"), "value": entry})),
    );
    operations.into()
}

fn entry(release: &Release, reference: &Reference) -> Value {
    let name = &reference.name;
    let (for_flux, for_app) = if reference.kind == Kind::Secret {
        ("Secret", "secret")
    } else {
        ("ConfigMap", "configMap")
    };
    match release.kind {
        ReleaseKind::HelmRelease => {
            json!({"kind": for_flux, "name": name, "valuesKey": Field::Values.key()})
        }
        ReleaseKind::App => {
            json!({"kind": for_app, "name": name, "namespace": release.at.namespace, "priority": APP_CONFIG_PRIORITY})
        }
    }
}

fn whole(resource: &ApiResource, kind: Kind, at: &Key, document: &Document) -> Value {
    let mut object = blank(resource, kind, at);
    for (field, value) in document.fields() {
        set(&mut object, kind, field, Some(value));
    }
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

fn guarded(revision: &Revision) -> Value {
    json!({"metadata": {"resourceVersion": revision.version.to_string()}})
}

fn set(object: &mut Value, kind: Kind, field: Field, value: Option<&[u8]>) {
    let section = match field.section() {
        Section::Labels => &mut object["metadata"]["labels"],
        Section::Annotations => &mut object["metadata"]["annotations"],
        Section::Data => &mut object["data"],
    };
    section[field.key()] = json!(value.map(|value| match (kind, field.section()) {
        (Kind::Secret, Section::Data) => BASE64_STANDARD.encode(value),
        _ => String::from_utf8_lossy(value).into_owned(),
    }));
}

fn owner_references(document: &Document, owner: &Owner, others: Vec<Value>) -> Value {
    // An object may have only one controller.
    let controls = !others.iter().any(|other| other["controller"] == true);
    let reference = |uid| json!({"apiVersion": owner.resource.api_version, "kind": owner.resource.kind, "name": owner.name, "uid": uid, "controller": controls});
    document.owner.iter().map(reference).chain(others).collect()
}
