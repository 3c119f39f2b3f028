package chainsink

// SetHandoverGap lets short chains have backfills.
func (c *Chain) SetHandoverGap(gap uint64) { c.handoverGap = gap }
