package main

import (
	"bufio"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chainsink/chainsink/evm/evmtest"
	"github.com/chainsink/chainsink/examples/internal/apptest"
	"github.com/chainsink/chainsink/internal/pgtest"
)

// echo is all that a careless provider could repeat of a request.
func echo(r *http.Request) string {
	user, password, _ := r.BasicAuth()
	return strings.Join([]string{
		"http://" + r.Host + r.RequestURI, r.URL.Path, "key", r.URL.Query().Get("key"), user, password, r.Header.Get("Authorization"),
	}, " ")
}

// carelessProvider stands before a node. It refuses every websocket, and fails some early requests,
// each in another way and with an echo. last is the echo of the latest request.
func carelessProvider(t *testing.T, node *evmtest.Node, last *atomic.Pointer[string]) (host string) {
	target, err := url.Parse(node.URL)
	require.NoError(t, err)
	forward := &httputil.ReverseProxy{
		Rewrite:      func(r *httputil.ProxyRequest) { r.Out.URL = target },
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) {},
	}
	var requests atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		text := echo(r)
		last.Store(&text)
		if r.Header.Get("Upgrade") != "" {
			http.Error(w, text, http.StatusForbidden)
			return
		}
		switch requests.Add(1) {
		case 3:
			http.Error(w, "<html>"+text+"</html>", http.StatusBadGateway)
		case 6:
			_, _ = fmt.Fprintf(w, `{"jsonrpc":"2.0","id":null,"error":{"code":-32603,"message":%[1]q,"data":%[1]q}}`, text)
		case 9:
			_, _ = io.WriteString(w, "{"+text)
		case 12:
			if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
				_, _ = io.WriteString(conn, text+"\r\n\r\n")
				_ = conn.Close()
			}
		default:
			forward.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func TestNoOutputShowsAKeyOrPassword(t *testing.T) {
	t.Parallel()
	db, chain := pgtest.New(t), mintingChain(5)
	node := evmtest.Start(t, chain, evmtest.Config{})
	var echoed atomic.Pointer[string]
	refuse := func(method, reason string) {
		node.Configure(func(c *evmtest.Config) {
			c.Hook = func(call evmtest.Call) *evmtest.Reply {
				if call.Method != method {
					return nil
				}
				return &evmtest.Reply{Error: &evmtest.Error{Code: -32000, Message: reason + " " + *echoed.Load(), Data: *echoed.Load()}}
			}
		})
	}
	address := "://UserKey1:PassKey2@" + carelessProvider(t, node, &echoed) + "/v3/PathKey3?key=QueryKey4"
	secrets := []string{"UserKey1", "PassKey2", "PathKey3", "QueryKey4", base64.RawStdEncoding.EncodeToString([]byte("UserKey1:PassKey2"))}

	// A server that trusts its clients takes any password.
	dbURL, err := url.Parse(db.URL)
	require.NoError(t, err)
	password, ok := dbURL.User.Password()
	if !ok {
		password = "DatabaseKey5"
		dbURL.User = url.UserPassword(dbURL.User.Username(), password)
	}
	if len(password) > len("postgres") { // or it would be found by chance
		secrets = append(secrets, password)
	}
	check := func(what, text string) {
		for _, secret := range secrets {
			assert.NotContains(t, strings.ToLower(text), strings.ToLower(secret), what)
		}
	}

	args := []string{"-rpc", "http" + address, "-rpc", "ws" + address, "-balances", "-log-level", "debug", "-listen", "127.0.0.1:0"}
	cmd := apptest.Command(t, append(args, "-db", dbURL.String())...)
	pipe, err := cmd.StdoutPipe()
	require.NoError(t, err)
	cmd.Stderr = cmd.Stdout
	require.NoError(t, cmd.Start())
	output := bufio.NewReader(pipe)
	log, err := output.ReadString('\n')
	require.NoError(t, err)
	site := regexp.MustCompile(`http://127\.0\.0\.1:\d+`).FindString(log)
	require.NotEmpty(t, site, log)
	var reading sync.WaitGroup
	reading.Go(func() {
		rest, _ := io.ReadAll(output)
		log += string(rest)
	})

	get := func(path string) string {
		reply, err := http.Get(site + path)
		if err != nil {
			return err.Error()
		}
		defer reply.Body.Close()
		body, _ := io.ReadAll(reply.Body)
		return string(body)
	}
	await := func(path, want string) {
		require.Eventually(t, func() bool { return strings.Contains(get(path), want) }, time.Minute, 20*time.Millisecond, want)
	}
	await("/status", `"height":5,`)
	refuse("eth_getBlockByNumber", "out of order")
	await("/status", "out of order")
	for _, path := range []string{"/", "/status", "/healthz", "/readyz", "/metrics"} {
		check(path, get(path))
	}

	// This one is fatal, and is stored.
	refuse("eth_getLogs", "pruned history")
	chain.Mine(evmtest.Log{})
	reading.Wait()
	require.Error(t, cmd.Wait())
	assert.Contains(t, log, "retrying an RPC request")
	assert.Regexp(t, `(?m)^erc20: .*pruned history`, log)
	check("the log", log)

	var stored string
	for _, table := range pgtest.Column(t, db.Pool, "SELECT tablename::text FROM pg_tables WHERE schemaname = '"+db.Schema+"'") {
		stored += strings.Join(pgtest.Column(t, db.Pool, "SELECT t::text FROM "+pgx.Identifier{db.Schema, table}.Sanitize()+" t"), "\n")
	}
	assert.Contains(t, stored, "pruned history")
	check("the tables", stored)

	dbURL.Path = "/no_such_database"
	out, err := apptest.Run(t, append(args, "-db", dbURL.String())...)
	require.Error(t, err)
	assert.Contains(t, out, "no_such_database")
	check("a failed login", out)
}
