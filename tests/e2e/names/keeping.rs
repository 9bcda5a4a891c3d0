//! A change of `--cluster-names` renames no Cluster that is enrolled.

use testbed::world::Snapshot;

use super::pin;
use crate::enrolment::published_tokens;

const NAMESPACED: &str = "--cluster-names=namespaced";

#[tokio::test]
async fn a_cluster_keeps_the_names_that_it_was_enrolled_with() {
    let world = crate::world().tbot_source().start().await;
    let _tbot = world.start_tbot().await;
    let berth = world.start_berth().await;
    let old = world.ready_cluster("old").await;
    let tokens = published_tokens(&old).await;
    berth.stop().await;

    let berth = world.berth().args([NAMESPACED]).start().await;
    let new = world.ready_cluster("new").await.exists().await;
    berth.stop().await;
    let secret = |stem: &str| world.secret(&world.output, &format!("teleport-{stem}-kubeconfig"));
    let new_stem = format!("{}.new", world.tenant);
    let new_name = format!("mc.{new_stem}-{}", &new.uid()[..8]);

    // Whichever way the flag stands, the ledgers are enough to tell.
    for flag in [NAMESPACED, "--cluster-names=global"] {
        for stem in ["old", &new_stem] {
            secret(stem).delete().await;
        }
        let berth = world.berth().args([flag]).start().await;
        for (stem, name) in [("old", "mc-old"), (&new_stem, &new_name)] {
            let is_back = |now: &Snapshot| now.kubeconfig().is_some_and(|text| pin(&text) == name);
            secret(stem).until("is back", is_back).await;
        }
        for stray in ["new".into(), format!("{}.old", world.tenant)] {
            secret(&stray).gone().await;
        }
        berth.stop().await;
    }
    assert_eq!(published_tokens(&old).await, tokens);
}
