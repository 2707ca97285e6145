{{- $set := include "nodetend.file" (list $ "base/daemonset.yaml") | fromYaml }}
{{- $template := $set.spec.template }}
{{- $pod := $template.spec }}
{{- $agent := first $pod.containers }}

{{- $_ := set $agent "image" (include "nodetend.image" .) }}
{{- $_ = set $agent "imagePullPolicy" (include "nodetend.pullPolicy" .) }}
{{- $_ = set $agent "args" (concat $agent.args (default list .Values.extraArgs)) }}
{{- $_ = set $agent "env" (concat $agent.env (default list .Values.extraEnv)) }}
{{- if .Values.dryRun }}
{{- $_ = set $agent "env" (append $agent.env (dict "name" "NODETEND_DRY_RUN" "value" "true")) }}
{{- end }}
{{- if .Values.allowPrograms }}
{{- $_ = set $agent "env" (append $agent.env (dict "name" "NODETEND_ALLOW_PROGRAMS" "value" "true")) }}
{{- end }}
{{- $_ = set $agent "volumeMounts" (concat $agent.volumeMounts (default list .Values.extraVolumeMounts)) }}
{{- $_ = mergeOverwrite $agent.resources (default dict .Values.resources) }}
{{- include "nodetend.validateMemory" $agent.resources }}
{{- include "nodetend.validateArgs" (default list .Values.extraArgs) }}
{{- include "nodetend.validateEnv" (default list .Values.extraEnv) }}

{{- $_ = set $pod "volumes" (concat $pod.volumes (default list .Values.extraVolumes)) }}
{{- $_ = mergeOverwrite $pod.nodeSelector (default dict .Values.nodeSelector) }}
{{- range $key := list "imagePullSecrets" "affinity" "priorityClassName" }}
{{- with get $.Values $key }}
{{- $_ = set $pod $key . }}
{{- end }}
{{- end }}
{{- if kindIs "slice" .Values.tolerations }}
{{- /* Only the agent lifts its taint, so it has to be able to start under it. */}}
{{- $_ = set $pod "tolerations" (append .Values.tolerations (dict "key" "nodetend.io/problem" "operator" "Exists")) }}
{{- end }}

{{- $_ = mergeOverwrite $template.metadata.labels (default dict .Values.commonLabels) (default dict .Values.podLabels) }}
{{- $_ = mergeOverwrite $template.metadata.annotations (default dict .Values.podAnnotations) }}
{{- with .Values.daemonsetAnnotations }}
{{- $_ = set $set.metadata "annotations" . }}
{{- end }}
{{- with .Values.updateStrategy }}
{{- $_ = set $set.spec "updateStrategy" . }}
{{- end }}
{{- include "nodetend.object" (list $ $set dict) }}
