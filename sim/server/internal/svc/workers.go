package svc

import (
	"sync"
	"sync/atomic"
)

// Workers run the jobs of one connection. They start on demand and stay until Stop.
type Workers[Job any] struct {
	newRunner func() func(Job)
	jobs      chan Job
	pending   atomic.Int64
	running   sync.WaitGroup

	mu      sync.Mutex
	started int
	stopped bool
}

// NewWorkers returns a set of up to limit workers. Each worker calls newRunner once, and runs its jobs with the
// function that this returns, which can therefore keep memory from job to job.
func NewWorkers[Job any](limit int, newRunner func() func(Job)) *Workers[Job] {
	return &Workers[Job]{newRunner: newRunner, jobs: make(chan Job, limit)}
}

// Submit queues job, or drops it after Stop. It waits only if limit jobs are queued already.
func (w *Workers[Job]) Submit(job Job) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stopped {
		return
	}
	if w.pending.Add(1) > int64(w.started) && w.started < cap(w.jobs) {
		w.started++
		w.running.Go(w.work)
	}
	w.jobs <- job
}

func (w *Workers[Job]) work() {
	run := w.newRunner()
	for job := range w.jobs {
		run(job)
		w.pending.Add(-1)
	}
}

// Stop waits for the jobs that were submitted, and ends the workers.
func (w *Workers[Job]) Stop() {
	w.mu.Lock()
	w.stopped = true
	close(w.jobs)
	w.mu.Unlock()
	w.running.Wait()
}
