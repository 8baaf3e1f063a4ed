apiVersion: v2
name: berth-hub
description: Schedules Placements, registers clusters and serves policies to their agents
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.28.0-0"
