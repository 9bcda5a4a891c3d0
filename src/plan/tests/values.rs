use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{
    credential::token::Roles,
    input::{seeded, yaml},
    plan::values::{self, AgentValues, ChartLayout},
};

#[test]
fn only_a_chart_known_to_be_new_gets_nested_values_alone() {
    for version in ["0.11.0", "v0.11.0", "0.11.0+abc", "1.0.0", " 0.12.1\r"] {
        assert_eq!(
            ChartLayout::of(Some(version)),
            ChartLayout::Nested,
            "{version}"
        );
    }
    for version in [
        Some("0.10.9"),
        Some("0.11.0-rc.1"),
        Some(">=0.11.0"),
        Some("0.11"),
        Some(""),
        None,
    ] {
        assert_eq!(
            ChartLayout::of(version),
            ChartLayout::NestedAndFlat,
            "{version:?}"
        );
    }
}

#[test]
fn an_override_that_would_downgrade_the_nested_chart_stays_out_of_its_block() {
    for (version, nested) in [
        ("18.7.6", json!("18.7.6")),
        ("18.7.5", Value::Null),
        ("latest", Value::Null),
    ] {
        let agent = AgentValues {
            roles: Roles::Kube,
            proxy_addr: "p:443",
            teleport_name: "no",
            teleport_version: Some(version),
            token: None,
        };
        let rendered: Value =
            yaml::parse(values::agent_config(&agent, ChartLayout::NestedAndFlat).as_bytes())
                .unwrap();
        assert_eq!(rendered["teleportVersionOverride"], version);
        assert_eq!(
            rendered["teleport-kube-agent"]["teleportVersionOverride"],
            nested
        );
        assert_eq!(rendered["kubeClusterName"], "no");
    }
}

#[test]
fn the_app_role_needs_a_list_of_apps_at_the_top() {
    let cases = [
        (
            "\u{feff}---\r\n# mine\r\napps:\r\n- name: a\r\n",
            Some(Roles::KubeAndApp),
        ),
        (r#"{"apps": [{"name": "a"}]}"#, Some(Roles::KubeAndApp)),
        ("apps: []", Some(Roles::Kube)),
        ("other: {apps: [a]}", Some(Roles::Kube)),
        ("# nothing", Some(Roles::Kube)),
        ("apps: yes", None),
        ("- apps", None),
        ("apps: [", None),
    ];
    for (text, roles) in cases {
        assert_eq!(values::agent_roles(text.as_bytes()).ok(), roles, "{text}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn versions_are_compared_by_number(major in 0..3u64, minor in 0..120u64, patch in any::<u64>(), build in "(\\+[a-z0-9]{1,9})?") {
        let layout = ChartLayout::of(Some(&format!("{major}.{minor}.{patch}{build}")));
        prop_assert_eq!(layout == ChartLayout::Nested, major > 0 || minor >= 11);
    }

    #[test]
    fn what_is_no_version_or_too_long_counts_as_unknown(junk in "[^0-9]*", length in 256..2000usize) {
        prop_assert_eq!(ChartLayout::of(Some(&junk)), ChartLayout::NestedAndFlat);
        prop_assert_eq!(ChartLayout::of(Some(&format!("1.0.0+{}", "a".repeat(length)))), ChartLayout::NestedAndFlat);
    }

    #[test]
    fn any_text_in_user_values_is_only_text(text in ".*", apps in prop::collection::vec(".*", 0..3)) {
        let roles = values::agent_roles(yaml::render(&json!({"note": text, "apps": apps})).as_bytes()).unwrap();
        prop_assert_eq!(roles == Roles::Kube, apps.is_empty());
    }
}
