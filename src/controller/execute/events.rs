//! Events and log lines for status changes. An Event that cannot be written is dropped.

use std::{convert::Infallible, sync::Arc};

use chrono::{SecondsFormat, Utc};
use k8s_openapi::api::events::v1::Event;
use kube::core::ApiResource;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::{
    api::{GrantStatus, Key, Kind, Status, Uid, kind},
    controller::{operator::Operator, queue::Notice},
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
    let accesses = Arc::new(Kind::ClusterAccess.resource());
    let subjects = [(accesses, access.revision.uid.clone())].into_iter();
    for (resource, uid) in subjects.chain(cluster.filter(|_| *concerns_cluster)) {
        let (at, transition) = (access.at.clone(), transition.clone());
        send(
            operator,
            Notice {
                at,
                resource,
                uid,
                transition,
            },
        );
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

/// Writes one Event at a time, so that Events do not slow down reconciles at the API server.
pub async fn serve(operator: Arc<Operator>) -> Infallible {
    let events = ApiResource::erase::<Event>(&());
    let mut receiver = operator.events.receiver.lock().await;
    loop {
        let Some(notice) = receiver.recv().await else {
            continue;
        };
        let at = Key::new(
            notice.at.namespace.clone(),
            format!("berth.{}", hex::encode(random::bytes::<8>())),
        );
        if let Err(error) = operator
            .client
            .create::<IgnoredAny>(&events, &at, &event(&at, &notice))
            .await
        {
            operator.metrics.event_dropped(DroppedEvent::Refused);
            tracing::debug!(cluster = %notice.at, %error, "an Event was dropped");
        }
    }
}

fn event(at: &Key, notice: &Notice) -> Value {
    let (resource, transition) = (&notice.resource, &notice.transition);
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
