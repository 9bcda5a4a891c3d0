//! Limits how many calls of one kind are under way, so that no namespace can hold up the others'.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError, Weak},
};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use crate::sweep::sweep_if_full;

pub struct Permits {
    all: Semaphore,
    per_namespace: usize,
    /// A namespace's semaphore lives for as long as one of its calls waits or runs.
    namespaces: Mutex<HashMap<Arc<str>, Weak<Semaphore>>>,
}

pub struct Permit<'a> {
    _of_namespace: OwnedSemaphorePermit,
    _of_all: SemaphorePermit<'a>,
}

impl Permits {
    pub fn new(per_namespace: usize, in_all: usize) -> Self {
        Self {
            all: Semaphore::new(in_all),
            per_namespace,
            namespaces: Mutex::default(),
        }
    }

    /// A namespace's backlog waits at its own semaphore, so other namespaces' calls pass it.
    pub async fn acquire(&self, namespace: &Arc<str>) -> Permit<'_> {
        const OPEN: &str = "these semaphores are never closed";
        Permit {
            _of_namespace: self.of(namespace).acquire_owned().await.expect(OPEN),
            _of_all: self.all.acquire().await.expect(OPEN),
        }
    }

    fn of(&self, namespace: &Arc<str>) -> Arc<Semaphore> {
        let mut namespaces = self
            .namespaces
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if let Some(semaphore) = namespaces.get(namespace).and_then(Weak::upgrade) {
            return semaphore;
        }
        sweep_if_full(&mut namespaces, |semaphore| semaphore.strong_count() > 0);
        let semaphore = Arc::new(Semaphore::new(self.per_namespace));
        namespaces.insert(namespace.clone(), Arc::downgrade(&semaphore));
        semaphore
    }
}
