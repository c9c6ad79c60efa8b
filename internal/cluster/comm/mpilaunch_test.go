package comm

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestTheWaitForMPICanBeGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		giveUp, joined := make(chan struct{}), make(chan error, 1)
		close(giveUp)
		options := Options{Timeout: defaultTimeout, GiveUp: giveUp}
		if err := awaitJoining(&launcher{}, options, joined); !errors.Is(err, context.Canceled) {
			t.Errorf("with a rank missing, got %v", err)
		}
		time.AfterFunc(joinPatience/2, func() { joined <- nil })
		if err := awaitJoining(&launcher{}, options, joined); err != nil {
			t.Errorf("with the others about to join, got %v", err)
		}
	})
}
