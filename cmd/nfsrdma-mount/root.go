package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/internal/wire/location"
)

const program = "nfsrdma-mount"

// An app is one run of the command.
type app struct {
	*console
	optionTexts []string
	options     nfsrdma.Options
	json        bool
	mountFlags  mountFlags
	// runsUntilStopped is set once a signal is the command's normal end.
	runsUntilStopped bool
}

// run is the whole command. It returns the exit status.
func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	a := &app{console: newConsole(stdout, stderr, cancel)}
	defer a.progress.Close()
	root := a.rootCommand()
	root.SetArgs(append([]string{}, args...)) // Given nil, cobra reads os.Args.
	err := root.ExecuteContext(ctx)
	if stopped := context.Cause(ctx); stopped != nil && !a.runsUntilStopped {
		err = stopped
	}
	if s, ok := errors.AsType[signalError](err); ok {
		return s.status()
	}
	if err != nil && !errors.Is(err, errReported) {
		a.report(err)
	}
	if e, ok := errors.AsType[statusError](err); ok {
		return e.status
	}
	if a.failures.Load() > 0 {
		return 1
	}
	return 0
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   program + " " + mountOperands,
		Short: "An NFS/RDMA client that needs no kernel module, root or RDMA hardware",
		Long:  mountHelp,
		Example: "  " + program + " demo\n" +
			"  " + program + " server:/export /mnt -o actimeo=10\n" +
			"  " + program + " cp -r photos server:/export/\n" +
			"  " + program + " ls -l server:/export -o memreg=register",
		Args: cobra.ArbitraryArgs,
		RunE: func(root *cobra.Command, args []string) error {
			switch {
			case a.mountFlags.version:
				return a.printVersion()
			case len(args) > 0 && location.IsRemote(args[0]):
				return a.runMount(root, args)
			}
			return unknownCommand(root, args)
		},
		PersistentPreRunE: func(*cobra.Command, []string) (err error) {
			a.options, err = a.parseOptions()
			return err
		},
		SilenceErrors: true, SilenceUsage: true, SuggestionsMinimumDistance: 2,
	}
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	root.SetFlagErrorFunc(usageError)
	root.PersistentFlags().StringArrayVarP(&a.optionTexts, "options", "o", nil,
		"mount `options`, separated by commas, as for mount.nfs; may be repeated")
	root.AddCommand(a.demoCommand(), a.cpCommand(), a.lsCommand(), a.catCommand(), a.rmCommand(), a.mkdirCommand(), a.mvCommand(),
		a.dfCommand(), a.exportsCommand(), a.pingCommand(), a.checkCommand(), a.benchCommand(),
		a.serveCommand(), a.devicesCommand(), a.versionCommand(), a.mountCommand(), a.statsCommand(), a.manualCommand())
	a.addMountFlags(root)
	addCompletions(root)
	return root
}

// parseOptions reads every -o.
func (a *app) parseOptions() (nfsrdma.Options, error) {
	text := strings.Join(a.optionTexts, ",")
	if a.mountFlags.sloppy {
		text += ",sloppy"
	}
	options, err := nfsrdma.ParseOptions(text)
	options.Logger = a.logger()
	a.traceToConsole(&options)
	return options, err
}

func unknownCommand(root *cobra.Command, args []string) error {
	if len(args) == 0 {
		return usageError(root, errors.New("missing command"))
	}
	// A word with a slash is a source that lacks its server, however close it is to a command's name.
	if similar := root.SuggestionsFor(args[0]); len(similar) > 0 && !strings.Contains(args[0], "/") {
		return fmt.Errorf("unknown command '%s'; did you mean '%s'?", args[0], similar[0])
	}
	return usageError(root, fmt.Errorf("unknown command '%s', and not a source such as SERVER:/EXPORT", args[0]))
}

func usageError(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w; try '%s --help'", err, cmd.CommandPath())
}

// operands returns a check that a command has from least to most operands, none of them empty.
func operands(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return fmt.Errorf("missing operand; usage: %s", cmd.UseLine())
		case len(args) > most:
			return fmt.Errorf("extra operand '%s'; usage: %s", args[most], cmd.UseLine())
		case slices.Contains(args, ""):
			return fmt.Errorf("empty operand; usage: %s", cmd.UseLine())
		}
		return nil
	}
}

func (a *app) addJSONFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&a.json, "json", false, "print JSON")
}

// addRecursiveFlag adds -r and -R. A flag can have only one letter, so the second is a hidden flag of its own.
func addRecursiveFlag(cmd *cobra.Command, recursive *bool, usage string) {
	cmd.Flags().BoolVarP(recursive, "recursive", "r", false, usage+" (also -R)")
	cmd.Flags().BoolVarP(recursive, "Recursive", "R", false, "")
	cmd.Flags().Lookup("Recursive").Hidden = true
}

// addHumanFlag gives -h the meaning that it has for ls(1) and df(1).
func addHumanFlag(cmd *cobra.Command, human *bool, usage string) {
	cmd.Flags().BoolVarP(human, "human-readable", "h", false, usage)
	cmd.Flags().Bool("help", false, "help for "+cmd.Name()) // Cobra would otherwise add it with -h.
}
