package clock

// Drive runs one batch of events in real time, for a caller that does its own
// waiting. It reports whether more are ready to run.
func (c *Clock) Drive() bool {
	var nobody Signal
	c.drive(&nobody)
	return !c.events.empty()
}
