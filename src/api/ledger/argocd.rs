//! What people added to a Cluster's Secret in Argo CD, so that a repair can bring it back.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ArgoAdditions {
    /// `None` also if the project comes from the label of the Cluster's namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespaces: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_resources: Option<String>,
    /// The settings inside the key `config` that are no credentials, such as `disableCompression`.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub config: Map<String, Value>,
}

/// Leaves out `config`, because a `proxyUrl` can hold a password.
impl fmt::Debug for ArgoAdditions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ArgoAdditions")
            .field("project", &self.project)
            .field("shard", &self.shard)
            .finish_non_exhaustive()
    }
}
