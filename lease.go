package chainsink

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"sync/atomic"
	"time"
)

// A lease lets one replica follow a chain while the others stand by. It only saves work: two
// replicas that both believe they hold it are kept apart by the swap.
type lease struct {
	db           database
	name, holder string
	held         atomic.Bool
}

const (
	leaseTime    = 3 * time.Second
	leaseRenewal = 500 * time.Millisecond
	standbyPoll  = 200 * time.Millisecond
)

// onStandby reports whether another replica holds the main task's lease. Only Follow takes one.
func (s *step) onStandby(ctx context.Context) (bool, error) {
	if s.run == nil || !s.run.follow || s.only != nil && !s.spawned {
		return false, nil
	}
	l := s.main.lease.Load()
	if l == nil && s.only == nil {
		if err := s.openSchema(ctx); err != nil {
			return false, err
		}
		l = s.newLease()
		if err := l.renew(ctx); err != nil {
			return false, err
		}
		if !l.held.Load() {
			s.log.Info("standing by: another replica holds the lease")
		}
		s.lease.Store(l)
		f := s.follower
		s.run.serve(func(ctx context.Context) { f.keepLease(ctx, l) })
	}
	if l == nil || l.held.Load() {
		return false, nil
	}
	s.nodeStuck.Store(false)
	s.emit(Standby{s.id})
	return true, nil
}

// newLease names the lease after what the process would write, so that processes with different
// destinations do not stand by for each other.
func (f *follower) newLease() *lease {
	sum := sha256.New()
	for _, d := range f.destinations {
		stop := never
		if d.stop != nil {
			stop = *d.stop
		}
		_, _ = fmt.Fprintln(sum, d.name, d.version, d.fingerprint, d.askedStart, stop)
	}
	return &lease{db: f.db, name: fmt.Sprintf("%s/%x", f.id, sum.Sum(nil)[:8]), holder: rand.Text()}
}

func (l *lease) renew(ctx context.Context) error {
	changed, err := l.db.exec(ctx, `
		INSERT INTO {schema}.leases AS l (name, holder, expires_at)
		SELECT $1::text, $2::text, now() + $3::bigint * interval '1 ms'
		WHERE NOT EXISTS (SELECT FROM {schema}.leases WHERE name = $1::text AND holder <> $2::text AND expires_at > now())
		ON CONFLICT (name) DO UPDATE SET holder = excluded.holder, expires_at = excluded.expires_at
		WHERE l.holder = excluded.holder OR l.expires_at <= now()`, l.name, l.holder, leaseTime.Milliseconds())
	if err == nil {
		l.held.Store(changed > 0)
	}
	return err
}

// keepLease renews or waits for the lease until ctx ends, and then gives it up.
func (f *follower) keepLease(ctx context.Context, l *lease) {
	for sleep(ctx, leaseRenewal, nil) == nil {
		// A replica that gets nowhere lets the lease lapse, in case another has a better node.
		if f.sinceProgress() > stallTime || l.held.Load() && f.nodeStuck.Load() {
			continue
		}
		before := l.held.Load()
		if err := l.renew(ctx); err != nil {
			f.log.Debug("could not renew the lease", "error", err)
		} else if held := l.held.Load(); held != before {
			f.log.Info("the lease changed hands", "held", held)
			signal(f.wake)
		}
	}
	// The wait is short because the database may be what hangs. The lease expires anyway.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 300*time.Millisecond)
	defer cancel()
	_, _ = l.db.exec(ctx, `
		DELETE FROM {schema}.leases WHERE name = $1::text AND holder = $2::text OR expires_at < now() - interval '1 hour'`, l.name, l.holder)
}
