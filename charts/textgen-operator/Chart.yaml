apiVersion: v2
name: textgen-operator
description: Serves text-generation models whose replies satisfy their constraints
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.29.0-0"
