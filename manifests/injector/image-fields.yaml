# Makes `images` change the image of the injected sidecars too, which the injector takes from a variable.
images:
- kind: Deployment
  path: spec/template/spec/containers[]/env[]/value
