// Package nfsprom exports the statistics of an NFS client to Prometheus. Its metrics are those that
// "nfsrdma-mount stats --prometheus" prints.
//
// It is the only public package of this module that imports the Prometheus client library.
package nfsprom

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/nfsrdma/nfsrdma/internal/metrics"
	"github.com/nfsrdma/nfsrdma/nfs"
)

// NewCollector returns a collector of the metrics of client and its transport. Collecting makes no call to the server, and
// waits for none.
//
// To register the collectors of several clients, give each its own labels with [prometheus.WrapCollectorWith].
func NewCollector(client *nfs.Client) prometheus.Collector {
	return metrics.Collector(func() metrics.Snapshot { return metrics.Take(client) })
}
