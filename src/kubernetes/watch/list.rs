//! Lists a kind, from the API server's cache or in pages from its storage.

use kube::core::{
    ApiResource,
    params::{ListParams, VersionMatch},
};
use tokio::sync::oneshot;

use super::{Event, Follower, Freshness, Sink, page::Page, reader};
use crate::kubernetes::{
    Error,
    client::{collection, name_selector},
    error::Cause,
};

const PAGE_SIZE: u32 = 500;
/// No object can have this name.
const NOBODY: &str = "-";

impl<S: Sink> Follower<S> {
    /// Sends the resourceVersion to watch from to `found_version`, as soon as it is known.
    pub(super) async fn list(
        &self,
        resource: &ApiResource,
        freshness: Freshness,
        found_version: oneshot::Sender<String>,
    ) -> Result<(), Error> {
        let params = ListParams {
            label_selector: self.source.labels.clone(),
            field_selector: self.source.fields.clone(),
            ..ListParams::default()
        };
        match freshness {
            // A cached list may give its version only after all items, so ask with an empty list.
            Freshness::Cached => {
                let empty = params.clone().match_any().fields(&name_selector(NOBODY));
                let (version, _) = self.page(resource, &empty).await?;
                let whole = params.at(&version).matching(VersionMatch::NotOlderThan);
                let _ = found_version.send(version);
                self.page(resource, &whole).await?;
            }
            Freshness::Current => {
                let params = params.limit(PAGE_SIZE);
                let (version, mut next_page) = self.page(resource, &params).await?;
                let _ = found_version.send(version);
                while let Some(token) = next_page {
                    let params = params.clone().continue_token(&token);
                    (_, next_page) = self.page(resource, &params).await?;
                }
            }
        }
        Ok(())
    }

    /// Returns the list's version, and the token of the next page.
    async fn page(
        &self,
        resource: &ApiResource,
        params: &ListParams,
    ) -> Result<(String, Option<String>), Error> {
        let action = self.action("list", resource);
        let collection = collection(resource, action.namespace);
        let request = if self.source.metadata_only {
            collection.list_metadata(params)
        } else {
            collection.list(params)
        };
        let body = reader(self.client.open(action, request).await?);
        let metadata = Page::new(self.source.label, body, self.client.timeout)
            .read(|object| self.sink.on(Event::Listed(object)))
            .await
            .map_err(|cause| action.failed(cause))?;
        let version = metadata
            .resource_version
            .filter(|version| !version.is_empty());
        Ok((
            version.ok_or_else(|| action.failed(Cause::Unreadable))?,
            metadata.continue_.filter(|token| !token.is_empty()),
        ))
    }
}
