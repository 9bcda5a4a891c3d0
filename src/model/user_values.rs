//! What is kept of the values that a tenant writes for its Cluster's agent.

use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, Value, json};

use super::{
    role_request::RolesByLayout,
    values::{self, Layout, POD_LISTS},
};
use crate::{
    api::{Field, Installer, Key, Problem, Reason},
    credential::digest,
    input::{helm, relay},
};

/// Flux's default key, which people use out of habit.
const FLUX_KEY: &str = "values.yaml";
/// CAAPH has no `valuesFrom`, so these are held in memory and copied into two custom resources.
const MAX_INLINED_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct UserValues {
    /// The ConfigMap's key that holds them, if one does.
    pub key: Option<String>,
    pub digest: String,
    pub roles: RolesByLayout,
    /// A key that keeps berth's token from the pod, unless berth's values overrule it.
    pub displaces_token: Option<&'static str>,
    /// `None` if they say nothing of Teleport's updater.
    pub uses_updater: Option<bool>,
    /// The values as JSON, only for an installer that cannot read them by itself.
    pub json: Option<String>,
    /// Those of [`POD_LISTS`] that it sets in either layout, which berth may have to rewrite.
    pub pod_lists: Value,
}

/// The tenant's ConfigMap.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct UserValuesObject {
    pub data: BTreeMap<String, String>,
    pub binary_data: BTreeMap<String, IgnoredAny>,
}

impl UserValues {
    pub fn parse(
        installer: Installer,
        at: &Key,
        object: &UserValuesObject,
    ) -> Result<Self, Problem> {
        let Some((key, text)) = entry_with_values(&object.data) else {
            return why_unread(at, object).map_or(Ok(Self::default()), Err);
        };
        let invalid = |cause: &dyn std::fmt::Display| {
            Reason::UserValuesInvalid.because(format_args!(
                "Mend the key `{key}` of ConfigMap {at}: {cause}."
            ))
        };
        let values = helm::parse(text.as_bytes()).map_err(|error| invalid(&error))?;
        if !values["apps"].is_array() && !values["apps"].is_null() {
            return Err(invalid(&"`apps` is not a list"));
        }
        let json = (installer == Installer::Caaph).then(|| values.to_string());
        if json
            .as_ref()
            .is_some_and(|json| json.len() > MAX_INLINED_BYTES)
        {
            return Err(invalid(&format_args!(
                "with --install-agent=caaph the values may come to {MAX_INLINED_BYTES} bytes \
                 at most"
            )));
        }
        let pod_lists = pod_lists(&values);
        if pod_lists.to_string().len() > MAX_INLINED_BYTES {
            return Err(invalid(&format_args!(
                "{POD_LISTS:?} may come to {MAX_INLINED_BYTES} bytes at most"
            )));
        }
        Ok(Self {
            pod_lists,
            key: Some(key.clone()),
            digest: digest([text]),
            roles: RolesByLayout::of(&values),
            displaces_token: values::key_that_displaces_token(&values),
            uses_updater: super::values::uses_updater(&values),
            json,
        })
    }
}

fn pod_lists(values: &Value) -> Value {
    let mut all = json!({});
    for layout in Layout::ALL {
        let lists: Map<String, Value> = POD_LISTS
            .into_iter()
            .filter_map(|key| Some((key.into(), layout.block(values).get(key)?.clone())))
            .collect();
        helm::merge(&mut all, layout.holding(lists.into()));
    }
    all
}

/// For a ConfigMap in which no values were found. `None` if it is simply empty.
fn why_unread(at: &Key, object: &UserValuesObject) -> Option<Problem> {
    let message = if let Some(key) = object.binary_data.keys().next() {
        format!(
            "ConfigMap {at} has `{key}` in binaryData, which no installer reads. Save the values \
             as UTF-8, and put them in data under the key `values`."
        )
    } else if object.data.is_empty() {
        return None;
    } else {
        let keys: Vec<&str> = object.data.keys().map(String::as_str).collect();
        let keys = relay::sanitise(&keys.join(", "));
        format!(
            "ConfigMap {at} has several keys ({keys}), and none is `values` or `{FLUX_KEY}`. \
             Rename the one that holds the values."
        )
    };
    Some(Reason::UserValuesInvalid.because(message))
}

/// The entry under one of the usual keys, or else the ConfigMap's only entry.
fn entry_with_values(data: &BTreeMap<String, String>) -> Option<(&String, &String)> {
    if data.len() == 1 {
        return data.first_key_value();
    }
    data.get_key_value(Field::Values.key())
        .or_else(|| data.get_key_value(FLUX_KEY))
}
