//! Reads a list's JSON as it arrives, so that memory holds a few objects and never the list.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Deserializer, value::RawValue};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    task::yield_now,
    time::timeout,
};

use super::object;
use crate::kubernetes::error::Cause;

/// A value that spans two reads is parsed twice, so reads are large enough to make that rare.
const READ_BYTES: usize = 64 * 1024;

/// serde_json can parse from a stream too, but only on a thread of its own and far more slowly.
pub struct Page<'a, R> {
    kind: &'a str,
    body: R,
    read_timeout: Duration,
    buffer: Vec<u8>,
    position: usize,
}

impl<'a, R: AsyncRead + Unpin> Page<'a, R> {
    pub fn new(kind: &'a str, body: R, read_timeout: Duration) -> Self {
        Self {
            kind,
            body,
            read_timeout,
            buffer: Vec::new(),
            position: 0,
        }
    }

    /// Succeeds only for a whole, well-formed list. Items that do not parse are skipped.
    pub async fn read<T: DeserializeOwned>(
        mut self,
        mut take: impl FnMut(T),
    ) -> Result<ListMeta, Cause> {
        let mut metadata = ListMeta::default();
        self.expect(b'{').await?;
        while !self.skip(b'}').await? {
            self.skip(b',').await?;
            let field: String = self.value().await?.ok_or(Cause::Unreadable)?;
            self.expect(b':').await?;
            match field.as_str() {
                "metadata" => metadata = self.value().await?.ok_or(Cause::Unreadable)?,
                "items" if self.skip(b'[').await? => {
                    while !self.skip(b']').await? {
                        self.skip(b',').await?;
                        self.item().await?.map(&mut take);
                    }
                }
                _ => self
                    .value()
                    .await?
                    .map(|IgnoredAny| ())
                    .ok_or(Cause::Unreadable)?,
            }
        }
        // Reading to the very end returns the connection to the pool.
        let _ = self.refill().await;
        Ok(metadata)
    }

    async fn item<T: DeserializeOwned>(&mut self) -> Result<Option<T>, Cause> {
        if let Some(item) = self.value().await? {
            return Ok(Some(item));
        }
        // A raw value is skipped without recursion, so a deeply nested item cannot fail the list.
        let raw: Box<RawValue> = self.value().await?.ok_or(Cause::Unreadable)?;
        Ok(object::parse(self.kind, &raw))
    }

    /// `None`, with nothing consumed, if what comes next is not a `T`.
    async fn value<T: DeserializeOwned>(&mut self) -> Result<Option<T>, Cause> {
        loop {
            let unread = &self.buffer[self.position..];
            // A number at the very end may go on in the next read.
            let end = unread
                .iter()
                .rposition(|byte| !b"0123456789+-.eE".contains(byte));
            let sure = &unread[..end.map_or(0, |last| last + 1)];
            let mut values = Deserializer::from_slice(sure).into_iter();
            match values.next() {
                Some(Ok(value)) => {
                    self.position += values.byte_offset();
                    return Ok(Some(value));
                }
                Some(Err(error)) if !error.is_eof() => return Ok(None),
                _ => {}
            }
            self.refill().await?;
        }
    }

    async fn expect(&mut self, mark: u8) -> Result<(), Cause> {
        self.skip(mark)
            .await?
            .then_some(())
            .ok_or(Cause::Unreadable)
    }

    /// Consumes `mark` if it comes next.
    async fn skip(&mut self, mark: u8) -> Result<bool, Cause> {
        loop {
            let unread = self.buffer[self.position..].trim_ascii_start();
            if let Some(&next) = unread.first() {
                self.position = self.buffer.len() - unread.len() + usize::from(next == mark);
                return Ok(next == mark);
            }
            self.refill().await?;
        }
    }

    /// At least doubles what is unread, so that a large object is not parsed over and over.
    async fn refill(&mut self) -> Result<(), Cause> {
        self.buffer.drain(..std::mem::take(&mut self.position));
        let wanted = self.buffer.len().max(READ_BYTES);
        self.buffer.reserve_exact(wanted);
        // Yield, so that a long list does not delay placeholders.
        yield_now().await;
        let mut more = (&mut self.body).take(wanted as u64);
        match timeout(self.read_timeout, more.read_to_end(&mut self.buffer)).await {
            Ok(Ok(1..)) => Ok(()),
            Ok(_) => Err(Cause::Unreadable),
            Err(_) => Err(Cause::Timeout(self.read_timeout)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[derive(Debug, PartialEq, serde::Deserialize)]
    struct Item {
        number: usize,
        spec: Option<Value>,
    }

    async fn numbers(list: &str) -> Result<(Vec<usize>, Option<String>), Cause> {
        let mut numbers = Vec::new();
        let metadata = Page::new("items", list.as_bytes(), Duration::from_secs(60))
            .read(|item: Item| numbers.push(item.number))
            .await?;
        Ok((numbers, metadata.resource_version))
    }

    #[tokio::test]
    async fn a_read_may_end_at_any_byte() {
        let rest = r#"", "count": -12.5e3,
            "items": [{"number": 1, "spec": ["\"é\u00e9]}", -0.5e-1, null]},
            {"number": 23, "other": [true, -1.5E+2]}], "metadata": {"resourceVersion": "7"}}"#;
        let start = r#"{"padding": ""#;
        for cut in 0..rest.len() {
            let padding = "x".repeat(READ_BYTES - start.len() - cut);
            let read = numbers(&format!("{start}{padding}{rest}")).await;
            assert_eq!(read.ok(), Some((vec![1, 23], Some("7".into()))), "{cut}");
        }
    }

    #[tokio::test]
    async fn an_item_that_does_not_parse_fails_alone() {
        let large = json!({"number": 3, "spec": "x".repeat(5 * READ_BYTES)});
        let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
        let list = format!(
            r#"{{"items": [{{"number": "one"}}, {{"number": 2, "spec": {deep}}}, {large}]}}"#
        );
        assert_eq!(numbers(&list).await.unwrap().0, [3]);
    }

    #[tokio::test]
    async fn a_list_that_is_cut_short_is_never_taken_for_whole() {
        let list = r#"{"metadata": {"resourceVersion": "7"}, "items": [{"number": 1}]}"#;
        for end in 0..list.len() {
            assert!(numbers(&list[..end]).await.is_err(), "{end}");
        }
        assert!(numbers(r#"{"items": null}"#).await.unwrap().0.is_empty());
    }
}
