package cli

import (
	"context"
	"errors"
)

// onFabric builds the fabric that the flags describe, and calls run on it.
func onFabric(context.Context, *sharedFlags, *Env, func(context.Context) error) error {
	return errors.New("this build has no simulator for the topology " + defaultTopology)
}
