# kubectl apply -k manifests/kubelet, in the order that docs/kubelet.md gives
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: certshift-kubelet
resources: [namespace.yaml, rendered.yaml]
# No image is published. Name your build of the Dockerfile here, or in a kustomization that refers to this one.
# images:
# - {name: localhost/certshift, newName: REGISTRY/certshift, newTag: TAG}
