package evm

// ForgetMissingMethods does what time does to the first endpoint's record of its methods.
func (s *Source) ForgetMissingMethods() { s.providers[0].noFlatTraces.at.Store(nil) }
