{{- $monitor := default dict .Values.podMonitor }}
{{- if or .Values.prometheusOperator $monitor.enabled }}
{{- $object := include "nodetend.file" (list $ "components/prometheus-operator/podmonitor.yaml") | fromYaml }}
{{- with $monitor.interval }}
{{- $_ := set (first $object.spec.podMetricsEndpoints) "interval" . }}
{{- end }}
{{- include "nodetend.object" (list $ $object $monitor.labels) }}
{{- end }}

{{- $rule := default dict .Values.prometheusRule }}
{{- if or .Values.prometheusOperator $rule.enabled }}
{{- $object := include "nodetend.file" (list $ "components/prometheus-operator/rules.yaml") | fromYaml }}
{{- include "nodetend.object" (list $ $object $rule.labels) }}
{{- end }}

{{- $dashboard := default dict .Values.dashboard }}
{{- if $dashboard.enabled }}
{{- $metadata := dict "name" "nodetend-dashboard" "namespace" (default .Release.Namespace $dashboard.namespace) }}
{{- with $dashboard.annotations }}
{{- $_ := set $metadata "annotations" . }}
{{- end }}
{{- $data := dict "nodetend.json" (.Files.Get "monitoring/dashboard.json") }}
{{- $labels := default (dict "grafana_dashboard" "1") $dashboard.labels }}
{{- include "nodetend.object" (list $ (dict "apiVersion" "v1" "kind" "ConfigMap" "metadata" $metadata "data" $data) $labels) }}
{{- end }}
