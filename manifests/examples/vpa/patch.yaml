# Puts certshift in front of the Vertical Pod Autoscaler's admission controller:
#
#   kubectl apply -f rbac.yaml
#   kubectl -n kube-system patch deployment vpa-admission-controller --patch-file patch.yaml
#
# The controller registers its caBundle only when it starts, so sign each new serverCert.pem with the same CA.
spec:
  template:
    metadata:
      labels:
        certshift.io/inject: "true"
      annotations:
        certshift.io/secret: vpa-tls-certs
        certshift.io/port: "8000"
        # Its Service targets the port's number. With a redirect the Service stays as it is, and so also reaches a pod
        # that started without a sidecar while the injector was down.
        certshift.io/redirect: "true"
        # Holds back a certificate from another CA, which the API server would refuse.
        certshift.io/trusted-by: mutatingWebhook/vpa-webhook-config
