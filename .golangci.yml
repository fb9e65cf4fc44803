version: "2"

run:
  allow-parallel-runners: true

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - asciicheck
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - importas
    - intrange
    - loggercheck
    - makezero
    - misspell
    - nilnesserr
    - nolintlint
    - nosprintfhostport
    - reassign
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        xds: # Pure functions of a model: no sources, no supervisor, no Kubernetes types.
          files: ["**/xds/**", "!$test"]
          deny:
            - pkg: github.com/certshift/certshift/certsource
            - pkg: github.com/certshift/certshift/proxy
            - pkg: k8s.io/api
            - pkg: k8s.io/client-go
        certsource:
          files: ["**/certsource/**", "!$test"]
          deny:
            - pkg: github.com/certshift/certshift/xds
            - pkg: github.com/certshift/certshift/proxy
            - pkg: github.com/envoyproxy
    importas:
      alias:
        - pkg: github.com/envoyproxy/go-control-plane/envoy/config/(bootstrap|cluster|core|endpoint|listener|route)/v3
          alias: ${1}v3
        - pkg: github.com/envoyproxy/go-control-plane/envoy/service/(auth|discovery)/v3
          alias: ${1}v3
        - pkg: github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3
          alias: tlsv3
        - pkg: github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3
          alias: hcmv3
        - pkg: github.com/envoyproxy/go-control-plane/envoy/type/v3
          alias: typev3
        - pkg: k8s.io/api/(apps|batch|core|rbac|admission|certificates)/v1
          alias: ${1}v1
        - pkg: k8s.io/apimachinery/pkg/apis/meta/v1
          alias: metav1
    gocritic:
      disabled-checks: [ifElseChain, singleCaseSwitch]
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: blank-imports
        - name: context-keys-type
        - name: dot-imports
        - name: error-return
        - name: error-strings
        - name: errorf
        - name: increment-decrement
        - name: indent-error-flow
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: time-equal
        - name: unreachable-code
        - name: use-any
        - name: var-declaration
  exclusions:
    presets: [std-error-handling] # Close, Flush, Remove and printing
    rules:
      # Test helpers read and close the body before they return a response.
      - path: (^test/|_test\.go$)
        linters: [bodyclose]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/certshift/certshift]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
