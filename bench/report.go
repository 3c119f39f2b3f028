package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
)

// measurement is what one run showed. A backfill has Seconds, and a run at the head MeanMillis.
type measurement struct {
	Events  int     `json:"events,omitzero"`
	Seconds float64 `json:"seconds,omitzero"`

	Blocks        int     `json:"blocks,omitzero"`
	MeanMillis    float64 `json:"mean_ms,omitzero"`
	WorstMillis   float64 `json:"worst_ms,omitzero"`
	UsualMillis   float64 `json:"usual_mean_ms,omitzero"` // the same mean with no backfill running
	PollsPerBlock float64 `json:"polls_per_block,omitzero"`

	Calls      int     `json:"rpc_calls,omitzero"`
	Requests   int     `json:"rpc_requests,omitzero"`
	PeakMiB    float64 `json:"peak_mib,omitzero"`
	CPUSeconds float64 `json:"cpu_seconds,omitzero"`
}

// cost is the figure by which runs of one workload are compared. Less is better.
func (m measurement) cost() float64 { return cmp.Or(m.Seconds, m.MeanMillis) }

func (m measurement) headline() string {
	if m.Blocks > 0 {
		return fmt.Sprintf("%.1f ms", m.MeanMillis)
	}
	return fmt.Sprintf("%.2f s", m.Seconds)
}

func (m measurement) detail() string {
	if m.Blocks > 0 {
		return fmt.Sprintf("%d blocks, worst %.0f ms, %.1f polls a block", m.Blocks, m.WorstMillis, m.PollsPerBlock)
	}
	return fmt.Sprintf("%.0f events/s", float64(m.Events)/m.Seconds)
}

type result struct {
	Workload string `json:"workload"`
	Indexer  string `json:"indexer"`
	measurement
	Error string `json:"error,omitzero"`
}

func (r result) String() string {
	if r.Error != "" {
		return fmt.Sprintf("%s, %s: failed: %s", r.Workload, r.Indexer, r.Error)
	}
	return fmt.Sprintf("%s, %s: %s, %s", r.Workload, r.Indexer, r.headline(), r.detail())
}

type report struct {
	options
	Go       string       `json:"go"`
	CPUs     int          `json:"cpus"`
	Postgres string       `json:"postgres"`
	Results  []result     `json:"results"`
	Features []featureRun `json:"features,omitzero"`
}

// median returns the indexer's middle run, or the slower of two. One failed run fails them all.
func (r *report) median(workload, indexer string) (_ result, ran bool) {
	var runs []result
	for _, run := range r.Results {
		if run.Workload == workload && run.Indexer == indexer {
			if run.Error != "" {
				return run, true
			}
			runs = append(runs, run)
		}
	}
	if runs == nil {
		return result{}, false
	}
	slices.SortFunc(runs, func(a, b result) int { return cmp.Compare(a.cost(), b.cost()) })
	return runs[len(runs)/2], true
}

// ratios compares a run with those that it is to be read beside.
func (r *report) ratios(w workload, run result) string {
	var ratios []string
	add := func(format string, value, baseline float64) {
		if baseline > 0 {
			ratios = append(ratios, fmt.Sprintf(format, value/baseline))
		}
	}
	if subject, _ := r.median(w.name, subjectName); run.Indexer != subjectName {
		add("%.2fx "+subjectName+"'s time", run.cost(), subject.cost())
	}
	add("%.2fx the usual latency", run.MeanMillis, run.UsualMillis)
	baseline, _ := r.median(w.memoryBaseline, run.Indexer)
	add("%.2fx the memory of "+w.memoryBaseline, run.PeakMiB, baseline.PeakMiB)
	return strings.Join(ratios, ", ")
}

// publish writes the table and the JSON, and returns an error if any run failed.
func (r *report) publish(out io.Writer) error {
	fmt.Fprintf(out, "\nseed %d, scale %g, median of %d; %s, %d CPUs, PostgreSQL %s\n\n", r.Seed, r.Scale, r.Repetitions, r.Go, r.CPUs, r.Postgres)
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	if len(r.Results) > 0 {
		fmt.Fprintln(table, "workload\tindexer\ttime\t\tRPC calls\tpeak MiB\tratio")
	}
	indexers := []string{subjectName}
	for _, peer := range r.peers {
		indexers = append(indexers, peer.name)
	}
	var errs []error
	for _, w := range r.workloads {
		for _, indexer := range indexers {
			switch run, ran := r.median(w.name, indexer); {
			case run.Error != "":
				fmt.Fprintf(table, "%s\t%s\tfailed\t\t\t\t\n", w.name, indexer)
				errs = append(errs, fmt.Errorf("%s failed on %s", indexer, w.name))
			case ran:
				fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%d\t%.0f\t%s\n", w.name, indexer, run.headline(), run.detail(), run.Calls, run.PeakMiB, r.ratios(w, run))
			}
		}
	}
	return errors.Join(append(errs, table.Flush(), r.writeFeatures(out), r.writeJSON())...)
}

func (r *report) writeJSON() error {
	if r.jsonPath == "" {
		return nil
	}
	text, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(r.jsonPath, append(text, '\n'), 0o644)
}
