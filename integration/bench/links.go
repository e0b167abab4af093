package main

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/nfsrdma/nfsrdma/integration/internal/relay"
	"github.com/nfsrdma/nfsrdma/internal/workload"
)

// This file models the network between the client and the server on the host.

const (
	// replyDelay is the round trip of the link with a delay. It holds back all that the server sends, so an RDMA Read
	// pays for a round trip too.
	replyDelay = time.Millisecond

	// linkRate is the bytes a second of each link with a rate limit. It is so low that the client, the relays and the
	// server leave most of two cores idle, even with all links busy.
	linkRate     = 50_000_000
	linkCount    = 4
	linkFileSize = 128 * mib
)

// startLinks starts relays to one of the server's ports, on consecutive addresses from the server's own. It returns
// the port that they share.
func (t *testbed) startLinks(count int, serverPort string, config relay.Config) (port string, err error) {
	port = "0"
	for _, ip := range linkAddresses(count) {
		r, err := relay.Start(net.JoinHostPort(ip, port), net.JoinHostPort(*address, serverPort), config)
		if err != nil {
			return "", err
		}
		t.atClose(r.Close)
		port = strconv.Itoa(int(r.Address().Port()))
	}
	return port, nil
}

func linkAddresses(count int) (all []string) {
	for ip := netip.MustParseAddr(*address); len(all) < count; ip = ip.Next() {
		all = append(all, ip.String())
	}
	return all
}

// severalAddresses compares the copy of one file over all the limited links with that over one of them.
func (t *testbed) severalAddresses() (all []comparison) {
	for _, via := range []struct{ proto, port string }{{"rdma", t.limitedRDMAPort}, {"tcp", t.limitedTCPPort}} {
		for _, kind := range []workload.Kind{workload.Download, workload.Upload} {
			over := func(name string, links int) contender {
				options := fmt.Sprintf("proto=%s,port=%s,mountport=%s,remoteports=%s,spread_reads,spread_writes",
					via.proto, via.port, t.mountPort, strings.Join(linkAddresses(links), "~"))
				return process(name, t.command, benchArguments(workload.Work{Kind: kind, Depth: 1}, linkFileSize, source(), options)...)
			}
			title := fmt.Sprintf("modelled: %d MB/s links, %s, proto=%s", linkRate/1_000_000, kind, via.proto)
			all = append(all, compare(title, nil, over("four addresses", linkCount), over("one address", 1).withGoal(3.5)))
		}
	}
	return all
}
