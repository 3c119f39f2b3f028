package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const (
	subjectName = "chainsink"
	ceilingName = "bare-loop"

	// bench/decoded enters under two names, which are also its argument.
	typedName, tableName = "typed", "table"
	decodedLayout        = "decoded"
)

// A contender is an indexer that can be run: the erc20 example, which is the subject, or a peer.
type contender struct {
	name    string
	layout  layout
	command []string
	only    []workload          // if set, the only workloads that it enters
	env     map[string][]string // by workload
}

// A job is what a contender is asked to index.
type job struct {
	rpcURL   string
	headsURL string // a websocket that announces heads, for the subject only
	last     uint64 // zero to follow the head
	balances bool
}

// build compiles one of this module's programs, whose tables are laid out like the subject's.
func build(ctx context.Context, dir, name, path string) (*contender, error) {
	binary := filepath.Join(dir, name)
	cmd := exec.CommandContext(ctx, "go", "build", "-o", binary, "github.com/chainsink/chainsink/"+path)
	if output, err := cmd.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("build %s: %w\n%s", path, err, output)
	}
	return &contender{name: name, layout: layouts[subjectName], command: []string{binary}}, nil
}

func (c *contender) isSubject() bool { return c.name == subjectName }

func (c *contender) enters(w workload) bool {
	named := slices.ContainsFunc(c.only, func(only workload) bool { return only.name == w.name })
	switch {
	case c.only != nil && !named:
		return false
	case w.peers == peersWithBalances:
		return c.layout.balancesTable != ""
	case w.peers == peersOnRequest:
		return named
	}
	return w.peers == allPeers
}

// commandFor tells the subject its job in flags, and a peer in its environment.
func (c *contender) commandFor(workload, databaseURL string, j job) *exec.Cmd {
	cmd := exec.Command(c.command[0], c.command[1:]...)
	last, balances := "", ""
	if j.last > 0 {
		last = strconv.FormatUint(j.last, 10)
	}
	if j.balances {
		balances = "1"
	}
	if !c.isSubject() {
		cmd.Env = slices.Concat(os.Environ(), c.env[workload], []string{
			"RPC_URL=" + j.rpcURL, "DATABASE_URL=" + databaseURL, "TOKEN=" + strings.ToLower(token.Hex()),
			"END_BLOCK=" + last, "BALANCES=" + balances,
		})
		return cmd
	}
	cmd.Args = append(cmd.Args, "-rpc", j.rpcURL, "-db", databaseURL, "-from", "1", "-token", token.Hex())
	if j.headsURL != "" {
		cmd.Args = append(cmd.Args, "-rpc", j.headsURL)
	}
	if j.last > 0 {
		cmd.Args = append(cmd.Args, "-to", last)
	}
	if j.balances {
		cmd.Args = append(cmd.Args, "-balances")
	}
	return cmd
}

// splitFlag takes apart NAME[@WORKLOADS]=WORDS.
func splitFlag(value string) (name string, only []workload, words []string, err error) {
	name, rest, _ := strings.Cut(value, "=")
	if words = strings.Fields(rest); len(words) == 0 {
		return "", nil, nil, errors.New("nothing follows the name and =")
	}
	name, list, limited := strings.Cut(name, "@")
	if limited {
		only, err = findWorkloads(list)
	}
	return name, only, words, err
}

func (o *options) peer(name string) *contender {
	for _, peer := range o.peers {
		if peer.name == name {
			return peer
		}
	}
	return nil
}

func (o *options) addPeer(value string) error {
	name, only, command, err := splitFlag(value)
	if err != nil {
		return err
	}
	name, layoutName, _ := strings.Cut(name, ":")
	layout, known := layouts[cmp.Or(layoutName, name)]
	if !known {
		return fmt.Errorf("the layout must be one of %v", slices.Sorted(maps.Keys(layouts)))
	}
	if slices.Contains([]string{subjectName, ceilingName, typedName, tableName}, name) || o.peer(name) != nil {
		return fmt.Errorf("the name %q is taken", name)
	}
	o.peers = append(o.peers, &contender{name: name, layout: layout, command: command, only: only, env: map[string][]string{}})
	return nil
}

func (o *options) addEnv(value string) error {
	name, only, settings, err := splitFlag(value)
	if err != nil {
		return err
	}
	peer := o.peer(name)
	if peer == nil {
		return fmt.Errorf("no earlier -peer is called %q", name)
	}
	for _, setting := range settings {
		if !strings.Contains(setting, "=") {
			return fmt.Errorf("%q is not KEY=VALUE", setting)
		}
	}
	if only == nil {
		only = workloads
	}
	for _, w := range only {
		peer.env[w.name] = append(peer.env[w.name], settings...)
	}
	return nil
}
