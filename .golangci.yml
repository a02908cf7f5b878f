version: "2"

run:
  build-tags: [browser, containers, interop, packaging]

linters:
  default: none
  enable:
    - errcheck
    - errorlint
    - govet
    - ineffassign
    - misspell
    - staticcheck
    - unconvert
    - unused
  settings:
    misspell:
      ignore-rules: [creater] # as Kubernetes spells it
  exclusions:
    rules:
      # Add-ons are stored as v1alpha1, whose only fields for these are marked deprecated.
      - linters: [staticcheck]
        text: 'SA1019: .*\.(Subject|SignerName|InstallNamespace|SupportedConfigs) is deprecated'

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
