version: "2"

run:
  tests: true
  build-tags: [interop, fuse, guest]
  relative-path-mode: gomod

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/nfsrdma/nfsrdma]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

linters:
  default: standard
  enable:
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocognit
    - gocritic
    - intrange
    - misspell
    - nilerr
    - nolintlint
    - revive
    - testifylint
    - unconvert
    - unparam
    - usetesting
    - wastedassign

  exclusions:
    presets: [std-error-handling] # Close, Flush, Remove and printing may go unchecked.
    rules:
      - {path: ^verbs/ibv/, linters: [gocritic], text: dupSubExpr, source: ' C\.'} # cgo rewrites calls to hold "0 == 0".

  settings:
    gocognit:
      min-complexity: 25
    misspell:
      # With no locale, British and American spellings are both right.
      ignore-rules: [cancelled, cancelling]
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: blank-imports
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,*testing.B,testing.TB,*rapid.T"}]
        - name: context-keys-type
        - name: dot-imports
        - name: error-naming
        - name: error-return
        - name: error-strings
        - name: errorf
        - name: exported
        - name: increment-decrement
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: redefines-builtin-id
        - name: superfluous-else
        - name: time-naming
        - name: unexported-return
        - name: unreachable-code
        - name: unused-parameter
        - name: var-declaration
        - name: var-naming
    testifylint:
      enable-all: true
      disable: [float-compare, formatter, require-error, suite-thelper]

    # The import direction: outside tests, a package imports only from the rows below its own. There is one rule for
    # each row, from the top. It denies the row's packages to every file except those of the rows above, so a package
    # that is named nowhere counts as a codec. "$" ends an exact name, which leaves a package free to import what
    # lies below its own directory.
    depguard:
      rules:
        1-programs:
          list-mode: lax
          files: ["!$test", "!${base-path}/{cmd,integration}/**"]
          deny:
            - {pkg: github.com/nfsrdma/nfsrdma/integration, desc: &upward "imports must point to a lower row"}
            - {pkg: github.com/nfsrdma/nfsrdma/cmd, desc: *upward}
        2-adapters:
          list-mode: lax
          files:
            - "!$test"
            - &programs "!${base-path}/{cmd,integration}/**"
          deny:
            - {pkg: github.com/nfsrdma/nfsrdma/gonfsclient$, desc: *upward}
            - {pkg: github.com/nfsrdma/nfsrdma/internal/fusefs$, desc: *upward}
            - {pkg: github.com/nfsrdma/nfsrdma/internal/workload$, desc: *upward}
            - {pkg: github.com/nfsrdma/nfsrdma/sim/harness$, desc: *upward}
        3-root:
          list-mode: lax
          files:
            - "!$test"
            - *programs
            - &adapters "!${base-path}/{gonfsclient,internal/fusefs,internal/workload,sim/harness}/**"
          deny:
            - {pkg: github.com/nfsrdma/nfsrdma$, desc: *upward}
        4-nfs:
          list-mode: lax
          files: ["!$test", *programs, *adapters, &root "!${base-path}/*.go"]
          deny:
            - {pkg: github.com/nfsrdma/nfsrdma/nfs$, desc: *upward}
            - {pkg: github.com/nfsrdma/nfsrdma/sim/server$, desc: *upward}
        5-transports:
          list-mode: lax
          files: ["!$test", *programs, *adapters, *root, &nfs "!${base-path}/{nfs,sim/server}/**"]
          deny:
            - {pkg: github.com/nfsrdma/nfsrdma/xprt$, desc: *upward}
            - {pkg: github.com/nfsrdma/nfsrdma/internal/transport/tcprpc$, desc: *upward}
        6-strategies:
          list-mode: lax
          files: ["!$test", *programs, *adapters, *root, *nfs, &transports "!${base-path}/{xprt,internal/transport/tcprpc}/**"]
          deny:
            - {pkg: github.com/nfsrdma/nfsrdma/reg/frmr$, desc: *upward}
            - {pkg: github.com/nfsrdma/nfsrdma/reg/register$, desc: *upward}
        7-devices:
          list-mode: lax
          files:
            - "!$test"
            - *programs
            - *adapters
            - *root
            - *nfs
            - *transports
            - "!${base-path}/reg/{frmr,register}/**"
          deny:
            - {pkg: github.com/nfsrdma/nfsrdma/reg$, desc: *upward}
            - {pkg: github.com/nfsrdma/nfsrdma/internal/transport/redial$, desc: *upward}
            - {pkg: github.com/nfsrdma/nfsrdma/sim/hca$, desc: *upward}
            - {pkg: github.com/nfsrdma/nfsrdma/verbs/ibv$, desc: *upward}
            - {pkg: github.com/nfsrdma/nfsrdma/verbs/verbstest$, desc: *upward}
        8-seams:
          list-mode: lax
          files:
            - "!$test"
            - *programs
            - *adapters
            - *root
            - *nfs
            - *transports
            - &devices "!${base-path}/{reg,internal/transport/redial,sim/hca,verbs/ibv,verbs/verbstest}/**"
          deny:
            - {pkg: github.com/nfsrdma/nfsrdma/verbs$, desc: *upward}
            - {pkg: github.com/nfsrdma/nfsrdma/rpc$, desc: *upward}
            - {pkg: github.com/nfsrdma/nfsrdma/internal/transport/batch$, desc: *upward}
        9-codecs: # All else in the module, except XDR.
          list-mode: lax
          files:
            - "!$test"
            - *programs
            - *adapters
            - *root
            - *nfs
            - *transports
            - *devices
            - "!${base-path}/{verbs,rpc,internal/transport/batch}/**"
          allow: [github.com/nfsrdma/nfsrdma/internal/wire/xdr$]
          deny:
            - {pkg: github.com/nfsrdma/nfsrdma/, desc: "codecs and leaf helpers import only internal/wire/xdr"}
