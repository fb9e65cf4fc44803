package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/certshift/certshift/internal/admin"
	"github.com/certshift/certshift/internal/config"
)

func newStatusCommand() *cobra.Command {
	var (
		address     adminFlag
		output      = outputFlag("table")
		ready, live bool
	)
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show what a running certshift serves, and what it holds back",
		Long: "Show what a running certshift serves, what it holds back and why, its sources, its upstreams and its recent decisions.\n" +
			"Without --admin it asks the only copy that runs here.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx := cmd.Context()
			client, err := admin.Connect(ctx, config.Address(address))
			switch {
			case err != nil:
				return err
			case ready:
				return printIfFine(cmd, "ready", client.Ready(ctx))
			case live:
				return printIfFine(cmd, "live", client.Live(ctx))
			}
			status, err := client.Status(ctx)
			if err != nil {
				return err
			}
			if output == "json" {
				return status.WriteJSON(cmd.OutOrStdout())
			}
			return status.WriteTable(cmd.OutOrStdout(), time.Now())
		},
	}
	cmd.Flags().Var(&address, "admin", "the admin address of the copy to ask, here or on another host")
	cmd.Flags().VarP(&output, "output", "o", "table or json")
	cmd.Flags().BoolVar(&ready, "ready", false, "exit 0 if it is ready and else 1, for an exec probe")
	cmd.Flags().BoolVar(&live, "live", false, "exit 0 if it is live and else 1, for an exec probe")
	cmd.MarkFlagsMutuallyExclusive("output", "ready", "live")
	return cmd
}

func printIfFine(cmd *cobra.Command, word string, err error) error {
	if err == nil {
		_, err = fmt.Fprintln(cmd.OutOrStdout(), word)
	}
	return err
}

// adminFlag is the admin address of a copy that already runs.
type adminFlag config.Address

func (f *adminFlag) String() string { return string(*f) }
func (*adminFlag) Type() string     { return "address" }

func (f *adminFlag) Set(text string) error {
	dir, err := os.Getwd()
	if err != nil {
		return err
	}
	if rest, ok := strings.CutPrefix(text, "http://"); ok {
		text = strings.TrimSuffix(rest, "/")
	}
	address, err := config.AdminAddress(text)
	if err != nil {
		// Unlike a copy's own address, that of a remote one can be a name.
		address, err = config.ParseAddress(text, dir)
	}
	*f = adminFlag(address)
	return err
}

// outputFlag is the form in which a status is printed.
type outputFlag string

func (f *outputFlag) String() string { return string(*f) }
func (*outputFlag) Type() string     { return "format" }

func (f *outputFlag) Set(text string) error {
	if text != "table" && text != "json" {
		return errors.New("use table or json")
	}
	*f = outputFlag(text)
	return nil
}
