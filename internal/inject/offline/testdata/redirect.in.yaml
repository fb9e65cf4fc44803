# The app's port keeps its name and the Service its number. The anchor forces a plain rewrite.
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Pod
  metadata:
    name: vpa
    namespace: kube-system
    labels: {app: vpa, certshift.io/inject: "true"}
    annotations: &shared {certshift.io/redirect: "true", certshift.io/config: vpa-proxy}
  spec:
    securityContext: {runAsUser: 0}
    terminationGracePeriodSeconds: 10
    containers:
    - name: admission-controller
      image: vpa
      ports: [{name: https, containerPort: 8000}, {name: prometheus, containerPort: 8944}]
- apiVersion: v1
  kind: Service
  metadata: {name: vpa, namespace: kube-system, annotations: *shared}
  spec: {selector: {app: vpa}, ports: [{port: 443, targetPort: 8000}]}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: vpa-proxy, namespace: kube-system}
data:
  config.yaml: |
    listeners:
    - name: vpa
      address: ":15443"
      tls:
        certificate: {secret: {name: vpa-tls-certs, namespace: "${CERTSHIFT_POD_NAMESPACE}"}}
        clientAuth:
          ca: [{configMap: {name: clients, namespace: trust}}]
      upstream: {address: "127.0.0.1:8000", tls: {}}
