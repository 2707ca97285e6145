{{- if dig "gkeQuota" true .Values.AsMap }}
{{- $quota := include "nodetend.file" (list $ "base/gke.yaml") | fromYaml }}
{{- with .Values.priorityClassName }}
{{- $_ := set (first $quota.spec.scopeSelector.matchExpressions) "values" (list .) }}
{{- end }}
{{- include "nodetend.object" (list $ $quota dict) }}
{{- end }}
