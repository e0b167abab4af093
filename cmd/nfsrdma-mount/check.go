package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nfsrdma/nfsrdma/cmd/nfsrdma-mount/internal/check"
	"github.com/nfsrdma/nfsrdma/internal/tracetext"
	"github.com/nfsrdma/nfsrdma/reg"
)

func (a *app) checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check SERVER:/PATH",
		Short: "Test a server against the RFCs, in a new directory below PATH",
		Long: "Test a server against the RFCs: each procedure, each kind of chunk, credits, private data, remote invalidation,\n" +
			"resending and callbacks, in every version and both registration modes. -o vers= and -o memreg= narrow that.\n" +
			"It works in a new directory below PATH, and removes it. The exit status is 1 if the server gets anything wrong.",
		Args: operands(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			e, err := a.endpoint(args[0])
			if err != nil {
				return err
			}
			e.source.Options = "" // They are among e.options, and must not override the version under test.
			// The checks have connections of their own, which need the hook.
			if name := e.options.TraceFile; name != "" {
				trace, err := tracetext.Open(name, a.logger())
				if err != nil {
					return fmt.Errorf("cannot open the trace: %w", err)
				}
				defer trace.Close()
				e.options.TraceFile, e.options.Trace = "", trace.Trace
			}
			results, err := check.Run(cmd.Context(), e.source.String(), e.options)
			if len(results) == 0 {
				return err
			}
			if printErr := a.printChecks(results); printErr != nil {
				return printErr
			}
			if err != nil {
				return err
			}
			return checkFailure(results)
		},
	}
	a.addJSONFlag(cmd)
	return cmd
}

func countVerdicts(results []check.Result) map[check.Verdict]int {
	counts := map[check.Verdict]int{}
	for _, r := range results {
		counts[r.Verdict]++
	}
	return counts
}

func checkFailure(results []check.Result) error {
	var wrong []string
	for _, r := range results {
		if r.Verdict == check.Wrong && !slices.Contains(wrong, r.Check) {
			wrong = append(wrong, r.Check)
		}
	}
	if len(wrong) > 0 {
		return fmt.Errorf("the server gets these wrong: %s", strings.Join(wrong, "; "))
	}
	if countVerdicts(results)[check.OK] == 0 {
		return fmt.Errorf("no check could be tried: %s", results[0].Detail)
	}
	return nil
}

// printChecks gives a check one line for all the versions and modes in which it ended alike.
func (a *app) printChecks(results []check.Result) error {
	if a.json {
		return a.printJSON(results)
	}
	var lines []check.Result
	alike := map[check.Result][]check.Result{}
	for _, r := range results {
		line := check.Result{Check: r.Check, Rule: r.Rule, Verdict: r.Verdict, Detail: r.Detail}
		if alike[line] == nil {
			lines = append(lines, line)
		}
		alike[line] = append(alike[line], r)
	}
	for _, line := range lines {
		a.printLine("%-11s  %-27s  %s (%s)", line.Verdict, line.Rule, line.Check, describeSetups(alike[line]))
		if line.Detail != "" {
			a.printLine("%11s  %s", "", line.Detail)
		}
	}
	n := countVerdicts(results)
	a.printLine("%d ok, %d wrong, %d not offered, %d not tried", n[check.OK], n[check.Wrong], n[check.NotOffered], n[check.NotTried])
	return nil
}

// describeSetups names the versions of results, each with its mode unless it has both or none.
func describeSetups(results []check.Result) string {
	var names []string
	for i, r := range results {
		switch {
		case i > 0 && results[i-1].Version == r.Version:
			names[len(names)-1] = string(r.Version)
		case r.Mode == reg.Auto:
			names = append(names, string(r.Version))
		default:
			names = append(names, fmt.Sprintf("%s %v", r.Version, r.Mode))
		}
	}
	return strings.Join(names, ", ")
}
