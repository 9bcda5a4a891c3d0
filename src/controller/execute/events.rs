//! Events and log lines for status changes. An Event that cannot be written is dropped.

use std::{
    collections::{HashMap, VecDeque},
    convert::Infallible,
    sync::Arc,
};

use chrono::{SecondsFormat, Utc};
use futures::{StreamExt, stream::FuturesUnordered};
use k8s_openapi::api::events::v1::Event;
use kube::core::ApiResource;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::{
    api::{GrantStatus, Key, Kind, Status, Uid, kind},
    controller::{
        operator::Operator,
        queue::{BACKLOG, Notice},
    },
    model::{Grant, Stored},
    plan::status::{self, Severity, Transition},
    random,
    telemetry::DroppedEvent,
};

/// Call after `status` has replaced the status of `access`.
pub fn announce(operator: &Operator, access: &Stored, status: &Status) {
    let Some(transition) =
        status::transition(access.status().unwrap_or(&Status::default()), status)
    else {
        return;
    };
    let Transition {
        severity,
        reason,
        message,
        concerns_cluster,
    } = &transition;
    match severity {
        Severity::Normal => tracing::info!(cluster = %access.at, reason, "{message}"),
        Severity::Warning => tracing::warn!(cluster = %access.at, reason, "{message}"),
    }
    let clusters = operator.state().cache.served.get("Cluster").cloned();
    let cluster = clusters.zip(status.cluster_uid.as_deref().map(Uid::from));
    let mut subjects = vec![(
        Arc::new(Kind::ClusterAccess.resource()),
        access.revision.uid.clone(),
    )];
    if *concerns_cluster {
        subjects.extend(cluster);
    }
    for (resource, uid) in subjects {
        let notice = Notice {
            at: access.at.clone(),
            resource,
            uid,
            transition: transition.clone(),
        };
        send(operator, notice);
    }
}

/// Call after `status` has replaced the status of `grant`.
pub fn announce_grant(operator: &Operator, grant: &Grant, status: &GrantStatus) {
    let Some(transition) = status::grants_transition(&grant.status, status) else {
        return;
    };
    let Transition {
        reason, message, ..
    } = &transition;
    tracing::info!(grant = %grant.key, reason, "{message}");
    send(
        operator,
        Notice {
            at: grant.key.clone(),
            resource: kind::GRANT.preferred().into(),
            uid: grant.revision.uid.clone(),
            transition,
        },
    );
}

fn send(operator: &Operator, notice: Notice) {
    if operator.events.sender.try_send(notice).is_err() {
        operator.metrics.event_dropped(DroppedEvent::Backlog);
    }
}

/// Writes one Event at a time for each namespace. So Events do not slow down passes at the API
/// server, and a namespace whose writes hang holds back only its own.
pub async fn serve(operator: Arc<Operator>) -> Infallible {
    let mut receiver = operator.events.receiver.lock().await;
    // A namespace has an entry here exactly while one of its Events is being written.
    let mut waiting: HashMap<Arc<str>, VecDeque<Notice>> = HashMap::new();
    let mut writing = FuturesUnordered::new();
    loop {
        tokio::select! {
            Some(notice) = receiver.recv() => match waiting.get_mut(&notice.at.namespace) {
                Some(backlog) if backlog.len() < BACKLOG => backlog.push_back(notice),
                Some(_) => operator.metrics.event_dropped(DroppedEvent::Backlog),
                None => {
                    waiting.insert(notice.at.namespace.clone(), VecDeque::new());
                    writing.push(write(&operator, notice));
                }
            },
            Some(namespace) = writing.next() => {
                if let Some(next) = waiting.get_mut(&namespace).and_then(VecDeque::pop_front) {
                    writing.push(write(&operator, next));
                } else {
                    waiting.remove(&namespace);
                }
            }
        }
    }
}

/// Returns the Event's namespace.
async fn write(operator: &Operator, notice: Notice) -> Arc<str> {
    let _permit = operator.limits.events.acquire(&notice.at.namespace).await;
    let events = ApiResource::erase::<Event>(&());
    let at = notice
        .at
        .sibling(format!("berth.{}", hex::encode(random::bytes::<8>())));
    let written = operator
        .client
        .create::<IgnoredAny>(&events, &at, &event(&at, &notice))
        .await;
    if let Err(error) = written {
        operator.metrics.event_dropped(DroppedEvent::Refused);
        tracing::debug!(cluster = %notice.at, %error, "an Event was dropped");
    }
    at.namespace
}

fn event(at: &Key, notice: &Notice) -> Value {
    let resource = &notice.resource;
    let transition = &notice.transition;
    json!({
        "metadata": {"namespace": at.namespace, "name": at.name},
        "eventTime": Utc::now().to_rfc3339_opts(SecondsFormat::Micros, true),
        "reportingController": "berth.dev/operator",
        "reportingInstance": "berth",
        "action": "Reconcile",
        "type": format!("{:?}", transition.severity),
        "reason": transition.reason,
        "note": transition.message,
        "regarding": {
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            "namespace": notice.at.namespace,
            "name": notice.at.name,
            "uid": notice.uid,
        },
    })
}
