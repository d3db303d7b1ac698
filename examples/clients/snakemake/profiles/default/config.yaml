# Snakemake reads this profile by itself. Its executor cannot set a scheduler, a time limit or a
# share, so the pods get those of their namespace.
executor: kubernetes
kubernetes-namespace: lab
jobs: 100

# Files pass through the claim `data`, which this machine mounts at the same path.
kubernetes-persistent-volumes: ["data:/data"]
default-storage-provider: fs
default-storage-prefix: /data

# By default a step with no input asks for 50 GB of disk, and waits for a node that has it.
default-resources: {disk: 1GB}
