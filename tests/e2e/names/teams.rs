//! Two teams each have a Cluster called `prod`.

use super::pin;
use crate::enrolment::{assert_opens, ready_in};

#[tokio::test]
async fn each_team_gets_its_own_in_teleport_the_grants_the_exports_and_the_commands() {
    let world = crate::world().defaults().start().await;
    let exports = ["--export=argocd", "--argocd-namespace", &world.output];
    let _berth = world.berth().args(exports).start().await;
    let mut made = Vec::new();
    for team in ["red", "blue"] {
        let namespace = world.create_namespace(team).await;
        world.open_levels(&namespace, &["default"]).await;
        let cluster = ready_in(&world, &namespace, "prod").await;
        let uid = cluster.exists().await.uid().to_owned();
        let name = format!("mc.{namespace}.prod-{}", &uid[..8]);
        assert_eq!(world.teleport.hosts(&name), [uid]);

        let secret = format!("teleport-{namespace}.prod-kubeconfig");
        let secret = world.secret(&world.output, &secret).exists().await;
        assert_eq!(pin(&secret.kubeconfig().unwrap()), name);
        let grant = world
            .grant_in(&namespace, "ci")
            .ask("prod", "default")
            .await;
        assert_eq!(pin(&grant.kubeconfig().await), name);
        let wait = ["wait", "prod", "--print", "-n", &namespace];
        assert_eq!(pin(&world.cli().output(&wait).await.success()), name);
        let export = world.secret(&world.output, &format!("berth-{namespace}.prod"));
        let name_in_argo_cd = export.exists().await.data("name");
        assert_eq!(name_in_argo_cd, Some(format!("mc.{namespace}.prod")));
        made.push((cluster, grant, export));
    }

    let (red, _, red_export) = &made[0];
    red.delete().await;
    red.secret().gone().await;
    red_export.gone().await;
    let (blue, blue_grant, _) = &made[1];
    assert_opens(&world, &blue.kubeconfig().await).await;
    assert_opens(&world, &blue_grant.kubeconfig().await).await;
    let collected = world.berth().output(&["gc"]).await.success();
    assert!(!collected.contains("blue"), "{collected}");
}
