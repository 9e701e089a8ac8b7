# The gateway, with sandboxes at the level confined, under Pod Security "restricted".
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: hutch
resources:
  - gateway.yaml
images:
  - name: hutch
    newName: registry.example.com/hutch
