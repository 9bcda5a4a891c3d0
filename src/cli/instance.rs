//! Which installation made an object, by the annotation `berth.dev/instance`. No I/O.

use std::{collections::BTreeSet, fmt};

use super::error::Error;
use crate::{api::names, model::Listed};

/// The Deployment's name in the chart, and its namespace in the manual.
pub const DEFAULT_NAME: &str = "berth";

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instance {
    pub namespace: String,
    pub watch_filter: Option<String>,
}

impl Instance {
    fn new(namespace: &str, watch_filter: &str) -> Self {
        Self {
            namespace: namespace.into(),
            watch_filter: (!watch_filter.is_empty()).then(|| watch_filter.into()),
        }
    }

    pub fn of(object: &Listed) -> Option<Self> {
        let (namespace, watch_filter) = object.instance()?.split_once('/')?;
        names::is_dns_label(namespace).then(|| Self::new(namespace, watch_filter))
    }

    /// Picks the installation from its objects' annotations, since its Deployment is usually gone.
    pub fn choose<'a>(
        managed: impl IntoIterator<Item = &'a Listed>,
        namespace: Option<&str>,
        watch_filter: Option<&str>,
    ) -> Result<Self, Error> {
        let mut found: BTreeSet<_> = managed.into_iter().filter_map(Self::of).collect();
        found.retain(|instance| {
            namespace.is_none_or(|wanted| wanted == instance.namespace)
                && watch_filter.is_none_or(|wanted| wanted == instance.filter())
        });
        if found.len() > 1 {
            return Err(Error::Usage(format!(
                "there are several installations; choose one with {}",
                choices(&found)
            )));
        }
        let named = || {
            Self::new(
                namespace.unwrap_or(DEFAULT_NAME),
                watch_filter.unwrap_or(""),
            )
        };
        Ok(found.pop_first().unwrap_or_else(named))
    }

    fn filter(&self) -> &str {
        self.watch_filter.as_deref().unwrap_or_default()
    }
}

/// Prints the flags that select this installation.
impl fmt::Display for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "-n {} --watch-filter={}", self.namespace, self.filter())
    }
}

pub fn choices(instances: &BTreeSet<Instance>) -> String {
    let quoted: Vec<_> = instances
        .iter()
        .map(|instance| format!("`{instance}`"))
        .collect();
    quoted.join(" or ")
}
