# Gives a load balancer a plain HTTP check, GET :15093/readyz, that passes only while this host's API server is ready.
admin: {address: ":15093"}
listeners:
- name: apiserver
  # Nothing needs to call this socket. The listener is here for its probe of the upstream.
  address: unix:///run/certshift/health.sock
  upstream:
    address: 127.0.0.1:6443
    healthPath: /readyz
    tls:
      ca: [{file: /etc/kubernetes/pki/ca.crt}]
      serverName: kubernetes.default.svc
