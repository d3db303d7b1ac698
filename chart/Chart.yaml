apiVersion: v2
name: podyard
description: A batch scheduler and controller daemon for Kubernetes
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [scheduler, batch, gang, fair-share]
