{{/* A line for each value that is harmless, but has no effect beside the others. */}}
{{- define "berth.warnings" }}
{{- include "berth.warnings.switchedOff" . }}
{{- include "berth.warnings.overruled" . }}
{{- end }}

{{- define "berth.warnings.switchedOff" }}
{{- with .Values }}
{{- $direct := ne (toString .credentials.source) "tbot" }}
{{- $tbot := include "berth.runsTbot" $ }}
{{- $noTbot := empty .identity.joinToken | ternary "identity.tbot.enabled is false" "identity.joinToken is set" }}
{{- $noAudience := empty .identity.joinToken | ternary $noTbot "identity.joinJWTFile is set" }}
{{- $noSecret := empty .identity.joinToken | ternary "identity.file is set" $noTbot }}
{{- /* Whether a feature is on, the words for its being off, and its values with their defaults. */}}
{{- $features := list
  (list (or $tbot (include "berth.projectsJWT" $)) $noAudience (dict "teleport.teleportClusterName" ""))
  (list $tbot $noTbot (dict
    "identity.tbot.joinToken" "berth"
    "identity.tbot.credentialTTL" "12h"
    "identity.tbot.renewalInterval" "20m"
    "identity.tbot.image.repository" "public.ecr.aws/gravitational/tbot-distroless"
    "identity.tbot.image.tag" "18.7.6"
    "identity.tbot.image.digest" ""
    "identity.tbot.image.pullPolicy" "IfNotPresent"
    "identity.tbot.resources" (fromYaml "{requests: {cpu: 10m, memory: 64Mi}, limits: {memory: 256Mi}}")))
  (list (not (or .identity.file .identity.joinToken)) $noSecret (dict "identity.secretName" "identity-output"))
  (list (or $direct .identity.accessLevels) "credentials.source is tbot" (dict "credentials.kubeconfigTTL" "24h"))
  (list (not $direct) "credentials.source is direct" (dict "credentials.tbotRestartAfter" "30s"))
  (list (has "argocd" (.export.to | default list)) "export.to lacks argocd" (dict "export.argocdNamespace" "argocd"))
  (list (not .image.digest) "image.digest is set" (dict "image.tag" ""))
  (list (not .fullnameOverride) "fullnameOverride is set" (dict "nameOverride" ""))
  (list (dig "create" true (.serviceAccount | default dict)) "serviceAccount.create is false" (dict
    "serviceAccount.labels" dict
    "serviceAccount.annotations" dict))
  (list .networkPolicy.enabled "networkPolicy.enabled is false" (dict
    "networkPolicy.metricsFrom" list
    "networkPolicy.apiServerPorts" (list 443 6443)
    "networkPolicy.extraEgress" list))
  (list (.monitoring.podMonitor).enabled "monitoring.podMonitor.enabled is false" (dict
    "monitoring.podMonitor.interval" "30s"
    "monitoring.podMonitor.labels" dict))
  (list (.monitoring.prometheusRule).enabled "monitoring.prometheusRule.enabled is false" (dict
    "monitoring.prometheusRule.labels" dict
    "monitoring.prometheusRule.runbookURL" ""))
  (list (.monitoring.dashboard).enabled "monitoring.dashboard.enabled is false" (dict
    "monitoring.dashboard.labels" (dict "grafana_dashboard" "1")
    "monitoring.dashboard.annotations" dict))
}}
{{- range $feature := $features }}
{{- if not (first $feature) }}
{{- range $path, $default := last $feature }}
{{- $value := (include "berth.valueAt" (list $ $path) | fromJson).value }}
{{- if and $value (ne (toJson $value) (toJson $default)) }}
{{ $path }} has no effect while {{ index $feature 1 }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- define "berth.warnings.overruled" }}
{{- with .Values }}
{{- $anyShard := list $ (include "berth.shards" $ | fromJsonArray | first) }}
{{- $selector := include "berth.shardSelector" $anyShard | fromYaml }}
{{- range $path, $own := dict "podLabels" $selector "commonLabels" (merge (include "berth.labels" $ | fromYaml) $selector) }}
{{- range $key, $_ := index $.Values $path }}
{{- if hasKey $own $key }}
{{ $path }} cannot replace the chart's own label {{ $key }}
{{- end }}
{{- end }}
{{- end }}
{{- $flags := include "berth.flags" $anyShard }}
{{- range .extraEnv }}
{{- $flag := toString .name | trimPrefix "BERTH_" | lower | replace "_" "-" }}
{{- if and (hasPrefix "BERTH_" (toString .name)) (contains (printf `"--%s=` $flag) $flags) }}
{{ .name }} in extraEnv has no effect, since the chart passes --{{ $flag }}
{{- end }}
{{- end }}
{{- range $index, $reader := .readers }}
{{- if and .namespace (ne .kind "ServiceAccount") }}
readers[{{ $index }}].namespace has no effect: this {{ .kind }} may read every kubeconfig
{{- end }}
{{- end }}
{{- if gt (len (.fullnameOverride | default "")) 53 }}
fullnameOverride is cut to {{ include "berth.fullname" $ }}
{{- end }}
{{- if (.global).imageRegistry }}
global.imageRegistry has no effect: set image.repository and identity.tbot.image.repository
{{- end }}
{{- if and .identity.file (not .extraVolumeMounts) }}
the chart mounts nothing at identity.file: use extraVolumes and extraVolumeMounts
{{- end }}
{{- if and .identity.joinJWTFile (not .extraVolumeMounts) (ne .identity.joinJWTFile "/var/run/secrets/kubernetes.io/serviceaccount/token") }}
the chart mounts nothing at identity.joinJWTFile: use extraVolumes and extraVolumeMounts
{{- end }}
{{- $tbot := include "berth.runsTbot" $ }}
{{- $asked := .credentials.kubeconfigTTL | default "24h" }}
{{- $most := .identity.tbot.credentialTTL }}
{{- if and $tbot (gt (include "berth.milliseconds" $most | float64) (include "berth.milliseconds" "24h" | float64)) }}
identity.tbot.credentialTTL is {{ $most }}, but Teleport grants tbot at most 24h
{{- end }}
{{- if and $tbot $most (ne (toString .credentials.source) "tbot") (ne $asked "24h") }}
{{- if gt (include "berth.milliseconds" $asked | float64) (include "berth.milliseconds" $most | float64) }}
credentials.kubeconfigTTL is {{ $asked }}, but no kubeconfig outlives identity.tbot.credentialTTL ({{ $most }})
{{- end }}
{{- end }}
{{- end }}
{{- end }}
