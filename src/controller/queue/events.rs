//! The queue of Events to write. When it is full, new Events are dropped.

use std::sync::Arc;

use kube::core::ApiResource;
use tokio::sync::{Mutex, mpsc};

use crate::{
    api::{Key, Uid},
    plan::status::Transition,
};

/// The most Events of one namespace that wait.
pub const BACKLOG: usize = 4096;

pub struct EventQueue {
    pub sender: mpsc::Sender<Notice>,
    pub receiver: Mutex<mpsc::Receiver<Notice>>,
}

pub struct Notice {
    pub at: Key,
    pub resource: Arc<ApiResource>,
    pub uid: Uid,
    pub transition: Transition,
}

impl Default for EventQueue {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel(BACKLOG);
        Self {
            sender,
            receiver: Mutex::new(receiver),
        }
    }
}
