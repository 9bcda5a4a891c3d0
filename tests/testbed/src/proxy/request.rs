//! Requests to the API server, in Kubernetes' terms, and patterns over them.

use std::fmt;
use std::time::Instant;

use bytes::Bytes;
use http::{HeaderMap, Method, Uri, header};
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Get,
    List,
    Watch,
    Create,
    Update,
    Patch,
    Delete,
}

/// Parts that a request lacks are empty.
#[derive(Clone)]
pub struct Request {
    pub at: Instant,
    pub verb: Verb,
    pub path: String,
    /// Percent-encoded, as sent.
    pub query: String,
    /// The plural, with any subresource: `secrets`, `clusteraccesses/status`.
    pub resource: String,
    pub namespace: String,
    /// For a create, the name in the body.
    pub name: String,
    /// The header `Accept`.
    pub accept: String,
    pub body: Bytes,
    /// `None` while, or if, the client got no reply.
    pub status: Option<u16>,
}

impl Request {
    pub(super) fn new(method: &Method, uri: &Uri, headers: &HeaderMap, body: Bytes) -> Self {
        let accept = headers
            .get(header::ACCEPT)
            .and_then(|value| value.to_str().ok());
        let query = uri.query().unwrap_or_default();
        let segments: Vec<_> = uri.path().split('/').skip(1).collect();
        let scoped = match segments.as_slice() {
            ["api", _, rest @ ..] | ["apis", _, _, rest @ ..] => rest,
            _ => &[],
        };
        let (namespace, target) = match scoped {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            rest => ("", rest),
        };
        let (resource, name) = match target {
            [] => (String::new(), ""),
            [resource] => (resource.to_string(), ""),
            [resource, name] => (resource.to_string(), *name),
            [resource, name, subresource, ..] => (format!("{resource}/{subresource}"), *name),
        };
        let watching = |pair| matches!(pair, "watch=true" | "watch=1");
        let verb = match *method {
            Method::POST => Verb::Create,
            Method::PUT => Verb::Update,
            Method::PATCH => Verb::Patch,
            Method::DELETE => Verb::Delete,
            _ if query.split('&').any(watching) => Verb::Watch,
            _ if target.len() == 1 => Verb::List,
            _ => Verb::Get,
        };
        let mut request = Self {
            at: Instant::now(),
            verb,
            path: uri.path().into(),
            query: query.into(),
            resource,
            namespace: namespace.into(),
            name: name.into(),
            accept: accept.unwrap_or_default().into(),
            body,
            status: None,
        };
        if verb == Verb::Create
            && let Some(name) = request.json()["metadata"]["name"].as_str()
        {
            request.name = name.into();
        }
        request
    }

    pub fn is_write(&self) -> bool {
        !matches!(self.verb, Verb::Get | Verb::List | Verb::Watch)
    }

    /// The body, or null if it is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }
}

/// One line, without the body.
impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.verb, self.path)?;
        if self.verb == Verb::Create {
            write!(f, " {}", self.name)?;
        } else if !self.query.is_empty() {
            write!(f, "?{}", self.query)?;
        }
        match self.status {
            Some(status) => write!(f, " -> {status}"),
            None => write!(f, " -> no reply"),
        }
    }
}

type Test = Box<dyn Fn(&Request) -> bool + Send + Sync>;

/// Selects requests: `Match::writes().resource("secrets").name("teleport-a-kubeconfig")`.
#[derive(Default)]
pub struct Match(Vec<Test>);

impl Match {
    pub fn any() -> Self {
        Self::default()
    }

    pub fn writes() -> Self {
        Self::any().when(Request::is_write)
    }

    pub fn verb(verb: Verb) -> Self {
        Self::any().when(move |request| request.verb == verb)
    }

    pub fn resource(self, resource: &str) -> Self {
        let resource = resource.to_owned();
        self.when(move |request| request.resource == resource)
    }

    pub fn namespace(self, namespace: &str) -> Self {
        let namespace = namespace.to_owned();
        self.when(move |request| request.namespace == namespace)
    }

    pub fn name(self, name: &str) -> Self {
        let name = name.to_owned();
        self.when(move |request| request.name == name)
    }

    pub fn when(mut self, test: impl Fn(&Request) -> bool + Send + Sync + 'static) -> Self {
        self.0.push(Box::new(test));
        self
    }

    pub fn matches(&self, request: &Request) -> bool {
        self.0.iter().all(|test| test(request))
    }
}
