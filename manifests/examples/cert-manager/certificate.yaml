# A lasting CA signs a short certificate, so that a renewal does not change the caBundle.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: my-webhook-root, namespace: hooks}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: my-webhook-ca, namespace: hooks}
spec:
  isCA: true
  commonName: my-webhook CA
  secretName: my-webhook-ca
  duration: 43800h
  privateKey: {rotationPolicy: Never}
  issuerRef: {name: my-webhook-root}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: my-webhook, namespace: hooks}
spec:
  ca: {secretName: my-webhook-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: my-webhook, namespace: hooks}
spec:
  secretName: my-webhook-tls
  dnsNames: [my-webhook.hooks.svc]
  duration: 24h
  issuerRef: {name: my-webhook}
