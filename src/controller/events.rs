//! Events and log lines for transitions. An Event that cannot be written fails nothing.

use std::{convert::Infallible, sync::Arc};

use chrono::{SecondsFormat, Utc};
use k8s_openapi::api::events::v1::Event;
use kube::core::ApiResource;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::{Mutex, mpsc};

use super::{Operator, kinds};
use crate::{
    api::{
        access::Status,
        names::{Key, Kind, Uid},
    },
    plan::{
        observed::Stored,
        status::{self, Severity, Transition},
    },
    random,
};

const BACKLOG: usize = 4096;

pub struct Events {
    sender: mpsc::Sender<Notice>,
    receiver: Mutex<mpsc::Receiver<Notice>>,
}

struct Notice {
    access: Key,
    uid: Uid,
    transition: Transition,
}

impl Default for Events {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel(BACKLOG);
        Self {
            sender,
            receiver: Mutex::new(receiver),
        }
    }
}

impl Events {
    /// For a status that has just replaced that of `access`.
    pub fn announce(&self, access: &Stored, status: &Status) {
        let Some(transition) =
            status::transition(access.status().unwrap_or(&Status::default()), status)
        else {
            return;
        };
        let Transition {
            severity,
            reason,
            message,
        } = &transition;
        match severity {
            Severity::Normal => tracing::info!(cluster = %access.at, reason, "{message}"),
            Severity::Warning => tracing::warn!(cluster = %access.at, reason, "{message}"),
        }
        let _ = self.sender.try_send(Notice {
            access: access.at.clone(),
            uid: access.revision.uid.clone(),
            transition,
        });
    }
}

/// One at a time, so that Events take little of the API server from the work itself.
pub async fn serve(operator: Arc<Operator>) -> Infallible {
    let events = ApiResource::erase::<Event>(&());
    let mut receiver = operator.events.receiver.lock().await;
    loop {
        let Some(notice) = receiver.recv().await else {
            continue;
        };
        let at = Key::new(
            notice.access.namespace.clone(),
            format!("berth.{}", hex::encode(random::bytes::<8>())),
        );
        if let Err(error) = operator
            .client
            .create::<IgnoredAny>(&events, &at, &event(&at, &notice))
            .await
        {
            tracing::debug!(cluster = %notice.access, %error, "an Event was dropped");
        }
    }
}

fn event(at: &Key, notice: &Notice) -> Value {
    let (
        accesses,
        Notice {
            access,
            uid,
            transition,
        },
    ) = (kinds::resource(Kind::ClusterAccess), notice);
    json!({
        "metadata": {"namespace": at.namespace, "name": at.name},
        "eventTime": Utc::now().to_rfc3339_opts(SecondsFormat::Micros, true),
        "reportingController": "berth.dev/operator",
        "reportingInstance": "berth",
        "action": "Reconcile",
        "type": format!("{:?}", transition.severity),
        "reason": transition.reason,
        "note": transition.message,
        "regarding": {"apiVersion": accesses.api_version, "kind": accesses.kind, "namespace": access.namespace, "name": access.name, "uid": uid},
    })
}
