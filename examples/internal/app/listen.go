package app

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/promsink"
	"github.com/chainsink/chainsink/status"
)

// listen serves the status and the metrics at -listen, until the program exits.
func (a *App) listen(ctx context.Context) error {
	if a.address == "" {
		return nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", a.address)
	if err != nil {
		return fmt.Errorf("-listen: %w", err)
	}

	a.monitor = status.New(status.Config{})
	a.metrics = promsink.New(a.monitor)
	registry := prometheus.NewRegistry()
	registry.MustRegister(a.metrics, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	mux.Handle("/", a.monitor)
	mux.Handle("/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))

	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = server.Serve(listener) }() // it ends with Close
	a.Defer(func() { _ = server.Close() })
	a.Log.Info("serving the status", "url", "http://"+listener.Addr().String()+"/")
	return nil
}

// watch shows the chains among tasks at -listen.
func (a *App) watch(tasks ...chainsink.Task) {
	for _, task := range tasks {
		if chain, ok := task.(*chainsink.Chain); ok && a.monitor != nil {
			a.monitor.Add(chain)
		}
	}
}
