package chainsink

// Timers schedules a destination's keys in the transaction of a batch.
type Timers struct{}
