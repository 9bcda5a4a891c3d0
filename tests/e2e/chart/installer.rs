//! The values that have berth install the agents.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::Manifest;

/// Each cluster-wide right of the operator, as `verb resource.group`.
async fn rights(agent: Value) -> BTreeSet<String> {
    let manifest = Manifest::render(json!({"agent": agent})).await;
    let words = |list: &Value| serde_json::from_value::<Vec<String>>(list.clone()).unwrap();
    let mut rights = BTreeSet::new();
    for rule in manifest.get("ClusterRole", "berth:berth")["rules"]
        .as_array()
        .unwrap()
    {
        let group = words(&rule["apiGroups"]).join(",");
        for resource in words(&rule["resources"]) {
            let verbs = words(&rule["verbs"]).into_iter();
            rights.extend(verbs.map(|verb| format!("{verb} {resource}.{group}")));
        }
    }
    rights
}

#[tokio::test]
async fn an_installer_adds_the_rights_to_its_own_kinds_and_no_others() {
    const ALL: &str = "get list watch create patch delete";
    let flux = [
        (ALL, "helmreleases.helm.toolkit.fluxcd.io"),
        (ALL, "helmrepositories.source.toolkit.fluxcd.io"),
        (ALL, "clusterresourcesets.addons.cluster.x-k8s.io"),
    ];
    let caaph = [
        (ALL, "helmchartproxies.addons.cluster.x-k8s.io"),
        (ALL, "clusterresourcesets.addons.cluster.x-k8s.io"),
        ("list watch", "helmreleaseproxies.addons.cluster.x-k8s.io"),
    ];
    let without = rights(json!({"manageReferences": false})).await;
    for (installer, added) in [("flux", &flux[..]), ("caaph", &caaph)] {
        let mut expected = without.clone();
        for (verbs, resource) in added {
            expected.extend(verbs.split(' ').map(|verb| format!("{verb} {resource}")));
        }
        assert_ne!(expected, without);
        let agent = json!({"install": installer, "manageReferences": false});
        assert_eq!(rights(agent).await, expected);
    }
}

#[tokio::test]
async fn the_fleets_values_are_mounted_as_written_and_a_change_replaces_the_pods() {
    let render = async |values: &Value| {
        Manifest::render(json!({"agent": {"install": "flux", "values": values}})).await
    };
    let values = json!({
        "labels": {"a": "{{ .Release.Name }}", "b": "no", "c": " x\n\n"},
        "minReadySeconds": 1_000_000,
    });
    let manifest = render(&values).await;

    let volume = &manifest.pod("berth")["spec"]["volumes"][0];
    let mount = &manifest.container("berth")["volumeMounts"][0];
    assert_eq!(mount["name"], volume["name"]);
    let flags = manifest.flags();
    let (folder, key) = flags["--agent-values"].rsplit_once('/').unwrap();
    assert_eq!(mount["mountPath"], folder);
    let source = manifest.get("ConfigMap", volume["configMap"]["name"].as_str().unwrap());
    let written: Value = serde_saphyr::from_str(source["data"][key].as_str().unwrap()).unwrap();
    assert_eq!(written, values);

    let changed = render(&json!({"minReadySeconds": 1})).await;
    assert_ne!(changed.pod("berth"), manifest.pod("berth"));
}

#[tokio::test]
async fn each_copied_label_has_a_flag_of_its_own() {
    let values =
        json!({"copyLabels": ["team", "example.com/*"], "agent": {"roles": ["kube", "db"]}});
    let manifest = Manifest::render(values).await;
    let args = manifest.container("berth")["args"].as_array().unwrap();
    for flag in [
        "--copy-label=team",
        "--copy-label=example.com/*",
        "--agent-roles=kube,db",
    ] {
        assert!(args.contains(&json!(flag)), "{flag} is not in {args:?}");
    }
}
