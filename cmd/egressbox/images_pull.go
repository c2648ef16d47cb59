package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/egressbox/egressbox/internal/base"
	"github.com/egressbox/egressbox/internal/images"
	"github.com/egressbox/egressbox/internal/images/pull"
	"github.com/egressbox/egressbox/internal/pathspec"
	"github.com/egressbox/egressbox/policy"
)

const (
	// redrawEvery looks smooth, and spares a slow terminal.
	redrawEvery = 100 * time.Millisecond
	// barCells and the figures beside them fit into 60 columns.
	barCells = 30
)

func newPullCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "pull [--quiet] IMAGE...",
		Short: "fetch images, or bring their tags up to date",
		Long: `Fetch and unpack each image, written as for --image, and print its ID. A run does
that by itself, but never asks whether a tag that it has fetched has moved since.`,
	}
	quiet := cmd.Flags().Bool("quiet", false, "show no progress")
	cmd.RunE = func(cmd *cobra.Command, sources []string) error {
		if len(sources) == 0 {
			return errors.New("images pull needs an image: a reference, oci:DIR or docker-archive:FILE")
		}
		for _, source := range sources {
			if err := checkPullable(source); err != nil {
				return err
			}
		}
		var failures []error
		for _, source := range sources {
			id, err := fetchWithBar(source, true, *quiet)
			if err == nil {
				err = printLines(cmd.OutOrStdout(), []string{id})
			}
			failures = append(failures, err)
		}
		return errors.Join(failures...)
	}
	return cmd
}

func checkPullable(source string) error {
	if kind, _ := pathspec.SplitImage(source); kind == pathspec.Directory {
		return fmt.Errorf("%s is used in place, so there is nothing to pull; give it to --image", source)
	}
	for _, setting := range policy.Settings() {
		if setting.Key == "image" {
			return setting.Set(&policy.Config{}, source, func(path string) string { return path })
		}
	}
	return nil
}

// pullFirst fetches the policy's image if the store lacks it. It is called before signals are caught,
// so Ctrl-C ends the process, and the next run removes the draft. So does the death of report's reader.
// to may be nil, and then this process shows the progress.
func pullFirst(cfg *policy.Config, to *starter, report *resultFile) error {
	if kind, _ := pathspec.SplitImage(cfg.Image); cfg.Image == "" || kind == pathspec.Directory {
		return nil
	}
	image, err := pull.Peek(cfg.Image, "")
	if image.AtHand || err != nil {
		return err
	}
	if err := base.CheckImagePath(cfg); err != nil {
		return err
	}
	stop := report.exitWithReader()
	defer stop()
	if to != nil {
		_, err = fetchImage(cfg.Image, pull.Options{Progress: to.passProgress(cfg)})
	} else {
		_, err = fetchWithBar(cfg.Image, false, cfg.Quiet)
	}
	return err
}

func fetchWithBar(source string, refresh, quiet bool) (id string, err error) {
	opts := pull.Options{Refresh: refresh}
	if !quiet {
		bar := &progressBar{source: source}
		defer bar.erase()
		opts.Progress = bar.show
	}
	return fetchImage(source, opts)
}

func fetchImage(source string, opts pull.Options) (id string, err error) {
	store, err := images.Open()
	if err != nil {
		return "", err
	}
	image, err := pull.Image(context.Background(), store, source, opts)
	if err != nil {
		return "", err
	}
	return image.ID, image.Close()
}

// A progressBar says in one line that a pull has begun. On a terminal it draws beneath that line.
type progressBar struct {
	source     string
	onTerminal bool
	announced  bool
	drawn      time.Time
}

func (b *progressBar) show(p pull.Progress) {
	if !b.announced {
		b.announced, b.onTerminal = true, term.IsTerminal(int(os.Stderr.Fd())) && os.Getenv("TERM") != "dumb"
		say("pulling %s", b.source)
	}
	text := describeProgress(p)
	if !b.onTerminal || text == "" || time.Since(b.drawn) < redrawEvery {
		return
	}
	b.drawn = time.Now()
	// A line that wraps could not be drawn over.
	if columns, _, err := term.GetSize(int(os.Stderr.Fd())); err == nil && columns > 0 {
		text = text[:min(len(text), columns-1)]
	}
	fmt.Fprintf(os.Stderr, "\r%s\x1b[K", text)
}

func describeProgress(p pull.Progress) string {
	switch {
	case p.Waiting:
		return "waiting for another process that pulls it"
	case p.Total == 0:
		return ""
	}
	full := int(barCells * p.Done / p.Total)
	return fmt.Sprintf("[%-*s] %3d%%  %s of %s", barCells, strings.Repeat("=", full), 100*p.Done/p.Total, roughSize(p.Done), roughSize(p.Total))
}

func (b *progressBar) erase() {
	if !b.drawn.IsZero() {
		fmt.Fprint(os.Stderr, "\r\x1b[K")
	}
}
