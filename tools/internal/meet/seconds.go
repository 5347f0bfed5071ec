package meet

import (
	"errors"
	"strings"
	"time"
)

// Seconds is the flag for how long two ends run, in which a bare number is of seconds.
type Seconds time.Duration

// Type returns the placeholder for the help.
func (s *Seconds) Type() string { return "TIME" }

func (s *Seconds) String() string {
	if *s == 0 {
		return ""
	}
	return time.Duration(*s).String()
}

// Set reads a time.
func (s *Seconds) Set(text string) error {
	d, err := time.ParseDuration(strings.TrimSpace(text))
	if err != nil {
		d, err = time.ParseDuration(strings.TrimSpace(text) + "s")
	}
	if err != nil || d < 0 {
		return errors.New("give a number of seconds, or a time such as 20ms")
	}
	*s = Seconds(d)
	return nil
}
