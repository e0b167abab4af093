package nfsafero_test

import (
	"context"
	"fmt"
	"log"
	"net/netip"
	"os"

	"github.com/spf13/afero"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/nfsafero"
	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

// countRun is code that was written for afero, and knows nothing of NFS. It adds a mark to a file for each run.
func countRun(fsys afero.Fs) (runs int, err error) {
	marks, err := afero.ReadFile(fsys, "state/runs")
	if os.IsNotExist(err) {
		err = fsys.MkdirAll("state", 0o777)
	}
	if err != nil {
		return 0, err
	}
	return len(marks) + 1, afero.WriteFile(fsys, "state/runs", append(marks, '.'), 0o666)
}

func Example() {
	// A server in this process stands in for a real one, which would need no options.
	device := hca.New(hca.Config{})
	defer device.Close()
	s := server.New(server.Config{})
	defer s.Close()
	address, err := s.ListenRDMA(device, "127.0.0.1:0")
	if err != nil {
		log.Panic(err)
	}
	options := nfsrdma.Options{Version: "4.2", Port: int(netip.MustParseAddrPort(address).Port())}

	ctx := context.Background()
	client, err := nfsrdma.Mount(ctx, "127.0.0.1:/export", options)
	if err != nil {
		log.Panic(err)
	}
	defer client.Close()

	fsys := nfsafero.New(ctx, client)
	fmt.Println(countRun(fsys))
	fmt.Println(countRun(fsys))
	// Output:
	// 1 <nil>
	// 2 <nil>
}
