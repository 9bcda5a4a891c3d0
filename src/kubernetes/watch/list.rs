//! Lists in pages, and reads each page as it arrives: memory holds a few objects, never a page.

use std::{
    fmt,
    io::{BufReader, Read},
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kube::core::{ApiResource, params::ListParams};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, IgnoredAny, Visitor};
use serde_json::value::RawValue;
use tokio::{
    sync::{mpsc, oneshot},
    task::spawn_blocking,
    time::timeout,
};
use tokio_util::io::SyncIoBridge;

use super::{Event, Follower, Sink, object, reader};
use crate::kubernetes::{Error, client::collection, error::Cause};

const PAGE_SIZE: u32 = 500;
const BUFFER_BYTES: usize = 64 * 1024;
const OBJECTS_IN_FLIGHT: usize = 8;

enum Part<T> {
    Metadata(Box<ListMeta>),
    /// `None` for one that does not parse.
    Item(Option<T>),
    End,
}

impl<S: Sink> Follower<S> {
    /// Tells `found_version` where a watch must start, as soon as that is known.
    pub(super) async fn list(
        &self,
        resource: &ApiResource,
        found_version: oneshot::Sender<String>,
    ) -> Result<(), Error> {
        let mut found_version = Some(found_version);
        let mut params = ListParams::default().limit(PAGE_SIZE);
        params.label_selector = self.source.labels.clone();
        params.field_selector = self.source.fields.clone();
        loop {
            params.continue_token = self.page(resource, &params, &mut found_version).await?;
            if params.continue_token.is_none() {
                return Ok(());
            }
        }
    }

    /// Returns the token of the next page.
    async fn page(
        &self,
        resource: &ApiResource,
        params: &ListParams,
        found_version: &mut Option<oneshot::Sender<String>>,
    ) -> Result<Option<String>, Error> {
        let action = self.action("list", resource);
        let collection = collection(resource, action.namespace);
        let request = if self.source.metadata_only {
            collection.list_metadata(params)
        } else {
            collection.list(params)
        };
        let mut body = reader(self.client.open(action, request).await?);

        // The parser reads from a pipe and not from the socket, so that it ends with this future.
        let (mut inlet, outlet) = tokio::io::duplex(BUFFER_BYTES);
        let pump = async move { tokio::io::copy_buf(&mut body, &mut inlet).await };
        let (sender, mut parts) = mpsc::channel(OBJECTS_IN_FLIGHT);
        let (kind, outlet) = (self.source.label, SyncIoBridge::new(outlet));
        spawn_blocking(move || parse_page(kind, outlet, &sender));

        let deliver = async {
            let (patience, mut next_page) = (self.client.timeout, None);
            loop {
                match timeout(patience, parts.recv()).await {
                    Ok(Some(Part::Item(Some(object)))) => self.sink.on(Event::Listed(object)),
                    Ok(Some(Part::Item(None))) => {}
                    Ok(Some(Part::Metadata(metadata))) => {
                        next_page = metadata.continue_.filter(|token| !token.is_empty());
                        if let Some(version) = metadata.resource_version
                            && let Some(found_version) = found_version.take()
                        {
                            let _ = found_version.send(version);
                        }
                    }
                    Ok(Some(Part::End)) if found_version.is_none() => return Ok(next_page),
                    Ok(Some(Part::End) | None) => return Err(Cause::Unreadable),
                    Err(_) => return Err(Cause::Timeout(patience)),
                }
            }
        };
        let result = tokio::select! {
            result = deliver => result,
            Err(_) = pump => Err(Cause::Unreadable),
        };
        result.map_err(|cause| action.failed(cause))
    }
}

/// Sends `End` only after a whole, well-formed page.
fn parse_page<T: DeserializeOwned>(kind: &str, page: impl Read, parts: &mpsc::Sender<Part<T>>) {
    let mut json =
        serde_json::Deserializer::from_reader(BufReader::with_capacity(BUFFER_BYTES, page));
    // Reading to the very end returns the connection to the pool.
    if json
        .deserialize_map(Page { kind, parts })
        .and_then(|()| json.end())
        .is_ok()
    {
        let _ = parts.blocking_send(Part::End);
    }
}

struct Page<'a, T> {
    kind: &'a str,
    parts: &'a mpsc::Sender<Part<T>>,
}

struct Items<'a, T>(&'a Page<'a, T>);

impl<T> Page<'_, T> {
    fn send<E: de::Error>(&self, part: Part<T>) -> Result<(), E> {
        self.parts
            .blocking_send(part)
            .map_err(|_| E::custom("the list was given up"))
    }
}

impl<'de, T: DeserializeOwned> Visitor<'de> for Page<'_, T> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while let Some(field) = fields.next_key::<String>()? {
            match field.as_str() {
                "metadata" => self.send(Part::Metadata(fields.next_value()?))?,
                "items" => fields.next_value_seed(Items(&self))?,
                _ => fields.next_value().map(|IgnoredAny| ())?,
            }
        }
        Ok(())
    }
}

impl<'de, T: DeserializeOwned> DeserializeSeed<'de> for Items<'_, T> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, items: D) -> Result<(), D::Error> {
        items.deserialize_any(self)
    }
}

impl<'de, T: DeserializeOwned> Visitor<'de> for Items<'_, T> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array or null")
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        // A raw value is skipped over without recursion, so no depth can fail the page.
        while let Some(item) = items.next_element::<Box<RawValue>>()? {
            self.0.send(Part::Item(object::parse(self.0.kind, &item)))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn parts(page: &str) -> Vec<String> {
        let (sender, mut parts) = mpsc::channel::<Part<Value>>(16);
        parse_page("things", page.as_bytes(), &sender);
        std::iter::from_fn(|| parts.try_recv().ok())
            .map(|part| match part {
                Part::Metadata(metadata) => metadata.resource_version.unwrap(),
                Part::Item(item) => item.map_or("skipped".into(), |item| item.to_string()),
                Part::End => "end".into(),
            })
            .collect()
    }

    #[test]
    fn an_object_nested_too_deeply_is_skipped_alone() {
        let deep = "[".repeat(5000) + &"]".repeat(5000);
        let page = format!(r#"{{"items":[1,{deep},2],"metadata":{{"resourceVersion":"v"}}}}"#);
        assert_eq!(parts(&page), ["1", "skipped", "2", "v", "end"]);
    }

    #[test]
    fn an_empty_list_may_have_null_for_items() {
        assert_eq!(parts(r#"{"kind":"List","items":null}"#), ["end"]);
    }

    #[test]
    fn a_page_that_is_cut_short_has_no_end() {
        assert_eq!(parts(r#"{"items":[{},{"#), ["{}"]);
    }
}
