//! What is kept of the values that a tenant writes for its Cluster's agent.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::{fields::digest, role_request::RoleRequest, values::POD_LISTS};
use crate::{
    api::{Field, Installer, Key, Problem, Reason},
    input::helm,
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
    pub roles: RoleRequest,
    /// `None` if they say nothing of Teleport's updater.
    pub uses_updater: Option<bool>,
    /// The values as JSON, only for an installer that cannot read them by itself.
    pub json: Option<String>,
    /// Those of [`POD_LISTS`] that it sets, to which berth may have to add.
    pub pod_lists: Map<String, Value>,
}

impl UserValues {
    pub fn parse(
        installer: Installer,
        at: &Key,
        data: &BTreeMap<String, String>,
    ) -> Result<Self, Problem> {
        let Some((key, text)) = entry_with_values(data) else {
            return Ok(Self::default());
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
        let pod_lists: Map<String, Value> = POD_LISTS
            .into_iter()
            .filter_map(|key| Some((key.into(), values.get(key)?.clone())))
            .collect();
        let pod_list_bytes: usize = pod_lists.values().map(|list| list.to_string().len()).sum();
        if pod_list_bytes > MAX_INLINED_BYTES {
            return Err(invalid(&format_args!(
                "{POD_LISTS:?} may come to {MAX_INLINED_BYTES} bytes at most"
            )));
        }
        Ok(Self {
            pod_lists,
            key: Some(key.clone()),
            digest: digest([text]),
            roles: RoleRequest::of(&values),
            uses_updater: super::values::uses_updater(&values),
            json,
        })
    }
}

/// The entry under one of the usual keys, or else the ConfigMap's only entry.
fn entry_with_values(data: &BTreeMap<String, String>) -> Option<(&String, &String)> {
    if data.len() == 1 {
        return data.first_key_value();
    }
    data.get_key_value(Field::Values.key())
        .or_else(|| data.get_key_value(FLUX_KEY))
}
