apiVersion: v1
kind: Namespace
metadata:
  name: certshift-kubelet
  labels:
    # For the host network and host paths. Whoever can write here controls every kubelet.
    pod-security.kubernetes.io/enforce: privileged
