//! Reads one object out of a list or a watch, so that a bad one fails alone.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

/// One event of a watch.
#[derive(Deserialize)]
pub struct Line<'a> {
    pub r#type: Change,
    #[serde(borrow)]
    pub object: &'a RawValue,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "UPPERCASE")]
pub enum Change {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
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

impl Header {
    pub fn of(object: &RawValue) -> Self {
        serde_json::from_str(object.get()).unwrap_or_default()
    }

    /// An object with nothing but this header.
    pub fn to_object<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(&serde_json::to_string(self).ok()?).ok()
    }
}

pub fn parse<T: DeserializeOwned>(kind: &str, object: &RawValue) -> Option<T> {
    let parsed = serde_json::from_str(object.get()).ok();
    if parsed.is_none() {
        // The parser's message is not logged, since it can quote the data.
        let Metadata {
            namespace, name, ..
        } = Header::of(object).metadata;
        let object = format!("{namespace}/{name}");
        tracing::warn!(kind, object, "skipping an object that does not parse");
    }
    parsed
}

#[cfg(test)]
mod tests {
    use serde_json::{json, value::to_raw_value};

    use super::*;
    use crate::model::OwnObject;

    #[test]
    fn the_deletion_of_an_object_that_does_not_parse_reaches_the_cache() {
        let at = "2027-01-01T00:00:00Z";
        let metadata =
            json!({"name": "a", "uid": "1", "resourceVersion": "2", "creationTimestamp": at});
        let object = to_raw_value(&json!({"metadata": metadata, "data": 7})).unwrap();
        assert!(parse::<OwnObject>("Secret", &object).is_none());
        assert!(Header::of(&object).to_object::<OwnObject>().is_some());
    }
}
