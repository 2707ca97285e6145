{{/* `helm upgrade --reuse-values` leaves out the defaults that an earlier chart lacked, so no template may rely on one. */}}

{{/* A file of the plain manifests, in the release's namespace. Takes (list $ PATH). */}}
{{- define "nodetend.file" -}}
{{- $top := first . -}}
{{- $namespace := $top.Release.Namespace -}}
{{- $top.Files.Get (last .) | replace "namespace: nodetend" (printf "namespace: %q" $namespace) | replace "serviceaccount:nodetend:" (printf "serviceaccount:%s:" $namespace) -}}
{{- end }}

{{/* Prints an object with the common labels and further ones. Takes (list $ OBJECT LABELS). */}}
{{- define "nodetend.object" -}}
{{- $object := index . 1 -}}
{{- with merge (dict) (default dict $object.metadata.labels) (default dict (index . 2)) (default dict (first .).Values.commonLabels) }}
{{- $_ := set $object.metadata "labels" . }}
{{- end }}
---
{{ toYaml $object }}
{{- end }}

{{- define "nodetend.image" -}}
{{- $image := required "set image to the one that you pushed" .Values.image -}}
{{- if kindIs "string" $image -}}
{{ $image }}
{{- else -}}
{{ required "set image.repository to the one that you pushed" $image.repository }}:{{ default .Chart.AppVersion $image.tag }}
{{- end -}}
{{- end }}

{{- define "nodetend.pullPolicy" -}}
{{- if kindIs "map" .Values.image }}{{ default "IfNotPresent" .Values.image.pullPolicy }}{{ else }}IfNotPresent{{ end -}}
{{- end }}

{{- define "nodetend.config" -}}
{{- $base := .Files.Get "base/config.yaml" -}}
{{- if empty .Values.config -}}
{{ $base }}
{{- else -}}
{{- $config := deepCopy .Values.config -}}
{{- /* nodetend reads keys in any letter case. */ -}}
{{- if not (keys $config | join " " | lower | splitList " " | has "policies") -}}
{{- $_ := set $config "policies" (fromYaml $base).policies -}}
{{- end -}}
{{ toYaml $config }}
{{- end -}}
{{- end }}
