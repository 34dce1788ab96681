apiVersion: v2
name: gpufrac
description: Guaranteed GPU fractions for notebooks, lent to other pods while they are idle
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.34.0-0"
