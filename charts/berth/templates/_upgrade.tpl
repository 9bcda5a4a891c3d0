{{/*
Running clusters depend on berth's identity, their node tokens and their agents' roles, and the
defaults for all three changed in 0.3.0. This says why an upgrade must not go ahead, or nothing.
*/}}
{{- define "berth.unsafeUpgrade" }}
{{- /* With a cluster to ask, even an empty list has the key `items`. */}}
{{- $deployments := lookup "apps/v1" "Deployment" (include "berth.namespace" .) "" }}
{{- $canSeeCluster := hasKey $deployments "items" }}
{{- $losses := include "berth.upgradeLosses" (list . $deployments.items) | splitList "\n" | compact | uniq }}

{{- if not (hasKey .Values "acceptDefaultsOf") }}
--reuse-values would keep the defaults of the chart that is installed. Upgrade with --reset-then-reuse-values instead.
{{ include "berth.formerDefaults" . }}

{{- else if .Values.acceptDefaultsOf }}

{{- else if $losses }}
berth 0.3.0 has new defaults, and this upgrade would take away what running clusters depend on. Nothing was changed. Set these values:
{{- range $losses }}
- {{ . }}
{{- end }}
To give Clusters that are created later the names and secret tokens of 0.2.0, also set clusterNames=global and agent.join=token.
To take the new default for each value that you do not set, follow CHANGELOG.md, and set acceptDefaultsOf=0.3.0.

{{- /* Argo CD renders every sync as an install and looks nothing up, but it passes the cluster's API versions. */}}
{{- else if and (not $canSeeCluster) .Release.IsInstall (.Capabilities.APIVersions.Has "berth.dev/v1alpha1") }}
berth has been installed in this cluster, and this way of rendering the chart cannot see which version runs.
{{ include "berth.formerDefaults" . }}
Once the values say what you want, or if you never ran an earlier version, set acceptDefaultsOf=0.3.0.
{{- end }}
{{- end }}

{{- define "berth.formerDefaults" -}}
berth 0.3.0 has new defaults. To keep those of 0.2.0, set each of these values that you have not chosen yourself:
- identity.tbot.enabled=true and identity.tbot.joinToken=berth, unless you have set identity.joinToken or turned tbot off
- identity.secretName=identity-output, if a tbot of yours writes that Secret
- agent.nodeToken=true
- agent.roles={kube,app}
- clusterNames=global and agent.join=token, which concern only Clusters that are created later
{{- end }}

{{/*
Takes the root context and the Deployments of berth's namespace. Gives a line for each thing that
an earlier chart installed for this release, and that the values would take away.
*/}}
{{- define "berth.upgradeLosses" }}
{{- $root := first . }}
{{- range $deployment := last . }}
{{- $labels := $deployment.metadata.labels | default dict }}
{{- $isThisRelease := eq (get $labels "app.kubernetes.io/instance") $root.Release.Name }}
{{- $isEarlier := regexMatch (printf `^%s-0\.[12]\.` $root.Chart.Name) (get $labels "helm.sh/chart") }}
{{- if and $isThisRelease $isEarlier }}
{{- if eq (get $deployment.spec.selector.matchLabels "app.kubernetes.io/component") "tbot" }}
{{- include "berth.upgradeLosses.tbot" (list $root $deployment.metadata) }}
{{- else }}
{{- include "berth.upgradeLosses.operator" (list $root $deployment.spec.template.spec.containers $deployment.metadata) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes the root context, and the metadata of tbot's Deployment, whose ConfigMap has the same name. */}}
{{- define "berth.upgradeLosses.tbot" }}
{{- $root := first . }}
{{- if not (include "berth.runsTbot" $root) }}
identity.tbot.enabled=true keeps the tbot from which berth has its identity
{{- end }}
{{- $config := lookup "v1" "ConfigMap" (last .).namespace (last .).name | dig "data" "tbot.yaml" "" | fromYaml }}
{{- $token := dig "onboarding" "token" "" $config }}
{{- if and $token (not $root.Values.identity.tbot.joinToken) (ne $token (include "berth.defaultJoinToken" $root)) }}
identity.tbot.joinToken={{ $token }} keeps the join token that Teleport has for that tbot
{{- end }}
{{- end }}

{{/* Takes the root context, and the containers and the metadata of berth's Deployment. */}}
{{- define "berth.upgradeLosses.operator" }}
{{- $root := first . }}
{{- $agent := $root.Values.agent }}
{{- $installed := dict }}
{{- range $container := index . 1 }}
{{- range $container.args }}
{{- $flag := splitn "=" 2 . }}
{{- $_ := set $installed $flag._0 $flag._1 }}
{{- end }}
{{- end }}

{{- $secret := get $installed "--identity-secret" }}
{{- $hasTbot := lookup "apps/v1" "Deployment" (last .).namespace (printf "%s-tbot" (include "berth.fullname" $root)) }}
{{- if and $secret (not $hasTbot) (eq (include "berth.identity" $root) "join") }}
identity.secretName={{ $secret }} keeps the Secret from which berth has its identity
{{- end }}
{{- if and (hasKey $installed "--shards") $root.Values.shards }}
acceptDefaultsOf=0.3.0, once every Cluster has its shard in the label berth.dev/shard, keeps the shards serving their Clusters
{{- end }}
{{- /* The earlier charts passed these two flags only to change their defaults. */}}
{{- if not (or (hasKey $installed "--node-token") $agent.nodeToken) }}
agent.nodeToken=true keeps the tokens by which machines join Teleport as SSH nodes
{{- end }}
{{- if not (or (hasKey $installed "--agent-roles") (has "app" ($agent.roles | default list))) }}
agent.roles={kube,app} keeps the role by which agents serve applications
{{- end }}
{{- end }}
