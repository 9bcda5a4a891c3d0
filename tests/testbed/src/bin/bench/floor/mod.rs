//! The floors: each does only the work that no operator could avoid.

mod replay;
mod responder;

use anyhow::Result;
use http::Method;

pub use self::replay::Recording;
pub use self::responder::{Bot, Duties, Responder};
use crate::api::{
    ACCESSES, APPS, Api, CLUSTERS, CONFIG_MAPS, Kind, METADATA_LIST, RELEASES, SECRETS, WHOLE,
};
use crate::load;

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
    let list = async |(kind, selector, accept): (Kind, _, _)| {
        let path = format!(
            "{}?resourceVersion=0&labelSelector={selector}",
            kind.everywhere()
        );
        api.drain(Method::GET, &path, accept).await
    };
    load::each(lists, lists.len(), list).await.map(drop)
}
