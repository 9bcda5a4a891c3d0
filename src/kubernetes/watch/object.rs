//! Reads one object out of a list or a watch, so that a bad one fails alone.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

/// What can be read of any object, however deep or odd the rest of it is.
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
        // The parser's own words can quote the data.
        let Metadata {
            namespace, name, ..
        } = Header::of(object).metadata;
        let object = format!("{namespace}/{name}");
        tracing::warn!(kind, object, "skipping an object that does not parse");
    }
    parsed
}
