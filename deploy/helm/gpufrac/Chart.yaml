apiVersion: v2
name: gpufrac
description: Guaranteed GPU fractions for notebooks, lent to other pods while they are idle
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.34.0-0"
