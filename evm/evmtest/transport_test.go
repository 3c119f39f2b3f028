package evmtest_test

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chainsink/chainsink/evm/evmtest"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func faultyNode(t *testing.T, fault evmtest.Fault) *evmtest.Node {
	return evmtest.Start(t, tenBlocks(), evmtest.Config{Fault: func([]evmtest.Call) evmtest.Fault { return fault }})
}

func askForLogs(ctx context.Context, node *evmtest.Node) (status int, body []byte, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, node.URL, strings.NewReader(logsIn(1, 10)))
	if err != nil {
		return 0, nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	body, err = io.ReadAll(response.Body)
	return response.StatusCode, body, err
}

func TestFaults(t *testing.T) {
	t.Parallel()
	for fault, want := range map[evmtest.Fault]struct {
		status int
		broken bool
	}{
		evmtest.FaultNone:            {http.StatusOK, false},
		evmtest.FaultTooManyRequests: {http.StatusTooManyRequests, false},
		evmtest.FaultBadGateway:      {http.StatusBadGateway, false},
		evmtest.FaultHTML:            {http.StatusOK, false},
		evmtest.FaultHalfJSON:        {http.StatusOK, false},
		evmtest.FaultCutOff:          {http.StatusOK, true},
		evmtest.FaultReset:           {0, true},
	} {
		status, body, err := askForLogs(t.Context(), faultyNode(t, fault))
		assert.Equal(t, want.status, status, "fault %d", fault)
		assert.Equal(t, want.broken, err != nil, "fault %d: %v", fault, err)
		assert.Equal(t, fault == evmtest.FaultNone, json.Valid(body), "fault %d", fault)
	}
}

func TestHangs(t *testing.T) {
	t.Parallel()
	for _, fault := range []evmtest.Fault{evmtest.FaultHang, evmtest.FaultHangInBody} {
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		_, _, err := askForLogs(ctx, faultyNode(t, fault))
		cancel()
		assert.ErrorIs(t, err, context.DeadlineExceeded)
	}
}

func TestConcurrencyAndLatency(t *testing.T) {
	t.Parallel()
	const latency = 20 * time.Millisecond
	var served atomic.Int32
	node := evmtest.Start(t, tenBlocks(), evmtest.Config{Concurrency: 2, Latency: latency})
	start := time.Now()
	var clients sync.WaitGroup
	for range 8 {
		clients.Go(func() {
			if _, _, err := askForLogs(t.Context(), node); err == nil {
				served.Add(1)
			}
		})
	}
	clients.Wait()
	assert.EqualValues(t, 8, served.Load())
	assert.GreaterOrEqual(t, time.Since(start), 4*latency)
}

func TestNewHeads(t *testing.T) {
	t.Parallel()
	chain := tenBlocks()
	node := evmtest.Start(t, chain, evmtest.Config{})
	client := dial(t, node.WebsocketURL)
	height, err := client.BlockNumber(t.Context())
	require.NoError(t, err)
	assert.EqualValues(t, 10, height)

	headers := make(chan *types.Header)
	subscription, err := client.SubscribeNewHead(t.Context(), headers)
	require.NoError(t, err)
	chain.Mine()
	assert.EqualValues(t, 11, (<-headers).Number.Int64())
	chain.Fork(5, nil)
	assert.EqualValues(t, 7, (<-headers).Number.Int64())

	node.DropWebsockets()
	assert.Error(t, <-subscription.Err())
}
