//go:build linux

package integration

import (
	"testing"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/integration/internal/likeos"
	"github.com/nfsrdma/nfsrdma/reg"
)

func TestRandomOperationsGoAsInPackageOS(t *testing.T) {
	client, _ := setup{link: inProcess, mode: reg.FRMR}.mount(t)
	likeos.Check(t, client, 100)
}

func TestRandomOperationsGoAsInPackageOSWithTheCache(t *testing.T) {
	client, _ := setup{link: inProcess, mode: reg.FRMR}.mount(t)
	options := nfsrdma.Options{Cache: true}
	likeos.CheckCached(t, client, options.ClientConfig().Cache, 100)
}
