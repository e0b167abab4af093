//go:build interop

package interop

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
	"github.com/nfsrdma/nfsrdma/integration/internal/lab"
)

func TestTraceOfACopyAgreesWithTshark(t *testing.T) {
	t.Run("embedded", func(t *testing.T) {
		served := fixture.Serve(t)
		compareTrace(t, "127.0.0.1", served.RDMAPort, served.Source, served.Options())
	})
	t.Run("Linux", func(t *testing.T) {
		linux := lab.Open(t)
		compareTrace(t, linux.Host, lab.RDMAPort, linux.Source(linux.TempDir(lab.Mem)), "rdma")
	})
}

// compareTrace copies a tree both ways in each setup, and compares every call of the trace with what tshark makes of it.
func compareTrace(t *testing.T, host, port, remote, options string) {
	wire, traceFile := capturePort(t, host, port), filepath.Join(t.TempDir(), "trace")
	for _, s := range setups(mainVersions) {
		tree := filepath.Join(t.TempDir(), s.name())
		require.NoError(t, os.Mkdir(tree, 0o755))
		for _, size := range []int{100, 8192, 8193, 200_000} {
			require.NoError(t, os.WriteFile(filepath.Join(tree, strconv.Itoa(size)), fixture.Data(0, size), 0o644))
		}
		fixture.CopyBothWays(t, tree, remote, "-j", "1", "-o", options+",trace="+traceFile+","+s.String())
	}
	wire.finish(fixture.Mount(t, remote, fixture.Options(t, options)))

	trace, err := os.ReadFile(traceFile)
	require.NoError(t, err)
	for _, kind := range []string{" read=", " write=", " reply=", ":remote", ":local", ":deregistered", "ERR_NOENT", ",WRITE"} {
		assert.Contains(t, string(trace), kind)
	}
	pdml := wire.tshark("-Y", "rpcordma || nfs", "-T", "pdml", "-J", "tcp iwarp_ddp_rdmap rpcordma rpc nfs")
	traced := tracedCalls(string(trace))
	assert.Equal(t, decodedCalls(pdml, port), traced)
	t.Logf("compared %d calls", len(traced))
}

// unseen matches what a capture cannot show.
var unseen = regexp.MustCompile(`^\S+ | (bytes|at)=\S+|:local|:deregistered| resends=0 .*\n`)

// tracedCalls returns the sorted lines of the calls over RDMA.
func tracedCalls(trace string) (calls []string) {
	for line := range strings.Lines(trace) {
		if strings.Contains(line, " device=") {
			calls = append(calls, unseen.ReplaceAllString(line, ""))
		}
	}
	slices.Sort(calls)
	return calls
}

// A decodedCall holds what tshark says of a call and its reply, in its own words and numbers.
type decodedCall struct {
	stream                                   int
	version, procedure, status               string
	ops                                      []string
	asked, granted, invalidated, position    string
	readSegments, writeChunks                int
	keys, lengths, returnedKeys, returnedLen []string
}

// pdmlField matches a field's name, its text for people, and its value.
var pdmlField = regexp.MustCompile(`<field name="([\w.]+)" showname="([^"]*)"[^>]*? show="([^"]*)"`)

// decodedCalls writes the calls of a capture as the trace would. It reads PDML, in which several messages of one packet
// stay apart. It leaves out the last connection, which carries the capture's mark.
func decodedCalls(pdml, port string) (lines []string) {
	calls := map[string]*decodedCall{}
	var c *decodedCall
	var stream, lastStream int
	var isCall bool
	var invalidated string
	for _, field := range pdmlField.FindAllStringSubmatch(pdml, -1) {
		switch name, text, value := field[1], field[2], field[3]; name {
		case "tcp.dstport":
			isCall, c = value == port, nil
		case "tcp.stream":
			stream, _ = strconv.Atoi(value)
			lastStream = max(lastStream, stream)
		case "iwarp_rdma.inval_stag":
			key, _ := strconv.ParseUint(value, 0, 32)
			invalidated = fmt.Sprintf("0x%08x", key)
		case "rpcordma.xid", "rpc.xid":
			if calls[value] == nil {
				calls[value] = &decodedCall{stream: stream, status: "OK"}
			}
			if c = calls[value]; invalidated != "" {
				c.invalidated, invalidated = invalidated, ""
			}
		default:
			if c != nil && isCall {
				c.noteCall(name, text, value)
			} else if c != nil {
				c.noteReply(name, text, value)
			}
		}
	}
	for xid, c := range calls {
		if c.stream != lastStream {
			lines = append(lines, "xid="+xid+" "+c.String())
		}
	}
	slices.Sort(lines)
	return lines
}

// nameIn returns READ from "Procedure: READ (6)".
func nameIn(text string) string {
	_, rest, _ := strings.Cut(text, ": ")
	name, _, _ := strings.Cut(rest, " ")
	return name
}

func (c *decodedCall) noteCall(name, text, value string) {
	switch name {
	case "rpcordma.flow_control":
		c.asked = value
	case "rpcordma.reads_count":
		c.readSegments, _ = strconv.Atoi(value)
	case "rpcordma.writes_count":
		c.writeChunks, _ = strconv.Atoi(value)
	case "rpcordma.position":
		c.position = value
	case "rpcordma.rdma_handle":
		c.keys = append(c.keys, value)
	case "rpcordma.rdma_length":
		c.lengths = append(c.lengths, value)
	case "rpc.programversion":
		c.version = value
	case "rpc.procedure":
		c.procedure = nameIn(text)
	case "nfs.opcode":
		c.ops = append(c.ops, nameIn(text))
	}
}

func (c *decodedCall) noteReply(name, text, value string) {
	switch name {
	case "rpcordma.flow_control":
		c.granted = value
	case "rpcordma.rdma_handle":
		c.returnedKeys = append(c.returnedKeys, value)
	case "rpcordma.rdma_length":
		c.returnedLen = append(c.returnedLen, value)
	case "nfs.status3", "nfs.nfsstat4":
		if value != "0" {
			c.status = nameIn(text)
		}
	}
}

func (c *decodedCall) String() string {
	line := "proc=NFS" + c.version + "." + c.procedure
	if len(c.ops) > 0 {
		line += " ops=" + strings.Join(c.ops, ",")
	}
	line += " status=" + c.status
	for i, key := range c.keys {
		switch {
		case i == c.readSegments && c.writeChunks > 0:
			line += " write="
		case i == c.readSegments:
			line += " reply="
		case i == 0:
			line += " position=" + c.position + " read="
		default:
			line += ","
		}
		line += key + ":" + c.lengths[i]
		if at := slices.Index(c.returnedKeys, key); at >= 0 {
			line += "/" + c.returnedLen[at]
		} else if i >= c.readSegments {
			line += "/0"
		}
		if key == c.invalidated {
			line += ":remote"
		}
	}
	return line + " credits=" + c.asked + "/" + c.granted
}
