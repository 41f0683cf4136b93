apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
patches:
  - path: replicas.yaml
# Name your registry: kustomize edit set image registry.example/sonolock=REGISTRY/sonolock:gpu
images:
  - {name: registry.example/sonolock, newTag: gpu}
