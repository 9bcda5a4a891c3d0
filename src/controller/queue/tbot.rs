//! Changes to the shared tbot. Each restarts it for the whole fleet, so they are batched.

use std::time::Duration;

use tokio::{
    sync::{Mutex, mpsc, oneshot},
    time::{Instant, timeout},
};

use crate::{api::Reason, controller::memory::Failure, plan::TbotChange};

/// A batch closes after this much quiet, or at the latest after `LONGEST_BATCH`.
const QUIET: Duration = Duration::from_millis(50);

const LONGEST_BATCH: Duration = Duration::from_secs(1);

pub type Reply = oneshot::Sender<Result<(), Failure>>;

#[derive(Default)]
pub struct TbotQueue {
    pub references: Inbox,
    pub restarts: Inbox,
}

pub struct Inbox {
    sender: mpsc::UnboundedSender<(TbotChange, Reply)>,
    receiver: Mutex<mpsc::UnboundedReceiver<(TbotChange, Reply)>>,
}

impl TbotQueue {
    pub async fn submit(&self, change: TbotChange) -> Result<(), Failure> {
        let inbox = if matches!(change, TbotChange::Restart { .. }) {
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
    pub async fn batch(&self) -> (Vec<TbotChange>, Vec<Reply>) {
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
