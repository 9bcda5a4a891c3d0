{{/*
The mistakes that deserve a message in words. Each template takes the root context, and gives a
line for each mistake. values.schema.json checks keys, types and names, and `berth run` the rest.
*/}}

{{- define "berth.mistakes.required" }}
{{- with .Values.teleport }}
{{- if not .proxyAddr }}
set teleport.proxyAddr to the Teleport proxy's host:port
{{- end }}
{{- if not .managementClusterName }}
set teleport.managementClusterName to this cluster's name
{{- end }}
{{- if and (not .teleportClusterName) (or (include "berth.runsTbot" $) (include "berth.projectsJWT" $)) }}
set teleport.teleportClusterName to the name that `tctl status` prints
{{- end }}
{{- end }}
{{- end }}

{{- /* An address or a URL may hold a password, so neither is quoted. */}}
{{- define "berth.mistakes.texts" }}
{{- with .Values }}
{{- range $key, $address := pick .teleport "proxyAddr" "authAddr" }}
{{- if and $address (not (regexMatch `^[^/@\s]+:[0-9]+$` $address)) }}
teleport.{{ $key }} must be a host and a port such as teleport.example.com:443, with no scheme or path
{{- end }}
{{- end }}
{{- if and .agent.chart.repo (not (regexMatch `^(https|oci)://[^@?\s]+$` .agent.chart.repo)) }}
agent.chart.repo must be a URL that begins with https:// or oci://, with no user, password or query
{{- end }}
{{- if and .agent.chart.version (not (regexMatch `^(auto|v?[0-9]+\.[0-9]+\.[0-9]+([-+]\S+)?)$` .agent.chart.version)) }}
agent.chart.version is {{ quote .agent.chart.version }}, but it must be auto or one exact version such as 18.7.6, not a range
{{- end }}
{{- range $path, $lifetime := dict
  "teleport.tokenTTL" .teleport.tokenTTL
  "credentials.kubeconfigTTL" .credentials.kubeconfigTTL
  "credentials.lockTTL" .credentials.lockTTL
}}
{{- if and $lifetime (not (regexMatch `^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$` $lifetime)) }}
{{ $path }} is {{ quote $lifetime }}, but it must be a duration such as 90s or 1h30m, in the units h, m, s and ms (a day is 24h)
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- define "berth.mistakes.identity" }}
{{- $kind := include "berth.identity" . }}
{{- with .Values.identity }}
{{- if and .file (or .tbot.enabled .secretName) }}
identity.file replaces the Secret with berth's identity: leave identity.tbot.enabled and identity.secretName out
{{- end }}
{{- if ne $kind "join" }}
{{- $selectedBy := get (dict "tbot" "identity.tbot.enabled" "secret" "identity.secretName" "file" "identity.file") $kind }}
{{- range $key, $value := dict "joinToken" .joinToken "joinJWTFile" .joinJWTFile "joinRate" .joinRate "accessLevels" (values (.accessLevels | default dict) | compact) }}
{{- if $value }}
identity.{{ $key }} is for berth's own join, which {{ $selectedBy }} turns off: leave one of them out
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- define "berth.mistakes.readers" }}
{{- range $index, $reader := .Values.readers }}
{{- if and (eq .kind "ServiceAccount") (not .namespace) }}
set readers[{{ $index }}].namespace to the namespace of the ServiceAccount {{ .name }}
{{- else if and (ne .kind "ServiceAccount") .namespace }}
readers[{{ $index }}].namespace does not limit a {{ .kind }}, who would read every kubeconfig: leave it out, or use a grant
{{- end }}
{{- end }}
{{- if .Values.readers }}
{{- if eq .Values.outputNamespace (include "berth.namespace" .) }}
readers could read berth's ledgers and their join tokens: set outputNamespace to a namespace other than berth's own
{{- end }}
{{- if not .Values.rbac.create }}
readers get no rights while rbac.create is false: bind them yourself, and leave readers out
{{- end }}
{{- end }}
{{- end }}

{{- define "berth.mistakes.agent" }}
{{- with .Values.agent }}
{{- if eq .install "none" }}
{{- $forInstallers := dict "chart.repo" .chart.repo "chart.version" (.chart.version | default "" | trimPrefix "auto") "values" .values }}
{{- /* An agent that joins with no secret is admitted by its namespace, whoever installs it. */}}
{{- if and (ne .join "kubernetes") (ne (toString .namespace) "teleport-agent") }}
{{- $_ := set $forInstallers "namespace" .namespace }}
{{- end }}
{{- range $key, $value := $forInstallers }}
{{- if $value }}
agent.{{ $key }} is for agents that berth installs: set agent.install to flux or caaph, or leave it out
{{- end }}
{{- end }}
{{- end }}
{{- $allowed := .roles | default (list "kube") }}
{{- if not (has "kube" $allowed) }}
agent.roles must include kube, the role that serves the cluster
{{- end }}
{{- $values := .values | default dict }}
{{- range $key, $role := dict "apps" "app" "appResources" "app" "databases" "db" "databaseResources" "db" }}
{{- if and (get $values $key) (not (has $role $allowed)) }}
agent.values.{{ $key }} needs the role {{ $role }}: add it to agent.roles
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- define "berth.mistakes.pods" }}
{{- with .Values }}
{{- if not .enabled }}
enabled=false works only through a chart that depends on this one: add `condition: {{ $.Chart.Name }}.enabled` to that dependency
{{- end }}
{{- if not (or .serviceAccount.create .serviceAccount.name) }}
serviceAccount.create is false: set serviceAccount.name to the account that berth should use
{{- end }}
{{- if and (has "tbot" (.shards | default list)) (include "berth.runsTbot" $) }}
the shard tbot would have the same Deployment as berth's tbot: choose another name
{{- end }}
{{- $flags := include "berth.flags" (list $ (include "berth.shards" $ | fromJsonArray | first)) }}
{{- range $variable := .extraEnv }}
{{- $flag := trimPrefix "BERTH_" $variable.name | lower | replace "_" "-" }}
{{- if and (hasPrefix "BERTH_" $variable.name) (contains (printf `"--%s=` $flag) $flags) }}
{{ $variable.name }} in extraEnv would have no effect, because the chart passes --{{ $flag }}: set that flag's value instead
{{- end }}
{{- end }}
{{- end }}
{{- end }}
