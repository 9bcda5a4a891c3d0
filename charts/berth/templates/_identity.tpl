{{/* Where berth's Teleport identity comes from: `file`, `tbot`, `secret` or, if none is selected, its own `join`. */}}
{{- define "berth.identity" -}}
{{- with .Values.identity }}
{{- if .file }}file{{ else if .tbot.enabled }}tbot{{ else if .secretName }}secret{{ else }}join{{ end }}
{{- end }}
{{- end }}

{{- define "berth.runsTbot" -}}
{{ if eq (include "berth.identity" .) "tbot" }}true{{ end }}
{{- end }}

{{/* Empty unless berth reads its identity from a Secret. */}}
{{- define "berth.identitySecret" -}}
{{ if has (include "berth.identity" .) (list "tbot" "secret") }}{{ .Values.identity.secretName | default "identity-output" }}{{ end }}
{{- end }}

{{/* The name that `berth bootstrap` gives. Management clusters that share a Teleport each have their own. */}}
{{- define "berth.defaultJoinToken" -}}
berth-{{ .Values.teleport.managementClusterName }}
{{- end }}

{{/* Empty unless berth joins by itself. */}}
{{- define "berth.joinToken" -}}
{{ if eq (include "berth.identity" .) "join" }}{{ .Values.identity.joinToken | default (include "berth.defaultJoinToken" .) }}{{ end }}
{{- end }}

{{- define "berth.tbotJoinToken" -}}
{{ .Values.identity.tbot.joinToken | default (include "berth.defaultJoinToken" .) }}
{{- end }}

{{/* The join token of each level in the values, in JSON. There are none unless berth joins by itself. */}}
{{- define "berth.accessLevels" -}}
{{- $levels := dict }}
{{- with $joinToken := include "berth.joinToken" . }}
{{- range $level, $token := $.Values.identity.accessLevels }}
{{- if kindIs "string" $token }}
{{- $_ := set $levels $level ($token | default (printf "%s-%s" $joinToken $level)) }}
{{- end }}
{{- end }}
{{- end }}
{{- toJson $levels }}
{{- end }}

{{/* Whether berth's own pod gets a ServiceAccount token for Teleport. */}}
{{- define "berth.projectsJWT" -}}
{{ if and (include "berth.joinToken" .) (not .Values.identity.joinJWTFile) }}true{{ end }}
{{- end }}

{{/* `token` in this folder is the default of --join-jwt-file. */}}
{{- define "berth.jwtFolder" -}}
/var/run/secrets/teleport
{{- end }}
