# kubectl apply -k manifests/injector
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespace.yaml, rendered.yaml]
configurations: [image-fields.yaml]
# No image is published. Name your build of the Dockerfile here, or in a kustomization that refers to this one.
# images:
# - {name: localhost/certshift, newName: REGISTRY/certshift, newTag: TAG}
