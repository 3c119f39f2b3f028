// Package promsink gives Prometheus metrics for chains and their sources, on the host's registry.
package promsink

import (
	"context"
	"errors"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/status"
)

// Metrics is a [prometheus.Collector]. Its counters come from events, and its gauges from a
// [status.Monitor], so that they agree with the status page and are right on a standby.
type Metrics struct {
	monitor *status.Monitor

	healthy, ready, head, height, lag, caughtUp *prometheus.Desc

	rows, skipped, blocks, bytes, faults, reorgs *prometheus.CounterVec
	load, insert, reorgDepth                     *prometheus.HistogramVec

	calls, callErrors, replyBytes *prometheus.CounterVec
	requests                      *prometheus.HistogramVec

	vectors []prometheus.Collector
}

// New returns metrics for the host to register. Each chain's events must reach both
// [Metrics.OnEvent] and the monitor.
func New(monitor *status.Monitor) *Metrics {
	m := &Metrics{monitor: monitor}
	gauge := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc("chainsink_"+name, help, labels, nil)
	}
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		vector := prometheus.NewCounterVec(prometheus.CounterOpts{Namespace: "chainsink", Name: name, Help: help}, labels)
		m.vectors = append(m.vectors, vector)
		return vector
	}
	histogram := func(name, help string, buckets []float64, labels ...string) *prometheus.HistogramVec {
		vector := prometheus.NewHistogramVec(prometheus.HistogramOpts{Namespace: "chainsink", Name: name, Help: help, Buckets: buckets}, labels)
		m.vectors = append(m.vectors, vector)
		return vector
	}
	seconds := []float64{.001, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60}

	m.healthy = gauge("healthy", "1 unless something has stalled or failed.")
	m.ready = gauge("ready", "1 if healthy and caught up.")
	m.head = gauge("head_height", "The chain's head.", "chain")
	m.height = gauge("height", "The last height that a destination has indexed.", "chain", "destination")
	m.lag = gauge("lag_blocks", "Heights that a destination could index now and has not.", "chain", "destination")
	m.caughtUp = gauge("caught_up", "1 if a destination follows the head or is at its stop.", "chain", "destination")

	m.rows = counter("rows_total", "Rows given to a destination in committed batches.", "chain", "destination")
	m.skipped = counter("skipped_total", "What a destination's decoder could not read in committed batches, such as logs with another layout.", "chain", "destination")
	m.blocks = counter("blocks_total", "Heights committed for a destination.", "chain", "destination")
	m.bytes = counter("loaded_bytes_total", "Bytes loaded for committed batches.", "chain", "task")
	m.load = histogram("load_seconds", "Time spent loading and decoding a batch, summed over overlapping loads.", seconds, "chain", "task")
	m.insert = histogram("insert_seconds", "Time that a batch's transaction took.", seconds, "chain", "task")
	m.faults = counter("faults_total", "Errors and stalls of a task.", "chain", "task", "fatal")
	m.reorgs = counter("reorgs_total", "Prunes that undid a reorg.", "chain")
	m.reorgDepth = histogram("reorg_depth_blocks", "Heights undone by a prune.", prometheus.ExponentialBuckets(1, 2, 9), "chain")

	m.calls = counter("rpc_calls_total", "JSON-RPC calls, counting each call of a batch.", "source", "endpoint", "method")
	m.callErrors = counter("rpc_errors_total", "JSON-RPC calls that failed.", "source", "endpoint", "method")
	m.replyBytes = counter("rpc_reply_bytes_total", "Bytes of replies, uncompressed.", "source", "endpoint")
	m.requests = histogram("rpc_request_seconds", "Time that an HTTP request took.", seconds, "source", "endpoint")
	return m
}

// OnEvent is for [chainsink.Config.OnEvent].
func (m *Metrics) OnEvent(event chainsink.Event) {
	switch e := event.(type) {
	case chainsink.HeadSeen:
		// A counter that first appears at 1 shows no increase.
		m.reorgs.WithLabelValues(e.Task.Chain)
		m.faults.WithLabelValues(e.Task.Chain, e.Task.String(), "false")
		m.faults.WithLabelValues(e.Task.Chain, e.Task.String(), "true")
	case chainsink.Inserted:
		chain, task := e.Task.Chain, e.Task.String()
		for name, rows := range e.Rows {
			m.rows.WithLabelValues(chain, name).Add(float64(rows))
			m.skipped.WithLabelValues(chain, name).Add(float64(e.Skipped[name]))
			m.blocks.WithLabelValues(chain, name).Add(float64(e.Range.Len()))
		}
		m.bytes.WithLabelValues(chain, task).Add(float64(e.Bytes))
		m.load.WithLabelValues(chain, task).Observe(e.Load.Seconds())
		m.insert.WithLabelValues(chain, task).Observe(e.Insert.Seconds())
	case chainsink.Pruned:
		m.reorgs.WithLabelValues(e.Task.Chain).Inc()
		m.reorgDepth.WithLabelValues(e.Task.Chain).Observe(float64(e.Range.Len()))
	case chainsink.Fault:
		m.faults.WithLabelValues(e.Task.Chain, e.Task.String(), strconv.FormatBool(e.Fatal)).Inc()
	}
}

// OnRequest returns a hook for [chainsink.RPC.OnRequest]. source is the value of that label.
func (m *Metrics) OnRequest(source string) func(chainsink.RequestStats) {
	return func(r chainsink.RequestStats) {
		endpoint := strconv.Itoa(r.Endpoint)
		for method, calls := range r.Calls {
			m.calls.WithLabelValues(source, endpoint, method).Add(float64(calls))
			m.callErrors.WithLabelValues(source, endpoint, method).Add(float64(r.Errors[method]))
		}
		m.replyBytes.WithLabelValues(source, endpoint).Add(float64(r.Bytes))
		m.requests.WithLabelValues(source, endpoint).Observe(r.Duration.Seconds())
	}
}

// Describe implements [prometheus.Collector].
func (m *Metrics) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{m.healthy, m.ready, m.head, m.height, m.lag, m.caughtUp} {
		out <- desc
	}
	for _, vector := range m.vectors {
		vector.Describe(out)
	}
}

// Collect implements [prometheus.Collector].
func (m *Metrics) Collect(out chan<- prometheus.Metric) {
	for _, vector := range m.vectors {
		vector.Collect(out)
	}
	if m.monitor == nil {
		out <- prometheus.NewInvalidMetric(m.healthy, errors.New("promsink.New was given no monitor"))
		return
	}
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, labels...)
		if err != nil {
			metric = prometheus.NewInvalidMetric(desc, err)
		}
		out <- metric
	}
	report := m.monitor.Report(context.Background())
	gauge(m.healthy, oneIf(report.Healthy))
	gauge(m.ready, oneIf(report.Ready))
	for _, chain := range report.Chains {
		gauge(m.head, float64(chain.Head), chain.Name)
		for _, task := range chain.Tasks {
			for _, d := range task.Destinations {
				if d.State == status.Unregistered {
					continue
				}
				if d.Height != nil {
					gauge(m.height, float64(*d.Height), chain.Name, d.Name)
				}
				gauge(m.lag, float64(d.Lag), chain.Name, d.Name)
				gauge(m.caughtUp, oneIf(d.State == status.Live || d.State == status.Finished), chain.Name, d.Name)
			}
		}
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
