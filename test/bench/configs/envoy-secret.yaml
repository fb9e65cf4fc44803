resources:
- "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret
  name: serving
  tls_certificate:
    certificate_chain: {filename: "{{.Secret.Dir}}/tls.crt"}
    private_key: {filename: "{{.Secret.Dir}}/tls.key"}
    watched_directory: {path: "{{.Secret.Dir}}"}
