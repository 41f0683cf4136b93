apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: sonolock
resources: [replicas.yaml, proxy.yaml, network.yaml]
configMapGenerator:
  - name: sonolock-proxy
    files: [haproxy.cfg]
# Name your registry: kustomize edit set image sonolock=REGISTRY/sonolock:cpu
images:
  - {name: sonolock, newName: registry.example/sonolock, newTag: cpu}
