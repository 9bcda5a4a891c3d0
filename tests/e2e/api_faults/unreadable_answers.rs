//! Answers that no real API server gives, but that something between it and `berth` may. kube logs
//! and quotes what it cannot parse, and these answers hold Secrets.

use std::sync::{Arc, Mutex};

use axum::Router;
use http::{StatusCode, Uri};
use serde_json::json;
use testbed::world::Berth;
use testbed::{World, eventually};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

const TOKEN: &str = "0123456789abcdef0123456789abcdef";
const EMPTY_LIST: &str = r#"{"metadata": {"resourceVersion": "7"}, "items": []}"#;

/// Gives one answer to every list of berth's Secrets and one to every watch of them. It serves
/// nothing else.
struct Server {
    url: String,
    requests: Arc<Mutex<Vec<&'static str>>>,
    _task: AbortOnDropHandle<std::io::Result<()>>,
}

impl Server {
    async fn start(list: impl Into<Vec<u8>>, watch: impl Into<Vec<u8>>) -> Self {
        let list = list.into();
        let watch = watch.into();
        let requests = Arc::new(Mutex::new(Vec::new()));
        let record = requests.clone();
        let answer = move |uri: Uri| async move {
            let uri = uri.to_string();
            if !uri.starts_with("/api/v1/secrets?") || !uri.contains("berth.dev%2Frole") {
                return (StatusCode::NOT_FOUND, Vec::new());
            }
            let (verb, body) = if uri.contains("watch=true") {
                ("watch", watch)
            } else {
                ("list", list)
            };
            record.lock().unwrap().push(verb);
            (StatusCode::OK, body)
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let serve = axum::serve(listener, Router::new().fallback(answer));
        Self {
            url,
            requests,
            _task: AbortOnDropHandle::new(tokio::spawn(serve.into_future())),
        }
    }

    fn start_berth(&self, world: &World) -> Berth {
        let kubeconfig = json!({
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a"}}],
            "clusters": [{"name": "a", "cluster": {"server": self.url}}],
        });
        let file = world
            .files
            .write("kubeconfig", kubeconfig.to_string())
            .unwrap();
        let launch = world.berth().env("KUBECONFIG", file);
        launch.spawn(&["run", "--log-level=trace"])
    }

    async fn first_requests(&self, count: usize) -> Vec<&'static str> {
        eventually("more requests", async || {
            let requests = self.requests.lock().unwrap();
            requests.get(..count).map(<[_]>::to_vec)
        })
        .await
    }
}

#[tokio::test]
async fn a_list_that_cannot_be_read_is_repeated_and_never_quoted() {
    let world = crate::world().start().await;
    let cut_short = format!(r#"{{"items": [{{"data": {{"joinToken": "{TOKEN}"}}}}"#);
    let wrong_type = json!({"items": TOKEN}).to_string();

    for list in [cut_short, wrong_type] {
        let server = Server::start(list, "").await;
        let berth = server.start_berth(&world);

        berth
            .logged(&["cannot list secrets:", "cannot be read"])
            .await;
        assert_eq!(server.first_requests(2).await, ["list", "list"]);
        assert!(!berth.logs().contains(TOKEN));
    }
}

#[tokio::test]
async fn an_event_that_cannot_be_read_leads_to_a_new_list_and_is_never_quoted() {
    let world = crate::world().start().await;
    let events = [
        json!(TOKEN).to_string(),
        format!(r#"{{"type": "{TOKEN}", "object": {{}}}}"#),
        format!(r#"{{"type": "DELETED", "object": {{"data": "{TOKEN}"}}}}"#),
        format!(r#"{{"type": "ERROR", "object": {{"code": 500, "message": "{TOKEN}"}}}}"#),
    ];

    for event in events {
        let server = Server::start(EMPTY_LIST, format!("{event}\n")).await;
        let berth = server.start_berth(&world);

        berth.logged(&["cannot watch secrets:"]).await;
        assert_eq!(
            server.first_requests(3).await,
            ["list", "watch", "list"],
            "{event}"
        );
        assert!(!berth.logs().contains(TOKEN), "{event}");
    }
}

#[tokio::test]
async fn an_object_that_is_not_utf_8_spoils_no_list() {
    let world = crate::world().start().await;
    let start = r#"{"metadata": {"resourceVersion": "7"}, "items": [{"metadata": {"name": "odd"#;
    let list = [start.as_bytes(), b"\xff", br#""}}]}"#].concat();
    let server = Server::start(list, "").await;

    let berth = server.start_berth(&world);

    assert_eq!(server.first_requests(2).await, ["list", "watch"]);
    berth.logged(&["does not parse", "/odd"]).await;
}
