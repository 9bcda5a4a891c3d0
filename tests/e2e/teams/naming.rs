//! `--cluster-names=namespaced`.

use testbed::world::Snapshot;

use crate::enrolment::{assert_opens, claims, published_tokens};

const NAMESPACED: &str = "--cluster-names=namespaced";

#[tokio::test]
async fn two_namespaces_each_have_a_prod_in_teleport_the_exports_and_the_commands() {
    let world = crate::world().start().await;
    let exports = ["--export=argocd", "--argocd-namespace", &world.output];
    let _berth = world.berth().args([NAMESPACED]).args(exports).start().await;
    let mut made = Vec::new();
    for team in ["red", "blue"] {
        let namespace = world.create_namespace(team).await;
        world
            .namespace(&namespace)
            .label("berth.dev/export", Some("true"))
            .await;
        let cluster = world.cluster_in(&namespace, "prod").create().await;
        let secret = world.secret(
            &world.output,
            &format!("teleport-{namespace}.prod-kubeconfig"),
        );
        secret.exists().await;
        let name = cluster.join().await.kube_cluster_name;
        assert_eq!(name, format!("mc.{namespace}.prod"));

        let waited = world
            .cli()
            .output(&["wait", "prod", "--print", "-n", &namespace])
            .await;
        assert_eq!(claims(&waited.success()).pin, Some(name));
        let export = world.secret(&world.output, &format!("berth-{namespace}.prod"));
        export.exists().await;
        made.push((cluster, secret, export));
    }

    let (red, red_secret, red_export) = &made[0];
    red.delete().await;
    red_secret.gone().await;
    red_export.gone().await;
    let (_, blue_secret, _) = &made[1];
    assert_opens(&world, &blue_secret.exists().await.kubeconfig().unwrap()).await;
    let collected = world
        .berth()
        .args([NAMESPACED])
        .output(&["gc"])
        .await
        .success();
    assert!(!collected.contains("blue"), "{collected}");
}

#[tokio::test]
async fn a_cluster_keeps_the_names_that_it_was_enrolled_with() {
    let world = crate::world().tbot_source().start().await;
    let _tbot = world.start_tbot().await;
    let berth = world.start_berth().await;
    let old = world.ready_cluster("old").await;
    let tokens = published_tokens(&old).await;
    berth.stop().await;

    let berth = world.berth().args([NAMESPACED]).start().await;
    world.ready_cluster("new").await;
    berth.stop().await;
    let secret = |stem: &str| world.secret(&world.output, &format!("teleport-{stem}-kubeconfig"));
    let stem = format!("{}.new", world.tenant);

    // Whichever way the flag stands, the ledgers are enough to tell.
    for flag in [NAMESPACED, "--cluster-names=global"] {
        for stem in ["old", &stem] {
            secret(stem).delete().await;
        }
        let berth = world.berth().args([flag]).start().await;
        for (stem, pin) in [("old", "mc-old".into()), (&*stem, format!("mc.{stem}"))] {
            let is_back = |now: &Snapshot| {
                now.kubeconfig()
                    .is_some_and(|it| claims(&it).pin.as_ref() == Some(&pin))
            };
            secret(stem).until("is back", is_back).await;
        }
        for stray in ["new".into(), format!("{}.old", world.tenant)] {
            secret(&stray).gone().await;
        }
        berth.stop().await;
    }
    assert_eq!(published_tokens(&old).await, tokens);
}
