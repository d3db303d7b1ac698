# Helm values for a cluster that three groups share. docs/run-a-cluster.md explains each part.
image: {repository: registry.example.org/podyard}

powers: {preemption: true}

settings:
  nodeSelector: {pool: batch}

  shares:
    genomics: {guarantee: {nvidia.com/gpu: 32}, userCaps: {nvidia.com/gpu: 16}}
    speech: {guarantee: {nvidia.com/gpu: 16}, weight: 2}
    students: {namespaces: ["course-*"], caps: {nvidia.com/gpu: 4}, maxPriority: 0}

  timeLimit: {default: 4h, max: 3d}

  headroom: [{resources: {nvidia.com/gpu: 2}, minPriority: 1000}]

  usage: {timeZone: Europe/Berlin}
