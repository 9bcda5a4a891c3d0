//! Requests that are read whole: lists that no watch follows, reviews of access, and tokens.

use k8s_openapi::{api::core::v1::ServiceAccount, apimachinery::pkg::apis::meta::v1::ListMeta};
use kube::core::{
    ApiResource,
    params::{ListParams, PostParams},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    Client, Error,
    client::{collection, name_selector},
    error::Action,
};
use crate::api::Key;

const PAGE_SIZE: u32 = 500;

/// Which objects of a kind. The default is all of them, whole.
#[derive(Clone, Copy, Debug, Default)]
pub struct Query<'a> {
    pub namespace: Option<&'a str>,
    pub name: Option<&'a str>,
    pub labels: Option<&'a str>,
    pub metadata_only: bool,
}

impl<'a> Query<'a> {
    pub fn metadata() -> Self {
        Self {
            metadata_only: true,
            ..Self::default()
        }
    }

    pub fn only(key: &'a Key) -> Self {
        Self {
            namespace: Some(&key.namespace),
            name: Some(&key.name),
            ..Self::default()
        }
    }

    pub fn fields(&self) -> Option<String> {
        self.name.map(name_selector)
    }
}

impl Client {
    pub async fn list<T: DeserializeOwned>(
        &self,
        resource: &ApiResource,
        query: Query<'_>,
    ) -> Result<Vec<T>, Error> {
        self.list_summaries(resource, query, std::convert::identity)
            .await
    }

    /// Summarises each page before it reads the next, so that only one page is ever held whole.
    pub async fn list_summaries<T: DeserializeOwned, S>(
        &self,
        resource: &ApiResource,
        query: Query<'_>,
        summarise: impl Fn(T) -> S,
    ) -> Result<Vec<S>, Error> {
        #[derive(Deserialize)]
        struct Page<T> {
            metadata: ListMeta,
            items: Option<Vec<T>>,
        }
        let Query {
            namespace, name, ..
        } = query;
        let action = Action {
            verb: "list",
            resource: &resource.plural,
            namespace,
            name,
        };
        let mut params = ListParams::default().limit(PAGE_SIZE);
        params.label_selector = query.labels.map(str::to_owned);
        params.field_selector = query.fields();
        let collection = collection(resource, namespace);
        let mut all = Vec::new();
        loop {
            let request = if query.metadata_only {
                collection.list_metadata(&params)
            } else {
                collection.list(&params)
            };
            let page: Page<T> = self.call(action, request).await?;
            all.extend(page.items.into_iter().flatten().map(&summarise));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(all);
            }
        }
    }

    pub async fn request_token(&self, account: &Key, spec: Value) -> Result<String, Error> {
        let action = Action {
            verb: "create a token for",
            resource: "serviceaccounts",
            namespace: Some(&account.namespace),
            name: Some(&account.name),
        };
        let body =
            json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": spec});
        let accounts = collection(
            &ApiResource::erase::<ServiceAccount>(&()),
            Some(&account.namespace),
        );
        let request = accounts.create_subresource(
            "token",
            &account.name,
            &PostParams::default(),
            body.to_string().into(),
        );
        let answer: Value = self.call(action, request).await?;
        Ok(answer["status"]["token"]
            .as_str()
            .unwrap_or_default()
            .to_owned())
    }

    /// Posts one of the kinds of access review, which stores nothing.
    pub async fn is_allowed(&self, resource: &ApiResource, review: &Value) -> Result<bool, Error> {
        let action = Action {
            verb: "create",
            resource: &resource.plural,
            namespace: None,
            name: None,
        };
        let request =
            collection(resource, None).create(&PostParams::default(), review.to_string().into());
        let answer: Value = self.call(action, request).await?;
        Ok(answer["status"]["allowed"] == true)
    }
}
