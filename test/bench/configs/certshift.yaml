admin: {address: "unix://{{.Dir}}/admin.sock"}
listeners:
- name: bench
  address: "{{.Address}}"
  protocol: {{if eq .Mode "tcp"}}tcp{{else}}http{{end}}
  tls:
    certificate: {certFile: "{{.Secret.Dir}}/tls.crt", keyFile: "{{.Secret.Dir}}/tls.key"}
    {{- if eq .Mode "clientAuth"}}
    clientAuth: {ca: [{file: "{{.CAFile}}"}]}
    {{- end}}
  upstream: {address: "{{.Upstream}}"}
