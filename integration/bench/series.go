package main

import (
	"context"

	"github.com/nfsrdma/nfsrdma/internal/workload"
)

// figures holds the results of one round of a series, by the names of its steps.
type figures map[string]workload.Result

// A series is a sequence of steps that share their set-up. Each of its rounds runs once, however many comparisons show
// its figures.
type series struct {
	name   string
	run    func(context.Context) (figures, error)
	rounds []figures
}

// seriesOf lets several comparisons share the measurements of c, as the step with the empty name.
func seriesOf(c contender) *series {
	return &series{name: c.name, run: func(ctx context.Context) (figures, error) {
		result, err := c.run(ctx)
		return figures{"": result}, err
	}}
}

// step returns a contender for one comparison, which reports the named step round by round.
func (s *series) step(name string) contender {
	round := -1
	return contender{name: s.name, run: func(ctx context.Context) (workload.Result, error) {
		if round++; round == len(s.rounds) {
			measured, err := s.run(ctx)
			if err != nil {
				return workload.Result{}, err
			}
			s.rounds = append(s.rounds, measured)
		}
		return s.rounds[round][name], nil
	}}
}
