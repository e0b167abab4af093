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

    # The import direction, outside tests:
    #
    #   cmd -> fusefs -> nfs -> {metacache, nfs4client} -> {rpc, wire}
    #   root -> {nfs, mountd, xprt, transport} -> {reg, verbs, rpc, wire}
    #
    # Each rule lists all that its files may import from this module. The root, the programs and the packages that
    # are built on the root have no rule. "$" ends an exact name; any other name includes the packages below it.
    depguard:
      rules:
        fusefs:
          list-mode: lax
          files: ["!$test", "${base-path}/internal/fusefs/**"]
          deny: &module [{pkg: github.com/nfsrdma/nfsrdma, desc: "it is not in a lower layer"}]
          allow:
            - github.com/nfsrdma/nfsrdma/internal/fusefs
            - github.com/nfsrdma/nfsrdma/internal/metacache
            - github.com/nfsrdma/nfsrdma/internal/rangelock
            - github.com/nfsrdma/nfsrdma/nfs$
            - github.com/nfsrdma/nfsrdma/rpc$
        nfs:
          list-mode: lax
          files: ["!$test", "${base-path}/nfs/**", "!${base-path}/nfs/v[34]*.go"]
          deny: *module
          allow:
            - github.com/nfsrdma/nfsrdma/internal/metacache
            - github.com/nfsrdma/nfsrdma/internal/rangelock
            - github.com/nfsrdma/nfsrdma/rpc$
        # Within nfs, only the implementation of a protocol version imports a codec.
        nfs-versions:
          list-mode: lax
          files: ["!$test", "${base-path}/nfs/v[34]*.go"]
          deny: *module
          allow:
            - github.com/nfsrdma/nfsrdma/internal/nfs4client
            - github.com/nfsrdma/nfsrdma/internal/metacache
            - github.com/nfsrdma/nfsrdma/internal/rangelock
            - github.com/nfsrdma/nfsrdma/internal/wire
            - github.com/nfsrdma/nfsrdma/rpc$
        metacache:
          list-mode: lax
          files: ["!$test", "${base-path}/internal/{metacache,nfs4client,rangelock}/**"]
          deny: *module
          allow:
            - github.com/nfsrdma/nfsrdma/internal/rangelock
            - github.com/nfsrdma/nfsrdma/internal/wire
            - github.com/nfsrdma/nfsrdma/rpc$
        mountd:
          list-mode: lax
          files: ["!$test", "${base-path}/internal/mountd/**"]
          deny: *module
          allow:
            - github.com/nfsrdma/nfsrdma/internal/transport
            - github.com/nfsrdma/nfsrdma/internal/wire
            - github.com/nfsrdma/nfsrdma/rpc$
        # The transports know nothing of NFS or MOUNT.
        transports:
          list-mode: lax
          files: ["!$test", "${base-path}/{xprt,internal/transport}/**"]
          deny: *module
          allow:
            - github.com/nfsrdma/nfsrdma/internal/transport
            - github.com/nfsrdma/nfsrdma/internal/wire/rpcmsg$
            - github.com/nfsrdma/nfsrdma/internal/wire/xdr$
            - github.com/nfsrdma/nfsrdma/reg$
            - github.com/nfsrdma/nfsrdma/rpc$
            - github.com/nfsrdma/nfsrdma/rpcrdma$
            - github.com/nfsrdma/nfsrdma/verbs$
        devices:
          list-mode: lax
          files: ["!$test", "${base-path}/{reg,verbs,sim/hca}/**"]
          deny: *module
          allow:
            - github.com/nfsrdma/nfsrdma/internal/transport
            - github.com/nfsrdma/nfsrdma/internal/wire/iwarp$
            - github.com/nfsrdma/nfsrdma/reg$
            - github.com/nfsrdma/nfsrdma/verbs$
        server:
          list-mode: lax
          files: ["!$test", "${base-path}/sim/server/**"]
          deny: *module
          allow:
            - github.com/nfsrdma/nfsrdma/internal/rangelock
            - github.com/nfsrdma/nfsrdma/internal/transport
            - github.com/nfsrdma/nfsrdma/internal/wire
            - github.com/nfsrdma/nfsrdma/rpc$
            - github.com/nfsrdma/nfsrdma/rpcrdma$
            - github.com/nfsrdma/nfsrdma/sim/server
            - github.com/nfsrdma/nfsrdma/verbs$
        codecs:
          list-mode: lax
          files: ["!$test", "${base-path}/{rpc,rpcrdma,internal/wire}/**"]
          deny: *module
          allow:
            - github.com/nfsrdma/nfsrdma/internal/wire
