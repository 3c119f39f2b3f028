package evmtest

import (
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// A Fault is a way for an HTTP request to fail below JSON-RPC.
type Fault int

// The faults that [Config.Fault] can choose.
const (
	FaultNone            Fault = iota // the request is served
	FaultTooManyRequests              // status 429 with a Retry-After of one second
	FaultBadGateway                   // status 502 with an HTML page
	FaultHTML                         // status 200 with an HTML page
	FaultCutOff                       // half the body, then the connection closes
	FaultHalfJSON                     // half the body, as a complete HTTP response
	FaultReset                        // the connection is reset with no response
	FaultHang                         // no response until the client gives up
	FaultHangInBody                   // half the body, then nothing until the client gives up
)

const errorPage = "<html><head><title>Error</title></head><body><h1>The upstream server is unavailable</h1></body></html>"

func (n *Node) serve(w http.ResponseWriter, r *http.Request) {
	if !n.enter() {
		return
	}
	defer n.running.Done()
	if strings.EqualFold(r.Header.Get("Upgrade"), "websocket") {
		n.serveWebsocket(w, r)
		return
	}
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	request := parseRequest(body)
	n.count(request.calls)

	config := n.config.Load()
	fault := FaultNone
	if config.Fault != nil {
		fault = config.Fault(request.calls)
	}
	if failEarly(w, r, fault) {
		return
	}
	defer n.takeSlot()()
	if config.Latency > 0 {
		select {
		case <-time.After(config.Latency):
		case <-r.Context().Done():
			return
		}
	}
	send(w, r, n.respond(request), fault)
}

// failEarly carries out a fault that needs no answer from the chain, and reports whether it did.
func failEarly(w http.ResponseWriter, r *http.Request, fault Fault) bool {
	switch fault {
	case FaultTooManyRequests:
		w.Header().Set("Retry-After", "1")
		http.Error(w, "Too Many Requests", http.StatusTooManyRequests)
	case FaultBadGateway, FaultHTML:
		w.Header().Set("Content-Type", "text/html")
		if fault == FaultBadGateway {
			w.WriteHeader(http.StatusBadGateway)
		}
		_, _ = io.WriteString(w, errorPage)
	case FaultReset:
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			_ = conn.(*net.TCPConn).SetLinger(0)
			_ = conn.Close()
		}
	case FaultHang:
		<-r.Context().Done()
		panic(http.ErrAbortHandler)
	default:
		return false
	}
	return true
}

// send writes the response, or as much of it as the fault allows.
func send(w http.ResponseWriter, r *http.Request, response *response, fault Fault) {
	declared := response.size()
	left := declared
	if fault != FaultNone {
		left /= 2
	}
	if fault == FaultHalfJSON {
		declared = left
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(declared))
	w.WriteHeader(response.status)
	for _, part := range response.parts {
		written, err := w.Write(part[:min(len(part), left)])
		if left -= written; err != nil || left == 0 {
			break
		}
	}
	if fault == FaultHangInBody {
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}
}
