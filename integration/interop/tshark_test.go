//go:build interop

package interop

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
	"github.com/nfsrdma/nfsrdma/integration/internal/lab"
	"github.com/nfsrdma/nfsrdma/reg"
	"github.com/nfsrdma/nfsrdma/sim/hca"
)

// Display filters.
const (
	toServer           = "tcp.dstport == " + lab.RDMAPort
	fromServer         = "tcp.srcport == " + lab.RDMAPort
	sendWithInvalidate = "(iwarp_rdma.opcode == 4 || iwarp_rdma.opcode == 6)"
	terminate          = "iwarp_rdma.opcode == 7"
	rdmaError          = "rpcordma.msg_type == 4"
)

// expectedTraffic is what tshark must find in a capture with every kind of chunk.
var expectedTraffic = map[string]string{
	"MPA request": "iwarp_mpa.req && iwarp_mpa.rev == 2",
	"MPA reply":   "iwarp_mpa.rep && iwarp_mpa.rej_flag == 0",
	"RDMA Read":   "iwarp_rdma.opcode == 1 && " + fromServer,
	"RDMA Write":  "iwarp_rdma.opcode == 0 && " + fromServer,

	"inline WRITE": "rpcordma.reads_count == 0 && nfs.procedure_v3 == 7 && nfs.count3 == 100 && " + toServer,
	"inline READ":  "rpcordma.writes_count == 0 && nfs.procedure_v3 == 6 && nfs.count3 == 100 && " + fromServer,

	"Read chunk":          "rpcordma.msg_type == 0 && rpcordma.position > 0 && rpcordma.rdma_length == 200000",
	"its WRITE":           "nfs.procedure_v3 == 7 && len(nfs.data) == 200000",
	"position-zero chunk": "rpcordma.msg_type == 1 && rpcordma.position == 0",
	"its long WRITE":      "nfs.procedure_v3 == 7 && len(nfs.data) == 20000",

	"READ by Write chunk":        "rpcordma.writes_count == 1 && nfs.procedure_v3 == 6 && len(nfs.data) == 200000",
	"READ by Reply chunk":        "rpcordma.msg_type == 1 && nfs.procedure_v3 == 6 && len(nfs.data) == 20000",
	"READDIRPLUS by Reply chunk": `rpcordma.msg_type == 1 && nfs.readdirplus.entry.name == "8192"`,
}

// Every size is a multiple of 4, because tshark 4.0 takes any other READ reply for malformed.
func TestTsharkDecodesEveryKindOfChunk(t *testing.T) {
	forEachMode(t, func(t *testing.T, linux *lab.Lab, dir string, mode reg.Mode) {
		wire := startCapture(t, linux)
		client := fixture.Mount(t, linux.Source(dir), nfsrdma.Options{MemReg: mode})
		fixture.RoundTripSizes(t, client, []int{100, 8192, 200_000})
		assert.Len(t, fixture.Names(t, client, "."), 3)
		transport := dialXprt(t, linux, fixture.Device(t, hca.Config{}), mode)
		roundTripLongMessages(t, linux, transport, 20_000)
		wire.finish(client)

		for name, filter := range expectedTraffic {
			assert.NotEmpty(t, wire.matches(filter), name)
		}
		assert.Empty(t, wire.matches("_ws.malformed || "+terminate+" || "+rdmaError))

		invalidations := fixture.Stats(t, client.Transport()).RemoteInvalidations + transport.Stats().RemoteInvalidations
		assert.Len(t, wire.values(sendWithInvalidate, "iwarp_rdma.inval_stag"), int(invalidations))
		assert.Equal(t, mode == reg.FRMR, invalidations > 0, "Send With Invalidate goes with FRMR, and only with it")
	})
}

// expectedVersion4Traffic names operations by number: READ is 25, READDIR 26, WRITE 38 and CREATE_SESSION 43.
var expectedVersion4Traffic = map[string]string{
	"session":                "nfs.minorversion == 2 && nfs.opcode == 43",
	"inline WRITE":           "rpcordma.reads_count == 0 && nfs.opcode == 38 && nfs.write.data_length == 100",
	"inline READ":            "rpcordma.writes_count == 0 && nfs.opcode == 25 && nfs.read.data_length == 100",
	"Read chunk":             "rpcordma.msg_type == 0 && rpcordma.position > 0 && rpcordma.rdma_length == 200000",
	"its WRITE":              "nfs.opcode == 38 && len(nfs.data) == 200000",
	"READ by Write chunk":    "rpcordma.writes_count == 1 && nfs.opcode == 25 && len(nfs.data) == 200000 && nfs.fattr4.size == 200000",
	"READDIR by Reply chunk": `rpcordma.msg_type == 1 && nfs.opcode == 26 && nfs.entry_name == "8192"`,
}

func TestTsharkDecodesTheChunksOfVersion4(t *testing.T) {
	forEachSetup(t, only42, func(t *testing.T, linux *lab.Lab, dir string, s setup) {
		wire := startCapture(t, linux)
		client := fixture.Mount(t, linux.Source(dir), s.options())
		fixture.RoundTripSizes(t, client, []int{100, 8192, 200_000})
		assert.Len(t, fixture.Names(t, client, "."), 3)
		wire.finish(client)

		for name, filter := range expectedVersion4Traffic {
			assert.NotEmpty(t, wire.matches(filter), name)
		}
		assert.Empty(t, wire.matches("_ws.malformed || "+terminate+" || "+rdmaError))
	})
}

func TestTsharkAndLinuxAcceptOurCRCs(t *testing.T) {
	linux := lab.Open(t)
	dir := linux.TempDir(lab.Mem)
	wire := startCapture(t, linux)
	client := fixture.Mount(t, linux.Source(dir), fixture.Options(t, "crc"))
	want := fixture.RoundTripSizes(t, client, fixture.OddSizes)
	wire.finish(client)
	assert.Equal(t, want, linux.Sums(dir))
	fixture.Stats(t, client.Transport())

	assert.NotEmpty(t, wire.matches("iwarp_mpa.req && iwarp_mpa.crc_flag == 1"))
	for _, direction := range []string{toServer, fromServer} {
		frames := len(wire.values(direction, "iwarp_mpa.ulpdulength"))
		assert.Greater(t, frames, len(want), direction)
		assert.Equal(t, frames, strings.Count(wire.tshark("-Y", direction, "-O", "iwarp_mpa"), "(Good CRC32)"), direction)
	}
}
