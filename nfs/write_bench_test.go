package nfs

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/transport/tcprpc"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

// BenchmarkSmallWrite writes to each of the open files in turn. Its processor time includes that of the server.
func BenchmarkSmallWrite(b *testing.B) {
	for _, open := range []int{200, 18_000} {
		b.Run(fmt.Sprint("open=", open), func(b *testing.B) {
			client, files, data := newBenchClient(b), make([]*File, open), random(100)
			for i := range files {
				var err error
				files[i], err = client.Create(b.Context(), fmt.Sprint(i))
				require.NoError(b, err)
				_, err = files[i].Write(data)
				require.NoError(b, err)
			}
			b.ReportAllocs()
			start := processorTime(b)
			for i := 0; b.Loop(); i++ {
				if _, err := files[i%open].WriteAt(data, 0); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(processorTime(b)-start)/float64(b.N), "cpu-ns/op")
		})
	}
}

func newBenchClient(b *testing.B) *Client {
	s := server.New(server.Config{})
	b.Cleanup(func() { assert.NoError(b, s.Close()) })
	address, err := s.ListenTCP("127.0.0.1:0")
	require.NoError(b, err)
	transport, err := tcprpc.Dial(b.Context(), address, tcprpc.Config{})
	require.NoError(b, err)
	root, err := NewHandle(s.Root())
	require.NoError(b, err)
	client, err := NewClient(b.Context(), transport, root, Config{Credential: rpc.AuthSys{}.Credential()})
	require.NoError(b, err)
	b.Cleanup(func() { assert.NoError(b, client.Close()) })
	return client
}

func processorTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
