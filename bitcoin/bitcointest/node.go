// Package bitcointest is a fake Bitcoin node, and a miner of blocks for it.
package bitcointest

import (
	"bufio"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"sync"

	"github.com/btcsuite/btcd/chaincfg/v2"
	"github.com/btcsuite/btcd/chainhash/v2"

	"github.com/chainsink/chainsink/bitcoin"
)

// Node is an [http.Handler] that answers the calls of [bitcoin.Source] as Bitcoin Core does. It
// checks no more of a block than that its header can be read. It is safe for concurrent use.
type Node struct {
	format bitcoin.Format

	mu     sync.Mutex
	first  uint64
	chain  []chainhash.Hash // from first
	oldest uint64
	blocks map[chainhash.Hash]stored
}

type stored struct {
	height      uint64
	header, raw []byte
}

// NewNode returns a node whose first block will have the given height. Unless that is 0, the node
// claims to be a pruned one on Bitcoin's mainnet.
func NewNode(format bitcoin.Format, first uint64) *Node {
	return &Node{format: format, first: first, oldest: first, blocks: map[chainhash.Hash]stored{}}
}

// Add makes each raw block the head, all in one step. A block whose parent is not the head
// replaces the blocks above its parent, which can still be had by hash.
func (n *Node) Add(blocks ...[]byte) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, raw := range blocks {
		header, err := n.format.ReadHeader(raw)
		if err != nil {
			return err
		}
		height := n.first
		if len(n.chain) > 0 {
			parent, known := n.blocks[header.Parent]
			if at := parent.height - n.first; !known || at >= uint64(len(n.chain)) || n.chain[at] != header.Parent {
				return fmt.Errorf("the parent of block %s is not in the node's chain", header.Hash)
			}
			height = parent.height + 1
		}
		n.chain = append(n.chain[:height-n.first], header.Hash)
		n.blocks[header.Hash] = stored{height, header.Raw, raw}
	}
	return nil
}

// Prune makes the node refuse the blocks below a height, but not their headers.
func (n *Node) Prune(oldest uint64) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.oldest = oldest
}

type call struct {
	ID     json.RawMessage
	Method string
	Params []json.RawMessage
}

type refusal struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

// ServeHTTP answers a call or a batch of them.
func (n *Node) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var body json.RawMessage
	err := json.NewDecoder(r.Body).Decode(&body)
	batch := err == nil && body[0] == '['
	if !batch {
		body = slices.Concat([]byte("["), body, []byte("]"))
	}
	var calls []call
	if err != nil || json.Unmarshal(body, &calls) != nil {
		http.Error(w, "the request is not JSON-RPC", http.StatusBadRequest)
		return
	}

	w.Header().Set("Content-Type", "application/json")
	out := bufio.NewWriterSize(w, 64<<10)
	defer out.Flush()
	if batch {
		fmt.Fprint(out, "[")
		defer fmt.Fprint(out, "]")
	}
	for i, c := range calls {
		if i > 0 {
			fmt.Fprint(out, ",")
		}
		id, _ := json.Marshal(c.ID)
		fmt.Fprintf(out, `{"id":%s,`, id)
		switch answer := n.answer(c).(type) {
		case refusal:
			encoded, _ := json.Marshal(answer)
			fmt.Fprintf(out, `"result":null,"error":%s}`, encoded)
		case []byte:
			fmt.Fprint(out, `"error":null,"result":"`)
			_, _ = hex.NewEncoder(out).Write(answer)
			fmt.Fprint(out, `"}`)
		default:
			encoded, _ := json.Marshal(answer)
			fmt.Fprintf(out, `"error":null,"result":%s}`, encoded)
		}
	}
}

// answer returns a refusal, bytes to send in hex, or a value to send as JSON.
func (n *Node) answer(c call) any {
	n.mu.Lock()
	defer n.mu.Unlock()
	param := func(into any) bool { return len(c.Params) > 0 && json.Unmarshal(c.Params[0], into) == nil }
	head := n.first + uint64(len(n.chain)) - 1
	if len(n.chain) == 0 {
		return refusal{-28, "Loading block index"}
	}
	switch c.Method {
	case "getblockcount":
		return head
	case "getblockchaininfo":
		if n.oldest == 0 {
			return map[string]any{"blocks": head, "pruned": false}
		}
		return map[string]any{"blocks": head, "pruned": true, "pruneheight": n.oldest}
	case "getblockhash":
		var height uint64
		switch {
		case !param(&height) || height > head:
			return refusal{-8, "Block height out of range"}
		case height >= n.first:
			return n.chain[height-n.first].String()
		case height == 0:
			return chaincfg.MainNetParams.GenesisHash.String()
		}
		return refusal{-1, "The fake node was given no block at this height"}
	case "getblock", "getblockheader":
		var hash chainhash.Hash
		valid := param(&hash)
		switch block, known := n.blocks[hash]; {
		case !valid || !known:
			return refusal{-5, "Block not found"}
		case c.Method == "getblockheader":
			return block.header
		case block.height < n.oldest:
			return refusal{-1, "Block not available (pruned data)"}
		default:
			return block.raw
		}
	}
	return refusal{-32601, "Method not found"}
}
