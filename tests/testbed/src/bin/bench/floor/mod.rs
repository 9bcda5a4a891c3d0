//! The floors: each does only the work that no operator could avoid.

mod replay;
mod responder;

use anyhow::Result;
use futures::future::try_join_all;
use http::Method;

pub use self::replay::Recording;
pub use self::responder::Responder;
use crate::api::{
    ACCESSES, APPS, Api, CLUSTERS, CONFIG_MAPS, METADATA_LIST, RELEASES, SECRETS, WHOLE,
};

/// Fetches what `berth` lists at its start: all kinds at once, from the cache, never parsed.
pub async fn list(api: &Api) -> Result<()> {
    let lists = [
        (CLUSTERS, "", WHOLE),
        (ACCESSES, "", WHOLE),
        (RELEASES, "", WHOLE),
        (APPS, "", WHOLE),
        (SECRETS, "berth.dev/role", WHOLE),
        (CONFIG_MAPS, "berth.dev/role", WHOLE),
        (CONFIG_MAPS, "!berth.dev/role", METADATA_LIST),
    ];
    let listing = lists.map(async |(kind, selector, accept)| {
        let path = format!(
            "{}?resourceVersion=0&labelSelector={selector}",
            kind.everywhere()
        );
        api.drain(Method::GET, &path, accept).await
    });
    try_join_all(listing).await.map(drop)
}
