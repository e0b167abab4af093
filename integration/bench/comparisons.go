package main

import (
	"fmt"

	"github.com/nfsrdma/nfsrdma/internal/workload"
)

const (
	kib, mib, gib = 1 << 10, 1 << 20, 1 << 30

	// fileSize is the working set, which is well over any processor cache. The guest has less memory and time.
	fileSize, guestFileSize = 256 * mib, 16 * mib
)

func (c contender) withGoal(goal float64) contender {
	c.goal = goal
	return c
}

func (c contender) named(name string) contender {
	c.name = name
	return c
}

func (t *testbed) comparisons() (all []comparison) {
	add := func(title string, contenders ...contender) { all = append(all, comparison{title, contenders}) }
	read, write := workload.Work{Kind: workload.Read, Block: mib, Depth: 8}, workload.Work{Kind: workload.Write, Block: mib, Depth: 8}
	getattr := func(depth int) workload.Work { return workload.Work{Kind: workload.Getattr, Depth: depth} }

	for _, w := range []workload.Work{read, write} {
		add(fmt.Sprintf("1 MiB %ss, 8 in flight", w.Kind), t.ours(w, fileSize, ""),
			t.libnfs(w).withGoal(1.1), t.rawTCP(w).withGoal(0.75),
			t.ours(w, fileSize, "proto=tcp"), t.ours(w, fileSize, "memreg=register"))
	}
	for _, kind := range []workload.Kind{workload.Download, workload.Upload} {
		w := workload.Work{Kind: kind, Depth: 1}
		add(fmt.Sprintf("io.Copy of 1 GiB, %s", kind),
			t.ours(w, gib, ""), t.goNFSClient(w, gib).withGoal(5), t.ours(w, gib, "proto=tcp"))
	}
	add("GETATTR, 1 in flight", t.ours(getattr(1), mib, ""),
		t.libnfs(getattr(1)).withGoal(1), t.goNFSClient(getattr(1), mib), t.ours(getattr(1), mib, "proto=tcp"))
	add("GETATTR, 32 in flight",
		t.ours(getattr(32), mib, ""), t.libnfs(getattr(32)).withGoal(1.5), t.ours(getattr(32), mib, "proto=tcp"))
	// There are fewer credits than callers in either run, so both keep the same number of calls in flight.
	add("GETATTR, goroutines waiting for 8 credits",
		t.ours(getattr(1000), mib, "credits=8").named("1,000 goroutines"),
		t.ours(getattr(10), mib, "credits=8").named("10 goroutines").withGoal(0.8))

	add("1 MiB reads on the in-process link", inProcess(read), plainCopy(read).withGoal(0.75))
	for _, kind := range []workload.Kind{workload.Read, workload.Write} {
		add(fmt.Sprintf("sequential %s through the mount", kind),
			t.throughMount(kind), t.throughLoopback(kind).withGoal(0.55))
	}

	for _, w := range []workload.Work{read, write} {
		add(fmt.Sprintf("rxe0: 1 MiB %ss, 8 in flight", w.Kind),
			t.inGuest(w, "frmr"), t.kernelClient(w).withGoal(1), t.inGuest(w, "register"))
	}
	random := workload.Work{Kind: workload.RandomRead, Block: 4 * kib, Depth: 1}
	add("rxe0: 4 KiB random reads, 1 in flight",
		t.inGuest(random, "frmr"), t.kernelClient(random).withGoal(0.8), t.inGuest(random, "register"))
	for block := 16 * kib; block <= mib; block *= 4 {
		w := workload.Work{Kind: workload.Read, Block: block, Depth: 1}
		add(fmt.Sprintf("rxe0: modes at %d KiB reads, 1 in flight", block/kib), t.inGuest(w, "frmr"), t.inGuest(w, "register"))
	}
	return all
}
