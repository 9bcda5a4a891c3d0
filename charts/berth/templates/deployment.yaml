{{- $namespace := include "berth.namespace" . }}
{{- $volumes := .Values.extraVolumes | default list }}
{{- $mounts := .Values.extraVolumeMounts | default list }}
{{- $checksums := dict }}
{{- with .Values.agent.values }}
{{- $volumes = append $volumes (dict "name" "berth-agent-values" "configMap" (dict "name" (include "berth.agentValuesName" $))) }}
{{- $mounts = append $mounts (dict "name" "berth-agent-values" "mountPath" (include "berth.agentValuesFolder" $) "readOnly" true) }}
{{- /* berth reads the file only once. */}}
{{- $checksums = dict "checksum/agent-values" (toYaml . | sha256sum) }}
{{- end }}
{{- if include "berth.projectsJWT" . }}
{{- $token := dict "path" "token" "audience" .Values.teleport.teleportClusterName "expirationSeconds" 600 }}
{{- $volumes = append $volumes (dict "name" "berth-join-token" "projected" (dict "sources" (list (dict "serviceAccountToken" $token)))) }}
{{- $mounts = append $mounts (dict "name" "berth-join-token" "mountPath" (include "berth.jwtFolder" .) "readOnly" true) }}
{{- end }}
{{- range $shard := include "berth.shards" . | fromJsonArray }}
{{- $selector := include "berth.shardSelector" (list $ $shard) }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "berth.metadata" (list $ (include "berth.shardName" (list $ $shard)) $namespace) }}
spec:
  replicas: {{ $.Values.replicas }}
  revisionHistoryLimit: {{ $.Values.revisionHistoryLimit }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    {{- include "berth.podMetadata" (list $ (fromYaml $selector) $checksums) | nindent 4 }}
    spec:
      serviceAccountName: {{ include "berth.serviceAccount" $ | quote }}
      {{- include "berth.podSettings" $ | nindent 6 }}
      topologySpreadConstraints:
        {{- with $.Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- $selector | nindent 14 }}
        {{- end }}
        {{- end }}
      containers:
        - name: berth
          {{- include "berth.containerSettings" (list $ $.Values) | nindent 10 }}
          args:
            - run
            {{- include "berth.flags" (list $ $shard) | trim | nindent 12 }}
          {{- with $.Values.extraEnv }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: metrics, containerPort: {{ $.Values.ports.metrics }}}
            - {name: probes, containerPort: {{ $.Values.ports.probes }}}
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            periodSeconds: 5
          {{- with $mounts }}
          volumeMounts:
            {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- with $volumes }}
      volumes:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
