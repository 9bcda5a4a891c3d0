//! The how-to for people. The Teleport stand-in has no users, so only berth's side of it is tested.

use serde_json::json;
use testbed::world::viewer_binding;

use super::page::{Page, Steps};
use super::site::Site;

const PAGE: &str = "docs/how-to/people.md";

#[tokio::test]
async fn the_role_selects_by_the_labels_of_berths_agents_and_status_names_the_login() {
    let site = Site::installed(crate::world().private()).await;
    let mut steps = Steps::of(PAGE);
    let name = site.prod().await.enrolled_name().await;

    site.follow(&mut steps, "Create the role").await;
    let role: serde_json::Value = serde_saphyr::from_str(&site.file("people.yaml")).unwrap();
    let allow = &role["spec"]["allow"];
    let agent = site.world.teleport.records(&name).remove(0);
    let selector = allow["kubernetes_labels"].as_object().unwrap();
    let labels: Vec<_> = selector
        .keys()
        .map(|key| agent.labels[key].as_str())
        .collect();
    assert!(
        labels.contains(&"org-acme") && labels.contains(&"hub"),
        "{labels:?}"
    );
    assert_eq!(selector["berth.dev/management-cluster"], json!(["hub"]));
    assert_eq!(
        allow["kubernetes_groups"][0],
        viewer_binding()["subjects"][0]["name"]
    );

    let shown = site.follow(&mut steps, "Log in").await;
    let blocks = Page::read(PAGE).blocks;
    let promised = blocks
        .iter()
        .find(|block| block.language == "text")
        .unwrap();
    assert_eq!(
        shown,
        promised.text.replace("hub.org-acme.prod-3f9a1c7e", &name)
    );

    steps.take("Take access away");
}
