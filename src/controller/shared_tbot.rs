//! Changes to the fleet's one tbot. Each restarts it for everyone, so they are made in batches.

use std::{convert::Infallible, sync::Arc, time::Duration};

use chrono::Utc;
use k8s_openapi::api::apps::v1::Deployment;
use kube::core::ApiResource;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::{
    sync::{Mutex, mpsc, oneshot},
    time::{Instant, sleep, timeout},
};

use super::{Operator, execute::Executor};
use crate::{
    api::{names, reason::Reason},
    plan::{memory::Failure, step::TbotChange},
};

/// A batch closes after this much quiet, or at the latest after `LONGEST_BATCH`.
const QUIET: Duration = Duration::from_millis(50);
const LONGEST_BATCH: Duration = Duration::from_secs(1);
const CONFLICT_TRIES: usize = 5;

type Reply = oneshot::Sender<Result<(), Failure>>;

#[derive(Default)]
pub struct SharedTbot {
    references: Inbox,
    restarts: Inbox,
}

struct Inbox {
    sender: mpsc::UnboundedSender<(TbotChange, Reply)>,
    receiver: Mutex<mpsc::UnboundedReceiver<(TbotChange, Reply)>>,
}

impl SharedTbot {
    pub async fn submit(&self, change: TbotChange) -> Result<(), Failure> {
        let inbox = if change == TbotChange::Restart {
            &self.restarts
        } else {
            &self.references
        };
        let (reply, replied) = oneshot::channel();
        let _ = inbox.sender.send((change, reply));
        replied.await.unwrap_or_else(|_| {
            Err(Failure::Other(
                Reason::InProgress.because("berth is stopping"),
            ))
        })
    }
}

pub async fn serve_references(operator: Arc<Operator>) -> Infallible {
    loop {
        let (changes, replies) = operator.tbot.references.batch().await;
        let mut result = edit(&operator, &changes).await;
        for _ in 1..CONFLICT_TRIES {
            if matches!(result, Err(Failure::Conflict(_))) {
                result = edit(&operator, &changes).await;
            }
        }
        answer(replies, &result);
    }
}

pub async fn serve_restarts(operator: Arc<Operator>) -> Infallible {
    let (settings, deployments) = (operator.settings(), ApiResource::erase::<Deployment>(&()));
    loop {
        let (_, replies) = operator.tbot.restarts.batch().await;
        let annotations = json!({"kubectl.kubernetes.io/restartedAt": Utc::now()});
        let patch = json!({"spec": {"template": {"metadata": {"annotations": annotations}}}});
        let result = operator
            .client
            .merge_patch(&deployments, &names::tbot_release(&settings.layout), &patch)
            .await;
        answer(replies, &result.map(|IgnoredAny| ()).map_err(Failure::from));
        // tbot needs time to write its outputs, however many other Clusters ask for a restart.
        sleep(settings.tbot_restart_after / 2).await;
    }
}

async fn edit(operator: &Operator, changes: &[TbotChange]) -> Result<(), Failure> {
    let releases = operator
        .world()
        .releases(&names::tbot_release(&operator.settings().layout));
    let executor = Executor {
        operator,
        client: &operator.client,
        cluster: None,
    };
    for edit in TbotChange::edits(changes, &releases.found) {
        executor.edit_references(&edit).await?;
    }
    Ok(())
}

fn answer(replies: Vec<Reply>, result: &Result<(), Failure>) {
    for reply in replies {
        let _ = reply.send(result.clone());
    }
}

impl Default for Inbox {
    fn default() -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        Self {
            sender,
            receiver: Mutex::new(receiver),
        }
    }
}

impl Inbox {
    async fn batch(&self) -> (Vec<TbotChange>, Vec<Reply>) {
        let mut receiver = self.receiver.lock().await;
        let mut batch = Vec::new();
        receiver.recv_many(&mut batch, usize::MAX).await;
        let closes = Instant::now() + LONGEST_BATCH;
        while Instant::now() < closes
            && timeout(QUIET, receiver.recv_many(&mut batch, usize::MAX))
                .await
                .is_ok()
        {}
        batch.into_iter().unzip()
    }
}
