package nfsrdma_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/netip"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

// The server is simulated, on loopback. For a real one, the zero Options are enough.
func Example() {
	s := server.New(server.Config{})
	defer s.Close()
	options := nfsrdma.Options{
		Port:      listeningPort(s.ListenRDMA(hca.New(hca.Config{}), "127.0.0.1:0")),
		MountPort: listeningPort(s.ListenTCP("127.0.0.1:0")),
	}

	ctx := context.Background()
	client, err := nfsrdma.Mount(ctx, "127.0.0.1:/export", options)
	if err != nil {
		log.Panic(err)
	}
	defer client.Close()
	if err := client.WriteFile(ctx, "zeros", make([]byte, 100_000), 0o644); err != nil {
		log.Panic(err)
	}
	data, err := client.ReadFile(ctx, "zeros")
	fmt.Println(len(data), err)
	// Output: 100000 <nil>
}

func listeningPort(address string, err error) int {
	if err != nil {
		log.Panic(err)
	}
	return int(netip.MustParseAddrPort(address).Port())
}

func ExampleParseOptions() {
	options, err := nfsrdma.ParseOptions("rw,hard,nolock,rdma,port=20049,vers=3,rsize=65536")
	fmt.Println(options.Proto, options.Port, options.ReadSize, err)

	_, err = nfsrdma.ParseOptions("vers=4.0")
	if failure, ok := errors.AsType[*nfsrdma.Error](err); ok {
		fmt.Println("refused:", failure.Subject)
	}
	// Output:
	// rdma 20049 65536 <nil>
	// refused: "vers=4.0"
}
