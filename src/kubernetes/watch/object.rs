//! An object as kube's watcher carries it. It is still JSON text, so that an object that does not
//! parse fails alone, and kube has no reason to log or quote it.

use std::{borrow::Cow, collections::BTreeMap, fmt, sync::OnceLock};

use kube::core::{ApiResource, DynamicResourceScope, ObjectMeta, Resource};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

#[derive(Clone, Deserialize)]
#[serde(transparent)]
pub struct RawObject {
    json: Box<RawValue>,
    /// Read on first use, since the watcher needs it only for the events of a watch.
    #[serde(skip)]
    meta: OnceLock<ObjectMeta>,
}

/// The metadata that can be read of any object, even if the rest does not parse.
#[derive(Default, Deserialize, Serialize)]
pub struct Header {
    pub metadata: Metadata,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    namespace: String,
    name: String,
    uid: String,
    pub resource_version: String,
    creation_timestamp: Option<String>,
    labels: BTreeMap<String, String>,
}

impl RawObject {
    /// Logs the name of an object that does not parse.
    pub fn parse<T: DeserializeOwned>(&self, kind: &str) -> Option<T> {
        let parsed = serde_json::from_str(self.json.get()).ok();
        if parsed.is_none() {
            // The parser's message is not logged, since it can quote the data.
            let metadata = self.header().metadata;
            let object = format!("{}/{}", metadata.namespace, metadata.name);
            tracing::warn!(kind, object, "skipping an object that does not parse");
        }
        parsed
    }

    /// The object as if it had nothing but its header.
    pub fn parse_header<T: DeserializeOwned>(&self) -> Option<T> {
        let header = serde_json::to_string(&self.header()).ok()?;
        serde_json::from_str(&header).ok()
    }

    fn header(&self) -> Header {
        serde_json::from_str(self.json.get()).unwrap_or_default()
    }
}

impl Resource for RawObject {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    /// Holds only the resourceVersion, from which the watcher resumes.
    fn meta(&self) -> &ObjectMeta {
        self.meta.get_or_init(|| ObjectMeta {
            resource_version: Some(self.header().metadata.resource_version),
            ..ObjectMeta::default()
        })
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.meta();
        self.meta.get_mut().expect("`meta` has just filled it in")
    }
}

/// Shows nothing of the object, which may be a Secret.
impl fmt::Debug for RawObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawObject").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use kube::core::ObjectList;
    use serde_json::{Value, json};

    use super::*;
    use crate::model::OwnObject;

    #[test]
    fn the_deletion_of_an_object_that_does_not_parse_reaches_the_cache() {
        let at = "2027-01-01T00:00:00Z";
        let metadata =
            json!({"name": "a", "uid": "1", "resourceVersion": "2", "creationTimestamp": at});
        let text = json!({"metadata": metadata, "data": 7}).to_string();
        let object: RawObject = serde_json::from_str(&text).unwrap();
        assert!(object.parse::<OwnObject>("Secret").is_none());
        assert!(object.parse_header::<OwnObject>().is_some());
        assert_eq!(object.meta().resource_version.as_deref(), Some("2"));
    }

    #[test]
    fn an_item_that_does_not_parse_fails_alone() {
        let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
        let text = format!(r#"{{"items": [{{"spec": {deep}}}, {{"spec": 1}}]}}"#);
        let list: ObjectList<RawObject> = serde_json::from_str(&text).unwrap();
        let parsed: Vec<Option<Value>> = list.iter().map(|item| item.parse("items")).collect();
        assert_eq!(parsed, [None, Some(json!({"spec": 1}))]);
    }
}
