//! Reads for a shard what its watches leave out. `plan/shard` decides what that is.

use std::sync::Arc;

use chrono::Utc;

use super::{
    execute::Executor,
    memory::{Failure, Feedback},
    pass::Request,
};
use crate::{
    api::{Field, Key, Kind, Role, names},
    kubernetes::Query,
    model::{ClusterObject, OwnObject},
    plan::{
        Input,
        shard::{self, Namesakes},
    },
};

/// There are none unless berth runs in shards.
pub fn reads(input: &Input) -> Vec<Request> {
    if shard::needs_confirmation(input) {
        return vec![Request::Confirm];
    }
    let mut reads = Vec::new();
    if shard::must_read_namesakes(input) {
        reads.push(Request::ReadNamesakes);
    }
    for role in shard::roles_to_read(input) {
        if input.is_unread(role) {
            reads.push(Request::Read(role, input.place(role)));
        }
    }
    reads
}

impl Executor<'_> {
    pub async fn read_namesakes(&self, key: &Key) -> Result<(), Failure> {
        let settings = self.operator.settings();
        let clusters = self.served("Cluster")?;
        let mut found = Namesakes::default();
        for object in self.secrets_of_name(key).await? {
            let stored = object.summary(Kind::Secret);
            let Some((Role::Ledger, holder)) = stored.recognise(&settings.layout) else {
                continue;
            };
            if settings.watches_object(&stored) {
                continue;
            }
            if holder == *key {
                found.predecessors.push(Arc::new(stored));
            } else {
                let cluster: Option<ClusterObject> = self.client.get(&clusters, &holder).await?;
                found
                    .clusters
                    .extend(cluster.map(|cluster| Arc::new(cluster.summary(&[], Utc::now()))));
                found.ledgers.push(Arc::new(stored));
            }
        }
        self.operator.learn(key, Feedback::Namesakes(found));
        Ok(())
    }

    /// The Secrets in berth's namespace that were made for a Cluster which competes for this one's names.
    async fn secrets_of_name(&self, key: &Key) -> Result<Vec<OwnObject>, Failure> {
        if !names::is_label_value(&key.name) {
            return Ok(Vec::new());
        }
        let settings = self.operator.settings();
        // The API server has checked both names, so neither can break out of the selector.
        let mut labels = format!("{}={}", Field::ClusterName.key(), key.name);
        let names = self.operator.state().cache.names(settings, key, None);
        if !names.scheme.is_global() {
            labels = format!(
                "{labels},{}={}",
                Field::ClusterNamespace.key(),
                key.namespace
            );
        }
        let query = Query {
            namespace: Some(&settings.layout.namespace),
            labels: Some(&labels),
            ..Query::default()
        };
        Ok(self.client.list(&Kind::Secret.resource(), query).await?)
    }
}
