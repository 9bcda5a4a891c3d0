//! The faults that tests inject really happen.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, ServiceAccount};
use kube::api::{ObjectMeta, WatchEvent, WatchParams};
use kube::{Api, ResourceExt};
use testbed::proxy::{ApiProxy, Link, Match, TcpProxy, Verb};
use testbed::{ControlPlane, eventually, within};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::OnceCell;

async fn shared_plane() -> Result<&'static ControlPlane> {
    static PLANE: OnceCell<ControlPlane> = OnceCell::const_new();
    PLANE.get_or_try_init(ControlPlane::start).await
}

fn named(name: &str) -> ObjectMeta {
    ObjectMeta {
        name: Some(name.into()),
        ..Default::default()
    }
}

async fn create(api: &Api<ConfigMap>, name: &str) -> kube::Result<ConfigMap> {
    let map = ConfigMap {
        metadata: named(name),
        ..Default::default()
    };
    api.create(&Default::default(), &map).await
}

fn code<T>(result: kube::Result<T>) -> Option<u16> {
    match result {
        Err(kube::Error::Api(status)) => Some(status.code),
        _ => None,
    }
}

#[tokio::test]
async fn a_failed_write_is_not_applied_and_one_with_a_lost_reply_is() -> Result<()> {
    let proxy = ApiProxy::start(shared_plane().await?).await?;
    let maps = Api::default_namespaced(proxy.endpoint().client()?);
    let _refusal = proxy.inject(Match::writes().name("refused").fail(429).times(1));
    let _loss = proxy.inject(Match::writes().name("lost").lose_reply());

    assert_eq!(code(create(&maps, "refused").await), Some(429));
    create(&maps, "refused").await?;
    assert!(create(&maps, "lost").await.is_err());
    maps.get("lost").await?;

    let writes = proxy.requests(
        Match::verb(Verb::Create)
            .resource("configmaps")
            .namespace("default"),
    );
    let statuses: Vec<_> = writes.iter().map(|write| write.status).collect();
    assert_eq!(statuses, [Some(429), Some(201), None]);
    Ok(())
}

#[tokio::test]
async fn watches_can_be_held_silenced_and_cut() -> Result<()> {
    let proxy = ApiProxy::start(shared_plane().await?).await?;
    let maps = Api::<ConfigMap>::default_namespaced(proxy.endpoint().client()?);
    let watch = async |name: &str| {
        let params = WatchParams::default().fields(&format!("metadata.name={name}"));
        anyhow::Ok(maps.watch(&params.disable_bookmarks(), "0").await?.boxed())
    };
    let (mut held, mut silent) = (watch("watched").await?, watch("watched").await?);
    let [_, second] = &proxy.requests(Match::verb(Verb::Watch))[..] else {
        panic!("two watches are recorded");
    };
    let second = second.at;
    proxy.silence_watches(Match::any().when(move |watch| watch.at == second));
    let hold = proxy.inject(
        Match::verb(Verb::Watch)
            .when(move |watch| watch.at < second)
            .hold(),
    );
    let mut free = watch("watched").await?;

    create(&maps, "watched").await?;
    within("the event", free.try_next()).await?;
    maps.get("watched").await?;
    assert!(futures::poll!(held.next()).is_pending());
    drop(hold);
    let event = within("the held event", held.try_next()).await?;
    assert!(matches!(event, Some(WatchEvent::Added(_))));

    proxy.cut_watches(Match::any());
    let event = within("the cut", silent.next()).await;
    assert!(!matches!(event, Some(Ok(_))), "{event:?}");
    Ok(())
}

#[tokio::test]
async fn a_service_account_is_known_and_has_no_rights() -> Result<()> {
    let plane = shared_plane().await?;
    let account = ServiceAccount {
        metadata: named("nobody"),
        ..Default::default()
    };
    Api::default_namespaced(plane.client()?)
        .create(&Default::default(), &account)
        .await?;
    let token = plane.service_account_token("default", "nobody").await?;
    let maps = Api::default_namespaced(plane.admin().with_token(&token).client()?);
    assert_eq!(code(create(&maps, "forbidden").await), Some(403));
    Ok(())
}

#[tokio::test]
async fn after_compaction_objects_remain_and_old_watches_are_gone() -> Result<()> {
    let plane = ControlPlane::start().await?;
    let maps = Api::default_namespaced(plane.client()?);
    let old = create(&maps, "first")
        .await?
        .resource_version()
        .unwrap_or_default();
    create(&maps, "second").await?;

    plane.compact().await?;

    eventually("the object", async || maps.get("second").await).await;
    let watch = eventually("a watch", async || {
        maps.watch(&Default::default(), &old).await
    })
    .await;
    let event = within("an event", watch.boxed().try_next()).await?;
    assert!(
        matches!(&event, Some(WatchEvent::Error(status)) if status.code == 410),
        "{event:?}"
    );
    Ok(())
}

#[tokio::test]
async fn a_link_carries_bytes_only_while_it_is_up() -> Result<()> {
    let send_over = async |link| {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let proxy = TcpProxy::start(listener.local_addr()?).await?;
        proxy.set(link);
        let mut client = TcpStream::connect(proxy.address()).await?;
        client.write_u8(7).await?;
        anyhow::Ok((proxy, client, listener.accept().await?.0))
    };
    let (proxy, mut client, mut server) = send_over(Link::BlackHole).await?;
    let (_proxy, _client, mut control) = send_over(Link::Up).await?;
    assert_eq!(within("a later byte", control.read_u8()).await?, 7);
    assert!(server.try_read(&mut [0]).is_err());

    proxy.set(Link::Up);
    assert_eq!(within("the byte", server.read_u8()).await?, 7);

    proxy.set(Link::Refuse);
    assert!(within("the cut", client.read_u8()).await.is_err());
    let mut refused = TcpStream::connect(proxy.address()).await?;
    assert!(within("the refusal", refused.read_u8()).await.is_err());
    Ok(())
}
