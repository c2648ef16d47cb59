package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/egressbox/egressbox/internal/config"
	"github.com/egressbox/egressbox/policy"
)

// presetReport is one element of what presets --json prints.
type presetReport struct {
	Name         string   `json:"name"`
	From         string   `json:"from"`
	About        string   `json:"about"`
	Allow        []string `json:"allow"`
	Deny         []string `json:"deny"`
	AllowPrivate []string `json:"allow_private"`
	Error        string   `json:"error,omitempty"`
}

func newPresetsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "presets [--json] [NAME...]",
		Short: "list the presets and what each allows",
		Long: `List the presets and what each allows. Add your own as NAME.toml, or as a list
of rules in NAME.txt, in /etc/egressbox/presets or ~/.config/egressbox/presets.`,
		ValidArgsFunction: completeSetting(&policy.Setting{Kind: policy.KindPreset}),
	}
	asJSON := cmd.Flags().Bool("json", false, "print a JSON array")
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		all, err := config.Presets()
		if err != nil {
			return err
		}
		for _, name := range names {
			if _, err := loadPreset(name); err != nil {
				return err
			}
		}
		var reports []presetReport
		for _, p := range all {
			if len(names) == 0 || slices.ContainsFunc(names, p.Called) {
				reports = append(reports, describePreset(p))
			}
		}
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), reports)
		}
		return printLines(cmd.OutOrStdout(), presetLines(reports))
	}
	return cmd
}

func loadPreset(name string) (*policy.Config, error) {
	return (&config.Loader{Flags: []policy.Value{{Key: "preset", Text: name}}}).Load(nil)
}

func describePreset(p config.Preset) presetReport {
	report := presetReport{
		Name: p.Name, From: p.Origin(), About: strings.Join(p.About(), "\n"),
		Allow: []string{}, Deny: []string{}, AllowPrivate: []string{},
	}
	cfg, err := loadPreset(p.Name)
	if err != nil {
		report.Error = err.Error()
		return report
	}
	for _, rule := range cfg.Allow {
		report.Allow = append(report.Allow, rule.String())
	}
	for _, rule := range cfg.Deny {
		report.Deny = append(report.Deny, rule.String())
	}
	for _, prefix := range cfg.AllowPrivate {
		report.AllowPrivate = append(report.AllowPrivate, prefix.String())
	}
	return report
}

func presetLines(reports []presetReport) (lines []string) {
	for i, r := range reports {
		if i > 0 {
			lines = append(lines, "")
		}
		lines = append(lines, fmt.Sprintf("%s (%s)", r.Name, r.From))
		for line := range strings.Lines(r.About) {
			lines = append(lines, "  "+strings.TrimSpace(line))
		}
		for _, rule := range r.Allow {
			lines = append(lines, "    allow "+rule)
		}
		for _, rule := range r.Deny {
			lines = append(lines, "    deny "+rule)
		}
		for _, prefix := range r.AllowPrivate {
			lines = append(lines, "    allow-private "+prefix)
		}
		if r.Error != "" {
			lines = append(lines, "    unusable: "+r.Error)
		}
	}
	return lines
}
