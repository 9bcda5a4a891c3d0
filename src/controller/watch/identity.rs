//! Follows the operator's Teleport identity in its Secret or file.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    io,
    path::Path,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use tokio::{io::AsyncReadExt, sync::watch, time::sleep};

use crate::{
    api::{Key, Kind, Reason},
    controller::{
        cache::{Availability, Latest, Store, Update, Via},
        operator::{Error, Operator, Tasks},
        options::IdentitySource,
    },
    credential::Identity,
    kubernetes::{
        watch as follow,
        watch::{Event, Sink, Source},
    },
    model::Metadata,
};

pub const SECRET_KEY: &str = "identity";
/// The file is polled, since only that catches every way of replacing it.
const FILE_INTERVAL: Duration = Duration::from_millis(500);
/// More than the parser accepts, so that an oversized file gets the parser's error message.
const MAX_FILE_SIZE: u64 = 4 << 20;

pub(super) fn follow(operator: &Arc<Operator>, tasks: &mut Tasks) -> watch::Receiver<Latest> {
    let (sender, receiver) = watch::channel(None);
    match operator.options.identity.clone() {
        IdentitySource::Join { token, .. } => {
            let joining = super::bots::keep_identity(operator.clone(), token, sender);
            tasks.spawn(async { match joining.await {} })
        }
        IdentitySource::File(path) => {
            tasks.spawn(async move { match follow_file(&path, &sender).await {} })
        }
        IdentitySource::Secret(name) => {
            let at = Key::new(operator.settings().layout.namespace.clone(), name);
            let source = Source::object("identity", Kind::Secret.resource(), &at);
            let client = operator.client.clone();
            let silence = operator.options.watch_timeout;
            let sink = Arc::new(SecretSink {
                at,
                store: Mutex::default(),
                sender,
            });
            tasks.spawn(
                async move { Error::Watch(follow::follow(client, source, silence, sink).await) },
            )
        }
    };
    receiver
}

fn publish(sender: &watch::Sender<Latest>, origin: &str, content: Result<&[u8], &str>) {
    let latest = match content {
        Ok(bytes) => Identity::parse(bytes).map(Arc::new).map_err(|error| {
            Reason::IdentityInvalid.because(format_args!(
                "The operator's identity in {origin} cannot be used: {error}."
            ))
        }),
        Err(cause) => Err(Reason::IdentityMissing.because(format_args!(
            "There is no identity in {origin}: {cause}. Look at the tbot that writes it."
        ))),
    };
    sender.send_if_modified(|held| held.replace(latest.clone()) != Some(latest));
}

async fn follow_file(path: &Path, sender: &watch::Sender<Latest>) -> Infallible {
    let mut last = None;
    loop {
        let content = read(path).await.map_err(|error| error.kind().to_string());
        if last.as_ref() != Some(&content) {
            publish(
                sender,
                &format!("file {}", path.display()),
                content.as_deref().map_err(String::as_str),
            );
            last = Some(content);
        }
        sleep(FILE_INTERVAL).await;
    }
}

pub async fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    tokio::fs::File::open(path)
        .await?
        .take(MAX_FILE_SIZE)
        .read_to_end(&mut bytes)
        .await?;
    Ok(bytes)
}

struct SecretSink {
    at: Key,
    store: Mutex<Store<Vec<u8>>>,
    sender: watch::Sender<Latest>,
}

#[derive(Deserialize)]
struct IdentitySecret {
    metadata: Metadata,
    #[serde(default)]
    data: BTreeMap<String, String>,
}

impl Sink for SecretSink {
    type Object = IdentitySecret;

    fn on(&self, event: Event<IdentitySecret>) {
        let mut store = self.store.lock().unwrap_or_else(PoisonError::into_inner);
        let origin = format!("Secret {}", self.at);
        let update = |secret: IdentitySecret| {
            let value = secret
                .data
                .get(SECRET_KEY)
                .and_then(|text| BASE64_STANDARD.decode(text).ok());
            Update {
                at: self.at.clone(),
                version: secret.metadata.resource_version,
                value,
            }
        };
        match event {
            Event::ListStarted(_) => return store.start_list(),
            Event::Failed(error) if store.availability != Availability::Listed => {
                return publish(&self.sender, &origin, Err(&error.to_string()));
            }
            Event::Failed(_) | Event::Absent => return,
            Event::Listed(secret) => {
                store.apply(update(secret), Via::List);
            }
            Event::Applied(secret) => {
                store.apply(update(secret), Via::Watch);
            }
            Event::Deleted(secret) => {
                let gone = Update {
                    value: None,
                    ..update(secret)
                };
                store.apply(gone, Via::Watch);
            }
            Event::ListDone => {
                store.finish_list(Availability::Listed);
            }
        }
        let content = store.get(&self.at).map(|bytes| bytes.as_slice());
        publish(
            &self.sender,
            &origin,
            content.ok_or("the Secret or its key `identity` does not exist"),
        );
    }
}
