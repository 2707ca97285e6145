{{/* Values that the schema accepts, but with which an agent would not start or would ignore a setting. */}}

{{/* Fails for a memory limit below 32Mi, such as `512` (bytes) or `512m` (millibytes). Takes the resources. */}}
{{- define "nodetend.validateMemory" -}}
{{- $units := dict "" 1.0 "m" 1e-3 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024.0 "Mi" 1048576.0 "Gi" 1073741824.0 "Ti" 1099511627776.0 -}}
{{- with dig "memory" "" (default dict .limits) -}}
{{- $unit := regexFind "[A-Za-z]*$" (toString .) -}}
{{- if not (hasKey $units $unit) -}}
{{- fail (printf "resources.limits.memory: %v has an unknown unit; write it like 128Mi" .) -}}
{{- end -}}
{{- if lt (mulf (trimSuffix $unit (toString .)) (get $units $unit)) 33554432.0 -}}
{{- fail (printf "resources.limits.memory: %v is below the 32Mi that an agent needs; without a unit it counts bytes, so write it like 128Mi" .) -}}
{{- end -}}
{{- end -}}
{{- end }}

{{/* Fails for an argument that `nodetend run` rejects. Takes extraArgs. A test compares the lists with its --help. */}}
{{- define "nodetend.validateArgs" -}}
{{- $switches := splitList " " "dry-run allow-programs enable-k8s-exporter k8s-exporter-write-events k8s-exporter-update-node-conditions logtostderr alsologtostderr" -}}
{{- $options := concat
  (splitList " " "listen log-format node-name kubeconfig context config host-root namespace n")
  (splitList " " "config.system-log-monitor system-log-monitors config.custom-plugin-monitor custom-plugin-monitors")
  (splitList " " "address port prometheus-address prometheus-port hostname-override k8s-exporter-heartbeat-period")
  (splitList " " "config.system-stats-monitor exporter.stackdriver apiserver-override event-namespace apiserver-wait-timeout apiserver-wait-interval")
  (splitList " " "kube-api-qps kube-api-burst v vmodule stderrthreshold log_dir log_file log_file_max_size") -}}
{{- $pendingOption := "" -}}
{{- range . -}}
{{- $name := regexReplaceAll "^(?:--([^=]*)|-([nv]))?.*$" . "${1}${2}" -}}
{{- if $pendingOption -}}
{{- $pendingOption = "" -}}
{{- else if has $name $options -}}
{{- $pendingOption = regexFind "^(--[^=]+|-[nv])$" . -}}
{{- else if hasPrefix "--dry-run=" . -}}
{{- fail "extraArgs: --dry-run takes no value; use the value dryRun" -}}
{{- else if not (has $name $switches) -}}
{{- fail (printf "extraArgs: %s is not a flag of `nodetend run`; `nodetend run --help` lists them" .) -}}
{{- end -}}
{{- end -}}
{{- if $pendingOption -}}
{{- fail (printf "extraArgs: %s needs a value" $pendingOption) -}}
{{- end -}}
{{- end }}

{{/* Fails for a mistyped NODETEND_ variable, which an agent would ignore. Takes extraEnv. */}}
{{- define "nodetend.validateEnv" -}}
{{- $variables := splitList " " "NODETEND_LISTEN NODETEND_DRY_RUN NODETEND_LOG_FORMAT NODETEND_NODE_NAME NODETEND_KUBECONFIG NODETEND_CONFIG NODETEND_HOST_ROOT NODETEND_NAMESPACE NODETEND_ALLOW_PROGRAMS" -}}
{{- range . -}}
{{- if and (hasPrefix "NODETEND_" (upper .name)) (not (has .name $variables)) -}}
{{- fail (printf "extraEnv: nodetend does not read %s; its variables are %s" .name (join ", " $variables)) -}}
{{- end -}}
{{- end -}}
{{- end }}
