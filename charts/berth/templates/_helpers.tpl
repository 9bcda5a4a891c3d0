{{/* Short enough to take a suffix and stay a valid label value. */}}
{{- define "berth.fullname" -}}
{{- $chart := .Values.nameOverride | default .Chart.Name }}
{{- $name := contains $chart .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $chart) }}
{{- .Values.fullnameOverride | default $name | trunc 53 | trimSuffix "-" }}
{{- end }}

{{- define "berth.namespace" -}}
{{ .Values.namespaceOverride | default .Release.Namespace }}
{{- end }}

{{- define "berth.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (include "berth.fullname" .) }}
{{- end }}

{{- define "berth.agentValuesName" -}}
{{ include "berth.fullname" . }}-agent-values
{{- end }}

{{- define "berth.agentValuesFolder" -}}
/etc/berth/agent
{{- end }}

{{/* For objects outside the release's namespace, where releases of one name would collide. */}}
{{- define "berth.qualifiedName" -}}
{{ include "berth.namespace" . }}:{{ include "berth.fullname" . }}
{{- end }}

{{/* Neither a label nor an image tag may hold the "+" of build metadata. */}}
{{- define "berth.version" -}}
{{ . | replace "+" "_" | trunc 63 | trimAll "-_." }}
{{- end }}

{{- define "berth.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "berth.operatorSelector" -}}
{{ include "berth.selector" . }}
app.kubernetes.io/component: operator
{{- end }}

{{/* The shard of each operator Deployment, in JSON. Without `shards` there is one, whose shard is "". */}}
{{- define "berth.shards" -}}
{{ .Values.shards | default (list "") | toJson }}
{{- end }}

{{- define "berth.shardLabel" -}}
berth.dev/shard
{{- end }}

{{/* Takes the root context and a shard. */}}
{{- define "berth.shardName" -}}
{{ include "berth.fullname" (first .) }}{{ with last . }}-{{ . }}{{ end }}
{{- end }}

{{/* Takes the root context and a shard. */}}
{{- define "berth.shardSelector" -}}
{{ include "berth.operatorSelector" (first .) }}
{{- with last . }}
{{ include "berth.shardLabel" . }}: {{ quote . }}
{{- end }}
{{- end }}

{{- define "berth.labels" -}}
{{ include "berth.selector" . }}
app.kubernetes.io/version: {{ include "berth.version" .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ include "berth.version" (printf "%s-%s" .Chart.Name .Chart.Version) | quote }}
{{- end }}

{{/* Takes maps, and gives them as one in JSON. Later ones win, even with an empty string, unlike in `merge`. */}}
{{- define "berth.overlay" -}}
{{- $all := dict }}
{{- range . }}
{{- range $key, $value := . }}
{{- $_ := set $all $key $value }}
{{- end }}
{{- end }}
{{- toJson $all }}
{{- end }}

{{/* Takes the root context, a name, a namespace ("" for none), and perhaps a map with `labels` and `annotations`. */}}
{{- define "berth.metadata" -}}
{{- $root := index . 0 }}
{{- $own := eq (len .) 4 | ternary (last .) dict }}
{{- $labels := list $root.Values.commonLabels (include "berth.labels" $root | fromYaml) $own.labels -}}
metadata:
  name: {{ index . 1 | quote }}
  {{- with index . 2 }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- include "berth.overlay" $labels | fromJson | toYaml | nindent 4 }}
  {{- with include "berth.overlay" (list $root.Values.commonAnnotations $own.annotations) | fromJson }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{/* Takes the root context, the Deployment's selector, and the checksums of what the pod reads once. */}}
{{- define "berth.podMetadata" -}}
{{- $values := (index . 0).Values -}}
metadata:
  labels:
    {{- include "berth.overlay" (list $values.commonLabels $values.podLabels (index . 1)) | fromJson | toYaml | nindent 4 }}
  {{- with include "berth.overlay" (list $values.commonAnnotations $values.podAnnotations (index . 2)) | fromJson }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{/* Takes the root context, a kind of role, its name and namespace, and the subjects to bind it to. */}}
{{- define "berth.binding" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ index . 1 }}Binding
{{ include "berth.metadata" (list (index . 0) (index . 2) (index . 3)) }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ index . 1 }}
  name: {{ index . 2 | quote }}
subjects:
  {{- index . 4 | toYaml | nindent 2 }}
{{- end }}

{{/* What the pods of berth and of its tbot share. */}}
{{- define "berth.podSettings" -}}
automountServiceAccountToken: true
enableServiceLinks: false
{{- $pullSecrets := .Values.imagePullSecrets | default list }}
{{- if kindIs "slice" (.Values.global).imagePullSecrets }}
{{- range .Values.global.imagePullSecrets }}
{{- $pullSecrets = append $pullSecrets (kindIs "map" . | ternary . (dict "name" .)) }}
{{- end }}
{{- end }}
{{- with uniq $pullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- range $field, $value := pick .Values "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- if $value }}
{{ dict $field $value | toYaml }}
{{- end }}
{{- end }}
securityContext:
  {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- end }}

{{/* Takes the root context, and the values of an image. */}}
{{- define "berth.image" -}}
{{- $version := include "berth.version" (index . 0).Chart.AppVersion }}
{{- with index . 1 }}
{{- .repository }}{{ with .digest }}@{{ . }}{{ else }}:{{ .tag | default $version }}{{ end }}
{{- end }}
{{- end }}

{{/* What their containers share. Takes the root context, and the values that hold `image` and `resources`. */}}
{{- define "berth.containerSettings" -}}
{{- $root := index . 0 }}
{{- $values := index . 1 }}
{{- $security := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) -}}
image: {{ include "berth.image" (list $root $values.image) | quote }}
imagePullPolicy: {{ $values.image.pullPolicy }}
resources:
  {{- toYaml $values.resources | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  {{- mergeOverwrite $security ($root.Values.securityContext | default dict) | toYaml | nindent 2 }}
{{- end }}
