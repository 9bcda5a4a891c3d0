//! Which agents have joined: a list, and a watch for what changes after it.

use chrono::{DateTime, Utc};
use tonic::{Code, Response, Streaming};

use super::{
    Client, Error,
    client::{PAGE_SIZE, next_page},
    error::{Failure, Method},
    proto::{self, Event, ListResourcesRequest, Operation, event::Resource},
    tokens,
    types::{KubernetesServerV3, Metadata, WatchKind},
};
use crate::{api::AgentLabels, credential::Token};

const KIND: &str = "kube_server";

/// One replica of a cluster's agent.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Agent {
    pub cluster: String,
    pub host: String,
    pub labels: AgentLabels,
    /// Teleport may go on listing it after this.
    pub expires_at: Option<DateTime<Utc>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// Repeats with each heartbeat.
    AgentUp(Agent),
    AgentDown(Agent),
    TokenDeleted(Token),
}

#[derive(Debug)]
pub struct Watch {
    events: Streaming<Event>,
    covers_tokens: bool,
}

impl Client {
    /// Teleport silently leaves out clusters that the bot's `kubernetes_labels` do not match.
    pub async fn list_agents(&self) -> Result<Vec<Agent>, Error> {
        let mut agents = Vec::new();
        let mut next = Some(String::new());
        while let Some(start_key) = next {
            let request = list_request(&start_key);
            let page = self
                .call(Method::ListResources, self.auth().list_resources(request))
                .await?;
            agents.extend(
                page.resources
                    .into_iter()
                    .filter_map(|resource| agent(resource.kubernetes_server?)),
            );
            next = next_page(Method::ListResources, &start_key, page.next_key)?;
        }
        Ok(agents)
    }

    /// Deletes the record of one replica. A running agent announces itself again.
    pub async fn delete_agent(&self, cluster: &str, host: &str) -> Result<(), Error> {
        let request = proto::DeleteKubernetesServerRequest {
            host_id: host.into(),
            name: cluster.into(),
        };
        match self
            .call(
                Method::DeleteKubernetesServer,
                self.auth().delete_kubernetes_server(request),
            )
            .await
        {
            Err(error) if error.is_answer(Code::NotFound) => Ok(()),
            result => result,
        }
    }

    /// Returns once the watch is live. Nothing is replayed, so list afterwards.
    pub async fn watch(&self) -> Result<Watch, Error> {
        let open = async {
            let mut events = self
                .auth()
                .watch_events(watch_request())
                .await?
                .into_inner();
            let first = events.message().await?;
            Ok(Response::new((events, first)))
        };
        let (events, first) = self.call(Method::WatchEvents, open).await?;
        let covers_tokens = first
            .ok_or(Failure::StreamEnded)
            .and_then(covers_tokens)
            .map_err(|failure| failure.of(Method::WatchEvents))?;
        Ok(Watch {
            events,
            covers_tokens,
        })
    }
}

impl Watch {
    /// False if the bot may not read tokens, so that deletions go unseen.
    pub fn covers_tokens(&self) -> bool {
        self.covers_tokens
    }

    /// Cancel-safe. After an error, open another watch and list again.
    pub async fn next(&mut self) -> Result<Change, Error> {
        loop {
            let failure = match self.events.message().await.map(|event| event.map(change)) {
                Ok(Some(Some(change))) => return Ok(change),
                Ok(Some(None)) => continue,
                Ok(None) => Failure::StreamEnded,
                Err(status) => status.into(),
            };
            return Err(failure.of(Method::WatchEvents));
        }
    }
}

pub(super) fn list_request(start_key: &str) -> ListResourcesRequest {
    ListResourcesRequest {
        resource_type: KIND.into(),
        namespace: super::NAMESPACE.into(),
        limit: PAGE_SIZE,
        start_key: start_key.into(),
        ..ListResourcesRequest::default()
    }
}

pub(super) fn watch_request() -> proto::Watch {
    proto::Watch {
        kinds: [KIND, tokens::KIND]
            .map(|kind| WatchKind { kind: kind.into() })
            .into(),
        allow_partial_success: true,
    }
}

/// Reads the INIT event, which lists the kinds that the bot may watch.
pub(super) fn covers_tokens(first: Event) -> Result<bool, Failure> {
    let kinds = match (first.operation.try_into(), first.resource) {
        (Ok(Operation::Init), Some(Resource::WatchStatus(status))) => {
            status.spec.unwrap_or_default().kinds
        }
        _ => return Err(Failure::Unexpected("the watch did not begin with INIT")),
    };
    let covers = |wanted| kinds.iter().any(|kind| kind.kind == wanted);
    if !covers(KIND) {
        return Err(Failure::Answered(Code::PermissionDenied));
    }
    Ok(covers(tokens::KIND))
}

pub(super) fn change(event: Event) -> Option<Change> {
    match (event.operation.try_into().ok()?, event.resource?) {
        (Operation::Put, Resource::KubernetesServer(server)) => agent(*server).map(Change::AgentUp),
        // Older servers send a deletion in this form.
        (Operation::Delete, Resource::KubernetesServer(server)) => {
            agent(*server).map(Change::AgentDown)
        }
        (Operation::Delete, Resource::Header(header)) => match header.kind.as_str() {
            KIND => Some(Change::AgentDown(deleted_agent(header.metadata?))),
            tokens::KIND => header
                .metadata?
                .name
                .try_into()
                .ok()
                .map(Change::TokenDeleted),
            _ => None,
        },
        _ => None,
    }
}

pub(super) fn agent(server: KubernetesServerV3) -> Option<Agent> {
    let expires_at = server.metadata.as_ref().and_then(super::expiry);
    let described = server.spec.and_then(|spec| {
        let cluster = spec.cluster?.metadata?;
        Some(Agent {
            cluster: cluster.name,
            host: spec.host_id,
            labels: AgentLabels::of(cluster.labels, &spec.version),
            expires_at,
        })
    });
    described.or(server.metadata.map(deleted_agent))
}

/// What is left of a deleted server carries the host's ID as its description.
fn deleted_agent(metadata: Metadata) -> Agent {
    Agent {
        cluster: metadata.name,
        host: metadata.description,
        ..Agent::default()
    }
}
