package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
)

// featureRun is what one run of a feature showed.
type featureRun struct {
	Feature string `json:"feature"`
	// Times is 1 for the smaller size, and growth for the larger.
	Times  int `json:"times"`
	Events int `json:"events"`
	usage
	// The floors: PostgreSQL alone and parsing alone, on the same data.
	PostgresSeconds float64 `json:"postgres_seconds"`
	ParseSeconds    float64 `json:"parse_seconds"`
	Error           string  `json:"error,omitzero"`
}

// micros returns a time as microseconds for each event.
func (r featureRun) micros(seconds float64) float64 { return seconds * 1e6 / float64(r.Events) }

func (r featureRun) String() string {
	if r.Error != "" {
		return fmt.Sprintf("%s, %dx: failed: %s", r.Feature, r.Times, r.Error)
	}
	return fmt.Sprintf("%s, %dx: %d events in %.2f s", r.Feature, r.Times, r.Events, r.Seconds)
}

// medianOf is as median, for a feature at one size.
func (r *report) medianOf(feature string, times int) (_ featureRun, ran bool) {
	runs := slices.DeleteFunc(slices.Clone(r.Features), func(run featureRun) bool { return run.Feature != feature || run.Times != times })
	if len(runs) == 0 {
		return featureRun{}, false
	}
	if i := slices.IndexFunc(runs, func(run featureRun) bool { return run.Error != "" }); i >= 0 {
		return runs[i], true
	}
	slices.SortFunc(runs, func(a, b featureRun) int { return cmp.Compare(a.Seconds, b.Seconds) })
	return runs[len(runs)/2], true
}

// writeFeatures writes the table of features, and returns an error if any run failed.
func (r *report) writeFeatures(out io.Writer) error {
	if len(r.Features) == 0 {
		return nil
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nfeature\tevents\ttime\tµs/event\tgrowth\tPostgres µs\tparsing µs\tover floor\tB/event\tpeak MiB")
	var errs []error
	for _, f := range r.features {
		small, _ := r.medianOf(f.name, 1)
		for _, times := range []int{1, growth} {
			switch run, ran := r.medianOf(f.name, times); {
			case run.Error != "":
				fmt.Fprintf(table, "%s\t\tfailed\t\t\t\t\t\t\t\n", f.name)
				errs = append(errs, fmt.Errorf("%s failed at %dx", f.name, times))
			case ran:
				each, grew := run.micros(run.Seconds), ""
				if times == growth && small.Error == "" {
					grew = fmt.Sprintf("%.2fx", each/small.micros(small.Seconds))
				}
				fmt.Fprintf(table, "%s\t%d\t%.2f s\t%.1f\t%s\t%.1f\t%s\t%.1fx\t%s\t%s\n", f.name, run.Events, run.Seconds, each, grew,
					run.micros(run.PostgresSeconds), ifMeasured("%.1f", run.micros(run.ParseSeconds)), run.Seconds/max(run.PostgresSeconds, run.ParseSeconds),
					ifMeasured("%.0f", float64(run.AllocatedBytes)/float64(run.Events)), ifMeasured("%.0f", run.PeakMiB))
			}
		}
	}
	return errors.Join(append(errs, table.Flush())...)
}

func ifMeasured(format string, value float64) string {
	if value == 0 {
		return "-"
	}
	return fmt.Sprintf(format, value)
}
