package main

import (
	"cmp"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nfsrdma/nfsrdma"
)

func (a *app) manualCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "manual",
		Short: "Print the manual page, for 'man -l -'",
		Args:  operands(0, 0),
		Run:   func(cmd *cobra.Command, _ []string) { manual{a.stdout}.write(cmd.Root()) },
	}
}

// A manual writes the command's help with the macros of man(7).
type manual struct{ to io.Writer }

var (
	roffEscapes  = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "\n.", "\n\\&.", "\n\n", "\n.PP\n")
	markdownCode = regexp.MustCompile("`([^`]*)`")
	markdownLink = regexp.MustCompile(`\[([^]]*)]\([^)]*\)`)
)

func (m manual) write(root *cobra.Command) {
	m.macro(".TH NFSRDMA-MOUNT 8")
	m.macro(".SH NAME")
	m.text(program + " - " + root.Short)
	m.macro(".SH SYNOPSIS")
	m.verbatim(root.UseLine() + "\n" + program + " COMMAND [flags]")
	m.macro(".SH DESCRIPTION")
	m.text(root.Long)
	m.flags(root)
	m.macro(".SH COMMANDS")
	for _, cmd := range root.Commands() {
		if cmd.IsAvailableCommand() {
			m.macro(".SS " + roffEscapes.Replace(cmd.UseLine()))
			m.text(cmp.Or(cmd.Long, cmd.Short))
			m.flags(cmd)
		}
	}
	m.macro(".SH MOUNT OPTIONS")
	m.text("The other options of nfs(5) and mount(8) are accepted if they are harmless, or else refused by name.")
	for _, help := range nfsrdma.DescribeOptions() {
		m.item(strings.Join(help.Forms, ", "), markdownLink.ReplaceAllString(help.Effect, "$1")+".")
	}
	m.macro(".SH EXIT STATUS")
	m.item("0", "Success.")
	m.item("1", "An incorrect invocation, or the failure of a command other than mounting.")
	m.item(fmt.Sprint(statusSystemError), "The mount's process could not be started.")
	m.item(fmt.Sprint(statusMountFailure), "The mount failed, or could not write everything back as it ended.")
	m.macro(".SH EXAMPLES")
	m.verbatim(root.Example)
	m.macro(".SH SEE ALSO")
	m.text("nfs(5), fstab(5), mount(8), fusermount3(1)")
}

func (m manual) macro(line string) { _, _ = fmt.Fprintln(m.to, line) }

func (m manual) text(text string) {
	m.macro(`\&` + markdownCode.ReplaceAllString(roffEscapes.Replace(strings.TrimRight(text, "\n")), `\fB$1\fR`))
}

func (m manual) verbatim(text string) {
	m.macro(".nf")
	m.text(text)
	m.macro(".fi")
}

func (m manual) item(term, meaning string) {
	m.macro(".TP")
	m.text("`" + term + "`")
	m.text(meaning)
}

// flags writes each line of the command's table of flags as an item. Two spaces separate that table's columns.
func (m manual) flags(cmd *cobra.Command) {
	for line := range strings.Lines(cmd.LocalFlags().FlagUsages()) {
		flag, usage, _ := strings.Cut(strings.TrimSpace(line), "  ")
		m.item(flag, strings.TrimSpace(usage))
	}
}
