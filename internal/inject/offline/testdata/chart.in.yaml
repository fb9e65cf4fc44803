---
# Source: hook/templates/configmap.yaml
apiVersion:   v1
kind: ConfigMap
metadata: {name: untouched}   # odd spacing stays
data:
  text: |
    ---
    not a separator
---
# Source: hook/templates/empty.yaml
--- # a separator with a comment
apiVersion: v1
kind: Service
metadata:
  name: hook
spec:
  selector: {app: hook}
  ports:
  - name: https
    port: 443
    targetPort: 9443 # the app's
  - name: metrics
    port: 8080
---
# Source: hook/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hook
spec:
  selector:
    matchLabels: {app: hook}
  template:
    metadata:
      labels:
        app: hook
        certshift.io/inject: "true"
      annotations:
        certshift.io/trusted-by: validatingWebhook/hook, configMap/roots/ca.pem
        note: "${HOME} $(HOME) yes"
    spec:
      serviceAccountName: hook
      futureField: {big: 9007199254740993}
      initContainers:
      - name: migrate
        image: migrate
        futureField: stays with this container
      containers:
      - name: manager # the webhook
        image: hook
        ports:
        - {name: metrics, containerPort: 8080}
        - {name: https, containerPort: 9443}
        readinessProbe:
          httpGet: {path: /readyz, port: https, scheme: HTTPS}
        livenessProbe:
          tcpSocket: {port: https}
        startupProbe:
          httpGet: {port: metrics}
        lifecycle:
          postStart:
            httpGet: {port: https, scheme: HTTPS}
        volumeMounts:
        - {name: tls, mountPath: /tls/tls.crt, subPath: tls.crt}
      volumes:
      - name: tls
        secret: {secretName: hook-tls, defaultMode: 0400}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: hook}
spec:
  podSelector: {}
  ingress:
  - ports: [{port: 9443}]
