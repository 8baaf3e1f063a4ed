apiVersion: v2
name: berth-agent
description: Enforces a Berth hub's policies in this cluster
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.28.0-0"
