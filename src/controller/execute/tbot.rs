//! Applies each batch of changes to the shared tbot.

use std::{convert::Infallible, sync::Arc};

use chrono::Utc;
use k8s_openapi::api::apps::v1::Deployment;
use kube::core::ApiResource;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::sleep;

use super::executor::Executor;
use crate::{
    api::names,
    controller::{memory::Failure, operator::Operator, queue::Reply},
    plan::TbotChange,
};

const CONFLICT_TRIES: usize = 5;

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
    let settings = operator.settings();
    let deployments = ApiResource::erase::<Deployment>(&());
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
        .state()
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
