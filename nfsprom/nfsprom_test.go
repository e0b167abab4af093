package nfsprom_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/nfsprom"
	"github.com/nfsrdma/nfsrdma/sim/harness"
)

func TestCollectorsOfSeveralClientsPassTheLibrarysChecks(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	for _, version := range []nfs.Version{nfs.Version3, nfs.Version42} {
		client := harness.New(t, harness.Config{Parallel: true, Options: nfsrdma.Options{Version: version, Connections: 2}}).Client()
		labels := prometheus.Labels{"mount": string(version)}
		require.NoError(t, registry.Register(prometheus.WrapCollectorWith(labels, nfsprom.NewCollector(client))))
		require.NoError(t, client.WriteFile(t.Context(), "f", make([]byte, 50_000), 0o644))
	}
	families, err := registry.Gather()
	require.NoError(t, err)
	problems, err := promlint.NewWithMetricFamilies(families).Lint()
	require.NoError(t, err)
	assert.Empty(t, problems)

	sums := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			sums[family.GetName()] += m.GetCounter().GetValue() + m.GetGauge().GetValue()
			if buckets := m.GetHistogram().GetBucket(); len(buckets) > 0 {
				sums[family.GetName()] += float64(buckets[len(buckets)-1].GetCumulativeCount())
			}
		}
	}
	assert.EqualValues(t, 100_000, sums["nfsrdma_written_bytes_total"])
	assert.EqualValues(t, 100_000, sums["nfsrdma_rdma_bulk_bytes_total"])
	assert.EqualValues(t, 2, sums["nfsrdma_server_state"], "each client is in one state")
	assert.EqualValues(t, 4, sums["nfsrdma_connection_state"], "each connection is in one state")
	assert.Positive(t, sums["nfsrdma_calls_total"])
	assert.Equal(t, sums["nfsrdma_calls_total"], sums["nfsrdma_call_wire_seconds"])
}

func TestNoOtherLibraryPackageImportsPrometheus(t *testing.T) {
	const module = "github.com/nfsrdma/nfsrdma"
	out, err := exec.CommandContext(t.Context(), "go", "list", "-f", "{{.ImportPath}} {{.Deps}}", module+"/...").Output()
	require.NoError(t, err)
	var importers []string
	for line := range strings.Lines(string(out)) {
		path, deps, _ := strings.Cut(strings.TrimPrefix(line, module), " ")
		if !strings.HasPrefix(path, "/cmd/") && strings.Contains(deps, "github.com/prometheus/") {
			importers = append(importers, path)
		}
	}
	assert.ElementsMatch(t, []string{"/internal/metrics", "/nfsprom"}, importers)
}
