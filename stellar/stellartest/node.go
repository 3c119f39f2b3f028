package stellartest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
)

// Config says how a [Node] behaves. The zero value is a healthy server that keeps every ledger.
type Config struct {
	// Passphrase defaults to [Passphrase].
	Passphrase string
	// Retention is how many of the latest ledgers the node holds.
	Retention int
	// DataLake makes getLedgers serve older ledgers too.
	DataLake bool
	// Lag is how many of the chain's ledgers the node has yet to see.
	Lag int
	// Stale makes getHealth fail, as it does when the latest ledger is old.
	Stale bool
	// MaxLedgers is the highest limit that getLedgers takes. Default: 200.
	MaxLedgers int
	// Hook is called before each call is answered, and may block. An error is sent instead.
	Hook func(Call) *Error
}

// A Call is a request to a [Node].
type Call struct {
	Method string
	Params struct {
		StartLedger, EndLedger uint32
		Pagination             struct{ Limit int }
		Keys                   []string
		Filters                []struct {
			Type        string
			ContractIDs []string
			Topics      [][]string
		}
	}
}

// Error is a JSON-RPC error.
type Error struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

const (
	codeInvalidRequest = -32600
	codeNoMethod       = -32601
	codeInvalidParams  = -32602
	codeInternal       = -32603
)

func refuse(code int, format string, args ...any) (object, *Error) {
	return nil, &Error{code, fmt.Sprintf(format, args...)}
}

// A Node is a Stellar RPC server on a loopback port.
type Node struct {
	URL string

	chain  *Chain
	server *httptest.Server

	mu     sync.Mutex
	config Config
	calls  map[string]int
}

// Serve starts a node. The caller must close it.
func Serve(chain *Chain, config Config) *Node {
	n := &Node{chain: chain, config: config, calls: map[string]int{}}
	n.server = httptest.NewServer(http.HandlerFunc(n.serve))
	n.URL = n.server.URL
	return n
}

// Close stops the node, once the calls in progress have ended.
func (n *Node) Close() { n.server.Close() }

// Configure changes the node's behaviour while it runs.
func (n *Node) Configure(change func(*Config)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change(&n.config)
}

// Calls returns how often a method has been called.
func (n *Node) Calls(method string) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.calls[method]
}

func (n *Node) serve(w http.ResponseWriter, r *http.Request) {
	var request struct {
		ID json.RawMessage
		Call
	}
	var result object
	var refusal *Error
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 512<<10)).Decode(&request); err != nil {
		_, refusal = refuse(codeInvalidParams, "invalid parameters")
	} else {
		result, refusal = n.answer(request.Call)
	}
	reply := object{"jsonrpc": "2.0", "id": request.ID, "result": result}
	if refusal != nil {
		reply = object{"jsonrpc": "2.0", "id": request.ID, "error": refusal}
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(reply) // The client may have gone.
}

func (n *Node) answer(call Call) (object, *Error) {
	n.mu.Lock()
	config := n.config
	n.calls[call.Method]++
	n.mu.Unlock()
	if config.Hook != nil {
		if refusal := config.Hook(call); refusal != nil {
			return nil, refusal
		}
	}
	if call.Method == "getNetwork" {
		return object{"passphrase": cmp.Or(config.Passphrase, Passphrase), "protocolVersion": 23}, nil
	}

	n.chain.mu.Lock()
	defer n.chain.mu.Unlock()
	seen := n.chain.ledgers[:max(len(n.chain.ledgers)-config.Lag, 0)]
	if len(seen) == 0 {
		return refuse(codeInternal, "data stores are not initialized")
	}
	v := view{config, n.chain, seen, seen[0].sequence(), seen[len(seen)-1].sequence()}
	if config.Retention > 0 && len(seen) > config.Retention {
		v.oldest = v.latest + 1 - uint32(config.Retention)
	}
	switch call.Method {
	case "getHealth":
		return v.health()
	case "getLatestLedger":
		return v.latestLedger()
	case "getLedgers":
		return v.getLedgers(call)
	case "getLedgerEntries":
		return v.getLedgerEntries(call)
	case "getEvents":
		return v.getEvents(call)
	}
	return refuse(codeNoMethod, "method not found")
}
