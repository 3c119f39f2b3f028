package status

import (
	"slices"
	"time"
)

// A meter measures how fast a count grows, from readings at any intervals.
type meter struct {
	// readings are about a second apart or more, and reach back to just before the plot begins.
	readings []reading
}

type reading struct {
	at    time.Time
	total float64
}

const (
	plotPoints = 60
	plotStep   = 2 * time.Second
	// rateWindow is what the rate is averaged over.
	rateWindow = 30 * time.Second
)

func (m *meter) add(n uint64, now time.Time) {
	next := reading{now, float64(n)}
	last := len(m.readings) - 1
	if last >= 0 {
		next.total += m.readings[last].total
	}
	if last > 0 && m.readings[last].at.Sub(m.readings[last-1].at) < time.Second {
		m.readings[last] = next
		return
	}
	m.readings = append(m.readings, next)
	for len(m.readings) > 2 && now.Sub(m.readings[1].at) > plotPoints*plotStep {
		m.readings = m.readings[1:]
	}
}

// totalAt takes the growth between two readings for even.
func (m *meter) totalAt(t time.Time) float64 {
	i, _ := slices.BinarySearchFunc(m.readings, t, func(r reading, t time.Time) int { return r.at.Compare(t) })
	if i == 0 || i == len(m.readings) {
		return m.readings[max(0, i-1)].total
	}
	a, b := m.readings[i-1], m.readings[i]
	return a.total + (b.total-a.total)*t.Sub(a.at).Seconds()/b.at.Sub(a.at).Seconds()
}

// rate is the growth a second over the window that ends at end, or since the first reading.
func (m *meter) rate(end time.Time, window time.Duration) float64 {
	if len(m.readings) == 0 {
		return 0
	}
	window = max(time.Second, min(window, end.Sub(m.readings[0].at)))
	return (m.totalAt(end) - m.totalAt(end.Add(-window))) / window.Seconds()
}

// plot returns the rates since the first reading, oldest first.
func (m *meter) plot(now time.Time) []float64 {
	rates := []float64{}
	for ago := plotPoints - 1; ago >= 0 && len(m.readings) > 0; ago-- {
		if end := now.Add(-time.Duration(ago) * plotStep); end.After(m.readings[0].at) {
			rates = append(rates, m.rate(end, plotStep))
		}
	}
	return rates
}
