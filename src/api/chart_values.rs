//! The chart's value for each flag that a message may name. Most users never see the flags.

const VALUES: [(&str, &str); 34] = [
    ("--access-level", "identity.accessLevels"),
    ("--adopt", "adopt"),
    ("--agent-app", "agent.app"),
    ("--agent-chart-version", "agent.chart.version"),
    ("--agent-join", "agent.join"),
    ("--agent-roles", "agent.roles"),
    ("--agent-rollout", "agent.rollout"),
    ("--agent-values", "agent.values"),
    ("--argocd-namespace", "export.argocdNamespace"),
    ("--auth-addr", "teleport.authAddr"),
    ("--copy-label", "copyLabels"),
    ("--credentials", "credentials.source"),
    ("--export", "export.to"),
    ("--install-agent", "agent.install"),
    ("--join-jwt-file", "identity.joinJWTFile"),
    ("--join-rate", "identity.joinRate"),
    ("--join-token", "identity.joinToken"),
    ("--kubeconfig-ttl", "credentials.kubeconfigTTL"),
    ("--lock-ttl", "credentials.lockTTL"),
    ("--manage-references", "agent.manageReferences"),
    ("--max-grant-certificates", "grants.maxCertificates"),
    ("--max-grant-joins", "grants.maxJoinsPerMinute"),
    ("--max-grants", "grants.maxPerNamespace"),
    ("--namespace-selector", "namespaceSelector"),
    ("--output-namespace", "outputNamespace"),
    ("--probe-interval", "credentials.probeInterval"),
    ("--proxy-addr", "teleport.proxyAddr"),
    ("--shard", "shards"),
    ("--shards", "shards"),
    ("--teleport-sni", "teleport.sni"),
    ("--teleport-timeout", "teleport.timeout"),
    ("--teleport-version", "agent.teleportVersion"),
    ("--token-ttl", "teleport.tokenTTL"),
    ("--watch-filter", "watchFilter"),
];

/// Adds a sentence for each flag in the message, unless the message has that sentence already.
pub fn with_chart_values(message: &str) -> String {
    let mut longer = message.to_owned();
    for word in message.split(|c: char| c != '-' && !c.is_ascii_alphanumeric()) {
        if let Some((flag, value)) = VALUES.iter().find(|(flag, _)| *flag == word) {
            let sentence = format!(" In the chart, {flag} is {value}.");
            if !longer.contains(&sentence) {
                longer.push_str(&sentence);
            }
        }
    }
    longer
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_is_explained_once() {
        let message = with_chart_values("Raise --max-grants, since --max-grants=1 is too few.");
        let (_, added) = message.split_once("too few.").unwrap();
        assert_eq!(
            added,
            " In the chart, --max-grants is grants.maxPerNamespace."
        );
        assert_eq!(with_chart_values(&message), message);
    }

    #[test]
    fn the_chart_has_each_value() {
        let file = include_bytes!("../../charts/berth/values.yaml");
        let values = crate::input::helm::parse(file).unwrap();
        for (_, value) in VALUES {
            let pointer = format!("/{}", value.replace('.', "/"));
            assert!(values.pointer(&pointer).is_some(), "{value}");
        }
    }
}
