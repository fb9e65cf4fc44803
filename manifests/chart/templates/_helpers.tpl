{{/* The start of every object's name. It leaves room for a suffix within a Service's 63 characters. */}}
{{- define "certshift.name" -}}
{{- ternary .Release.Name (printf "certshift-%s" .Release.Name) (hasPrefix "certshift" .Release.Name) | replace "." "-" | trunc 45 | trimSuffix "-" -}}
{{- end }}

{{- define "certshift.image" -}}
{{- with .Values.image }}{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag }}{{ end }}{{ end -}}
{{- end }}

{{/* These never change for a release, so selectors may use them. */}}
{{- define "certshift.labels" -}}
app.kubernetes.io/name: certshift
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "certshift.injector.name" -}}
{{ include "certshift.name" . }}-injector
{{- end }}

{{- define "certshift.injector.labels" -}}
{{ include "certshift.labels" . }}
app.kubernetes.io/component: injector
{{- end }}

{{- define "certshift.injector.metadata" -}}
name: {{ include "certshift.injector.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "certshift.injector.labels" . | nindent 2 }}
{{- end }}
