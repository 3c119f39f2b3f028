package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"time"
)

// process is a running contender.
type process struct {
	cmd    *exec.Cmd
	output tail
	done   chan struct{}

	// These are set when done is closed.
	err     error
	peakKiB int
}

func startProcess(cmd *exec.Cmd) (*process, error) {
	p := &process{cmd: cmd, done: make(chan struct{})}
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &p.output, &p.output, time.Second
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	exited := make(chan error)
	go func() { exited <- cmd.Wait() }()
	go func() {
		defer close(p.done)
		for tick := time.Tick(10 * time.Millisecond); ; {
			p.peakKiB = max(p.peakKiB, peakResidentKiB(cmd.Process.Pid))
			select {
			case p.err = <-exited:
				return
			case <-tick:
			}
		}
	}()
	return p, nil
}

// peakResidentKiB returns the kernel's high-water mark, or 0 where there is no /proc. The figure
// that comes with the exit status will not do: Linux starts it at the size of the parent.
func peakResidentKiB(pid int) int {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := bytes.Cut(status, []byte("VmHWM:"))
	value, _, _ := bytes.Cut(rest, []byte("kB"))
	kib, _ := strconv.Atoi(string(bytes.TrimSpace(value)))
	return kib
}

// stop interrupts the process, kills it if it lingers, and waits for it.
func (p *process) stop() {
	_ = p.cmd.Process.Signal(os.Interrupt)
	select {
	case <-p.done:
	case <-time.After(10 * time.Second):
		_ = p.cmd.Process.Kill()
		<-p.done
	}
}

func (p *process) exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// await polls until the condition holds. It fails if the process fails, or exits before then.
func (p *process) await(ctx context.Context, every time.Duration, condition func() (bool, error)) error {
	for {
		exited := p.exited()
		if exited && p.err != nil {
			return p.failure(p.err)
		}
		switch holds, err := condition(); {
		case holds:
			return nil
		case err != nil:
			return p.failure(err)
		case exited:
			return p.failure(fmt.Errorf("%s exited with rows still missing", p.cmd.Path))
		}
		if err := sleep(ctx, every); err != nil {
			return p.failure(err)
		}
	}
}

// failure stops the process and adds its last output to err.
func (p *process) failure(err error) error {
	p.stop()
	return fmt.Errorf("%w; its last output:\n%s", err, p.output)
}

// addUsage adds what the process used. It must have been stopped.
func (p *process) addUsage(m *measurement) {
	m.PeakMiB = float64(p.peakKiB) / 1024
	m.CPUSeconds = (p.cmd.ProcessState.UserTime() + p.cmd.ProcessState.SystemTime()).Seconds()
}

// tail keeps the end of what is written to it.
type tail []byte

func (t *tail) Write(text []byte) (int, error) {
	const keep = 2000
	*t = append(*t, text...)
	*t = (*t)[max(0, len(*t)-keep):]
	return len(text), nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
