// Command bench measures nfsrdma beside its peers. Run it through integration/bench/run, from the module's root.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/netip"
	"os"
	"os/signal"
	"regexp"
	"syscall"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/workload"
)

var (
	rounds   = flag.Int("rounds", 5, "how often each contender runs")
	duration = flag.Duration("time", time.Second, "how long each run lasts")
	only     = flag.String("run", "", "run only the comparisons whose titles match this `pattern`")
	address  = flag.String("address", "127.0.0.1", "the loopback `address` of the servers on the host")
	chart    = flag.String("chart", "", "draw the ratios in this SVG `file`")
)

// A contender is one of the implementations in a comparison. Each call of run makes one measurement.
type contender struct {
	name string
	run  func(context.Context) (workload.Result, error)
	// goal is the least ratio by which the first contender should be better than this one, if the project aims for one.
	goal float64
}

// A comparison is one work, done by nfsrdma first and then by the others.
type comparison struct {
	title string
	// gauge is what is compared. If it is nil, that is the rate.
	gauge      *gauge
	contenders []contender
}

func main() {
	log.SetFlags(0)
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := start(ctx, flag.Args())
	stop()
	if err != nil {
		log.Fatal("bench: ", err)
	}
}

func start(ctx context.Context, args []string) error {
	if len(args) > 0 {
		return runChild(ctx, args)
	}
	wanted, err := regexp.Compile(*only)
	if err != nil || *rounds < 1 {
		return errors.Join(err, errors.New("-run must be a regular expression, and -rounds positive"))
	}
	if ip, err := netip.ParseAddr(*address); err != nil || !ip.Is4() || !ip.IsLoopback() {
		return errors.New("-address must be an IPv4 loopback address, because the server has no authentication")
	}
	t, err := newTestbed(ctx)
	defer t.close()
	if err != nil {
		return err
	}
	var bars []bar
	for _, c := range t.comparisons() {
		if !wanted.MatchString(c.title) {
			continue
		}
		results, err := c.measure(ctx)
		if err != nil {
			return fmt.Errorf("%s: %w", c.title, err)
		}
		bars = append(bars, c.report(results)...)
	}
	if wanted.MatchString(memoryTitle) {
		if err := t.reportMemory(ctx); err != nil {
			return err
		}
	}
	if *chart == "" {
		return nil
	}
	return os.WriteFile(*chart, drawChart(bars), 0o644)
}

// measure runs the contenders in turn, round after round, so that a change in the machine's load affects all alike.
func (c comparison) measure(ctx context.Context) ([][]workload.Result, error) {
	results := make([][]workload.Result, len(c.contenders))
	for range *rounds {
		for i, one := range c.contenders {
			result, err := one.run(ctx)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", one.name, err)
			}
			results[i] = append(results[i], result)
		}
	}
	return results, nil
}
