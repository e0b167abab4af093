package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/nfsrdma/nfsrdma"
)

// addCompletions teaches the scripts of cobra's completion command about mount points and mount options.
func addCompletions(root *cobra.Command) {
	root.ValidArgsFunction = completeDirectoryAt(1)
	for _, cmd := range root.Commands() {
		if _, operands, _ := strings.Cut(cmd.Use, " "); strings.HasPrefix(operands, "SERVER") && cmd.ValidArgsFunction == nil {
			cmd.ValidArgsFunction = cobra.NoFileCompletions // No local name is of use to it.
		}
	}
	_ = root.RegisterFlagCompletionFunc("options", completeOption) // It fails only for a flag that does not exist.
}

// completeDirectoryAt offers directories for the operand with that index, and nothing for the others.
func completeDirectoryAt(index int) cobra.CompletionFunc {
	return func(_ *cobra.Command, before []string, _ string) ([]string, cobra.ShellCompDirective) {
		if len(before) == index {
			return nil, cobra.ShellCompDirectiveFilterDirs
		}
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
}

// completeOption completes the last option of a list.
func completeOption(_ *cobra.Command, _ []string, typed string) (words []string, _ cobra.ShellCompDirective) {
	earlier := typed[:strings.LastIndex(typed, ",")+1]
	for _, help := range nfsrdma.DescribeOptions() {
		for _, form := range help.Forms {
			withoutPlaceholder := strings.TrimRight(form, "ABCDEFGHIJKLMNOPQRSTUVWXYZ")
			if word := earlier + withoutPlaceholder; strings.HasPrefix(word, typed) {
				words = append(words, word)
			}
		}
	}
	return words, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
}
