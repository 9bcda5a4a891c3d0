{{/* Each "berth.faults.<topic>" takes the root context, and gives a line for each value that could not work. */}}

{{- /* Takes what to call a text, the text, and its kind in _syntax.tpl. */}}
{{- define "berth.check" }}
{{- $text := index . 1 | default "" | toString }}
{{- with include (print "berth.syntax." (index . 2)) $text }}
{{ index $ 0 }} is {{ regexReplaceAll `//.*@` $text "//...@" | quote }}, but it must be {{ . }}
{{- end }}
{{- end }}

{{- define "berth.faults.required" }}
{{- $required := dict
  "teleport.proxyAddr" "the Teleport proxy's host:port"
  "teleport.managementClusterName" "this cluster's name"
  "outputNamespace" "the namespace for kubeconfigs"
  "agent.app" "the name of the agent's chart"
  "ports.metrics" "a port"
  "ports.probes" "a port"
}}
{{- if or (include "berth.runsTbot" .) (include "berth.projectsJWT" .) }}
{{- $_ := set $required "teleport.teleportClusterName" "the name that `tctl status` prints" }}
{{- end }}
{{- if include "berth.runsTbot" . }}
{{- $required = merge $required (dict
  "identity.secretName" "the Secret that tbot should write"
  "identity.tbot.joinToken" "the name of the join token that `berth bootstrap` prints"
) }}
{{- end }}
{{- range $path, $what := $required }}
{{- $value := (include "berth.valueAt" (list $ $path) | fromJson).value }}
{{- /* Unset, this one takes berth's default. */}}
{{- $unset := and (eq $path "agent.app") (kindIs "invalid" $value) }}
{{- if not (or $unset ($value | default "" | toString | trim)) }}
set {{ $path }} to {{ $what }}
{{- end }}
{{- end }}
{{- end }}

{{- define "berth.faults.texts" }}
{{- /* berth trims these, and the kubelet fills in $(NAME) from extraEnv. */}}
{{- $flags := dict
  "teleport.managementClusterName" "name"
  "teleport.managementClusterNamespace" "namespace"
  "teleport.sni" "host"
  "agent.app" "name"
  "agent.teleportVersion" "teleportVersion"
  "agent.chart.repo" "chartRepo"
  "agent.chart.version" "chartVersion"
  "agent.namespace" "namespace"
  "watchFilter" "labelValue"
  "namespaceSelector" "selector"
}}
{{- $others := dict
  "teleport.proxyAddr" "address"
  "teleport.authAddr" "address"
  "identity.joinToken" "joinToken"
  "outputNamespace" "namespace"
  "export.argocdNamespace" "namespace"
  "namespaceOverride" "namespace"
  "serviceAccount.name" "objectName"
  "priorityClassName" "objectName"
}}
{{- if not (or .Values.identity.file .Values.identity.joinToken) }}
{{- $_ := set (.Values.identity.tbot.enabled | default false | ternary $others $flags) "identity.secretName" "name" }}
{{- end }}
{{- if ((.Values.monitoring).podMonitor).enabled }}
{{- $_ := set $others "monitoring.podMonitor.interval" "scrapeInterval" }}
{{- end }}
{{- range $path, $kind := merge dict $flags $others }}
{{- with $text := (include "berth.valueAt" (list $ $path) | fromJson).value }}
{{- $filledIn := false }}
{{- if hasKey $flags $path }}
{{- $text = trim $text }}
{{- range $.Values.extraEnv }}
{{- $filledIn = or $filledIn (contains (printf "$(%v)" .name) $text) }}
{{- end }}
{{- end }}
{{- if not $filledIn }}{{ include "berth.check" (list $path $text $kind) }}{{ end }}
{{- end }}
{{- end }}
{{- range .Values.copyLabels }}
{{- include "berth.check" (list "an entry of copyLabels" . "copiedLabel") }}
{{- end }}
{{- $source := .Values.fullnameOverride | empty | ternary "the name made from nameOverride" "fullnameOverride" }}
{{- if or .Values.fullnameOverride .Values.nameOverride }}
{{- include "berth.check" (list $source (include "berth.fullname" .) "objectName") }}
{{- end }}
{{- end }}

{{- define "berth.faults.durations" }}
{{- /* The least that `berth run` takes. */}}
{{- $minima := dict
  "teleport.timeout" "1ms"
  "teleport.tokenTTL" "3s"
  "credentials.kubeconfigTTL" "1s"
  "credentials.tbotRestartAfter" "1ms"
  "credentials.probeInterval" "1s"
  "timing.resync" "100ms"
  "timing.watchTimeout" "2s"
  "timing.requestTimeout" "1ms"
  "timing.leaseDuration" "1s"
}}
{{- $tbot := .Values.identity.tbot }}
{{- if include "berth.runsTbot" . }}
{{- $minima = merge $minima (dict "identity.tbot.credentialTTL" "1ms" "identity.tbot.renewalInterval" "1ms") }}
{{- end }}
{{- $good := dict }}
{{- range $path, $minimum := $minima }}
{{- $text := (include "berth.valueAt" (list $ $path) | fromJson).value }}
{{- if kindIs "string" $text }}
{{- with include "berth.check" (list $path $text "duration") }}
{{- . }}
{{- else }}
{{- $length := include "berth.milliseconds" $text | float64 }}
{{- if lt $length (include "berth.milliseconds" $minimum | float64) }}
{{ $path }} is {{ quote $text }}, but it must be at least {{ $minimum }}
{{- else }}
{{- $_ := set $good $path $length }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- $ttl := get $good "identity.tbot.credentialTTL" }}
{{- $interval := get $good "identity.tbot.renewalInterval" }}
{{- if and $ttl $interval }}
{{- if le $ttl $interval }}
identity.tbot.credentialTTL is {{ quote $tbot.credentialTTL }}, but it must be longer than identity.tbot.renewalInterval ({{ $tbot.renewalInterval }}), or the identity expires before it is renewed
{{- end }}
{{- end }}
{{- end }}

{{- define "berth.faults.images" }}
{{- $images := dict "image" .Values.image }}
{{- if include "berth.runsTbot" . }}
{{- $_ := set $images "identity.tbot.image" .Values.identity.tbot.image }}
{{- if not (or .Values.identity.tbot.image.tag .Values.identity.tbot.image.digest) }}
set identity.tbot.image.tag to a version of Teleport
{{- end }}
{{- end }}
{{- /* The whole decides, since a tag may end in a digest. The parts say what to change. */}}
{{- $whole := printf "^%s(:%s)?(@%s)?$" (include "berth.pattern.repository" .) (include "berth.pattern.tag" .) (include "berth.pattern.digest" .) }}
{{- range $path, $image := $images }}
{{- if not (regexMatch $whole (include "berth.image" (list $ $image))) }}
{{- include "berth.check" (list (print $path ".repository") $image.repository "repository") }}
{{- range $part := list "tag" "digest" }}
{{- with get $image $part }}{{ include "berth.check" (list (print $path "." $part) . $part) }}{{ end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- define "berth.faults.metadata" }}
{{- $labels := list "commonLabels" "podLabels" "nodeSelector" "serviceAccount.labels" }}
{{- $annotations := list "commonAnnotations" "podAnnotations" "serviceAccount.annotations" }}
{{- range $name, $values := .Values.monitoring }}
{{- if $values.enabled }}
{{- $labels = append $labels (printf "monitoring.%s.labels" $name) }}
{{- $annotations = append $annotations (printf "monitoring.%s.annotations" $name) }}
{{- end }}
{{- end }}
{{- range $path := $labels }}
{{- range $key, $value := (include "berth.valueAt" (list $ $path) | fromJson).value }}
{{- include "berth.check" (list (print "a key of " $path) $key "labelKey") }}
{{- with $value }}{{ include "berth.check" (list (print $path "." $key) . "labelValue") }}{{ end }}
{{- end }}
{{- end }}
{{- range $path := $annotations }}
{{- range $key, $_ := (include "berth.valueAt" (list $ $path) | fromJson).value }}
{{- include "berth.check" (list (print "a key of " $path) (lower $key) "labelKey") }}
{{- end }}
{{- end }}
{{- end }}

{{- define "berth.faults.readers" }}
{{- range $index, $reader := .Values.readers }}
{{- $path := printf "readers[%d]" $index }}
{{- $isAccount := eq .kind "ServiceAccount" }}
{{- if $isAccount }}
{{- include "berth.check" (list (print $path ".name") .name "objectName") }}
{{- with .namespace }}
{{- include "berth.check" (list (print $path ".namespace") . "namespace") }}
{{- else }}
set {{ $path }}.namespace to the namespace of the ServiceAccount {{ .name }}
{{- end }}
{{- else if not .name }}
set {{ $path }}.name to the name of the {{ .kind }}
{{- end }}
{{- if and .apiGroup (or $isAccount (ne (toString .apiGroup) "rbac.authorization.k8s.io")) }}
{{ $path }}.apiGroup is not that of a {{ .kind }}: leave it out
{{- end }}
{{- end }}
{{- if .Values.readers }}
{{- if eq (toString .Values.outputNamespace) (include "berth.namespace" .) }}
readers could read berth's identity and join tokens: set outputNamespace to a namespace other than berth's own
{{- end }}
{{- if not (include "berth.createsRBAC" .) }}
readers get no rights while rbac.create is false: bind them yourself, and leave readers out
{{- end }}
{{- end }}
{{- end }}

{{- define "berth.faults.join" }}
{{- $identity := .Values.identity }}
{{- $levels := include "berth.accessLevels" . | fromJson }}
{{- range $level, $token := $levels }}
{{- include "berth.check" (list "a key of identity.accessLevels" $level "level") }}
{{- include "berth.check" (list (print "identity.accessLevels." $level) $token "joinToken") }}
{{- if and $token (eq $token ($identity.joinToken | default "")) }}
identity.accessLevels.{{ $level }} is identity.joinToken, whose bot manages tokens and locks: give the level a token of its own
{{- end }}
{{- end }}
{{- if and $levels.default (eq (toString .Values.credentials.source) "tbot") }}
identity.accessLevels.default cannot be used while credentials.source is tbot, which provides that level: leave it out
{{- end }}
{{- if not $identity.joinToken }}
{{- range $path, $value := dict "identity.accessLevels" $levels "identity.joinJWTFile" $identity.joinJWTFile }}
{{- if $value }}
{{ $path }} is for a berth that joins Teleport by itself: set identity.joinToken, or leave it out
{{- end }}
{{- end }}
{{- else if $identity.file }}
identity.file and identity.joinToken each give berth an identity: leave one out
{{- end }}
{{- if include "berth.projectsJWT" . }}
{{- range .Values.extraVolumeMounts }}
{{- if eq (toString .mountPath | clean) (include "berth.jwtFolder" $) }}
extraVolumeMounts has {{ .mountPath }}, where the chart mounts berth's token: set identity.joinJWTFile to use your own
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- define "berth.faults.agent" }}
{{- if not (include "berth.installer" .) }}
{{- $defaults := dict
  "agent.chart.repo" "https://charts.releases.teleport.dev"
  "agent.chart.version" ""
  "agent.namespace" "teleport-agent"
  "agent.values" ""
}}
{{- if eq (toString .Values.agent.join) "kubernetes" }}{{ $_ := unset $defaults "agent.namespace" }}{{ end }}
{{- range $path, $default := $defaults }}
{{- $value := (include "berth.valueAt" (list $ $path) | fromJson).value }}
{{- if and $value (ne (toString $value) $default) }}
{{ $path }} is for agents that berth installs: set agent.install to flux or caaph, or leave it out
{{- end }}
{{- end }}
{{- end }}
{{- if and .Values.agent.roles (not (has "kube" .Values.agent.roles)) }}
agent.roles must include kube, the role that serves the cluster
{{- end }}
{{- end }}

{{- /* berth does not start with values for the fleet that need more roles than it may grant. */}}
{{- define "berth.faults.roles" }}
{{- $allowed := .Values.agent.roles | default (list "kube" "app") }}
{{- $lists := dict "apps" "app" "appResources" "app" "databases" "db" "databaseResources" "db" "awsDatabases" "db" "azureDatabases" "db" }}
{{- $top := .Values.agent.values | default dict }}
{{- range $path, $values := dict "agent.values" $top "agent.values.teleport-kube-agent" (get $top "teleport-kube-agent") }}
{{- if kindIs "map" $values }}
{{- range $key, $value := $values }}
{{- $roles := list }}
{{- if and (eq $key "roles") $value }}
{{- $roles = regexFindAll `[^,\s]+` (join "," $value | lower) -1 }}
{{- else if and (hasKey $lists $key) (kindIs "slice" $value) $value }}
{{- $roles = list (get $lists $key) }}
{{- end }}
{{- range $roles }}
{{- if not (has . $allowed) }}
{{ $path }}.{{ $key }} needs the role {{ . }}, but agent.roles allows only {{ join ", " $allowed }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- define "berth.faults.shards" }}
{{- with $shards := .Values.shards }}
{{- if $.Values.watchFilter }}
shards and watchFilter each say which Clusters to serve: leave one out
{{- end }}
{{- range $shard := uniq $shards }}
{{- $name := include "berth.shardName" (list $ $shard) }}
{{- with include "berth.check" (list "an entry of shards" $shard "shard") }}
{{- . }}
{{- else }}
{{- if gt (len $name) 63 }}
the shard {{ $shard }} would have the Deployment {{ $name }}, whose name is over 63 characters: shorten the shard's name, or set fullnameOverride
{{- else if eq $shard "tbot" }}
the shard tbot would have the Deployment {{ $name }}, whose name is kept for berth's tbot: choose another
{{- end }}
{{- end }}
{{- if gt (sub (len $shards) (len (without $shards $shard))) 1 }}
shards has {{ quote $shard }} more than once: give each shard a name of its own
{{- end }}
{{- end }}
{{- range $.Values.extraEnv }}
{{- if has .name (list "BERTH_SHARDS" "BERTH_WATCH_FILTER") }}
{{ .name }} in extraEnv says what shards already does: leave one out
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- define "berth.faults.pods" }}
{{- with .Values }}
{{- if eq (toString .enabled) "false" }}
enabled=false works only through a chart that depends on this one: add `condition: {{ $.Chart.Name }}.enabled` to that dependency
{{- end }}
{{- if and .identity.file (include "berth.runsTbot" $) }}
identity.file replaces the Secret that tbot writes: set identity.tbot.enabled to false
{{- end }}
{{- $sources := list "BERTH_JOIN_TOKEN" "BERTH_IDENTITY_FILE" "BERTH_IDENTITY_SECRET" }}
{{- $used := coalesce (and .identity.joinToken "BERTH_JOIN_TOKEN") (and .identity.file "BERTH_IDENTITY_FILE") (and .identity.secretName "BERTH_IDENTITY_SECRET") }}
{{- range .extraEnv }}
{{- if and $used (has .name (without $sources $used)) }}
{{ .name }} in extraEnv names a second identity: use one of identity.joinToken, identity.file and identity.secretName
{{- end }}
{{- end }}
{{- if and .ports.metrics (eq (int .ports.metrics) (int .ports.probes)) }}
ports.metrics and ports.probes are both {{ int .ports.metrics }}, but they must differ
{{- end }}
{{- $security := include "berth.overlay" (list .podSecurityContext .securityContext) | fromJson }}
{{- if and $security.runAsNonRoot (eq (toString $security.runAsUser) "0") }}
runAsUser is 0 while runAsNonRoot is true, so no pod would start: change podSecurityContext or securityContext
{{- end }}
{{- $account := .serviceAccount | default dict }}
{{- if not (dig "create" true $account) }}
{{- if not $account.name }}
serviceAccount.create is false: set serviceAccount.name to the account that berth should use
{{- end }}
{{- else if and (include "berth.runsTbot" $) (eq (include "berth.serviceAccount" $) (printf "%s-tbot" (include "berth.fullname" $))) }}
serviceAccount.name is that of tbot's own account: choose another
{{- end }}
{{- end }}
{{- end }}
