{{/* The flags of `berth run`, as a YAML list. Takes the root context and a shard. An empty value gives no flag. */}}
{{- define "berth.flags" -}}
{{- $root := first . }}
{{- $shard := last . }}
{{- with $root.Values }}
{{- $flags := dict
  "namespace" (include "berth.namespace" $root)
  "output-namespace" .outputNamespace
  "proxy-addr" .teleport.proxyAddr
  "management-cluster" .teleport.managementClusterName
  "management-cluster-namespace" .teleport.managementClusterNamespace
  "auth-addr" .teleport.authAddr
  "teleport-sni" .teleport.sni
  "teleport-timeout" .teleport.timeout
  "token-ttl" .teleport.tokenTTL
  "credentials" .credentials.source
  "kubeconfig-ttl" .credentials.kubeconfigTTL
  "lock-ttl" .credentials.lockTTL
  "tbot-restart-after" .credentials.tbotRestartAfter
  "probe-interval" .credentials.probeInterval
  "identity-secret" (include "berth.identitySecret" $root)
  "identity-file" .identity.file
  "join-token" (include "berth.joinToken" $root)
  "join-jwt-file" .identity.joinJWTFile
  "join-rate" .identity.joinRate
  "cluster-names" .clusterNames
  "max-grants" .grants.maxPerNamespace
  "max-grant-certificates" .grants.maxCertificates
  "max-grant-joins" .grants.maxJoinsPerMinute
  "install-agent" .agent.install
  "agent-chart-repo" .agent.chart.repo
  "agent-chart-version" .agent.chart.version
  "agent-rollout" .agent.rollout
  "agent-chart-source" .agent.chart.source
  "agent-chart-secret" .agent.chart.secret
  "agent-namespace" .agent.namespace
  "agent-values" (empty .agent.values | ternary "" (printf "%s/values.yaml" (include "berth.agentValuesFolder" $root)))
  "agent-roles" (join "," .agent.roles)
  "agent-join" .agent.join
  "node-token" .agent.nodeToken
  "agent-app" .agent.app
  "teleport-version" .agent.teleportVersion
  "agent-token-in" .agent.tokenIn
  "manage-references" .agent.manageReferences
  "export" (join "," .export.to)
  "argocd-namespace" .export.argocdNamespace
  "watch-filter" .watchFilter
  "shard" $shard
  "shards" (join "," .shards)
  "namespace-selector" .namespaceSelector
  "adopt" .adopt
  "dry-run" .dryRun
  "leader-elect" true
  "lease-duration" .timing.leaseDuration
  "resync" .timing.resync
  "watch-timeout" .timing.watchTimeout
  "request-timeout" .timing.requestTimeout
  "log-format" .log.format
  "log-level" .log.level
  "metrics-bind-address" (printf ":%d" (int .ports.metrics))
  "health-probe-bind-address" (printf ":%d" (int .ports.probes))
}}
{{- range $flag, $value := $flags }}
{{- if not (has (toString $value) (list "" "<nil>")) }}
- {{ printf "--%s=%v" $flag $value | quote }}
{{- end }}
{{- end }}
{{- range $level, $token := include "berth.accessLevels" $root | fromJson }}
- {{ printf "--access-level=%s=%s" $level $token | quote }}
{{- end }}
{{- range .copyLabels }}
- {{ printf "--copy-label=%s" . | quote }}
{{- end }}
{{- end }}
{{- end }}
