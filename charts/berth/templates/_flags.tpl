{{/* The flags of `berth run`, as a YAML list. Takes the root context and a shard. */}}
{{- define "berth.flags" -}}
{{- $root := first . }}
{{- $shard := last . }}
{{- with $root.Values }}
{{- $chart := .agent.chart | default dict }}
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
  "tbot-restart-after" .credentials.tbotRestartAfter
  "probe-interval" (.credentials.probeInterval | default "10m")
  "identity-secret" (or .identity.file .identity.joinToken | empty | ternary .identity.secretName "")
  "identity-file" .identity.file
  "join-token" .identity.joinToken
  "join-jwt-file" .identity.joinJWTFile
  "cluster-names" .clusterNames
  "install-agent" (include "berth.installer" $root)
  "agent-chart-repo" $chart.repo
  "agent-chart-version" $chart.version
  "agent-namespace" .agent.namespace
  "agent-values" (empty .agent.values | ternary "" (printf "%s/values.yaml" (include "berth.agentValuesFolder" $root)))
  "agent-roles" (join "," .agent.roles)
  "agent-join" (eq (toString .agent.join) "kubernetes" | ternary "kubernetes" "")
  "node-token" (eq (toString .agent.nodeToken) "false" | ternary "false" "")
  "agent-app" .agent.app
  "teleport-version" .agent.teleportVersion
  "agent-token-in" .agent.tokenIn
  "manage-references" .agent.manageReferences
  "export" (join "," .export.to)
  "argocd-namespace" .export.argocdNamespace
  "watch-filter" ($shard | default .watchFilter)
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
{{- /* A limit at its default is not passed, so `--reuse-values`, which lacks it, gives the same flags. */}}
{{- range $flag, $limit := dict
  "max-grants" (list (.grants).maxPerNamespace 100)
  "max-grant-certificates" (list (.grants).maxCertificates 500)
  "max-grant-joins" (list (.grants).maxJoinsPerMinute 30)
}}
{{- with first $limit }}
{{- if ne (int .) (last $limit) }}{{ $_ := set $flags $flag (int .) }}{{ end }}
{{- end }}
{{- end }}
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
